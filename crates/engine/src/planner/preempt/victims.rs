//! The cheapest victims on one node.

use std::cmp::Reverse;

use super::cost::{Cost, Unit, is_paid};
use super::rights::Selection;
use super::units::Reclaimed;
use crate::model::{Dimensions, NodeId, PodId, Template};
use crate::pipeline::{Filters, Without};

/// At most this many sets of victims are built on a node, each around another unit.
const STARTS: usize = 8;

pub(super) struct Choice {
    pub(super) cost: Cost,
    pub(super) units: Vec<Unit>,
}

impl Selection<'_> {
    /// `None` if no evictions that the job may make would let `pod` onto the node.
    pub(super) fn on_node(&mut self, pod: &Template, filters: &Filters, node: NodeId) -> Option<Choice> {
        let (model, owed) = (self.model, self.owed_on(pod, node));
        let mut candidates: Vec<_> =
            model.nodes.pods(node).iter().filter_map(|pod| Some((*pod, self.ground(*pod, owed)?))).collect();
        if candidates.is_empty() || !filters.eviction_could_help(node) {
            return None;
        }
        // Least important first, as kube-scheduler ranks them.
        candidates.sort_unstable_by_key(|(pod, _)| {
            let pod = &model.pods[*pod];
            (is_paid(pod), pod.is_nominated(), pod.record.priority, Reverse((pod.start(), pod.key())))
        });

        let (units, could_break_more) = self.units(&candidates, false);
        let whole = could_break_more.then(|| self.units(&candidates, true).0);
        let choose = |units| {
            if self.rights.is_plain {
                self.as_upstream(units, filters, node)
            } else {
                self.cheapest(units, filters, node)
            }
        };
        [units].into_iter().chain(whole).filter_map(choose).min_by_key(|choice| choice.cost)
    }

    /// Takes away everyone who may go, then gives back as many as still leave room: those that a budget covers first,
    /// and the most important first.
    fn as_upstream(&mut self, mut units: Vec<Unit>, filters: &Filters, node: NodeId) -> Option<Choice> {
        let mut gone = Without::default();
        units.iter().for_each(|unit| self.take_away(unit, &mut gone));
        if !filters.passes(node, &gone) {
            return None;
        }
        units.reverse();
        let pods = &self.model.pods;
        units.sort_by_key(|unit| {
            (!is_paid(&pods[unit.pods[0]]), Reverse(pods[unit.pods[0]].record.priority), !unit.is_whole_gang)
        });
        let violators = self.violators(units.iter().flat_map(|unit| &unit.pods).copied());
        let violations = |unit: &Unit| unit.pods.iter().filter(|pod| violators.contains(pod)).count() as u32;
        units.sort_by_key(|unit| violations(unit) == 0);
        units.retain(|unit| self.is_needed(unit, &mut gone, filters, node));
        Some(Choice {
            cost: Cost { budget_violations: units.iter().map(violations).sum(), ..self.cost(units.iter()) },
            units,
        })
    }

    /// Starts from one unit, adds the cheapest until there is room, and gives back those that prove needless. One large
    /// victim can cost less than several small ones, so each unit that no set has used yet is a start.
    fn cheapest(&mut self, units: Vec<Unit>, filters: &Filters, node: NodeId) -> Option<Choice> {
        let mut units: Vec<(Cost, Unit)> =
            units.into_iter().map(|unit| (self.cost([&unit].into_iter()), unit)).collect();
        units.sort_by_key(|(cost, _)| *cost);
        let (mut best, mut is_used, mut starts) = (None::<(Cost, Vec<usize>)>, vec![false; units.len()], 0);
        for start in 0..units.len() {
            // A set costs at least what any of its units does.
            if starts == STARTS || best.as_ref().is_some_and(|(cost, _)| *cost <= units[start].0) {
                break;
            }
            if is_used[start] {
                continue;
            }
            starts += 1;
            let (mut gone, mut reclaimed, mut chosen) = (Without::default(), Reclaimed::default(), Vec::new());
            let has_room = [start].into_iter().chain((0..units.len()).filter(|index| *index != start)).any(|index| {
                self.may_add(&units[index].1, &mut reclaimed) && {
                    self.take_away(&units[index].1, &mut gone);
                    chosen.push(index);
                    filters.passes(node, &gone)
                }
            });
            if !has_room && chosen.len() == units.len() {
                return None;
            }
            if has_room {
                chosen.sort_unstable_by_key(|index| Reverse(*index));
                chosen.retain(|index| self.is_needed(&units[*index].1, &mut gone, filters, node));
                let cost = self.cost(chosen.iter().map(|index| &units[*index].1));
                chosen.iter().for_each(|index| is_used[*index] = true);
                best = best.filter(|(least, _)| *least <= cost).or(Some((cost, chosen)));
            }
        }
        best.map(|(cost, chosen)| Choice {
            cost,
            units: chosen.into_iter().map(|index| units[index].1.clone()).collect(),
        })
    }

    fn take_away(&self, unit: &Unit, gone: &mut Without) {
        unit.pods[..unit.in_the_way].iter().for_each(|pod| gone.add(self.model, *pod));
    }

    /// Gives the unit back, unless the node would then fail.
    fn is_needed(&self, unit: &Unit, gone: &mut Without, filters: &Filters, node: NodeId) -> bool {
        unit.pods[..unit.in_the_way].iter().for_each(|pod| gone.remove(self.model, *pod));
        let is_needed = !filters.passes(node, gone);
        if is_needed {
            self.take_away(unit, gone);
        }
        is_needed
    }

    /// The pod by itself, or with its gang, wherever it is.
    pub(super) fn anywhere(&mut self, pod: PodId, owed: Dimensions) -> Option<Choice> {
        let ground = self.model.pods[pod].node.and_then(|_| self.ground(pod, owed))?;
        let (units, _) = self.units(&[(pod, ground)], false);
        (!units.is_empty()).then(|| Choice { cost: self.cost(units.iter()), units })
    }
}
