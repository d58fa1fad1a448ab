//! Finds the cheapest node without working out the victims on every one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::cost::{Cost, Level, earlier_evictions, is_paid};
use super::rights::Selection;
use super::victims::Choice;
use crate::Name;
use crate::model::{Dimensions, NodeId, NodeSet, PodId, PodSlot, ResourceColumn, Template};
use crate::pipeline::{Cache, Filters, Reads};

/// Nodes or pods, each under a cost that its victims were last known to have at least.
#[derive(Default)]
pub(super) struct Ranking {
    heap: BinaryHeap<Reverse<Ranked>>,
    /// Victims have been taken since it was made, so its costs are out of date.
    is_stale: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ranked {
    pub(super) cost: Cost,
    pub(super) tie_break: usize,
    /// The node or pod.
    pub(super) site: usize,
    /// The cost says no more than which lenders are there.
    pub(super) is_rough: bool,
}

pub(super) enum Priced {
    AtLeast(Cost),
    Exactly(Choice),
}

impl Ranking {
    pub(super) fn extend(&mut self, entries: impl Iterator<Item = Ranked>) {
        self.heap.extend(entries.map(Reverse));
    }

    pub(super) fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// Prices entries until none that is left could be cheaper, and removes the cheapest. Each victim taken can make
    /// many entries dearer, so from the second call on it settles for the best of `most_priced`.
    pub(super) fn pop(
        &mut self,
        most_priced: usize,
        mut price: impl FnMut(Ranked) -> Option<Priced>,
    ) -> Option<(usize, Choice)> {
        let (mut best, mut others) = (None::<(Ranked, Choice)>, Vec::new());
        while let Some(&Reverse(next)) = self.heap.peek() {
            if best.as_ref().is_some_and(|(entry, _)| *entry <= next || (self.is_stale && others.len() >= most_priced))
            {
                break;
            }
            self.heap.pop();
            match price(next) {
                Some(Priced::AtLeast(cost)) => self.heap.push(Reverse(Ranked { cost, is_rough: false, ..next })),
                Some(Priced::Exactly(choice)) => {
                    let entry = Ranked { cost: choice.cost, ..next };
                    match &best {
                        Some((least, _)) if *least <= entry => others.push(entry),
                        _ => others.extend(best.replace((entry, choice)).map(|(entry, _)| entry)),
                    }
                }
                None => {}
            }
        }
        self.extend(others.into_iter());
        self.is_stale = true;
        best.map(|(entry, choice)| (entry.site, choice))
    }
}

/// What a pod needs free on a node, and room to work in.
pub(super) struct Needs<'a> {
    pod: &'a Template,
    requests: Vec<(&'a Name, i64, &'a ResourceColumn)>,
    offers: Vec<Offer>,
    levels: Vec<(Level, i64)>,
}

impl<'a> Needs<'a> {
    /// The resource of which the node lacks the largest part, and how much.
    fn shortest(&self, node: NodeId) -> Option<(&'a Name, i64)> {
        let lacking = self.requests.iter().map(|(name, amount, column)| {
            (*name, amount.saturating_sub(column.free[node]), column.allocatable_f64[node])
        });
        let shortest = lacking.filter(|it| it.1 > 0).max_by(|a, b| (a.1 as f64 * b.2).total_cmp(&(b.1 as f64 * a.2)));
        shortest.map(|(resource, lack, _)| (resource, lack))
    }
}

/// A pod that may be evicted, as far as a lower bound needs to know it.
#[derive(Clone, Copy)]
struct Offer {
    level: Level,
    priority: i32,
    amount: i64,
    lost: i64,
    /// With the rest of its gang, if that must go too.
    lost_in_all: i64,
    evictions: i64,
}

/// Each node's cost for one kind of lone pod, kept between pods.
#[derive(Default)]
struct Costs {
    by_node: Vec<Option<Cost>>,
    /// Nodes whose cost is not known. One whose cost can change while it does not, as with a gang member, stays so.
    unknown: NodeSet,
}

