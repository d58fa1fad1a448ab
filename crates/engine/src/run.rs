//! Runs, from which usage is counted. A run is one pod's time on one node.

use crate::{Key, Labels, Name, Resources, Time};

/// What a command did to runs, at the command's time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunEvent {
    Began(Box<RunTerms>, Vec<RunStart>),
    /// With the seconds of work that were lost.
    Ended(Key, Ending, u64),
    /// The time from `from` until this command never passed.
    ClockSetForward {
        from: Time,
    },
    /// The times that are later than this command's came from a clock that was ahead.
    ClockSetBack,
}

/// What alike pods have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunTerms {
    /// Empty for work in no queue.
    pub queue: Name,
    pub submitter: Name,
    /// Empty unless the pod has a device, and its node names a model.
    pub gpu_model: Name,
    pub priority: i32,
    /// With one of `pods`.
    pub requests: Resources,
    pub labels: Labels,
    pub run_seconds: Option<u64>,
    pub checkpoint_seconds: Option<u32>,
    pub preemptible: Option<bool>,
    pub node_selector: Labels,
    /// The keys of the taints that it tolerates.
    pub tolerations: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunStart {
    pub pod: Key,
    pub group: Option<Name>,
    pub node: Name,
    /// `None` if the pod never waited for Berth.
    pub submitted: Option<Time>,
    /// When it began to wait again, if its job has had a node before.
    pub requeued: Option<Time>,
    /// The pod was on the node already, with other requests.
    pub continues: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It succeeded or failed, or was released or deleted.
    Finished,
    Evicted,
    Cancelled,
    NodeLost,
    /// Its placement was taken back before it was seen on its node.
    Lapsed,
    /// The next run goes on where this one stops.
    Continued,
}
