//! One node label across all nodes, with its values interned.

use std::sync::OnceLock;

use foldhash::HashMap;

use super::{BLOCK, NodeId, NodeSet};
use crate::{Name, Operator};

/// An index into [`LabelColumn::values`]: the nodes that share a value.
pub(crate) type Domain = usize;

pub(crate) struct LabelColumn {
    domains: Vec<u32>,
    /// Starts with `None`, the domain of nodes without the label.
    values: Vec<Option<Name>>,
    pub(crate) labelled: NodeSet,
    /// Each domain's nodes, as the blocks of a [`NodeSet`] that have any, each with its word. Filled when asked for.
    members: OnceLock<Vec<Vec<(usize, u64)>>>,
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
        Self { domains, values, labelled, members: OnceLock::new() }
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
        (0..allowed.len()).filter(|domain| !allowed[*domain]).for_each(|domain| self.set_domain(domain, false, nodes));
    }

    /// Puts all of a domain's nodes into the set, or takes them out.
    pub(super) fn set_domain(&self, domain: Domain, are_members: bool, nodes: &mut NodeSet) {
        for (block, word) in &self.members()[domain] {
            nodes.words[*block] = nodes.words[*block] & !word | if are_members { *word } else { 0 };
        }
    }

    /// For each domain, whether it has a node in the set.
    pub(crate) fn domains_among(&self, nodes: &NodeSet) -> Vec<bool> {
        let is_among = |(block, word): &(usize, u64)| nodes.words[*block] & word != 0;
        self.members().iter().map(|members| members.iter().any(is_among)).collect()
    }

    fn members(&self) -> &[Vec<(usize, u64)>] {
        self.members.get_or_init(|| {
            let mut members = self.per_domain(Vec::<(usize, u64)>::new());
            for node in 0..self.domains.len() {
                let (blocks, bit) = (&mut members[self.domain(node)], 1 << (node % BLOCK));
                match blocks.last_mut() {
                    Some((block, word)) if *block == node / BLOCK => *word |= bit,
                    _ => blocks.push((node / BLOCK, bit)),
                }
            }
            members
        })
    }
}