impl<'a> Selection<'a> {
    pub(super) fn needs(&self, pod: &'a Template) -> Needs<'a> {
        let requests =
            pod.demand.requests.iter().filter(|(_, amount)| **amount > 0 && self.context.config.all_requests_count());
        let requests = requests.filter_map(|(name, amount)| Some((name, *amount, self.model.nodes.resource(name)?)));
        Needs { pod, requests: requests.collect(), offers: Vec::new(), levels: Vec::new() }
    }

    /// For each of `nodes` on which evictions might let `pod` in, a cost that they cannot be below.
    pub(super) fn bounds(&mut self, pod: &'a Template, nodes: impl Iterator<Item = NodeId>) -> Vec<Ranked> {
        let (model, mut needs) = (self.model, self.needs(pod));
        // Where lenders differ, that alone rules out most nodes, and is far quicker to see.
        let is_rough =
            !self.rights.entitlement.owed().is_empty() && self.context.config.queue().share_tolerance_percent == 0;
        let ranked = |site| {
            let cost = if is_rough { self.rough_bound(&mut needs, site) } else { self.bound(&mut needs, site) }?;
            Some(Ranked { cost, tie_break: model.nodes.name_rank(site), site, is_rough })
        };
        nodes.filter_map(ranked).collect()
    }

    /// As if every pod could be evicted.
    fn rough_bound(&mut self, needs: &mut Needs, node: NodeId) -> Option<Cost> {
        let (model, Some((resource, lack))) = (self.model, needs.shortest(node)) else { return Some(Cost::NOTHING) };
        needs.levels.clear();
        for &id in model.nodes.pods(node) {
            let pod = &model.pods[id];
            let level = if is_paid(pod) { self.lender(pod.membership.queue).level } else { Level::HIGHEST };
            needs.levels.push((level, model.template(id).demand.requests.amount(resource)));
        }
        Some(Cost { level: least_that_suffices(&mut needs.levels, lack, |it| *it)?, ..Cost::NOTHING })
    }

    /// Looks only at the resource that is shortest, and lets victims be taken in part.
    pub(super) fn bound(&mut self, needs: &mut Needs, node: NodeId) -> Option<Cost> {
        let (model, owed, shortest) = (self.model, self.owed_on(needs.pod, node), needs.shortest(node));
        let (mut lack, mut has_free_victim, offers) = (shortest.map_or(0, |it| it.1), false, &mut needs.offers);
        offers.clear();
        for &id in model.nodes.pods(node) {
            if self.ground(id, owed).is_some() {
                let amount = shortest.map_or(0, |(resource, ..)| model.template(id).demand.requests.amount(resource));
                if is_paid(&model.pods[id]) {
                    offers.extend((amount > 0 || shortest.is_none()).then(|| self.offer(id, amount)));
                } else {
                    (lack, has_free_victim) = (lack.saturating_sub(amount), true);
                }
            }
        }
        if lack <= 0 && has_free_victim {
            return Some(Cost::NOTHING);
        }

        let level = least_that_suffices(offers, lack, |offer| (offer.level, offer.amount))?;
        let top_priority = least_that_suffices(offers, lack, |offer| (offer.priority, offer.amount))?;
        let mut lost = 0_i64;
        if offers.iter().any(|offer| offer.amount < lack) {
            offers.sort_unstable_by(|a, b| {
                (i128::from(a.lost) * i128::from(b.amount)).cmp(&(i128::from(b.lost) * i128::from(a.amount)))
            });
            for offer in offers.iter() {
                let part = if offer.amount <= lack { offer.lost } else { offer.lost / offer.amount * lack };
                (lost, lack) = (lost.saturating_add(part), (lack - offer.amount).max(0));
            }
        }
        let lost = lost.max(offers.iter().map(|offer| offer.lost_in_all).min()?);
        Some(Cost {
            level,
            top_priority,
            loss: [lost, offers.iter().map(|offer| offer.evictions).min()?, 0],
            ..Cost::NOTHING
        })
    }

    fn offer(&mut self, id: PodId, amount: i64) -> Offer {
        let (pod, lost) = (&self.model.pods[id], self.lost(id));
        let lost_in_all = self.standing(id).filter(|(_, gang)| gang.spares == 0).map_or(lost, |(_, gang)| gang.lost);
        let level = self.lender(pod.membership.queue).level;
        Offer { level, priority: pod.record.priority, amount, lost, lost_in_all, evictions: earlier_evictions(pod) }
    }

    /// A cost that evicting the pod cannot be below, if it may be evicted.
    pub(super) fn bound_alone(&mut self, id: PodId, owed: Dimensions) -> Option<Cost> {
        self.ground(id, owed)?;
        if !is_paid(&self.model.pods[id]) {
            return Some(Cost::NOTHING);
        }
        let Offer { level, priority, lost_in_all, evictions, .. } = self.offer(id, 0);
        Some(Cost { level, top_priority: priority, loss: [lost_in_all, evictions, 0], ..Cost::NOTHING })
    }

    /// kube-scheduler's choice. Its costs do not change with time, so they are kept for the next pod like this one.
    pub(super) fn cheapest_as_upstream(
        &mut self,
        pod: &Template,
        filters: &Filters,
        cache: &mut Cache,
    ) -> Option<(NodeId, Choice)> {
        let (model, nodes, rights) = (self.model, &self.model.nodes, self.rights);
        let question = filters.signature().filter(|_| !rights.has_hold && !rights.bans_any());
        let reads = question
            .map_or(Reads::Cluster, |it| Reads::load((rights.priority, it, &self.memo.spent, model.catalog.version)));
        let (mut loan, changed) = cache.borrow::<Costs>("victims", reads, nodes);
        let costs = &mut *loan.value;
        match changed {
            Some(changed) => changed.iter().for_each(|node| costs.unknown.set(*node, true)),
            None => *costs = Costs { by_node: vec![None; nodes.slots()], unknown: nodes.present.clone() },
        }
        costs.unknown.retain(|node| {
            costs.by_node[node] = self.on_node(pod, filters, node).map(|choice| choice.cost);
            let mut pods = nodes.pods(node).iter().map(|pod| &model.pods[*pod]);
            let will_be_victim = |pod: &PodSlot| pod.record.priority < rights.priority && self.is_unannounced(pod);
            pods.any(|pod| pod.record.pod.spec.group.is_some() || will_be_victim(pod))
        });
        let priced = nodes.by_name().iter().filter_map(|node| Some((costs.by_node[*node].as_ref()?, *node)));
        let node = priced.min_by_key(|(cost, _)| *cost).map(|(_, node)| node);
        cache.give_back(loan);
        Some((node?, self.on_node(pod, filters, node?)?))
    }
}

/// The least key such that the offers up to it cover `lack`. The others are dropped. `read` gives a key and an amount.
fn least_that_suffices<T, K: Ord + Copy>(offers: &mut Vec<T>, lack: i64, read: impl Fn(&T) -> (K, i64)) -> Option<K> {
    let mut least = offers.iter().map(|offer| read(offer).0).min()?;
    let first = offers.iter().map(&read).filter(|(key, _)| *key == least);
    if first.fold(0_i64, |sum, (_, amount)| sum.saturating_add(amount)) < lack {
        offers.sort_unstable_by_key(|offer| read(offer).0);
        let mut sum = 0_i64;
        (least, _) = offers.iter().map(&read).find(|(_, amount)| {
            sum = sum.saturating_add(*amount);
            sum >= lack
        })?;
    }
    offers.retain(|offer| read(offer).0 <= least);
    Some(least)
}
