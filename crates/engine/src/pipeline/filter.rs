//! The filter stage.

use super::{Cache, Events, NoFit, Reads, Signature, Subject};
use crate::model::{Model, NodeId, NodeSet, PodId, Totals, ones};
use crate::text::{BRIEF, abbreviate};
use crate::{Allocation, Name, NodeVerdict, Point, Verdict};

/// Why a node fails one filter: a bit for each of that filter's reasons. Text is made only when someone reads it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Faults(u64);

impl Faults {
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn of(reason: usize) -> Self {
        Self(1 << reason.min(63))
    }

    /// For a filter with one reason.
    pub(crate) fn unless(passes: bool) -> Self {
        Self(u64::from(!passes))
    }

    pub(crate) fn is_none(self) -> bool {
        self == Self::NONE
    }

    pub(crate) fn reasons(self) -> impl Iterator<Item = usize> {
        ones(self.0)
    }
}

impl FromIterator<usize> for Faults {
    fn from_iter<I: IntoIterator<Item = usize>>(reasons: I) -> Self {
        Self(reasons.into_iter().fold(0, |bits, reason| bits | Self::of(reason).0))
    }
}

/// Pods of the node being checked that are to count as gone.
#[derive(Default)]
pub(crate) struct Without {
    pods: Vec<PodId>,
    freed: Totals,
}

impl Without {
    pub(crate) const NOBODY: &Self = &Self { pods: Vec::new(), freed: Totals::new() };

    pub(crate) fn add(&mut self, model: &Model, pod: PodId) {
        self.pods.push(pod);
        self.freed.add_scaled(&model.template(pod).demand.requests, 1);
    }

    pub(crate) fn remove(&mut self, model: &Model, pod: PodId) {
        self.pods.retain(|other| *other != pod);
        self.freed.add_scaled(&model.template(pod).demand.requests, -1);
    }

    pub(crate) fn pods(&self) -> &[PodId] {
        &self.pods
    }

    pub(crate) fn freed(&self, resource: &str) -> i128 {
        self.freed.total(resource)
    }

    pub(crate) fn remaining(&self, model: &Model, node: NodeId) -> impl Iterator<Item = PodId> {
        model.nodes.pods(node).iter().copied().filter(|pod| !self.pods.contains(pod))
    }
}

/// A filter that has been prepared for one pod.
///
/// It is prepared anew for each attempt, and the model does not change while it lives. It must give the same answers
/// for the same model, and may be asked about any present node, in any order, whatever other filters said of it.
pub(crate) trait Filter {
    /// What [`Self::check`] depends on. Answers are shared between pods under this signature, so it must cover every
    /// input but the node and its pods.
    fn reads(&self) -> Reads;

    /// Why the node fails once the pods in `without` have left it. Preemption calls this with many sets of victims.
    fn check(&self, node: NodeId, without: &Without) -> Faults;

    /// The changes that could make a node pass that fails now. A change of a node always wakes a refused job. One that
    /// is left out delays the job until the next sweep.
    fn wake_on(&self) -> Events;

    /// One of the reasons in [`Faults`], in kube-scheduler's words.
    fn reason(&self, reason: usize) -> Name;

    /// Why this node fails, with names and numbers.
    fn detail(&self, node: NodeId) -> String;

    /// Removes the nodes that fail. Override it where columns do better than a check of each node.
    fn sweep(&self, nodes: &mut NodeSet) {
        nodes.retain(|node| self.check(node, Without::NOBODY).is_none());
    }

    /// Tells "does not fit now" from "can never fit here".
    fn eviction_could_help(&self, _faults: Faults) -> bool {
        false
    }

    /// How many such pods a node that passes could take, and the reason that would stop the next. `None` when only
    /// placing them would tell.
    fn copies(&self, _node: NodeId) -> Option<(u64, usize)> {
        matches!(self.reads(), Reads::Node(_)).then_some((u64::MAX, 0))
    }

    /// What the pod must be given on a node that passes. The engine records it with the placement, shows it to later
    /// pods through [`Model::allocations`], and undoes it when the trial fails or the pod leaves.
    fn allocations(&self, _node: NodeId) -> Vec<Allocation> {
        Vec::new()
    }
}

/// What a plugin makes of a pod before it looks at any node.
pub(crate) enum Filtering<'a> {
    /// Every node passes.
    Skip,
    /// No node could pass until one of these changes comes.
    Reject(String, Events),
    Run(Box<dyn Filter + 'a>),
    /// The first filter names the only nodes worth a look, and runs before those of all plugins.
    Narrow(Box<dyn Filter + 'a>, Box<dyn Filter + 'a>),
}

impl<'a> Filtering<'a> {
    pub(crate) fn run(filter: impl Filter + 'a) -> Self {
        Self::Run(Box::new(filter))
    }
}

