//! What a set of victims costs.

use std::cmp::Reverse;

use super::{Ask, Holds, Pod, RESOURCES, ROOT, State, Status, Unit, View};
use crate::harness::{GPU, ONE_GPU};

const BILLION: i64 = 1_000_000_000;

/// Law 3's criteria in its order. Less is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost {
    pub(crate) over_budget: usize,
    pub(crate) over_eviction_budget: u32,
    /// How far lenders are left below what they deserve, in billionths of the cluster.
    pub(crate) below_deserved: i64,
    /// How far the least far lender is above its share: its branch of the tree, then itself.
    pub(crate) above_share: Reverse<(i64, i64)>,
    pub(crate) top_priority: i32,
    pub(crate) work_lost: i64,
    pub(crate) earlier_evictions: u32,
}

impl State {
    /// Reading: the pod's dominant share of the cluster, times the seconds since its checkpoint and those of a restart,
    /// doubled for each earlier eviction.
    fn work_lost(&self, pod: &Pod) -> i64 {
        let total = |resource: usize| self.nodes.iter().map(|node| node.size[resource]).sum::<i64>();
        let size = (0..RESOURCES.len()).map(|resource| pod.size[resource] * BILLION / total(resource)).max().unwrap();
        let run = self.now.since(pod.since).as_secs();
        let unsaved = pod.checkpoint.map_or(run, |every| run % u64::from(every));
        (size * (unsaved + self.policy.restart_cost.as_secs()) as i64) << pod.evictions
    }

    /// Those of the victims that, in this order, a budget has no disruption left for. Evictions under way count.
    pub(crate) fn over_budget(&self, victims: &[usize]) -> Vec<usize> {
        let mut left = self.budgets.clone();
        let mut overdraws = |pod: &Pod| {
            pod.budget.as_ref().and_then(|name| left.get_mut(name)).is_some_and(|left| {
                *left -= 1;
                *left < 0
            })
        };
        self.pods.iter().filter(|pod| !pod.is_unfinished()).for_each(|pod| _ = overdraws(pod));
        victims.iter().copied().filter(|pod| overdraws(&self.pods[*pod])).collect()
    }

    /// In billionths of the cluster. A queue's share is what it deserves, and its part by weight of what it and its
    /// siblings borrow. Below the policy's tolerance, all are as far.
    fn above_share(&self, queue: usize, dimensions: &[usize]) -> i64 {
        let above = |index: &usize| {
            let borrowers = || self.tree.siblings(queue).filter(|it| self.borrowed(*it, *index) > 0);
            let borrowed: i64 = borrowers().map(|it| self.borrowed(it, *index)).sum();
            let weights = borrowers().map(|it| self.tree.queues[it].weight).sum();
            let part = (borrowed * self.tree.queues[queue].weight).checked_div(weights).unwrap_or(0);
            let is_whole = |queue| self.borrowed(queue, *index) % ONE_GPU == 0;
            let in_whole_gpus = RESOURCES[self.tree.dimensions[*index].resource] == GPU && borrowers().all(is_whole);
            let part = if in_whole_gpus { part - part % ONE_GPU } else { part };
            ((self.borrowed(queue, *index) - part) * BILLION).checked_div(self.capacity(*index))
        };
        let tolerance = Some(i64::from(self.policy.share_tolerance_percent) * BILLION / 100).filter(|it| *it > 0);
        dimensions.iter().filter_map(above).max().unwrap_or(0).max(tolerance.unwrap_or(i64::MIN))
    }

