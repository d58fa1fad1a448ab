//! Answers to questions that change nothing.

use std::ops::Range;

use crate::{
    ElasticQuota, GroupStatus, Job, Key, Kind, Labels, Name, Node, PodGroup, Queue, Reason, ReservationPhase,
    Resources, StateKind, Time, UsageBudget,
};

/// Which pods to list. The default is all.
#[derive(Clone, Copy, Debug, Default)]
pub struct PodFilter<'a> {
    pub namespace: Option<&'a str>,
    pub group: Option<&'a Key>,
    /// Includes nominated pods.
    pub node: Option<&'a str>,
    /// Empty for any.
    pub states: &'a [StateKind],
    /// Lets an evicted pod pass `states`.
    pub or_evicted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeReport {
    pub node: Node,
    /// By placed pods. Includes `pods`.
    pub requested: Resources,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupReport {
    pub group: PodGroup,
    pub status: GroupStatus,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaReport {
    pub quota: ElasticQuota,
    pub used: Resources,
}

/// A node of the queue tree, with what it and the queues below it use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueReport {
    /// `namespace/name` for an ElasticQuota.
    pub name: Name,
    pub parent: Option<Name>,
    /// From 0.
    pub depth: u32,
    /// `None` for an ElasticQuota, for their common parent, and for a parent that is only named.
    pub queue: Option<Queue>,
    pub is_elastic_quota: bool,
    /// As corrected by past use.
    pub weight_millis: u32,
    pub running_jobs: u32,
    pub waiting_jobs: u32,
    /// Why it starts no job, if it does not.
    pub obstacle: Option<Name>,
    pub resources: Vec<QueueResource>,
}

/// A queue's amounts of one resource on one kind of node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueResource {
    pub resource: Name,
    pub node_labels: Labels,
    pub reserved: i64,
    pub deserved: i64,
    pub limit: Option<i64>,
    /// By placed pods.
    pub used: i64,
    /// What its waiting pods ask for.
    pub waiting: i64,
    /// What it would have if the cluster were divided afresh among all running and waiting work.
    pub share: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BudgetReport {
    pub budget: UsageBudget,
    /// In this period, by the queue and those below it.
    pub used_hours: i64,
    pub period: Range<Time>,
    pub is_spent: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReservationReport {
    pub name: Name,
    pub phase: ReservationPhase,
    pub start: Time,
    pub end: Time,
    pub queues: Vec<Name>,
    pub nodes: Vec<Name>,
    /// What it sets aside.
    pub amount: Resources,
    /// By its queues, on its nodes.
    pub used: Resources,
    /// Why it may not be honoured in full.
    pub problem: Option<String>,
}

/// A waiting job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueEntry {
    pub job: Job,
    /// The queue that it is in, if any.
    pub queue: Option<Name>,
    /// From 1.
    pub position: u32,
    pub priority: i32,
    pub since: Time,
    /// How many of its pods wait.
    pub pods: u32,
    /// Of its last refusal. Empty before its first attempt.
    pub reason: Reason,
    pub message: Name,
    /// Whether freed room is held for it.
    pub holds_room: bool,
}

/// A cluster in totals.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub nodes: u32,
    /// Nodes with at least one pod.
    pub nodes_used: u32,
    /// Nodes that take pods and have GPUs, none of them requested. GPUs are a resource whose name ends in `/gpu`, or
    /// the devices of a class that has `gpu` in its name.
    pub free_gpu_nodes: u32,
    pub placed_pods: u32,
    pub queued_pods: u32,
    pub groups: u32,
    pub allocatable: Resources,
    pub requested: Resources,
    /// On nodes that are neither cordoned nor lost. One that is overfilled takes nothing away.
    pub free: Resources,
}

/// A job that has pods on nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunningJob {
    pub job: Job,
    pub queue: Option<Name>,
    pub pods: u32,
    /// Of the resource that was asked about.
    pub amount: i64,
    pub start: Time,
    /// `None` unless every pod declares a run time.
    pub end: Option<Time>,
    /// How many of the pods have been evicted, or are terminating.
    pub leaving: u32,
}

/// A device that a node can reach, or one of its own GPUs that pods share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceReport {
    /// Its driver and pool, or else its resource.
    pub source: String,
    pub name: Name,
    /// In thousandths, as are the shares.
    pub used: i64,
    /// The node's pods that have it.
    pub shares: Vec<(Key, i64)>,
}

/// The objects of one kind whose names contain some text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Matches {
    pub kind: Kind,
    /// The first of them by name.
    pub keys: Vec<Key>,
    pub count: usize,
}

/// How many copies of a pod or gang fit, without preemption.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Estimate {
    pub copies: u64,
    /// Counting stopped at its limit, so more may fit.
    pub at_least: bool,
    /// What stops the next copy.
    pub reason: Reason,
    pub limit: Name,
}

/// Why a job waits, and what would help.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnosis {
    pub position: u32,
    /// What an attempt would give now. [`Reason::None`] if it would be placed.
    pub reason: Reason,
    pub message: Name,
    pub members_needed: u32,
    pub members_fit: u32,
    pub shortages: Vec<Shortage>,
    /// The jobs that use most of what is short, largest first.
    pub holders: Vec<Holder>,
    /// The quota that stops it.
    pub quota: Option<Key>,
    /// All of the above in sentences.
    pub advice: Vec<String>,
}

/// A resource that is short, or present but too scattered, on the nodes that the job could use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortage {
    pub resource: Name,
    pub needed: i64,
    pub largest_request: i64,
    pub free: i64,
    pub most_on_a_node: i64,
}

impl Shortage {
    /// The room exists, but not in large enough pieces.
    pub fn is_fragmented(&self) -> bool {
        self.free >= self.needed
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub job: Job,
    pub resource: Name,
    pub amount: i64,
}
