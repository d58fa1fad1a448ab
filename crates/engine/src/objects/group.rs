//! Gangs, whichever dialect of PodGroup they came in.

use super::{Key, Name, PreemptionPolicy, QueueRef, Resources, Selector, SortedMap, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodGroup {
    pub key: Key,
    pub uid: Name,
    /// As given. See [`Self::minimum`] and [`Self::is_gang`].
    pub min_member: u32,
    pub min_resources: Resources,
    /// How many of the minimum must belong to each [task](super::PodSpec::task).
    pub min_per_task: SortedMap<u32>,
    /// How long its reservations wait for the minimum to be confirmed.
    pub schedule_timeout_seconds: Option<u32>,
    pub topology: Option<Topology>,
    pub sub_group_policies: Vec<SubGroupPolicy>,
    pub queue: Option<QueueRef>,
    /// With `Never`, no member preempts, whatever its own policy.
    pub preemption_policy: Option<PreemptionPolicy>,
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

    /// Otherwise it asks for no minimum at all, and no member waits for another.
    pub fn is_gang(&self) -> bool {
        self.min_member > 0 || !self.min_resources.is_empty()
    }
}

/// Some of a gang's members, which start together or stay close together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SubGroup {
    /// Members of one gang that give the same name are in the same sub-group.
    pub name: Name,
    /// None of its members starts unless this many do.
    pub minimum: u32,
    pub topology: Option<Topology>,
}

/// Divides a gang's members into sub-groups by their labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SubGroupPolicy {
    pub selector: Selector,
    /// The selected members that have the same values for all of these are one sub-group.
    pub label_keys: Vec<Name>,
    /// What each of them is like.
    pub each: SubGroup,
    /// How many of them are part of the gang's minimum.
    pub min_count: u32,
}

/// Keeps a gang within one domain, of the narrowest level at which it fits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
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
