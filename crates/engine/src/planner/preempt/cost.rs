//! What evicting costs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::rights::{Ground, Selection};
use crate::model::{Model, PodId, PodSlot, QueueId, billionths};
use crate::{Context, DisruptionBudget, Key, Kind, Time};

/// How far a lender is above its share: first its branch of the tree, then the queue itself. Further sorts first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Level(Reverse<(i64, i64)>);

impl Level {
    pub(super) const HIGHEST: Self = Self::new(i64::MAX, i64::MAX);

    pub(super) const fn new(branch: i64, queue: i64) -> Self {
        Self(Reverse((branch, queue)))
    }
}

/// Fields are in the order that they are compared, and less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    pub(super) budget_violations: u32,
    /// The most by which a job would be evicted more often than the policy means it to be.
    pub(super) over_eviction_budget: u32,
    /// How far lenders would be pushed below what they deserve, in billionths of the cluster.
    pub(super) below_deserved: i64,
    /// Of the lender that is least above its share.
    pub(super) level: Level,
    pub(super) top_priority: i32,
    /// The work lost, then earlier evictions. For kube-scheduler's choice: the sum of priorities, the count, and how
    /// early the first victim of the top priority started.
    pub(super) loss: [i64; 3],
    /// Nominees lose no work, only their place.
    pub(super) displaced: u32,
}

impl Cost {
    pub(super) const NOTHING: Self = Self {
        budget_violations: 0,
        over_eviction_budget: 0,
        below_deserved: 0,
        level: Level::HIGHEST,
        top_priority: i32::MIN,
        loss: [0; 3],
        displaced: 0,
    };
}

/// Pods that are evicted together or not at all: a lone pod, a spare, a whole gang, or the nominees for a gang's minimum.
#[derive(Clone)]
pub(super) struct Unit {
    /// Starts with the pods that are in the way.
    pub(super) pods: Vec<PodId>,
    pub(super) in_the_way: usize,
    pub(super) ground: Ground,
    pub(super) is_whole_gang: bool,
}

impl Unit {
    pub(super) fn alone(pod: PodId, ground: Ground) -> Self {
        Self { pods: vec![pod], in_the_way: 1, ground, is_whole_gang: false }
    }
}

/// Whether evicting it interrupts anything.
pub(super) fn is_paid(pod: &PodSlot) -> bool {
    !pod.is_leaving() && !pod.is_nominated()
}

pub(super) fn earlier_evictions(pod: &PodSlot) -> i64 {
    pod.record.state.assignment().and_then(|it| it.submission).map_or(0, |it| it.evictions.into())
}

/// As upstream's scheduler has it, an empty selector covers nobody, and nothing covers a pod without labels.
pub(crate) fn covering<'a>(model: &'a Model, pod: &'a PodSlot) -> impl Iterator<Item = &'a DisruptionBudget> {
    let labels = &pod.record.pod.spec.labels;
    let budgets = (!labels.is_empty() && model.catalog.count(Kind::PodDisruptionBudget) > 0)
        .then(|| model.catalog.budgets(&pod.key().namespace, labels));
    budgets.into_iter().flatten().filter(move |budget| {
        budget.selector.as_ref().is_some_and(|selector| !selector.is_empty() && selector.matches(labels))
            && !budget.disrupted_pods.contains(&pod.key().name)
    })
}

/// For each budget, the evictions that its status does not count yet: those decided earlier, and `victims`.
pub(super) fn spent_budgets(model: &Model, victims: impl Iterator<Item = PodId>) -> BTreeMap<Key, i32> {
    let mut spent = BTreeMap::new();
    if model.catalog.count(Kind::PodDisruptionBudget) > 0 {
        for pod in model.pods.evicted().chain(victims.filter(|pod| is_paid(&model.pods[*pod]))) {
            covering(model, &model.pods[pod]).for_each(|budget| *spent.entry(budget.key.clone()).or_default() += 1);
        }
    }
    spent
}

/// What a running pod stands to lose.
#[derive(Clone, Copy)]
pub(super) struct Work {
    size: i64,
    start: Time,
    checkpoint_seconds: u32,
    pub(super) evictions: i64,
}

impl Work {
    pub(super) fn of(pod: &PodSlot, size: i64) -> Self {
        let checkpoint_seconds = pod.record.pod.spec.checkpoint_seconds.unwrap_or(0);
        Self { size, start: pod.start(), checkpoint_seconds, evictions: earlier_evictions(pod) }
    }

