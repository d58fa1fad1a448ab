//! Costs that a node's victims cannot be below. They look at one resource, and let victims be taken in part.

use super::cost::{Cost, Level, Work, earlier_evictions, is_paid};
use super::ranking::Ranked;
use super::rights::{Selection, assigned_at};
use crate::Name;
use crate::model::{
    Dimensions, NodeId, NodeSet, PodId, Protection, QueueId, ROOT, ResourceColumn, Template, billionths,
};
use crate::pipeline::{Cache, Reads};

/// A pod that may be evicted.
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

/// What is true of a pod on a node whoever asks. Kept between searches, since reading every record is what costs.
struct Occupant {
    queue: QueueId,
    priority: i32,
    amount: i64,
    /// `None` if evicting it interrupts nothing.
    work: Option<Work>,
    is_leaving: bool,
    /// It uses room that is held for some job.
    is_lent: bool,
    assigned_at: Option<u64>,
}

#[derive(Default)]
struct Occupants(Vec<Vec<Occupant>>);

impl<'a> Selection<'a> {
    /// What the pod must find free, with each resource's column.
    fn needs(&self, pod: &'a Template) -> impl Iterator<Item = (&'a Name, i64, &'a ResourceColumn)> + use<'a> {
        let (nodes, counts) = (&self.model.nodes, self.context.config.all_requests_count());
        let requests = pod.demand.room().iter().filter(move |(_, amount)| **amount > 0 && counts);
        requests.filter_map(|(name, amount)| Some((name, *amount, nodes.resource(name)?)))
    }

    /// For each of `nodes` on which evictions might let `pod` in, as if no rule protected the pods of a queue that the
    /// job can reach.
    pub(super) fn rough_bounds(&mut self, pod: &'a Template, nodes: &NodeSet, cache: &mut Cache) -> Vec<Ranked> {
        let (model, rights, context) = (self.model, self.rights, self.context);
        let scarcest =
            self.needs(pod).max_by_key(|(_, amount, column)| billionths((*amount).into(), column.total_allocatable));
        let resource = scarcest.map(|(resource, ..)| resource);
        let reads = Reads::load((resource, model.tree.version, model.nodes.object_log.position()));
        let (mut loan, changed) = cache.borrow::<Occupants>("victims", reads, &model.nodes);
        let by_node = &mut loan.value.0;
        by_node.resize_with(model.nodes.slots(), Vec::new);
        let mut refresh = |node: NodeId| {
            by_node[node].clear();
            by_node[node].extend(model.nodes.pods(node).iter().filter_map(|id| self.occupant(*id, resource)));
        };
        match changed {
            Some(changed) => context.with_pauses(changed.iter().copied()).for_each(refresh),
            None => context.with_pauses(model.nodes.present.iter()).for_each(&mut refresh),
        }

        let mut offers = Vec::new();
        let ranked = |site: NodeId| {
            let (mut lack, mut has_free_victim) =
                (scarcest.map_or(0, |(_, amount, column)| amount.saturating_sub(column.free[site])), false);
            offers.clear();
            for &Occupant { queue, priority, amount, work, is_leaving, is_lent, assigned_at } in &by_node[site] {
                let lender = self.lender(queue);
                let is_outranked = priority < rights.priority && (queue == rights.queue || queue == ROOT);
                let is_in_reach = ((rights.has_hold && is_lent) || is_outranked || !lender.borrowing.is_empty())
                    && assigned_at != Some(context.revision);
                match work {
                    Some(work) if is_in_reach => {
                        let lost = work.lost(context);
                        offers.push(Offer {
                            level: lender.level,
                            priority,
                            amount,
                            lost,
                            lost_in_all: lost,
                            evictions: work.evictions,
                        });
                    }
                    None if is_in_reach || is_leaving => (lack, has_free_victim) = (lack.saturating_sub(amount), true),
                    _ => {}
                }
            }
            Some(Ranked {
                cost: least_cost(&mut offers, lack, has_free_victim)?,
                tie_break: model.nodes.name_rank(site),
                site,
                is_rough: true,
            })
        };
        let ranked = context.with_pauses(nodes.iter()).filter_map(ranked).collect();
        cache.give_back(loan);
        ranked
    }

    fn occupant(&mut self, id: PodId, resource: Option<&Name>) -> Option<Occupant> {
        let pod = &self.model.pods[id];
        (pod.is_leaving() || pod.membership.protection != Protection::NonPreemptible).then(|| Occupant {
            queue: pod.membership.queue,
            priority: pod.record.priority,
            amount: resource.map_or(0, |resource| self.model.template(id).demand.requests.amount(resource)),
            work: is_paid(pod).then(|| self.work(id)),
            is_leaving: pod.is_leaving(),
            is_lent: pod.record.state.assignment().is_some_and(|it| !it.lent_by.is_empty()),
            assigned_at: assigned_at(pod),
        })
    }

    /// From the pods that the job may evict, and the resource of which the node lacks the largest part.
    pub(super) fn bound(&mut self, pod: &'a Template, node: NodeId) -> Option<Cost> {
        let (model, owed) = (self.model, self.owed_on(pod, node));
        let lacking = self
            .needs(pod)
            .map(|(name, amount, column)| (name, amount.saturating_sub(column.free[node]), column.allocatable[node]));
        let shortest =
            lacking.filter(|it| it.1 > 0).max_by_key(|(_, lack, all)| billionths((*lack).into(), (*all).into()));
        let (mut lack, mut has_free_victim, mut offers) = (shortest.map_or(0, |it| it.1), false, Vec::new());
        for &id in model.nodes.pods(node) {
            if self.ground(id, owed).is_some() {
                let amount = shortest.map_or(0, |(resource, ..)| model.template(id).demand.requests.amount(resource));
                if is_paid(&model.pods[id]) {
                    offers.push(self.offer(id, amount));
                } else {
                    (lack, has_free_victim) = (lack.saturating_sub(amount), true);
                }
            }
        }
        least_cost(&mut offers, lack, has_free_victim)
    }

    /// For evicting this one pod, if it may be evicted.
    pub(super) fn bound_alone(&mut self, id: PodId, owed: Dimensions) -> Option<Cost> {
        self.ground(id, owed)?;
        if !is_paid(&self.model.pods[id]) {
            return Some(Cost::NOTHING);
        }
        let Offer { level, priority, lost_in_all, evictions, .. } = self.offer(id, 0);
        Some(Cost { level, top_priority: priority, loss: [lost_in_all, evictions, 0], ..Cost::NOTHING })
    }

    fn offer(&mut self, id: PodId, amount: i64) -> Offer {
        let (pod, lost) = (&self.model.pods[id], self.lost(id));
        let lost_in_all = self.standing(id).filter(|(_, gang)| gang.spares == 0).map_or(lost, |(_, gang)| gang.lost);
        let level = self.lender(pod.membership.queue).level;
        Offer { level, priority: pod.record.priority, amount, lost, lost_in_all, evictions: earlier_evictions(pod) }
    }
}

/// `lack` is what is still lacking once the victims that cost nothing have left.
fn least_cost(offers: &mut Vec<Offer>, mut lack: i64, has_free_victim: bool) -> Option<Cost> {
    if lack <= 0 && has_free_victim {
        return Some(Cost::NOTHING);
    }
    if offers.iter().all(|offer| offer.amount >= lack) {
        let least = offers.iter().map(|it| (it.level, it.priority, it.lost_in_all, it.evictions)).min();
        return least.map(|(level, top_priority, lost, evictions)| Cost {
            level,
            top_priority,
            loss: [lost, evictions, 0],
            ..Cost::NOTHING
        });
    }

    offers.retain(|offer| offer.amount > 0);
    let level = least_that_suffices(offers, lack, |offer| offer.level)?;
    let top_priority = least_that_suffices(offers, lack, |offer| offer.priority)?;
    if total(offers.iter()) > lack {
        offers.sort_unstable_by(|a, b| {
            (i128::from(a.lost) * i128::from(b.amount)).cmp(&(i128::from(b.lost) * i128::from(a.amount)))
        });
    }
    let mut lost = 0_i64;
    for offer in offers.iter() {
        let part = match offer.amount <= lack {
            true => offer.lost,
            false => (i128::from(offer.lost) * i128::from(lack) / i128::from(offer.amount)) as i64,
        };
        (lost, lack) = (lost.saturating_add(part), (lack - offer.amount).max(0));
    }
    let lost = lost.max(offers.iter().map(|offer| offer.lost_in_all).min()?);
    Some(Cost {
        level,
        top_priority,
        loss: [lost, offers.iter().map(|offer| offer.evictions).min()?, 0],
        ..Cost::NOTHING
    })
}

fn total<'a>(offers: impl Iterator<Item = &'a Offer>) -> i64 {
    offers.fold(0, |sum, offer| sum.saturating_add(offer.amount))
}

/// The least key such that the offers up to it cover `lack`. The others are dropped.
fn least_that_suffices<K: Ord + Copy>(offers: &mut Vec<Offer>, lack: i64, key: impl Fn(&Offer) -> K) -> Option<K> {
    let most = offers.iter().map(&key).max().filter(|_| total(offers.iter()) >= lack)?;
    if total(offers.iter().filter(|offer| key(offer) < most)) < lack {
        return Some(most);
    }
    offers.sort_unstable_by_key(&key);
    let mut sum = 0_i64;
    let least = key(offers.iter().find(|offer| {
        sum = sum.saturating_add(offer.amount);
        sum >= lack
    })?);
    offers.retain(|offer| key(offer) <= least);
    Some(least)
}
