//! Every plugin that a configuration may name.

use std::fmt;
use std::num::NonZeroU32;

use Point::*;

/// kube-scheduler's extension points, in the order that they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    PreEnqueue,
    QueueSort,
    PreFilter,
    Filter,
    PostFilter,
    PreScore,
    Score,
    Reserve,
    Permit,
    PreBind,
    Bind,
    PostBind,
}

impl Point {
    pub const ALL: [Self; 12] = [
        PreEnqueue, QueueSort, PreFilter, Filter, PostFilter, PreScore, Score, Reserve, Permit, PreBind, Bind, PostBind,
    ];
}

impl fmt::Display for Point {
    /// As a configuration spells it: `preFilter`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut name = format!("{self:?}");
        name[..1].make_ascii_lowercase();
        f.pad(&name)
    }
}

/// A plugin: its name, where a configuration may put it, and its steps.
///
/// A filter or scorer always prepares itself, so `preFilter` and `preScore` entries change no outcome.
pub struct Plugin {
    name: &'static str,
    points: &'static [Point],
    weight: NonZeroU32,
}

impl Plugin {
    const fn new(name: &'static str, points: &'static [Point]) -> Self {
        Self { name, points, weight: NonZeroU32::MIN }
    }

    const fn weight(self, weight: u32) -> Self {
        Self { weight: NonZeroU32::new(weight).unwrap(), ..self }
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        DEFAULTS.iter().chain(OPTIONAL)
    }

    /// The default profile's `multiPoint` list.
    pub fn defaults() -> impl Iterator<Item = &'static Self> {
        DEFAULTS.iter()
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|plugin| plugin.name == name)
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn runs_at(&self, point: Point) -> bool {
        self.points.contains(&point)
    }

    /// Its weight in the default profile.
    pub fn default_weight(&self) -> NonZeroU32 {
        self.weight
    }
}

impl PartialEq for Plugin {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

const FILTERS: &[Point] = &[PreFilter, Filter];
const SCORES: &[Point] = &[PreScore, Score];
const BOTH: &[Point] = &[PreFilter, Filter, PreScore, Score];

static DEFAULTS: &[Plugin] = &[
    Plugin::new("SchedulingGates", &[PreEnqueue]),
    Plugin::new("PrioritySort", &[QueueSort]),
    Plugin::new("NodeUnschedulable", &[Filter]),
    Plugin::new("NodeName", &[Filter]),
    Plugin::new("TaintToleration", &[Filter, PreScore, Score]).weight(3),
    Plugin::new("NodeAffinity", BOTH).weight(2),
    Plugin::new("NodePorts", FILTERS),
    Plugin::new("NodeResourcesFit", BOTH),
    Plugin::new("VolumeRestrictions", FILTERS),
    Plugin::new("NodeVolumeLimits", FILTERS),
    Plugin::new("VolumeBinding", &[PreFilter, Filter, PreScore, Score, Reserve, PreBind]),
    Plugin::new("VolumeZone", FILTERS),
    Plugin::new("PodTopologySpread", BOTH).weight(2),
    Plugin::new("InterPodAffinity", BOTH).weight(2),
    Plugin::new("DynamicResources", &[PreEnqueue, PreFilter, Filter, PostFilter, Reserve, PreBind]),
    Plugin::new("DefaultPreemption", &[PreEnqueue, PostFilter]),
    Plugin::new("NodeResourcesBalancedAllocation", SCORES),
    Plugin::new("ImageLocality", &[Score]),
    Plugin::new("DefaultBinder", &[Bind]),
];

static OPTIONAL: &[Plugin] = &[
    Plugin::new("NodeResourcesAllocatable", &[Score]),
    Plugin::new("Coscheduling", &[QueueSort, PreFilter, PostFilter, Reserve, Permit, PostBind]),
    Plugin::new("CapacityScheduling", &[PreFilter, PostFilter, Reserve]),
];
