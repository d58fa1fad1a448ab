//! Every RPC, and the roles that may call it. An RPC that is missing here is denied to everyone.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

use self::Audience::{Anyone, Nobody, Replicas, Roles};
use self::Lifetime::{Brief, Forwarded, Long};
use self::Role::{Admin, Agent, AuditReader, Scheduler};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Role {
    AuditReader,
    Scheduler,
    Agent,
    /// Has every other role too.
    Admin,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Audience {
    /// With or without a credential.
    Anyone,
    Roles(&'static [Role]),
    /// Another replica, for a caller that it has admitted.
    Replicas,
    Nobody,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Lifetime {
    /// Bounded by the server's call timeout.
    Brief,
    /// Streams, and work that grows with history.
    Long,
    /// The replica that took the call from the client has already applied the timeout and the message limit.
    Forwarded,
}

#[derive(Debug)]
pub(crate) struct Method {
    /// `package.Service/Method`.
    pub name: &'static str,
    pub audience: Audience,
    pub lifetime: Lifetime,
}

const READ: Audience = Roles(&[AuditReader, Scheduler, Agent]);
const AUDIT: Audience = Roles(&[AuditReader]);
const SCHEDULE: Audience = Roles(&[Scheduler]);
const REPORT: Audience = Roles(&[Scheduler, Agent]);
const MIRROR: Audience = Roles(&[Agent]);
const ADMINISTER: Audience = Roles(&[Admin]);

static METHODS: &[Method] = &[
    method("berth.v1.SchedulerService/Schedule", SCHEDULE, Brief),
    method("berth.v1.SchedulerService/Estimate", SCHEDULE, Brief),
    method("berth.v1.SchedulerService/Reconcile", REPORT, Brief),
    method("berth.v1.SchedulerService/Release", REPORT, Brief),
    method("berth.v1.SchedulerService/Diagnose", READ, Brief),
    method("berth.v1.SchedulerService/WatchPlacements", READ, Long),
    method("berth.v1.ClusterService/Apply", REPORT, Brief),
    method("berth.v1.ClusterService/Delete", REPORT, Brief),
    method("berth.v1.ClusterService/Sync", MIRROR, Long),
    method("berth.v1.ClusterService/Heartbeat", MIRROR, Brief),
    method("berth.v1.ClusterService/UpdateCluster", ADMINISTER, Brief),
    method("berth.v1.ClusterService/GetCluster", READ, Brief),
    method("berth.v1.ClusterService/ListClusters", READ, Brief),
    method("berth.v1.ClusterService/GetNode", READ, Brief),
    method("berth.v1.ClusterService/ListNodes", READ, Brief),
    method("berth.v1.ClusterService/GetPod", READ, Brief),
    method("berth.v1.ClusterService/ListPods", READ, Brief),
    method("berth.v1.ClusterService/ListQuotas", READ, Brief),
    method("berth.v1.ClusterService/ListQueue", READ, Brief),
    method("berth.v1.PodGroupService/CreatePodGroup", SCHEDULE, Brief),
    method("berth.v1.PodGroupService/UpdatePodGroup", SCHEDULE, Brief),
    method("berth.v1.PodGroupService/DeletePodGroup", SCHEDULE, Brief),
    method("berth.v1.PodGroupService/GetPodGroup", READ, Brief),
    method("berth.v1.PodGroupService/ListPodGroups", READ, Brief),
    method("berth.v1.FleetService/ListFleetJobs", READ, Brief),
    method("berth.v1.FleetService/CancelFleetJob", SCHEDULE, Brief),
    method("berth.v1.ProfileService/PutProfile", ADMINISTER, Brief),
    method("berth.v1.ProfileService/GetProfile", READ, Brief),
    method("berth.v1.ProfileService/ListProfiles", READ, Brief),
    method("berth.v1.AuditService/ListDecisions", AUDIT, Brief),
    method("berth.v1.AuditService/GetDecision", AUDIT, Brief),
    method("berth.v1.AuditService/Explain", AUDIT, Brief),
    method("berth.v1.AuditService/Replay", AUDIT, Long),
    method("berth.v1.AuditService/Verify", AUDIT, Long),
    method("github.com.karmada_io.karmada.pkg.estimator.service.Estimator/MaxAvailableReplicas", SCHEDULE, Brief),
    method("github.com.karmada_io.karmada.pkg.estimator.service.Estimator/MaxAvailableComponentSets", SCHEDULE, Brief),
    method("github.com.karmada_io.karmada.pkg.estimator.service.Estimator/GetUnschedulableReplicas", SCHEDULE, Brief),
    method("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", READ, Long),
    method("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", READ, Long),
    method("grpc.health.v1.Health/Check", Anyone, Brief),
    method("grpc.health.v1.Health/Watch", Anyone, Long),
];

pub(crate) static WEB_PAGE: Method = method("the web page", AUDIT, Brief);
static FORWARDED: Method = method("berth.internal.Peer", Replicas, Forwarded);
static UNKNOWN: Method = method("unknown", Nobody, Brief);

const fn method(name: &'static str, audience: Audience, lifetime: Lifetime) -> Method {
    Method { name, audience, lifetime }
}

impl Method {
    pub(crate) fn at(path: &str) -> &'static Self {
        static BY_NAME: LazyLock<HashMap<&str, &Method>> =
            LazyLock::new(|| METHODS.iter().map(|method| (method.name, method)).collect());
        let name = path.strip_prefix('/').unwrap_or(path);
        match BY_NAME.get(name) {
            Some(method) => method,
            None if name.split_once('/').is_some_and(|(service, _)| service == FORWARDED.name) => &FORWARDED,
            None => &UNKNOWN,
        }
    }
}

/// As the access file spells them: "scheduler or agent".
pub(super) fn describe(roles: &[Role]) -> String {
    let name = |role: &Role| match role {
        AuditReader => "audit-reader",
        Scheduler => "scheduler",
        Agent => "agent",
        Admin => "admin",
    };
    roles.iter().map(name).collect::<Vec<_>>().join(" or ")
}
