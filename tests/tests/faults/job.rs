//! The clusters that the clients compete for, and the jobs that they submit.

use berth_proto::v1::{ApplyRequest, ClusterChoice, ScheduleRequest};
use berth_tests::{gang, manifests, node, pod, quota};
use fastrand::Rng;

pub(crate) const CLUSTERS: [&str; 3] = ["east", "north", "west"];
const NODES: u32 = 3;
pub(crate) const NODE_GPUS: u32 = 8;
pub(crate) const QUOTA_NAMESPACE: &str = "team";
pub(crate) const QUOTA_GPUS: u32 = 8;
/// More rows than a commit writes without COPY.
const WIDE_GANG: u32 = 130;

pub(crate) fn set_up(cluster: &str) -> ApplyRequest {
    let nodes: Vec<_> = (0..NODES).map(|index| node(&format!("node-{index}")).gpus(NODE_GPUS)).collect();
    let objects = (nodes, quota(QUOTA_NAMESPACE).min_gpus(QUOTA_GPUS).max_gpus(QUOTA_GPUS));
    ApplyRequest { cluster: cluster.into(), manifests: manifests(objects), ..Default::default() }
}

/// A lone pod, or a gang that needs all of its members. It is submitted under one request id, and never again.
#[derive(Clone, Debug)]
pub(crate) struct Job {
    /// `None` offers it to every cluster.
    pub cluster: Option<&'static str>,
    pub namespace: &'static str,
    pub members: u32,
    /// For each member.
    pub gpus: u32,
    pub priority: i32,
    pub queue: bool,
}

impl Job {
    pub(crate) fn pod(cluster: &'static str, gpus: u32) -> Self {
        Self { cluster: Some(cluster), namespace: "open", members: 1, gpus, priority: 0, queue: false }
    }

    pub(crate) fn random(rng: &mut Rng) -> Self {
        let cluster = rng.choice(CLUSTERS).filter(|_| rng.u32(..8) > 0);
        let members = if rng.bool() { 1 } else { rng.u32(2..=4) };
        Self {
            cluster,
            namespace: if rng.u32(..4) == 0 { QUOTA_NAMESPACE } else { "open" },
            members,
            gpus: rng.u32(1..=if members == 1 { NODE_GPUS } else { NODE_GPUS / 2 }),
            priority: if rng.u32(..6) == 0 { rng.i32(1..100) } else { 0 },
            queue: cluster.is_some() && rng.u32(..3) == 0,
        }
    }

    /// Takes most of a cluster from whoever has it.
    pub(crate) fn preemptor(cluster: &'static str) -> Self {
        Self { members: NODES - 1, priority: 100, ..Self::pod(cluster, NODE_GPUS) }
    }

    /// Is committed by COPY, in a transaction of several exchanges.
    pub(crate) fn wide(cluster: &'static str) -> Self {
        Self { members: WIDE_GANG, ..Self::pod(cluster, 0) }
    }

    pub(crate) fn request(&self, number: usize) -> ScheduleRequest {
        let member = |name: &str| pod(name).namespace(self.namespace).gpus(self.gpus).priority(self.priority);
        let manifests = match self.members {
            1 => manifests(member(&format!("lone-{number}"))),
            members => {
                manifests(gang(&format!("gang-{number}")).namespace(self.namespace).members(members, member("m")))
            }
        };
        let everywhere = || ClusterChoice { names: CLUSTERS.map(String::from).into(), ..Default::default() };
        ScheduleRequest {
            cluster: self.cluster.unwrap_or_default().into(),
            clusters: self.cluster.is_none().then(everywhere),
            manifests,
            queue: self.queue,
            request_id: format!("job-{number}"),
            ..Default::default()
        }
    }
}

/// The number of the job that a pod belongs to.
pub(crate) fn number_of(pod: &str) -> usize {
    pod.split('-').nth(1).and_then(|number| number.parse().ok()).expect(pod)
}
