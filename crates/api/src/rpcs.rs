//! Every RPC: who may call it, how long it may take, and what it sends to a cluster's owner.
//!
//! An RPC that is missing here is denied to everyone. The fleet and audit register their own calls to owners.

use std::collections::HashMap;
use std::sync::LazyLock;

use berth_proto::karmada::UnschedulableRequest;
use berth_proto::v1::*;
use berth_runtime::Calls;
use berth_runtime::peer::proto::peer_server;

use crate::access::method::Audience::{self, Anyone, Nobody, Replicas, Roles, WholeCluster};
use crate::access::method::Lifetime::{self, Brief, Forwarded, Long};
use crate::access::method::Method;
use crate::access::method::Role::{Admin, Agent, AuditReader, Scheduler};
use crate::calls::read::{Idempotent, Repeatable};
use crate::calls::settings::Summarize;
use crate::calls::sync::Snapshot;
use crate::calls::write::{Write, WriteCall};
use crate::error::Error;
use crate::views::{FindNames, ReadDevices, ReadOccupancy, ReadTimeline};

const READ: Audience = Roles(&[AuditReader, Scheduler, Agent]);
const AUDIT: Audience = Roles(&[AuditReader]);
const SCHEDULE: Audience = Roles(&[Scheduler]);
const REPORT: Audience = Roles(&[Scheduler, Agent]);
const SHARE: Audience = WholeCluster(&[Scheduler]);
const MIRROR: Audience = WholeCluster(&[Agent]);
const ADMINISTER: Audience = WholeCluster(&[Admin]);

static RPCS: &[Rpc] = &[
    rpc("berth.v1.SchedulerService/Schedule", SCHEDULE, Brief).forwards(write::<ScheduleRequest>),
    rpc("berth.v1.SchedulerService/Estimate", SCHEDULE, Brief),
    rpc("berth.v1.SchedulerService/Reconcile", REPORT, Brief).forwards(write::<ReconcileRequest>),
    rpc("berth.v1.SchedulerService/Release", REPORT, Brief).forwards(write::<ReleaseRequest>),
    rpc("berth.v1.SchedulerService/Diagnose", READ, Brief).forwards(idempotent::<DiagnoseRequest>),
    rpc("berth.v1.SchedulerService/WatchPlacements", READ, Long),
    rpc("berth.v1.JobService/ReportJob", REPORT, Brief),
    rpc("berth.v1.JobService/CancelJob", SCHEDULE, Brief),
    rpc("berth.v1.JobService/SuspendJob", SCHEDULE, Brief),
    rpc("berth.v1.JobService/ResumeJob", SCHEDULE, Brief),
    rpc("berth.v1.JobService/ReprioritiseJob", SCHEDULE, Brief),
    rpc("berth.v1.ClusterService/Apply", REPORT, Brief).forwards(write::<ApplyRequest>),
    rpc("berth.v1.ClusterService/Delete", REPORT, Brief).forwards(write::<DeleteRequest>),
    rpc("berth.v1.ClusterService/Sync", MIRROR, Long).forwards(snapshot),
    rpc("berth.v1.ClusterService/Heartbeat", MIRROR, Brief).forwards(idempotent::<HeartbeatRequest>),
    rpc("berth.v1.ClusterService/UpdateCluster", ADMINISTER, Brief).forwards(idempotent::<UpdateClusterRequest>),
    rpc("berth.v1.ClusterService/DeleteCluster", ADMINISTER, Brief).forwards(idempotent::<DeleteClusterRequest>),
    rpc("berth.v1.ClusterService/GetCluster", READ, Brief).forwards(idempotent::<GetClusterRequest>),
    rpc("berth.v1.ClusterService/ListClusters", READ, Brief).forwards(idempotent::<Summarize>),
    rpc("berth.v1.ClusterService/GetNode", READ, Brief).forwards(idempotent::<GetNodeRequest>),
    rpc("berth.v1.ClusterService/ListNodes", READ, Brief).forwards(idempotent::<ListNodesRequest>),
    rpc("berth.v1.ClusterService/GetPod", READ, Brief).forwards(idempotent::<GetPodRequest>),
    rpc("berth.v1.ClusterService/ListPods", READ, Brief).forwards(idempotent::<ListPodsRequest>),
    rpc("berth.v1.ClusterService/ListQuotas", READ, Brief).forwards(idempotent::<ListQuotasRequest>),
    rpc("berth.v1.ClusterService/ListQueue", READ, Brief).forwards(idempotent::<ListQueueRequest>),
    rpc("berth.v1.ClusterService/ListReservations", READ, Brief).forwards(idempotent::<ListReservationsRequest>),
    rpc("berth.v1.PodGroupService/CreatePodGroup", SCHEDULE, Brief).forwards(write::<CreatePodGroupRequest>),
    rpc("berth.v1.PodGroupService/UpdatePodGroup", SCHEDULE, Brief).forwards(write::<UpdatePodGroupRequest>),
    rpc("berth.v1.PodGroupService/DeletePodGroup", SCHEDULE, Brief).forwards(write::<DeletePodGroupRequest>),
    rpc("berth.v1.PodGroupService/GetPodGroup", READ, Brief).forwards(idempotent::<GetPodGroupRequest>),
    rpc("berth.v1.PodGroupService/ListPodGroups", READ, Brief).forwards(idempotent::<ListPodGroupsRequest>),
    rpc("berth.v1.QueueService/CreateQueue", SHARE, Brief).forwards(write::<CreateQueueRequest>),
    rpc("berth.v1.QueueService/UpdateQueue", SHARE, Brief).forwards(write::<UpdateQueueRequest>),
    rpc("berth.v1.QueueService/DeleteQueue", SHARE, Brief).forwards(write::<DeleteQueueRequest>),
    rpc("berth.v1.QueueService/GetQueue", READ, Brief).forwards(idempotent::<GetQueueRequest>),
    rpc("berth.v1.QueueService/ListQueues", READ, Brief).forwards(idempotent::<ListQueuesRequest>),
    rpc("berth.v1.FleetService/ListFleetJobs", READ, Brief),
    rpc("berth.v1.FleetService/GetFleetJob", READ, Brief),
    rpc("berth.v1.FleetService/CancelFleetJob", SCHEDULE, Brief),
    rpc("berth.v1.ProfileService/PutProfile", ADMINISTER, Brief),
    rpc("berth.v1.ProfileService/GetProfile", READ, Brief),
    rpc("berth.v1.ProfileService/ListProfiles", READ, Brief),
    rpc("berth.v1.AuditService/ListDecisions", AUDIT, Brief),
    rpc("berth.v1.AuditService/GetDecision", AUDIT, Brief),
    rpc("berth.v1.AuditService/Explain", AUDIT, Brief),
    rpc("berth.v1.AuditService/ListAtTime", AUDIT, Long),
    rpc("berth.v1.AuditService/Replay", AUDIT, Long),
    rpc("berth.v1.AuditService/Verify", AUDIT, Long),
    rpc("berth.v1.UsageService/GetUsage", AUDIT, Brief),
    rpc("berth.v1.UsageService/ListRuns", AUDIT, Brief),
    rpc("github.com.karmada_io.karmada.pkg.estimator.service.Estimator/MaxAvailableReplicas", SCHEDULE, Brief),
    rpc("github.com.karmada_io.karmada.pkg.estimator.service.Estimator/MaxAvailableComponentSets", SCHEDULE, Brief),
    rpc("github.com.karmada_io.karmada.pkg.estimator.service.Estimator/GetUnschedulableReplicas", SCHEDULE, Brief)
        .forwards(idempotent::<UnschedulableRequest>),
    rpc("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", READ, Long),
    rpc("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", READ, Long),
    rpc("grpc.health.v1.Health/Check", Anyone, Brief),
    rpc("grpc.health.v1.Health/Watch", Anyone, Long),
];

