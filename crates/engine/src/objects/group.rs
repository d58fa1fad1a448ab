//! Gangs, whichever dialect of PodGroup they came in.

use super::{Key, Name, QueueRef, Resources, SortedMap, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodGroup {
    pub key: Key,
    pub uid: Name,
    /// As given: 0 is valid only beside `min_resources`. See [`Self::minimum`].
    pub min_member: u32,
    pub min_resources: Resources,
    /// How many of the minimum must belong to each [task](super::PodSpec::task).
    pub min_per_task: SortedMap<u32>,
    /// How long its reservations wait for the minimum to be confirmed.
    pub schedule_timeout_seconds: Option<u32>,
    pub topology: Option<Topology>,
    pub queue: Option<QueueRef>,
    /// What a marker on the group says.
    pub preemptible: Option<bool>,
    /// `status.scheduleStartTime`, when the manifest brings one.
    pub schedule_start_time: Option<Time>,
    /// As [`PodSpec::unsupported`](super::PodSpec::unsupported).
    pub unsupported: Vec<Name>,
}

impl PodGroup {
    /// The fewest members that may run.
    pub fn minimum(&self) -> u32 {
        self.min_member.max(1)
    }
}

/// Keeps a gang within one domain, of the narrowest level at which it fits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// Node labels, narrowest first: rack, block, zone.
    pub levels: Vec<Name>,
    /// Whether the gang would rather wait than span domains of the widest level.
    pub required: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GroupPhase {
    #[default]
    Pending,
    Scheduling,
    Running,
    Finished,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupStatus {
    pub phase: GroupPhase,
    pub members: u32,
    /// Members that are reserved or bound.
    pub placed: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    /// The members' owners as `namespace/name`, sorted.
    pub occupied_by: Vec<Name>,
    pub schedule_start_time: Option<Time>,
    /// When the Timeout condition was set. It clears once a member runs.
    pub timed_out: Option<Time>,
    /// When it was suspended. Members that join meanwhile are suspended too.
    pub suspended: Option<Time>,
    /// What it was reprioritised to, which overrides the priority of members that join.
    pub priority: Option<i32>,
}
