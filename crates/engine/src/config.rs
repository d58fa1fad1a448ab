//! A resolved scheduler configuration.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use crate::plugins::gpu_fragmentation;
use crate::{Name, Plugin, PluginArgs, Point};

pub const DEFAULT_SCHEDULER_NAME: &str = "default-scheduler";

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    profiles: Vec<Arc<Profile>>,
    answers_to_any_name: bool,
    queue: QueuePolicy,
}

impl Default for Config {
    /// kube-scheduler's default profile, which answers to any scheduler name.
    fn default() -> Self {
        let profile = Profile::with_default_plugins(DEFAULT_SCHEDULER_NAME, PluginArgs::default());
        Self { answers_to_any_name: true, ..Self::new(vec![profile], QueuePolicy::default()) }
    }
}

impl Config {
    pub fn new(profiles: Vec<Profile>, queue: QueuePolicy) -> Self {
        Self { profiles: profiles.into_iter().map(Arc::new).collect(), answers_to_any_name: false, queue }
    }

    pub fn profiles(&self) -> &[Arc<Profile>] {
        &self.profiles
    }

    pub fn queue(&self) -> &QueuePolicy {
        &self.queue
    }

    /// Whether, under every profile, a pod needs all that it requests to be free on its node.
    pub(crate) fn all_requests_count(&self) -> bool {
        self.profiles.iter().all(|profile| {
            let fit = &profile.args().fit;
            profile.runs(Point::Filter, "NodeResourcesFit")
                && fit.ignored_resources.is_empty()
                && fit.ignored_resource_groups.is_empty()
        })
    }