/// The nodes that one filter has been asked about, and those of them that have each fault.
#[derive(Default)]
struct KnownFaults {
    known: NodeSet,
    by_reason: Vec<NodeSet>,
}

struct Step<'a> {
    plugin: &'static str,
    reads: Reads,
    filter: Box<dyn Filter + 'a>,
}

/// A pod's filters, in the order that they run. A node is counted against the first that it fails.
pub(crate) struct Filters<'a> {
    model: &'a Model,
    steps: Vec<Step<'a>>,
    /// The plugin that rejected the pod outright, and why.
    rejected: Option<(&'static str, String, Events)>,
}

impl<'a> Filters<'a> {
    pub(crate) fn prepare(subject: &Subject<'a>) -> Self {
        let mut filters = Self { model: subject.model, steps: Vec::with_capacity(4), rejected: None };
        let profile = subject.profile;
        let enabled = profile.at(Point::Filter).iter().map(|enabled| (enabled.plugin, true));
        // As upstream, a plugin at preFilter alone may still reject the pod or narrow its nodes.
        let only_before = profile.only_at_pre_filter().iter().map(|plugin| (*plugin, false));
        for (plugin, runs) in enabled.chain(only_before) {
            let filter = match plugin.filter.map_or(Filtering::Skip, |prepare| prepare(subject)) {
                Filtering::Skip => continue,
                Filtering::Reject(reason, wake_on) => {
                    return Self { rejected: Some((plugin.name(), reason, wake_on)), ..filters };
                }
                Filtering::Run(filter) => filter,
                Filtering::Narrow(first, filter) => {
                    filters.push_front(plugin.name(), first);
                    filter
                }
            };
            if runs {
                filters.push(plugin.name(), filter);
            }
        }
        filters
    }

    pub(crate) fn push(&mut self, plugin: &'static str, filter: Box<dyn Filter + 'a>) {
        self.steps.push(Step { plugin, reads: filter.reads(), filter });
    }

    pub(crate) fn push_front(&mut self, plugin: &'static str, filter: Box<dyn Filter + 'a>) {
        self.push(plugin, filter);
        self.steps.rotate_right(1);
    }

    /// Drops the filters that other placements could satisfy. What passes then is a superset of what ever could.
    pub(crate) fn keep_node_local(&mut self) {
        self.steps.retain(|step| step.reads.is_cached());
    }

    /// Drops the filters that an empty cluster would satisfy.
    pub(crate) fn keep_fixed(&mut self) {
        self.steps.retain(|step| matches!(step.reads, Reads::Node(_)));
    }

    /// Whether every verdict follows from the node and the pods on it.
    pub(crate) fn are_node_local(&self) -> bool {
        self.steps.iter().all(|step| step.reads.is_cached())
    }

    /// `None` if a verdict could change without its node changing.
    pub(crate) fn signature(&self) -> Option<Signature> {
        let steps = || self.steps.iter().map(|step| (step.plugin, step.reads)).collect::<Vec<_>>();
        self.are_node_local().then(|| Signature::of((steps(), &self.rejected)))
    }

    pub(crate) fn feasible(&self, cache: &mut Cache) -> NodeSet {
        if self.rejected.is_some() {
            return self.model.nodes.none();
        }
        let mut nodes = self.model.nodes.present.clone();
        // Cached filters cost next to nothing, and leave the others fewer nodes to look at.
        for cached in [true, false] {
            let steps = self.steps.iter().filter(|step| step.reads.is_cached() == cached);
            steps.for_each(|step| self.apply(step, &mut nodes, cache));
        }
        nodes
    }

    fn apply(&self, step: &Step, nodes: &mut NodeSet, cache: &mut Cache) {
        if !step.reads.is_cached() {
            return step.filter.sweep(nodes);
        }
        let present = &self.model.nodes.present;
        let (mut passing, changed) = cache.borrow::<NodeSet>(step.plugin, step.reads, &self.model.nodes);
        if let Some(changed) = changed {
            for &node in changed {
                passing.value.set(node, present.contains(node) && step.filter.check(node, Without::NOBODY).is_none());
            }
        } else {
            passing.value.words.clone_from(&present.words);
            step.filter.sweep(&mut passing.value);
        }
        nodes.intersect(&passing.value);
        cache.give_back(passing);
    }

    pub(crate) fn no_fit(&self, cache: &mut Cache) -> NoFit {
        let total = self.model.nodes.present.len();
        match &self.rejected {
            Some((_, reason, wake_on)) => NoFit { wake_on: *wake_on | Events::NODE, ..NoFit::because(total, reason) },
            None => {
                let (rejections, wake_on) = self.rejections(cache);
                NoFit { wake_on, ..NoFit::new(total, rejections) }
            }
        }
    }

