//! Queues, whichever project's object they came from.

use super::{Key, Labels, Name, Resources, Selector, UsageBudget};

/// A node of the tree by which a cluster is shared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Queue {
    pub name: Name,
    pub source: QueueSource,
    /// A Cohort, and Volcano's `root`, need not exist.
    pub parent: Option<Name>,
    /// Its part of what its siblings leave, in thousandths. With 0 it borrows only what no sibling wants.
    pub weight_millis: u32,
    /// Their jobs join it unless they name another queue. If there are any, no other namespace may use it.
    pub namespaces: Vec<Name>,
    /// Limits the namespaces that may use it.
    pub namespace_selector: Option<Selector>,
    pub quotas: Vec<Quota>,
    /// How long its jobs run before they may be evicted. `None` is as its parent.
    pub min_run_seconds: Option<u32>,
    /// It and the queues below it start no job.
    pub paused: bool,
    pub budgets: Vec<UsageBudget>,
    /// The most that the queues of this name may have in all clusters together. The fleet keeps to it, not the engine.
    pub fleet_limit: Resources,
}

impl Queue {
    /// The most queues in a cluster.
    pub const MOST: usize = 10_000;
    /// The most levels in the tree.
    pub const DEEPEST: usize = 16;
    /// The most pairs of resource and node labels that a cluster's queues may name between them.
    pub const MOST_QUOTA_KINDS: usize = 128;
    pub const DEFAULT_WEIGHT_MILLIS: u32 = 1000;
}

impl Default for Queue {
    fn default() -> Self {
        let (name, source, parent, namespaces, namespace_selector, quotas, min_run_seconds, paused, budgets) =
            Default::default();
        let weight_millis = Self::DEFAULT_WEIGHT_MILLIS;
        Self {
            name,
            source,
            parent,
            weight_millis,
            namespaces,
            namespace_selector,
            quotas,
            min_run_seconds,
            paused,
            budgets,
            fleet_limit: Resources::new(),
        }
    }
}

/// The kind of object that a queue was read from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum QueueSource {
    #[default]
    Berth,
    /// Kueue's. Its jobs run only on nodes for which it has a quota.
    ClusterQueue,
    /// Kueue's. Its amounts are on top of what its children deserve. With no parent, it is limited to what it deserves.
    Cohort,
    Volcano,
    /// Its jobs with a priority of 100 or more are not preemptible, unless they say that they are.
    Kai,
}

/// A queue's amounts of one resource, on all nodes or on one kind of node. `reserved <= deserved <= limit`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub resource: Name,
    pub node_labels: Labels,
    /// A [`ResourceFlavor`] whose labels stand in for `node_labels`. Until it exists, the quota is on no node.
    pub flavor: Option<Name>,
    /// Never lent.
    pub reserved: i64,
    /// Lent when idle, and taken back on demand.
    pub deserved: i64,
    /// Never exceeded.
    pub limit: Option<i64>,
}

/// How a job names its queue.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum QueueRef {
    /// By the label `berth.dev/queue`: a queue of any source.
    Berth(Name),
    /// A [`LocalQueue`] in its namespace. This and the next two are meant for another scheduler, and so mean nothing,
    /// in a cluster that has no queue from that project.
    Local(Name),
    Volcano(Name),
    Kai(Name),
}

/// Kueue's name for a ClusterQueue within one namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LocalQueue {
    pub key: Key,
    pub queue: Name,
    pub paused: bool,
}

/// Kueue's name for a kind of node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceFlavor {
    pub name: Name,
    pub node_labels: Labels,
}
