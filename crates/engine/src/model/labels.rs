//! One node label across all nodes, with its values interned.

use foldhash::HashMap;

use super::{NodeId, NodeSet};
use crate::{Name, Operator};

/// An index into [`LabelColumn::values`]: the nodes that share a value.
pub(crate) type Domain = usize;

pub(crate) struct LabelColumn {
    domains: Vec<u32>,
    /// Starts with `None`, the domain of nodes without the label.
    values: Vec<Option<Name>>,
    pub(crate) labelled: NodeSet,
}

impl LabelColumn {
    pub(crate) const UNLABELLED: Domain = 0;

    pub(super) fn new<'a>(node_values: impl ExactSizeIterator<Item = Option<&'a Name>>) -> Self {
        let mut labelled = NodeSet::none(node_values.len());
        let mut values = vec![None];
        let mut known = HashMap::default();
        let intern = |(node, value): (NodeId, Option<&'a Name>)| {
            let Some(value) = value else { return Self::UNLABELLED as u32 };
            labelled.set(node, true);
            *known.entry(value).or_insert_with(|| {
                values.push(Some(value.clone()));
                values.len() as u32 - 1
            })
        };
        let domains = node_values.enumerate().map(intern).collect();
        Self { domains, values, labelled }
    }

    pub(crate) fn domain(&self, node: NodeId) -> Domain {
        self.domains[node] as Domain
    }

    pub(crate) fn value(&self, node: NodeId) -> Option<&Name> {
        self.values[self.domain(node)].as_ref()
    }

    /// A value for every domain, [`Self::UNLABELLED`] included.
    pub(crate) fn per_domain<T: Clone>(&self, value: T) -> Vec<T> {
        vec![value; self.values.len()]
    }

    /// Judges each distinct value once, not each node.
    pub(crate) fn retain_accepted(&self, operator: &Operator, nodes: &mut NodeSet) {
        let accepted: Vec<bool> = self.values.iter().map(|value| operator.accepts(value.as_ref())).collect();
        self.retain_domains(&accepted, nodes);
    }

    pub(crate) fn retain_domains(&self, allowed: &[bool], nodes: &mut NodeSet) {
        nodes.retain(|node| allowed[self.domain(node)]);
    }
}