    /// Nominees lose no work, and so cost nothing.
    pub(crate) fn cost(&self, ask: &Ask, victims: &[usize]) -> Cost {
        let victims: Vec<_> = victims.iter().copied().filter(|pod| self.pods[*pod].status == Status::Running).collect();
        let pods = || victims.iter().map(|pod| &self.pods[*pod]);
        let (mut below_deserved, mut above_share) = (0, (i64::MAX, i64::MAX));
        // Work in no queue has no share, and so is furthest above it. A job that is owed nothing has no lenders.
        for lender in (ROOT + 1..self.tree.queues.len()).filter(|_| ask.is_owed()) {
            let taken: Vec<_> = victims.iter().copied().filter(|pod| self.pods[*pod].queue == lender).collect();
            if taken.is_empty() {
                continue;
            }
            let mut dimensions: Vec<_> =
                self.dimensions().filter(|it| self.may_reclaim_from(ask, lender, *it)).collect();
            if dimensions.is_empty() {
                dimensions.extend(self.dimensions().filter(|index| ask.claims[*index].is_owed()));
            }
            for &index in &dimensions {
                let below = self.charge_of(&taken, index) - self.borrowed(lender, index).max(0);
                let below = below.clamp(0, self.tree.queues[lender].quotas[index].deserved);
                below_deserved += (below * BILLION).checked_div(self.capacity(index)).unwrap_or(0);
            }
            let top = self.tree.branch(lender, ask.queue).last().unwrap_or(lender);
            above_share = above_share.min((self.above_share(top, &dimensions), self.above_share(lender, &dimensions)));
        }
        Cost {
            over_budget: self.over_budget(&victims).len(),
            over_eviction_budget: pods()
                .filter_map(|pod| (pod.evictions + 1).checked_sub(self.policy.eviction_budget?))
                .max()
                .unwrap_or(0),
            below_deserved,
            above_share: Reverse(above_share),
            top_priority: pods().map(|pod| pod.priority).max().unwrap_or(i32::MIN),
            work_lost: pods().map(|pod| self.work_lost(pod)).sum(),
            earlier_evictions: pods().map(|pod| pod.evictions).max().unwrap_or(0),
        }
    }

    /// The cheapest set of at most this many units.
    pub(crate) fn cheapest_victims(&self, ask: &Ask, most_units: usize) -> Option<(Cost, Vec<usize>)> {
        let mut sets = Vec::new();
        self.search_victims(ask, &|_, _| true, most_units, &mut |units| {
            sets.extend(self.must_find(ask, units).then(|| Unit::pods_of(units)));
            false
        });
        sets.into_iter().map(|pods| (self.cost(ask, &pods), pods)).min()
    }

    /// Reading: a lone pod in a cluster with no queues or quotas gets kube-scheduler's victims instead.
    pub(crate) fn is_plain(&self, ask: &Ask) -> bool {
        self.tree.queues.len() == 1 && self.pods[ask.pods[0]].is_lone
    }

    /// kube-scheduler's choices, which are several where they tie. It knows only lone pods that run.
    pub(crate) fn upstream_victims(&self, ask: &Ask) -> Vec<Vec<usize>> {
        let on_node = |node: usize| {
            let is_lower = |pod: &Pod| pod.priority < ask.priority && !self.is_safe_from(ask, pod);
            let mut gone: Vec<_> = (0..self.pods.len())
                .filter(|it| self.pods[*it].node == Some(node) && is_lower(&self.pods[*it]))
                .collect();
            let fits = |gone: &[usize]| self.fits_on(ask, View::Without(gone), Holds::Kept, &[node]);
            if !fits(&gone) {
                return None;
            }
            gone.sort_by_key(|pod| (-self.pods[*pod].priority, self.pods[*pod].since, &self.pods[*pod].name));
            let over_budget = self.over_budget(&gone);
            let mut order = gone.clone();
            order.sort_by_key(|pod| !over_budget.contains(pod));
            for pod in order {
                let others: Vec<_> = gone.iter().copied().filter(|other| *other != pod).collect();
                gone = if fits(&others) { others } else { gone };
            }
            let (top, violations) =
                (&self.pods[*gone.first()?], gone.iter().filter(|it| over_budget.contains(it)).count());
            let sum: i64 = gone.iter().map(|pod| i64::from(self.pods[*pod].priority) + (1 << 31)).sum();
            gone.sort_unstable();
            Some(((violations, top.priority, sum, gone.len(), Reverse(top.since)), gone))
        };
        let choices: Vec<_> = (0..self.nodes.len()).filter_map(on_node).collect();
        let best = choices.iter().map(|(cost, _)| *cost).min();
        choices.into_iter().filter(|(cost, _)| Some(*cost) == best).map(|(_, pods)| pods).collect()
    }
}
