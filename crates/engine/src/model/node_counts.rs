//! How many of some set of pods are on each node, and in each domain of a node label.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use foldhash::HashMap;

use super::labels::Domain;
use super::{BLOCK, LabelColumn, NodeId, NodeSet};

#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub(crate) all: i32,
    /// Those that are not terminating.
    pub(crate) live: i32,
}

#[derive(Default)]
pub(crate) struct NodeCounts {
    by_node: HashMap<u32, Count>,
    /// Kept up from the first time that a pod asks, for as long as the label's column is current.
    by_label: RefCell<Vec<(Weak<LabelColumn>, Arc<DomainCounts>)>>,
}

/// Pods on nodes without the label are left out.
#[derive(Clone)]
pub(crate) struct DomainCounts {
    by_domain: HashMap<u32, Count>,
    /// The nodes of the domains that have any.
    pub(crate) occupied: NodeSet,
    pub(crate) total: i64,
}

impl NodeCounts {
    pub(super) fn add(&mut self, node: NodeId, terminating: bool, sign: i32) {
        self.add_count(node, Count { all: sign, live: if terminating { 0 } else { sign } });
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        other.iter().for_each(|(node, count)| self.add_count(node, count));
    }

    fn add_count(&mut self, node: NodeId, more: Count) {
        add_to(&mut self.by_node, node, more);
        self.by_label.get_mut().retain_mut(|(label, counts)| {
            label.upgrade().inspect(|label| Arc::make_mut(counts).add(label, node, more)).is_some()
        });
    }

    /// In no particular order, and only nodes with pods.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (NodeId, Count)> {
        self.by_node.iter().map(|(node, count)| (*node as NodeId, *count))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_node.is_empty()
    }

    pub(crate) fn by_domain(&self, label: &Arc<LabelColumn>) -> Arc<DomainCounts> {
        let mut known = self.by_label.borrow_mut();
        known.retain(|(label, _)| label.strong_count() > 0);
        if let Some((_, counts)) = known.iter().find(|(other, _)| other.as_ptr() == Arc::as_ptr(label)) {
            return counts.clone();
        }
        let occupied = NodeSet::none(label.labelled.words.len() * BLOCK);
        let mut counts = DomainCounts { by_domain: HashMap::default(), occupied, total: 0 };
        self.iter().for_each(|(node, count)| counts.add(label, node, count));
        known.push_mut((Arc::downgrade(label), Arc::new(counts))).1.clone()
    }
}

impl DomainCounts {
    fn add(&mut self, label: &LabelColumn, node: NodeId, more: Count) {
        let domain = label.domain(node);
        if domain == LabelColumn::UNLABELLED {
            return;
        }
        self.total += i64::from(more.all);
        let is_occupied = add_to(&mut self.by_domain, domain, more);
        if is_occupied != self.occupied.contains(node) {
            label.set_domain(domain, is_occupied, &mut self.occupied);
        }
    }

    pub(crate) fn get(&self, domain: Domain) -> Count {
        self.by_domain.get(&(domain as u32)).copied().unwrap_or_default()
    }

    /// In no particular order, and only domains with pods.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Domain, Count)> {
        self.by_domain.iter().map(|(domain, count)| (*domain as Domain, *count))
    }
}

/// Returns whether any are left there.
fn add_to(counts: &mut HashMap<u32, Count>, place: usize, more: Count) -> bool {
    let count = counts.entry(place as u32).or_default();
    *count = Count { all: count.all + more.all, live: count.live + more.live };
    count.all != 0 || counts.remove(&(place as u32)).is_none()
}
