//! Finds the cheapest node without working out the victims on every one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::cost::Cost;
use super::rights::Selection;
use super::victims::Choice;
use crate::model::{NodeId, NodeSet, PodSlot, Template};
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
    /// The cost was worked out without asking whether each pod may be evicted.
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

/// Each node's cost for one kind of lone pod, kept between pods.
#[derive(Default)]
struct Costs {
    by_node: Vec<Option<Cost>>,
    /// Nodes whose cost is not known. One whose cost can change while it does not, as with a gang member, stays so.
    unknown: NodeSet,
}

impl Selection<'_> {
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
