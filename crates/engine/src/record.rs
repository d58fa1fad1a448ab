//! The durable state. Everything else in the engine is derived from these records.

use crate::{Allocation, DecisionId, GroupStatus, Key, Name, Object, ObjectRef, Pod, Reason, Resources, Time};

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
    pub hold: Option<HoldChange>,
}

impl Changes {
    /// The number of records.
    pub fn len(&self) -> usize {
        self.objects.len() + self.pods.len() + self.statuses.len() + self.removed.len() + self.hold.iter().len()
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

/// Room kept for the blocked gang at the head of the queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub group: Key,
    /// What the gang will need on each node, sorted by node.
    pub room: Vec<(Name, Resources)>,
    /// When the pods in its way will have ended, if they all declared a run time.
    pub start: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HoldChange {
    Set(Hold),
    Cleared,
}