    /// How many nodes each reason rules out, and the changes that could help.
    pub(crate) fn rejections(&self, cache: &mut Cache) -> (Vec<(Name, u32)>, Events) {
        let (mut rejections, mut wake_on) = (Vec::new(), Events::NODE);
        let mut remaining = self.model.nodes.present.clone();
        for step in &self.steps {
            let mut failed = remaining.clone();
            self.apply(step, &mut remaining, cache);
            failed.subtract(&remaining);
            if !failed.is_empty() {
                wake_on |= step.filter.wake_on();
            }
            let counts = if failed.is_empty() { Vec::new() } else { self.count_faults(step, &failed, cache) };
            let counted = counts.into_iter().enumerate().filter(|(_, count)| *count > 0);
            rejections.extend(counted.map(|(reason, count)| (step.filter.reason(reason), count)));
        }
        (rejections, wake_on)
    }

    /// How many of the nodes have each fault. In a full cluster every pod asks, and few nodes change in between.
    fn count_faults(&self, step: &Step, failed: &NodeSet, cache: &mut Cache) -> Vec<u32> {
        let nodes = &self.model.nodes;
        let (mut loan, changed) = cache.borrow_with_all_changes::<KnownFaults>(step.plugin, step.reads, nodes);
        let KnownFaults { known, by_reason } = &mut *loan.value;
        match changed {
            Some(changed) => changed.iter().for_each(|node| known.set(*node, false)),
            None => (*known, *by_reason) = (nodes.none(), Vec::new()),
        }
        by_reason.iter_mut().for_each(|nodes| nodes.intersect(known));
        let mut unknown = failed.clone();
        unknown.subtract(known);
        known.unite(failed);
        for node in unknown.iter() {
            for reason in step.filter.check(node, Without::NOBODY).reasons() {
                by_reason.resize_with(by_reason.len().max(reason + 1), || nodes.none());
                by_reason[reason].set(node, true);
            }
        }
        let counts = by_reason.iter().map(|nodes| nodes.count_within(failed) as u32).collect();
        cache.give_back(loan);
        counts
    }

    fn first_failure(&self, node: NodeId, without: &Without) -> Option<(&Step<'a>, Faults)> {
        self.steps.iter().map(|step| (step, step.filter.check(node, without))).find(|(_, faults)| !faults.is_none())
    }

    pub(crate) fn passes(&self, node: NodeId, without: &Without) -> bool {
        self.rejected.is_none() && self.first_failure(node, without).is_none()
    }

    pub(crate) fn eviction_could_help(&self, node: NodeId) -> bool {
        let could_help = |(step, faults): (&Step, Faults)| step.filter.eviction_could_help(faults);
        self.rejected.is_none() && self.first_failure(node, Without::NOBODY).is_some_and(could_help)
    }

    /// At most how many such pods a feasible node could take. The number is exact if [`Self::copies_are_exact`].
    pub(crate) fn copies(&self, node: NodeId) -> u64 {
        self.steps
            .iter()
            .filter_map(|step| step.filter.copies(node))
            .map(|(copies, _)| copies)
            .min()
            .unwrap_or(u64::MAX)
    }

    pub(crate) fn copies_are_exact(&self, node: NodeId) -> bool {
        self.steps.iter().all(|step| step.filter.copies(node).is_some())
    }

    /// The reason that would stop the pod after [`Self::copies`].
    pub(crate) fn limit(&self, node: NodeId) -> Option<Name> {
        let limits = self.steps.iter().filter_map(|step| Some((step.filter.copies(node)?, step)));
        limits.min_by_key(|((copies, _), _)| *copies).map(|((_, reason), step)| step.filter.reason(reason))
    }

    pub(crate) fn allocations(&self, node: NodeId) -> Vec<Allocation> {
        self.steps.iter().flat_map(|step| step.filter.allocations(node)).collect()
    }

    pub(super) fn verdict(&self, node: NodeId) -> Option<NodeVerdict> {
        let (filter, reason, detail) = if let Some((filter, reason, _)) = &self.rejected {
            (*filter, reason.clone(), reason.clone())
        } else {
            let (step, faults) = self.first_failure(node, Without::NOBODY)?;
            let reasons: Vec<Name> = faults.reasons().map(|reason| step.filter.reason(reason)).collect();
            (step.plugin, reasons.join(", "), step.filter.detail(node))
        };
        let verdict =
            Verdict::Rejected { filter, reason: abbreviate(reason, BRIEF), detail: abbreviate(detail, BRIEF) };
        let nodes = &self.model.nodes;
        Some(NodeVerdict { node: nodes[node].name.clone(), pods: nodes.pods(node).len() as u32, verdict })
    }
}
