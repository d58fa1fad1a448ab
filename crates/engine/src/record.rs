//! The durable state. Everything else in the engine is derived from these records.

use crate::{
    Allocation, DecisionId, GroupStatus, Job, Key, Name, Object, ObjectRef, Pod, Reason, Resources, SortedMap, Time,
};

/// The records that a command wrote or removed, each at most once. A snapshot is the changes from an empty cluster.
///
/// Loading applies changes and never runs commands, so state survives a change in how the engine decides. The lists
/// may be cut into several `Changes` and restored in any order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub objects: Vec<Object>,
    pub pods: Vec<PodRecord>,
    pub statuses: Vec<(Key, GroupStatus)>,
    /// A group's status goes with it.
    pub removed: Vec<ObjectRef>,
    /// Every hold is dropped before `holds` are applied. Only changes from a cluster that had one hold at most say so.
    pub clears_holds: bool,
    /// `None` removes the job's record.
    pub holds: Vec<(Job, Option<Hold>)>,
    pub evictions: Vec<(Job, Option<Evictions>)>,
    pub past_use: Option<PastUse>,
}

impl Changes {
    /// The number of records.
    pub fn len(&self) -> usize {
        let Self { objects, pods, statuses, removed, clears_holds, holds, evictions, past_use } = self;
        let singles = usize::from(*clears_holds) + past_use.iter().len();
        objects.len() + pods.len() + statuses.len() + removed.len() + holds.len() + evictions.len() + singles
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// A pod, and where it stands with Berth.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRecord {
    pub pod: Pod,
    pub state: PodState,
    /// Resolved when the pod arrived, as the API server does: a later change of its class does not reach it.
    pub priority: i32,
    /// The latest decision about it. `None` for a pod that someone else placed.
    pub decision: Option<DecisionId>,
    /// It was chosen as a victim, and has not been reported gone.
    pub evicted: bool,
    /// Only Schedule has told of it, so it may not exist in the cluster yet.
    pub unseen: bool,
    /// It was still leaving when a nomination that waited for it timed out, so no job counts on its room again.
    pub stuck: bool,
    /// It finished in an earlier run of its group, and no longer counts there.
    pub superseded: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodState {
    /// Seen pending, but nobody asked Berth to place it.
    Observed,
    Queued(Box<Waiting>),
    /// Keeps its assignment while its victims leave.
    Nominated(Assignment, Box<Waiting>),
    /// Placed, and not yet seen on the node.
    Reserved(Assignment),
    Bound(Assignment),
    /// Kept only while it counts in a group.
    Finished,
}

impl PodState {
    pub fn assignment(&self) -> Option<&Assignment> {
        match self {
            Self::Nominated(assignment, _) | Self::Reserved(assignment) | Self::Bound(assignment) => Some(assignment),
            Self::Observed | Self::Queued(_) | Self::Finished => None,
        }
    }

    /// The assignment of a pod that may run.
    pub fn placement(&self) -> Option<&Assignment> {
        self.assignment().filter(|_| !matches!(self, Self::Nominated(..)))
    }

    pub fn waiting(&self) -> Option<&Waiting> {
        match self {
            Self::Queued(waiting) | Self::Nominated(_, waiting) => Some(waiting),
            _ => None,
        }
    }
}

/// A pod's node, and what else it was given there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    pub node: Name,
    pub since: Time,
    pub expires: Option<Time>,
    pub allocations: Vec<Allocation>,
    /// `None` for a pod that someone else placed.
    pub submission: Option<Submission>,
    /// The jobs whose held room it uses, and which may evict it for that.
    pub lent_by: Vec<Job>,
}

/// What a placed pod keeps from its time in the backlog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Submission {
    pub since: Time,
    pub arrival: (u64, u32),
    pub forbid_preemption: bool,
    /// How often its job had been evicted.
    pub evictions: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Waiting {
    pub since: Time,
    /// The revision and input position that brought it, which order pods of the same age.
    pub arrival: (u64, u32),
    pub forbid_preemption: bool,
    pub reservation_seconds: Option<u32>,
    /// The last refusal on record.
    pub refusal: Option<Refusal>,
    /// For a nominated pod, the victims that it was promised.
    pub victims: Vec<Key>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub message: Name,
    /// Equal for refusals that differ only in their counts. A retry that gives the same one is not recorded.
    pub fingerprint: u64,
}

/// Room and quota that are kept for a job, from the jobs behind it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hold {
    pub purpose: HoldPurpose,
    pub since: Time,
    /// What the job will need on each node, sorted by node. Empty when it lacks only quota.
    pub room: Vec<(Name, Resources)>,
    /// What it will need in all, which counts against its queue's limits.
    pub amount: Resources,
    /// When the pods in its way will have ended, if they all declared a run time.
    pub start: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HoldPurpose {
    /// The job has been blocked for long.
    #[default]
    Waiting,
    /// The gang was admitted on its minResources, and its members do not use them all yet.
    MinResources,
    /// The gang lost a member that it needs, and is evicted whole unless one is placed by then.
    Replacement { until: Time },
}

/// A job's recent evictions. They outlast its pods, since it comes back under the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Evictions {
    pub count: u32,
    pub latest: Time,
    /// The last few jobs that evicted it, which it may not evict in turn.
    pub by: Vec<Job>,
    /// The age with which it waits again.
    pub submitted: Time,
}

/// How much of the cluster each queue has used lately.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PastUse {
    pub as_of: Time,
    /// A decaying average of its dominant share, in parts per billion.
    pub by_queue: SortedMap<i64>,
}