    /// The run time since its last checkpoint and that of a restart, times its size. It doubles with each eviction that its
    /// job has had, so that the same job is not chosen again and again.
    pub(super) fn lost(self, context: &Context) -> i64 {
        let run = context.now.0.saturating_sub(self.start.0).max(0) as u64 / 1_000_000;
        let unsaved = run.checked_rem(self.checkpoint_seconds.into()).unwrap_or(run);
        let seconds = unsaved.saturating_add(context.config.queue().restart_cost.as_secs()).clamp(1, u32::MAX.into());
        self.size.saturating_mul(seconds as i64).saturating_mul(1 << self.evictions.min(20))
    }
}

impl Selection<'_> {
    pub(super) fn lost(&mut self, id: PodId) -> i64 {
        self.work(id).lost(self.context)
    }

    pub(super) fn work(&mut self, id: PodId) -> Work {
        let (model, pod) = (self.model, &self.model.pods[id]);
        let sizes = &mut self.memo.sizes;
        if sizes.get(pod.template).is_none_or(|size| *size == 0) {
            sizes.resize(sizes.len().max(pod.template + 1), 0);
            sizes[pod.template] = model.size_of(model.template(id)).max(1);
        }
        Work::of(pod, sizes[pod.template])
    }

    /// Those of `pods` whose eviction, in this order, would overdraw a budget.
    pub(super) fn violators(&self, pods: impl Iterator<Item = PodId>) -> Vec<PodId> {
        let (model, mut left) = (self.model, BTreeMap::<&Key, i32>::new());
        let mut overdraws = |budget: &'_ DisruptionBudget, key| {
            let spent = self.memo.spent.get(&budget.key).copied().unwrap_or(0);
            let left = left.entry(key).or_insert(budget.disruptions_allowed.saturating_sub(spent));
            *left = left.saturating_sub(1);
            *left < 0
        };
        let paid = pods.filter(|pod| is_paid(&model.pods[*pod]));
        paid.filter(|pod| covering(model, &model.pods[*pod]).fold(false, |any, it| overdraws(it, &it.key) | any))
            .collect()
    }

    pub(super) fn cost<'u>(&mut self, units: impl Iterator<Item = &'u Unit> + Clone) -> Cost {
        let model = self.model;
        let pods = || units.clone().flat_map(|unit| &unit.pods).copied();
        let paid = || pods().filter(|pod| is_paid(&model.pods[*pod]));
        let mut cost = Cost {
            budget_violations: self.violators(pods()).len() as u32,
            top_priority: paid().map(|pod| model.pods[pod].record.priority).max().unwrap_or(i32::MIN),
            displaced: pods().filter(|pod| model.pods[*pod].is_nominated()).count() as u32,
            ..Cost::NOTHING
        };
        if self.rights.is_plain {
            let slots = || paid().map(|pod| &model.pods[pod]);
            // Shifted to be positive, so that two victims never cost less than one of them.
            let sum = slots().map(|pod| i64::from(pod.record.priority) - i64::from(i32::MIN)).sum();
            let first_start = slots().filter(|pod| pod.record.priority == cost.top_priority).map(PodSlot::start).min();
            return Cost {
                loss: [sum, slots().count() as i64, first_start.map_or(0, |it| it.0.saturating_neg())],
                ..cost
            };
        }

        let mut taken = BTreeMap::<(QueueId, usize), i128>::new();
        for id in paid() {
            let (pod, queue) = (&model.pods[id], model.pods[id].membership.queue);
            let lender = self.lender(queue);
            cost.level = cost.level.max(lender.level);
            let budget = self.context.config.queue().eviction_budget;
            let overdrawn = budget.map_or(0, |budget| (earlier_evictions(pod) + 1 - i64::from(budget)).max(0));
            cost.over_eviction_budget = cost.over_eviction_budget.max(overdrawn as u32);
            cost.loss = [cost.loss[0].saturating_add(self.lost(id)), cost.loss[1].max(earlier_evictions(pod)), 0];
            let owed = if lender.borrowing.is_empty() { self.rights.entitlement.owed() } else { lender.borrowing };
            for index in pod.node.map_or(owed, |node| owed & model.tree.on_node(node)).iter() {
                *taken.entry((queue, index)).or_default() +=
                    model.tree.amount(&model.template(id).demand.requests, index);
            }
        }
        for ((queue, index), taken) in taken {
            let account = &model.tree[queue].accounts[index];
            let below = (taken - account.borrowed().max(0)).clamp(0, account.deserved);
            cost.below_deserved = cost
                .below_deserved
                .saturating_add(billionths(below, model.tree.dimensions[index].capacity).unwrap_or(0));
        }
        cost
    }
}
