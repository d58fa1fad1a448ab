//! InterPodAffinity: the incoming pod's terms about other pods, and their terms about it.

mod filter;
mod score;

use std::sync::Arc;

pub(super) use filter::filter;
pub(super) use score::score;

use crate::Name;
use crate::model::{LabelColumn, Model, NodeCounts, NodeId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodAffinityArgs {
    pub hard_weight: i32,
    pub ignore_preferred_terms_of_existing_pods: bool,
}

impl Default for PodAffinityArgs {
    fn default() -> Self {
        Self { hard_weight: 1, ignore_preferred_terms_of_existing_pods: false }
    }
}

/// Sums over the domains of one label. Nodes without the label always read 0.
struct DomainSums {
    key: Name,
    label: Arc<LabelColumn>,
    sums: Vec<i64>,
}

impl DomainSums {
    fn new(model: &Model, key: &Name) -> Self {
        let label = model.nodes.label(key);
        Self { key: key.clone(), sums: label.per_domain(0), label }
    }

    /// The sums for `key` in a list, added if need be.
    fn within<'a>(list: &'a mut Vec<Self>, model: &Model, key: &Name) -> &'a mut Self {
        let index = list.iter().position(|sums| sums.key == *key).unwrap_or_else(|| {
            list.push(Self::new(model, key));
            list.len() - 1
        });
        &mut list[index]
    }

    fn add(&mut self, pods: &NodeCounts, each: i64) {
        pods.iter().for_each(|(node, count)| self.sums[self.label.domain(node)] += i64::from(count.all) * each);
        self.sums[LabelColumn::UNLABELLED] = 0;
    }

    fn at(&self, node: NodeId) -> i64 {
        self.sums[self.label.domain(node)]
    }

    fn describe(&self, node: NodeId) -> String {
        format!("{}={}", self.key, self.label.value(node).map_or("", Name::as_str))
    }
}