pub(crate) static WEB_PAGE: Rpc = rpc("the web page", AUDIT, Brief).forwards(views);
static PEER: Rpc = rpc(peer_server::SERVICE_NAME, Replicas, Forwarded);
static UNKNOWN: Rpc = rpc("unknown", Nobody, Brief);

pub(crate) struct Rpc {
    pub(crate) method: Method,
    register: Option<Register>,
}

type Register = fn(&mut Calls<Error>);

const fn rpc(name: &'static str, audience: Audience, lifetime: Lifetime) -> Rpc {
    Rpc { method: Method { name, audience, lifetime }, register: None }
}

impl Rpc {
    const fn forwards(self, register: Register) -> Self {
        Self { register: Some(register), ..self }
    }
}

fn write<W: Write>(calls: &mut Calls<Error>) {
    calls.register(WriteCall::<W>::from);
}

fn idempotent<R: Idempotent>(calls: &mut Calls<Error>) {
    calls.register(Repeatable::<R>::new);
}

fn views(calls: &mut Calls<Error>) {
    idempotent::<ReadOccupancy>(calls);
    idempotent::<ReadDevices>(calls);
    idempotent::<ReadTimeline>(calls);
    idempotent::<FindNames>(calls);
}

fn snapshot(calls: &mut Calls<Error>) {
    calls.register::<Snapshot>(std::convert::identity);
}

/// Lets other replicas forward the API's calls to this one.
pub(crate) fn register(calls: &mut Calls<Error>) {
    RPCS.iter().chain([&WEB_PAGE]).filter_map(|rpc| rpc.register).for_each(|register| register(calls));
}

pub(crate) fn method_at(path: &str) -> &'static Method {
    static BY_NAME: LazyLock<HashMap<&str, &Method>> =
        LazyLock::new(|| RPCS.iter().map(|rpc| (rpc.method.name, &rpc.method)).collect());
    let name = path.strip_prefix('/').unwrap_or(path);
    match BY_NAME.get(name) {
        Some(method) => method,
        None if name.split_once('/').is_some_and(|(service, _)| service == PEER.method.name) => &PEER.method,
        None => &UNKNOWN.method,
    }
}
