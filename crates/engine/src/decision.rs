//! What a command produces.

use std::sync::Arc;

use crate::{Allocation, Changes, GroupPhase, Key, Name, Resources, RunEvent, Time};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Effects {
    /// The audit records, in order of position.
    pub decisions: Vec<Decision>,
    /// For Schedule, one for each pod of the input that needs a node, in the input's order.
    pub answers: Vec<Answer>,
    pub changes: Changes,
    /// Only with [`Context::caller`](crate::Context::caller).
    pub runs: Vec<RunEvent>,
    /// An attempt turned on more than its job's shape, as when a filter compared pods' labels.
    pub is_particular: bool,
}

impl Effects {
    /// Whether there is nothing to store. Such a command takes no revision.
    pub fn is_empty(&self) -> bool {
        self.decisions.is_empty() && self.changes.is_empty() && self.runs.is_empty()
    }

    pub fn answered(&self) -> impl ExactSizeIterator<Item = &Decision> {
        self.answers.iter().map(|answer| match answer {
            Answer::Recorded(position) => &self.decisions[*position],
            Answer::Unrecorded(decision) => decision,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// A position in [`Effects::decisions`].
    Recorded(usize),
    /// Nothing new was decided. The id, if any, is that of the earlier decision that still stands.
    Unrecorded(Box<Decision>),
}

/// Where a decision stands in its cluster's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DecisionId {
    pub revision: u64,
    pub position: u32,
}

impl From<(u64, u32)> for DecisionId {
    fn from((revision, position): (u64, u32)) -> Self {
        Self { revision, position }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decision {
    pub id: Option<DecisionId>,
    pub outcome: Outcome,
    pub reason: Reason,
    /// `None` in a record about a whole group.
    pub pod: Option<Key>,
    pub uid: Name,
    pub group: Option<Key>,
    /// The node that the pod gets, is promised or leaves.
    pub node: Option<Name>,
    /// Empty for a plain placement. Shared, because alike pods are refused alike.
    pub message: Name,
    /// Whom a nominated pod waits for.
    pub victims: Vec<Key>,
    /// For whom a pod is evicted.
    pub preemptor: Option<Key>,
    /// The best nodes, best first.
    pub candidates: Vec<Candidate>,
    pub feasible_nodes: u32,
    /// How many nodes each reason ruled out, in kube-scheduler's words.
    pub rejections: Arc<[(Name, u32)]>,
    /// When a placement lapses unless it is confirmed.
    pub expires: Option<Time>,
    /// What must be put in place before the pod is bound.
    pub allocations: Vec<Allocation>,
    /// The new phase, for [`Outcome::PhaseChanged`].
    pub phase: Option<GroupPhase>,
    /// Only when asked for with [`Context::explain`](crate::Context::explain).
    pub verdicts: Option<Arc<Verdicts>>,
    /// For a pod that gets or loses its node, and only with [`Context::caller`](crate::Context::caller).
    pub terms: Option<Box<PodTerms>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodTerms {
    pub requests: Resources,
    pub priority: i32,
    /// Empty for work in no queue.
    pub queue: Name,
    pub submitted: Time,
    /// When it got the node that it now loses.
    pub started: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Outcome {
    Placed,
    /// A node is set aside for the pod while its victims leave.
    Nominated,
    #[default]
    Unschedulable,
    /// The pod must go. It keeps its room until it is reported gone.
    Evicted,
    /// The pod has given up its node.
    Released,
    /// A reservation was not confirmed in time.
    Expired,
    PhaseChanged,
    /// Room is now held for a job.
    RoomHeld,
    /// This and the next three are about a whole job, which a caller has asked for.
    Cancelled,
    Suspended,
    Resumed,
    Reprioritised,
}

impl Outcome {
    /// Whether it answers a request for a node.
    pub fn is_attempt(self) -> bool {
        matches!(self, Self::Placed | Self::Nominated | Self::Unschedulable)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Reason {
    /// The outcome says it all.
    #[default]
    None,
    /// No node passes the filters.
    NoFit,
    Gated,
    Unsupported,
    /// Its profile, queue, priority class or runtime class does not exist.
    MissingReference,
    /// It is terminating or has finished.
    NotPending,
    GroupMissing,
    /// Fewer members than the minimum exist.
    GroupIncomplete,
    MinResources,
    /// The gang's minimum provably does not fit.
    GangCannotFit,
    /// The search for an arrangement of the gang reached its limit.
    SearchGaveUp,
    Quota,
    /// It fits, but was offered together with work that does not.
    Withdrawn,
    /// Evicted or nominated by priority, or refused because it would be evicted at once.
    Preemption,
    /// Evicted or nominated so that a queue gets back what it deserves, or a job the room held for it. Or
    /// refused because it would be evicted at once for that.
    Reclaim,
    /// Placed after its victims left.
    VictimsGone,
    /// Placed in room that is held or set aside, because it ends in time or may be evicted.
    Backfill,
    /// Released because it succeeded or failed.
    Finished,
    /// Released because it was deleted, reported gone or absent from a snapshot.
    Removed,
    /// A call asked for it.
    Requested,
    /// Released because a pod with another UID took its name, or because it was seen on another node.
    Replaced,
    /// Released and queued again.
    Requeued,
    /// A time limit passed.
    Timeout,
    /// Work on its job panicked, so it is not retried.
    SetAside,
    /// Evicted to start again on another node, or nominated to the room that such moves free.
    Consolidation,
    /// Evicted from room that an advance reservation sets aside, or with a gang that was.
    AdvanceReservation,
    /// Its queue has used up a budget for this period.
    BudgetSpent,
    /// Evicted, released or refused because its job was cancelled.
    Cancelled,
    /// Evicted or refused because its job is suspended.
    Suspended,
    /// Its array runs as many jobs as it may.
    ArrayCap,
    /// Released or evicted because its node, or that of another member, was lost for too long.
    NodeLost,
    /// Its job went back to the fleet queue.
    Recalled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub node: Name,
    pub total: i64,
    /// Weighted, by plugin, in the profile's order. A plugin with nothing to say about the pod is left out.
    pub scores: Vec<(Name, i64)>,
}

/// What every node made of a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdicts {
    /// The pod that was judged. When a gang is refused, this is the first member that found no node.
    pub pod: Key,
    /// Feasible nodes best first, then the others by name.
    pub nodes: Vec<NodeVerdict>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeVerdict {
    pub node: Name,
    /// How many pods it had, which breaks ties.
    pub pods: u32,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Scored {
        total: i64,
        scores: Vec<PluginScore>,
    },
    Rejected {
        filter: &'static str,
        /// In kube-scheduler's words.
        reason: String,
        /// With the numbers: "needs 4 nvidia.com/gpu, 1 free of 8".
        detail: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PluginScore {
    pub plugin: &'static str,
    pub raw: i64,
    pub normalized: u8,
    pub weight: u32,
    pub weighted: i64,
}
