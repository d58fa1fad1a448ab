//! The clusters that the clients compete for, and the jobs that they submit.

use berth_proto::v1::{ApplyRequest, ClusterChoice, ScheduleRequest};
use berth_tests::{devices, gang, manifests, node, pod, queue, quota};
use fastrand::Rng;
use serde_json::{Value, json};

pub(crate) const CLUSTERS: [&str; 3] = ["east", "north", "west"];
/// Besides the booked one.
const NODES: u32 = 3;
pub(crate) const NODE_GPUS: u32 = 8;
pub(crate) const CLUSTER_GPUS: u32 = (NODES + 1) * NODE_GPUS;
pub(crate) const NODE_DEVICES: u32 = 2;
const NAMESPACE: &str = "open";
pub(crate) const QUOTA_NAMESPACE: &str = "team";
pub(crate) const QUOTA_GPUS: u32 = 8;
/// Two queues below one parent, and the GPUs that each of them, and the parent, may have.
pub(crate) const LIMITED_QUEUES: [&str; 2] = ["speech", "vision"];
pub(crate) const QUEUE_GPUS: u32 = 8;
pub(crate) const PARENT_GPUS: u32 = 12;
/// A reservation keeps this node for this queue.
pub(crate) const BOOKED_NODE: &str = "booked";
pub(crate) const BOOKING_QUEUE: &str = "deadline";
/// Enough decisions to be stored in blocks, by COPY.
const WIDE_GANG: u32 = 70;
const TEMPLATE: &str = "one-device";

pub(crate) fn set_up(cluster: &str) -> ApplyRequest {
    let names = || (0..NODES).map(|index| format!("node-{index}")).chain([BOOKED_NODE.into()]);
    let nodes: Vec<_> =
        names().map(|name| (node(&name).gpus(NODE_GPUS), devices::slice(&name, NODE_DEVICES))).collect();
    let mut template = devices::template(TEMPLATE, 1);
    template["metadata"]["namespace"] = NAMESPACE.into();
    let limited = |name| queue(name).parent("research").gpus("deserved", QUEUE_GPUS / 2).gpus("limit", QUEUE_GPUS);
    let parent = queue("research").gpus("deserved", QUEUE_GPUS).gpus("limit", PARENT_GPUS);
    let queues = (parent, LIMITED_QUEUES.map(limited), queue(BOOKING_QUEUE));
    let shares = (queues, quota(QUOTA_NAMESPACE).min_gpus(QUOTA_GPUS).max_gpus(QUOTA_GPUS));
    let objects = ((nodes, devices::class(), template), shares, reservation("standing", BOOKED_NODE, "30d"));
    ApplyRequest { cluster: cluster.into(), manifests: manifests(objects), ..Default::default() }
}

/// Takes a node from whoever has it, for a second.
pub(crate) fn brief_reservation(cluster: &str, number: usize) -> ApplyRequest {
    let manifests = manifests(reservation(&format!("brief-{number}"), "node-0", "1s"));
    ApplyRequest { cluster: cluster.into(), manifests, ..Default::default() }
}

fn reservation(name: &str, node: &str, duration: &str) -> Value {
    let spec = json!({"nodes": [node], "queues": [BOOKING_QUEUE], "duration": duration});
    json!({"apiVersion": "berth.dev/v1", "kind": "Reservation", "metadata": {"name": name}, "spec": spec})
}

/// A lone pod, or a gang that needs all of its members. It is submitted under one request id, and never again.
#[derive(Clone, Debug)]
pub(crate) struct Job {
    /// `None` offers it to every cluster.
    pub cluster: Option<&'static str>,
    pub namespace: &'static str,
    pub queue: Option<&'static str>,
    pub members: u32,
    /// For each member.
    pub gpus: u32,
    /// Each member claims one.
    pub has_device: bool,
    pub priority: i32,
    /// In its cluster, or in the fleet queue.
    pub waits: bool,
    /// Its placement expires after a second.
    pub lapses: bool,
}

impl Job {
    pub(crate) fn pod(cluster: &'static str, gpus: u32) -> Self {
        let (has_device, waits, lapses) = Default::default();
        let (cluster, namespace) = (Some(cluster), NAMESPACE);
        Self { cluster, namespace, queue: None, members: 1, gpus, has_device, priority: 0, waits, lapses }
    }

    pub(crate) fn random(rng: &mut Rng) -> Self {
        let members = if rng.bool() { 1 } else { rng.u32(2..=4) };
        let (namespace, queue) = match rng.u32(..8) {
            0 | 1 => (QUOTA_NAMESPACE, None),
            2 | 3 => (NAMESPACE, rng.choice(LIMITED_QUEUES)),
            4 => (NAMESPACE, Some(BOOKING_QUEUE)),
            _ => (NAMESPACE, None),
        };
        Self {
            cluster: rng.choice(CLUSTERS).filter(|_| rng.u32(..6) > 0),
            namespace,
            queue,
            members,
            gpus: rng.u32(1..=if members == 1 { NODE_GPUS } else { NODE_GPUS / 2 }),
            has_device: namespace == NAMESPACE && rng.u32(..3) == 0,
            priority: if rng.u32(..6) == 0 { rng.i32(1..100) } else { 0 },
            waits: rng.u32(..3) == 0,
            lapses: rng.u32(..6) == 0,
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
        let member = |name: &str| {
            let plain = pod(name).namespace(self.namespace).gpus(self.gpus).priority(self.priority);
            let queued = self.queue.into_iter().fold(plain, |pod, queue| pod.queue(queue));
            if self.has_device { queued.claim_from(TEMPLATE) } else { queued }
        };
        let manifests = match self.members {
            1 => manifests(member(&format!("lone-{number}"))),
            members => {
                let gang = gang(&format!("gang-{number}")).namespace(self.namespace).members(members, member("m"));
                manifests(self.queue.into_iter().fold(gang, |gang, queue| gang.queue(queue)))
            }
        };
        let everywhere = || ClusterChoice { names: CLUSTERS.map(String::from).into(), ..Default::default() };
        ScheduleRequest {
            cluster: self.cluster.unwrap_or_default().into(),
            clusters: self.cluster.is_none().then(everywhere),
            manifests,
            queue: self.waits,
            reservation_timeout: self.lapses.then_some(berth_proto::Duration { seconds: 1, nanos: 0 }),
            request_id: format!("job-{number}"),
            ..Default::default()
        }
    }
}

/// The number of the job that a pod's or a job's name belongs to.
pub(crate) fn number_of(name: &str) -> usize {
    name.split('-').nth(1).and_then(|number| number.parse().ok()).expect(name)
}
