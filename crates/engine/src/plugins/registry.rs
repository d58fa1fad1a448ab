//! Every plugin that a configuration may name.

use std::fmt;
use std::num::NonZeroU32;

use Point::*;

use super::*;
use crate::model::NodeSet;
use crate::pipeline::{Filtering, Scoring, Subject};

type PrepareFilter = for<'a> fn(&Subject<'a>) -> Filtering<'a>;
/// Also takes the feasible nodes.
type PrepareScore = for<'a> fn(&Subject<'a>, &NodeSet) -> Scoring<'a>;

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
/// A filter or scorer always prepares itself, whether or not `preFilter` or `preScore` names it.
pub struct Plugin {
    name: &'static str,
    points: &'static [Point],
    weight: NonZeroU32,
    pub(crate) filter: Option<PrepareFilter>,
    pub(crate) score: Option<PrepareScore>,
}

impl Plugin {
    const fn new(name: &'static str, points: &'static [Point]) -> Self {
        Self { name, points, weight: NonZeroU32::MIN, filter: None, score: None }
    }

    const fn filter(self, prepare: PrepareFilter) -> Self {
        Self { filter: Some(prepare), ..self }
    }

    const fn score(self, prepare: PrepareScore) -> Self {
        Self { score: Some(prepare), ..self }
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
    Plugin::new("NodeUnschedulable", &[Filter]).filter(node_unschedulable::filter),
    // A pod that names its node is a fact and is never scheduled, so as upstream this filter has nothing to reject.
    Plugin::new("NodeName", &[Filter]),
    Plugin::new("TaintToleration", &[Filter, PreScore, Score])
        .weight(3)
        .filter(taint_toleration::filter)
        .score(taint_toleration::score),
    Plugin::new("NodeAffinity", BOTH).weight(2).filter(node_affinity::filter).score(node_affinity::score),
    Plugin::new("NodePorts", FILTERS).filter(node_ports::filter),
    Plugin::new("NodeResourcesFit", BOTH).filter(node_resources_fit::filter).score(node_resources_fit::score),
    Plugin::new("VolumeRestrictions", FILTERS).filter(volume_restrictions::filter),
    Plugin::new("NodeVolumeLimits", FILTERS).filter(node_volume_limits::filter),
    Plugin::new("VolumeBinding", &[PreFilter, Filter, PreScore, Score, Reserve, PreBind])
        .filter(volume_binding::filter),
    Plugin::new("VolumeZone", FILTERS).filter(volume_zone::filter),
    Plugin::new("PodTopologySpread", BOTH)
        .weight(2)
        .filter(pod_topology_spread::filter)
        .score(pod_topology_spread::score),
    Plugin::new("InterPodAffinity", BOTH).weight(2).filter(inter_pod_affinity::filter).score(inter_pod_affinity::score),
    Plugin::new("DynamicResources", &[PreEnqueue, PreFilter, Filter, PostFilter, Reserve, PreBind])
        .filter(dynamic_resources::filter),
    Plugin::new("DefaultPreemption", &[PreEnqueue, PostFilter]),
    Plugin::new("NodeResourcesBalancedAllocation", SCORES).score(balanced_allocation::score),
    Plugin::new("ImageLocality", &[Score]).score(image_locality::score),
    Plugin::new("DefaultBinder", &[Bind]),
];

static OPTIONAL: &[Plugin] = &[
    Plugin::new("NodeResourcesAllocatable", &[Score]).score(node_resources_allocatable::score),
    Plugin::new(gpu_fragmentation::NAME, &[Score]).score(gpu_fragmentation::score),
    Plugin::new("Coscheduling", &[QueueSort, PreFilter, PostFilter, Reserve, Permit, PostBind]),
    Plugin::new("CapacityScheduling", &[PreFilter, PostFilter, Reserve]),
];

/// The arguments of every plugin that takes any. The default is kube-scheduler's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PluginArgs {
    pub fit: FitArgs,
    pub balanced: BalancedArgs,
    pub node_affinity: NodeAffinityArgs,
    pub spread: SpreadArgs,
    pub pod_affinity: PodAffinityArgs,
    pub allocatable: AllocatableArgs,
}
