//! What a command produces.

use std::sync::Arc;

use crate::{Allocation, Changes, GroupPhase, Key, Name, Time};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Effects {
    /// The audit records, in order of position.
    pub decisions: Vec<Decision>,
    /// For Schedule, one for each pod of the input that needs a node, in the input's order.
    pub answers: Vec<Answer>,
    pub changes: Changes,
}

impl Effects {
    /// Whether there is nothing to store. Such a command takes no revision.
    pub fn is_empty(&self) -> bool {
        self.decisions.is_empty() && self.changes.is_empty()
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
    /// Evicted or nominated by priority.
    Preemption,
    /// Evicted or nominated so that a queue gets back what it deserves, or a job the room held for it.
    Reclaim,
    /// Placed after its victims left.
    VictimsGone,
    /// Placed while room is held, because it ends in time or the holder may evict it.
    Backfill,
    /// Released because it succeeded or failed.
    Finished,
    /// Released because it was deleted, reported gone or absent from a snapshot.
    Removed,
    /// Released by a call.
    Requested,
    /// Released because a pod with another UID took its name, or because it was seen on another node.
    Replaced,
    /// Released and queued again.
    Requeued,
    /// A time limit passed.
    Timeout,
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
