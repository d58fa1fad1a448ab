//! What the engine can be asked to do. Commands are stored, so that any of them can be run again.

use std::fmt;

use crate::{Config, Input, Key, Name, ObjectRef, Pod, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// Stores objects. Pods that need a node join the queue.
    Apply(Input),
    /// Stores objects, and decides the pods that need a node.
    Schedule(Schedule),
    /// Takes pods as observed and as removed. A pending pod that is new counts in its group, but is not queued.
    Reconcile {
        /// Its status is brought up to date even when nothing else changes.
        group: Option<Key>,
        observed: Vec<Pod>,
        removed: Vec<Removal>,
    },
    /// Forgets objects and pods. A group's members stay, and so does the accounting of a node's pods.
    Delete(Vec<Removal>),
    /// Forgets pods, and every member of the groups, freeing their room.
    Release { pods: Vec<Removal>, groups: Vec<Key> },
    /// Takes back reservations that could not be bound. The pods queue again. A pod that is bound is an error.
    Requeue { pods: Vec<Removal>, cause: String },
    /// Replaces the whole state with a snapshot, keeping the reserved and waiting pods that it cannot know of
    /// (those that have no UID, or that only Schedule has told of) and their groups.
    Sync(Input),
    /// Tries a waiting job again. Comes from [`Cluster::next_due`](crate::Cluster::next_due).
    Retry(Job),
    /// Acts on a job's time limits. Comes from [`Cluster::next_due`](crate::Cluster::next_due).
    Expire(Job),
    /// Plans a blocked job's hold, or plans it again. Comes from [`Cluster::next_due`](crate::Cluster::next_due).
    Hold(Job),
    /// Adds what queues use now to their past use. Comes from [`Cluster::next_due`](crate::Cluster::next_due).
    RecordUse,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    pub input: Input,
    pub if_unplaced: IfUnplaced,
    pub forbid_preemption: bool,
    /// How long each placement waits to be confirmed. A gang's own limit comes first.
    pub reservation_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IfUnplaced {
    /// Record the refusal, and forget the pod.
    #[default]
    Refuse,
    /// Record the refusal, and keep the pod waiting.
    Queue,
    /// If any lone pod, or any gang's minimum, gets no room, undo the whole command: it then has answers, but no
    /// decisions or changes. This is how a job is offered to one cluster among several.
    Withdraw,
    /// As [`Self::Withdraw`], but the refusals are recorded.
    Decline,
}

/// Names something to remove. A UID that differs from the stored one makes this a no-op, so that a late report
/// cannot remove a pod's successor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Removal {
    pub object: ObjectRef,
    pub uid: Name,
}

/// What waits in the queue and is placed as a whole.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Job {
    Pod(Key),
    Gang(Key),
}

impl Job {
    pub fn of(pod: &Pod) -> Self {
        pod.group().map_or_else(|| Self::Pod(pod.key.clone()), Self::Gang)
    }

    pub fn key(&self) -> &Key {
        let (Self::Pod(key) | Self::Gang(key)) = self;
        key
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(key) => write!(f, "pod/{key}"),
            Self::Gang(key) => write!(f, "podgroup/{key}"),
        }
    }
}

/// Everything besides the state and the command that the outcome depends on.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub config: &'a Config,
    pub now: Time,
    /// The revision that the command gets if it changes or records anything. Decision ids are made from it.
    pub revision: u64,
    /// How many of the best nodes each decision lists. It never changes the outcome.
    pub candidates: usize,
    /// Fills [`Decision::verdicts`](crate::Decision::verdicts) for this pod. It never changes the outcome.
    pub explain: Option<&'a Key>,
}

impl<'a> Context<'a> {
    /// How many candidates the audit record keeps.
    pub const RECORDED_CANDIDATES: usize = 3;

    pub fn new(config: &'a Config, now: Time, revision: u64) -> Self {
        Self { config, now, revision, candidates: Self::RECORDED_CANDIDATES, explain: None }
    }
}

/// Why a command was refused whole. It changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{object}: {field}: {problem}")]
    Invalid { object: ObjectRef, field: &'static str, problem: String },
    #[error("{0} does not exist")]
    NotFound(ObjectRef),
    #[error("{object} cannot be deleted: {problem}")]
    InUse { object: ObjectRef, problem: String },
    #[error("the queue is full: at most {limit} pods may wait in a cluster")]
    QueueFull { limit: usize },
}