    /// The profile for a pod's `schedulerName`.
    pub fn profile(&self, scheduler_name: &str) -> Option<&Arc<Profile>> {
        let name = if scheduler_name.is_empty() { DEFAULT_SCHEDULER_NAME } else { scheduler_name };
        self.profiles.iter().find(|profile| self.answers_to_any_name || profile.name == name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueuePolicy {
    pub order: QueueOrder,
    /// How long a blocked job waits before room and quota are held for it. `None` never holds.
    pub hold_after: Option<Duration>,
    /// The same for a job that is not owed its room, if that is to be longer.
    pub borrower_hold_after: Duration,
    /// A job gets no hold while this many bind it. At least 1.
    pub max_holds: u32,
    /// Whether jobs that end in time may use held room.
    pub backfill: bool,
    pub lend_held_room_to: Lending,
    pub borrowers: Borrowers,
    pub borrower_order: BorrowerOrder,
    /// How long a nominated job waits for its victims before it looks for others.
    pub nomination_timeout: Duration,
    /// How long a running gang may lack a needed member before it is evicted whole. `None` keeps no room for a
    /// replacement, and never evicts.
    pub replacement_timeout: Option<Duration>,
    /// How long a node may be lost or gone before its pods are taken off it. `None` leaves them there.
    pub node_loss_timeout: Option<Duration>,
    /// How fast past use stops counting against a queue's weight. `None` ignores past use.
    pub usage_half_life: Option<Duration>,
    /// The run time that starting again costs a victim, beside the work since its checkpoint.
    pub restart_cost: Duration,
    /// A job that has been evicted this often is a victim only when no other would do, and borrows no held room.
    pub eviction_budget: Option<u32>,
    /// Lenders that are above their share by less than this percentage of the cluster count as equally far above it, so that
    /// the work lost decides among them.
    pub share_tolerance_percent: u8,
    /// How many running pods a job may move to other nodes, so that its minimum fits. 0 moves none.
    pub max_moved_pods: u8,
}

impl Default for QueuePolicy {
    fn default() -> Self {
        Self {
            order: QueueOrder::Priority,
            hold_after: Some(Duration::from_secs(300)),
            borrower_hold_after: Duration::ZERO,
            max_holds: 4,
            backfill: true,
            lend_held_room_to: Lending::LowerPriority,
            borrowers: Borrowers::AnyJob,
            borrower_order: BorrowerOrder::OldestFirst,
            nomination_timeout: Duration::from_secs(600),
            replacement_timeout: Some(Duration::from_secs(300)),
            node_loss_timeout: Some(Duration::from_secs(300)),
            usage_half_life: None,
            restart_cost: Duration::from_secs(60),
            eviction_budget: None,
            share_tolerance_percent: 0,
            max_moved_pods: 0,
        }
    }
}

/// Which preemptible jobs may use held room although they would not end in time. The holder then evicts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lending {
    LowerPriority,
    /// Lower priorities too.
    SamePriority,
}

/// Which jobs of a queue that is above what it deserves count as borrowing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Borrowers {
    AnyJob,
    /// Its unfinished jobs are counted in order until what it deserves is used up. Those are owed their room, even by
    /// later jobs of the same queue, and only the rest borrow.
    LatestJobs,
}

/// Which of a queue's borrowers of one priority goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BorrowerOrder {
    OldestFirst,
    /// By declared run time, in a few steps. Jobs that declare none go last.
    ShortestFirst,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueOrder {
    /// Priority, then age.
    Priority,
    /// The namespace with the smallest dominant resource share, then priority, then age.
    FairShare,
}

/// The plugins that run at each extension point, each at most once, in order.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    name: Name,
    args: PluginArgs,
    points: [Vec<Enabled>; Point::ALL.len()],
    /// Kept ready because every pod needs it.
    only_at_pre_filter: Vec<&'static Plugin>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Enabled {
    pub plugin: &'static Plugin,
    /// Read only at [`Point::Score`]. Weights below 2^32, times 100, summed over every plugin, cannot overflow.
    pub weight: NonZeroU32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProfileError {
    #[error("plugin {plugin:?} is enabled twice at {point}")]
    Twice { plugin: &'static str, point: Point },
    #[error("plugin {plugin:?} does not run at {point}")]
    WrongPoint { plugin: &'static str, point: Point },
}

impl Profile {
    /// A profile with no plugins yet.
    pub fn new(name: impl Into<Name>, args: PluginArgs) -> Self {
        Self { name: name.into(), args, points: Default::default(), only_at_pre_filter: Vec::new() }
    }

    pub fn with_default_plugins(name: impl Into<Name>, args: PluginArgs) -> Self {
        let points = Point::ALL.map(|point| {
            let runs_here = Plugin::defaults().filter(|plugin| plugin.runs_at(point));
            runs_here.map(|plugin| Enabled { plugin, weight: plugin.default_weight() }).collect()
        });
        Self { points, ..Self::new(name, args) }
    }

    /// Appends a plugin to an extension point.
    pub fn enable(&mut self, point: Point, plugin: &'static Plugin, weight: NonZeroU32) -> Result<(), ProfileError> {
        if !plugin.runs_at(point) {
            return Err(ProfileError::WrongPoint { plugin: plugin.name(), point });
        }
        if self.has(point, plugin) {
            return Err(ProfileError::Twice { plugin: plugin.name(), point });
        }
        self.points[point as usize].push(Enabled { plugin, weight });
        let at_pre_filter = self.at(Point::PreFilter).iter().map(|enabled| enabled.plugin);
        self.only_at_pre_filter =
            at_pre_filter.filter(|it| it.filter.is_some() && !self.has(Point::Filter, it)).collect();
        Ok(())
    }

    pub(crate) fn only_at_pre_filter(&self) -> &[&'static Plugin] {
        &self.only_at_pre_filter
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn args(&self) -> &PluginArgs {
        &self.args
    }

    pub fn at(&self, point: Point) -> &[Enabled] {
        &self.points[point as usize]
    }

    pub fn has(&self, point: Point, plugin: &Plugin) -> bool {
        self.runs(point, plugin.name())
    }

    /// Whether GPUFragmentation scores nodes, and so also chooses among their GPUs.
    pub(crate) fn packs_gpus(&self) -> bool {
        self.runs(Point::Score, gpu_fragmentation::NAME)
    }

    pub(crate) fn runs(&self, point: Point, plugin: &str) -> bool {
        self.at(point).iter().any(|enabled| enabled.plugin.name() == plugin)
    }
}
