//! What the engine can be asked to do. Commands are stored, so that any of them can be run again.

use std::fmt;

use crate::{Config, Input, Key, Kind, Name, ObjectRef, Pod, PodPhase, Time};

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
    /// As [`Self::Requeue`], after these nodes refused a bind. The pods keep off them for a while.
    RequeueAvoiding { pods: Vec<Removal>, cause: String, nodes: Vec<Name> },
    /// Takes a job's placed pods as having started or ended.
    Report(Progress),
    /// Cancels, suspends, resumes or reprioritises a job, or each job of an array.
    Control { target: Target, verb: Verb },
    /// Records what was done to jobs that wait in the fleet queue, which has no history of its own. Changes nothing.
    RecordFleetVerb { jobs: Vec<Job>, verb: Verb },
    /// Gives jobs back to the fleet. Their waiting pods are forgotten, and the others evicted, as is any that is reported
    /// later.
    Recall(Vec<Job>),
    /// Replaces the whole state with a snapshot, keeping the reserved and waiting pods that it cannot know of
    /// (those that have no UID, or that only Schedule has told of) and their groups.
    Sync(Input),
    /// What is left of a [`Self::Sync`] once it is [trimmed](Self::trimmed).
    Resync { changed: Input, absent: Vec<ObjectRef> },
    /// Tries a waiting job again. Comes from [`Cluster::next_due`](crate::Cluster::next_due).
    Retry(Job),
    /// Acts on a job's time limits. Comes from [`Cluster::next_due`](crate::Cluster::next_due).
    Expire(Job),
    /// Plans a blocked job's hold, or plans it again. Comes from [`Cluster::next_due`](crate::Cluster::next_due).
    Hold(Job),
    /// Adds what queues use now to their past use. Comes from [`Cluster::next_due`](crate::Cluster::next_due).
    RecordUse,
    /// Drains, starts and ends advance reservations. Comes from [`Cluster::next_due`](crate::Cluster::next_due).
    KeepReservations,
    /// Notes that a budget has run out or its period has ended. Comes from [`Cluster::next_due`](crate::Cluster::next_due).
    SettleBudgets,
    /// Takes the place of a job's own work once that has panicked. It records why the job waits, and frees the room
    /// that is held for it or promised to it.
    SetAside(Job),
    /// The clock has been put back, so every stored time that is still to come becomes now. Deadlines keep their length.
    /// The backlog's timers are not moved: run it on a cluster that has just been loaded.
    SetClockBack,
    /// The clock has stepped forward from this time. Nobody is billed for the step.
    SetClockForward { from: Time },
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

    /// As a decision about the whole job names it.
    pub fn pod_or_group(&self) -> (Option<Key>, Option<Key>) {
        match self.clone() {
            Self::Pod(key) => (Some(key), None),
            Self::Gang(key) => (None, Some(key)),
        }
    }

    /// Its pod, or its PodGroup.
    pub fn reference(&self) -> ObjectRef {
        ObjectRef {
            kind: if matches!(self, Self::Pod(_)) { Kind::Pod } else { Kind::PodGroup },
            key: self.key().clone(),
        }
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

/// How far a job has come. Here a pod may be one member of a gang.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub job: Job,
    pub phase: PodPhase,
    /// Limits it to the pods on this node, so that a late report cannot reach a pod that has gone elsewhere.
    pub node: Option<Name>,
}

/// What a [`Verb`] is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Job(Job),
    Array(Key),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job(job) => job.fmt(f),
            Self::Array(key) => write!(f, "array/{key}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Cancel,
    Suspend,
    Resume,
    Reprioritise(i32),
}

impl Verb {
    /// Why a suspended job waits.
    pub const SUSPENDED: &str = "Suspended. It keeps its age, and is not tried until it is resumed.";
}

/// Everything besides the state and the command that the outcome depends on.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub config: &'a Config,
    pub now: Time,
    /// The revision that the command gets if it changes or records anything. Decision ids are made from it.
    pub revision: u64,
    /// How many of the best nodes each decision lists. It never changes the outcome.
    pub candidates: usize,
    /// Fills [`Decision::verdicts`](crate::Decision::verdicts) for this pod. It never changes the outcome.
    pub explain: Option<&'a Key>,
    /// The cluster is cordoned or stale, so a nominated pod is not placed when its victims leave.
    pub is_closed: bool,
    pub effort: Effort,
    /// Who gave the command. Only with a caller do the effects have what usage is counted from. It never changes the
    /// outcome.
    pub caller: Option<&'a str>,
    /// Called now and then in a pass over many pods or nodes, so that a forecast can give its core to other work.
    pub pause: &'a dyn Fn(),
}

/// How far a command searches. Only a forecast does with less than all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    Full,
    /// Without the two dearest searches, which seldom change when a job starts: the look ahead at who would evict a job,
    /// and whole sets of victims where single choices have found some.
    Reduced,
    /// Nor does it look for victims at all.
    FreeRoomOnly,
}

impl<'a> Context<'a> {
    /// How many candidates the audit record keeps.
    pub const RECORDED_CANDIDATES: usize = 3;
    /// In pods or nodes. The dearest take several microseconds each.
    pub(crate) const STEPS_BETWEEN_PAUSES: usize = 16;

    pub fn new(config: &'a Config, now: Time, revision: u64) -> Self {
        Self {
            config,
            now,
            revision,
            candidates: Self::RECORDED_CANDIDATES,
            explain: None,
            is_closed: false,
            effort: Effort::Full,
            caller: None,
            pause: &|| (),
        }
    }

    /// The same pods or nodes, with [`Self::pause`] called between some of them.
    pub(crate) fn with_pauses<I: IntoIterator>(&self, pass: I) -> impl Iterator<Item = I::Item> + use<'a, I> {
        let pause = self.pause;
        pass.into_iter().zip(1..).map(move |(item, step)| {
            if step % Self::STEPS_BETWEEN_PAUSES == 0 {
                pause();
            }
            item
        })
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
    #[error("{object} {problem}")]
    WrongState { object: ObjectRef, problem: String },
    #[error("the queue is full: at most {limit} pods may wait in a cluster")]
    QueueFull { limit: usize },
}
