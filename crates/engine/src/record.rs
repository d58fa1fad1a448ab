//! The durable state. Everything else in the engine is derived from these records.

use crate::{
    AllocatedDevice, Allocation, BindRefusals, DecisionId, GroupStatus, Job, Key, Labels, Name, NodeTerm, Object,
    ObjectRef, Period, Pod, Reason, Resources, SortedMap, Time,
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
    /// By queue.
    pub spending: Vec<(Name, Option<Spending>)>,
    pub past_use: Option<PastUse>,
    pub gpu_mix: Option<GpuMix>,
}

impl Changes {
    /// The number of records.
    pub fn len(&self) -> usize {
        let Self { objects, pods, statuses, removed, clears_holds, holds, evictions, spending, past_use, gpu_mix } =
            self;
        let singles = usize::from(*clears_holds) + past_use.iter().len() + gpu_mix.iter().len();
        objects.len()
            + pods.len()
            + statuses.len()
            + removed.len()
            + holds.len()
            + evictions.len()
            + spending.len()
            + singles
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
    pub after_eviction: AfterEviction,
    /// Only Schedule has told of it, so it may not exist in the cluster yet.
    pub unseen: bool,
    /// It was still leaving when a nomination that waited for it timed out, so no job counts on its room again.
    pub stuck: bool,
    /// It finished in an earlier run of its group, and no longer counts there.
    pub superseded: bool,
    /// Kept until it is seen on a node.
    pub bind_refusals: Option<Box<BindRefusals>>,
    /// What it counts for on account of devices, in place of its requests of the same names: what it was allocated or,
    /// until then, the most that it could be.
    pub charges: Resources,
    /// The caller that its use is counted for.
    pub submitter: Name,
}

/// What becomes of an evicted pod once it is reported gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AfterEviction {
    /// Whoever submitted it may do so again.
    #[default]
    Forget,
    /// It is forgotten, even if its job is suspended meanwhile.
    Cancel,
    Requeue,
    Suspend,
}

impl AfterEviction {
    /// Whether the pod waits again by itself.
    pub(crate) fn returns(self) -> bool {
        matches!(self, Self::Requeue | Self::Suspend)
    }
}

/// Why a pod is kept out of the backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withholding {
    Suspended,
    /// As many jobs of its array as may run have a node, or are in the backlog.
    ArrayCap,
    /// It exists in its cluster, so it cannot be forgotten until it is deleted there.
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodState {
    /// Seen pending, but nobody asked Berth to place it.
    Observed,
    Queued(Box<Waiting>),
    /// Callers see it as queued, but it is not tried, and counts for nothing in its queue.
    Withheld(Withholding, Box<Waiting>),
    /// Keeps its assignment while its victims leave.
    Nominated(Assignment, Box<Waiting>),
    /// Placed, and not yet seen on the node.
    Reserved(Assignment),
    Bound(Assignment),
    /// Kept only while it counts in a group.
    Finished,
}

/// A [`PodState`] without its details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StateKind {
    Observed,
    Queued,
    Nominated,
    Reserved,
    Bound,
    Finished,
}

impl PodState {
    pub fn kind(&self) -> StateKind {
        match self {
            Self::Observed => StateKind::Observed,
            Self::Queued(_) | Self::Withheld(..) => StateKind::Queued,
            Self::Nominated(..) => StateKind::Nominated,
            Self::Reserved(_) => StateKind::Reserved,
            Self::Bound(_) => StateKind::Bound,
            Self::Finished => StateKind::Finished,
        }
    }

    pub fn assignment(&self) -> Option<&Assignment> {
        match self {
            Self::Nominated(assignment, _) | Self::Reserved(assignment) | Self::Bound(assignment) => Some(assignment),
            Self::Observed | Self::Queued(_) | Self::Withheld(..) | Self::Finished => None,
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

    pub fn waiting_or_withheld(&self) -> Option<&Waiting> {
        if let Self::Withheld(_, waiting) = self { Some(waiting) } else { self.waiting() }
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
    /// Set while the node is lost or gone.
    pub loss: Option<NodeLoss>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeLoss {
    pub since: Time,
    /// When the pod is taken off the node, unless that is back.
    pub until: Time,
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
    /// The node whose loss made it wait again.
    pub lost_node: Option<Name>,
    /// When it last gave up a node.
    pub requeued: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub message: Name,
    /// Equal for refusals with the same last obstacle. A retry that gives the same one is not recorded.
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
    /// The devices that it will be allocated.
    pub devices: Vec<AllocatedDevice>,
    /// When the pods in its way will have ended, if they all declared a run time.
    pub start: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum HoldPurpose {
    /// The job has been blocked for long.
    #[default]
    Waiting,
    /// The gang was admitted on its minResources, and its members do not use them all yet.
    MinResources,
    /// The gang lost a member that it needs, and is evicted whole unless one is placed by then.
    Replacement { until: Time },
    /// The job was evicted to start again in this room.
    Move(Move),
}

/// What is known of a moved job, which may have no pod until it is back.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Move {
    /// When its hold ends, if it has not come back.
    pub until: Time,
    /// Empty for work in no queue.
    pub queue: Name,
    pub priority: i32,
    /// It ran within what its queue deserves.
    pub is_owed: bool,
    /// For a lone pod, the `kind/name` of the controller that may replace it under another name.
    pub controller: Option<Name>,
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
    /// The run time that its checkpoints have kept.
    pub saved_seconds: u64,
    /// It went back to the fleet, and may run elsewhere by now.
    pub is_recalled: bool,
}

/// How much of the cluster each queue has used lately.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PastUse {
    pub as_of: Time,
    /// A decaying average of its dominant share, in parts per billion.
    pub by_queue: SortedMap<i64>,
}

/// What a queue has used of its budgets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spending {
    pub as_of: Time,
    /// When one of them next runs out or begins a new period.
    pub due: Option<Time>,
    pub meters: Vec<BudgetMeter>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BudgetMeter {
    /// These two name the budget.
    pub resource: Name,
    pub period: Period,
    /// An amount times microseconds, in the period that `as_of` is in.
    pub used: i128,
    /// The amount that is in use.
    pub rate: i64,
    pub is_spent: bool,
}

/// The kinds of GPU pod that the cluster has been getting, from which GPUFragmentation tells what room is usable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GpuMix {
    pub as_of: Time,
    /// How many pods the cluster had then.
    pub pods: u32,
    /// Each with how often it comes, in parts per million. Sorted by share.
    pub shapes: Vec<(GpuShape, u32)>,
}

impl GpuMix {
    /// Rarer shapes are left out.
    pub const MOST_SHAPES: usize = 128;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct GpuShape {
    pub cpu: i64,
    pub memory: i64,
    /// How many GPUs, and how many thousandths of each.
    pub count: u32,
    pub share: u16,
    pub node_selector: Labels,
    pub node_affinity: Option<Vec<NodeTerm>>,
    /// The extended resource, or the resource of the device class, that it asks for.
    pub resource: Name,
    /// Those of its device request.
    pub selectors: Vec<Name>,
}
