//! A DaemonSet's pods, which depend on nodes that need not be in the input.

use std::sync::Arc;

use berth_engine::{Key, Node, NodeTerm, Operator, Pod, PodSpec, TaintEffect, Toleration};

use crate::meter::{VALUE_BYTES, pending_pod_bytes};
use crate::names::name_suffix;

/// The controller has its pods tolerate these, each under `node.kubernetes.io/`.
const TOLERATED: [(&str, TaintEffect); 6] = [
    ("not-ready", TaintEffect::NoExecute),
    ("unreachable", TaintEffect::NoExecute),
    ("disk-pressure", TaintEffect::NoSchedule),
    ("memory-pressure", TaintEffect::NoSchedule),
    ("pid-pressure", TaintEffect::NoSchedule),
    ("unschedulable", TaintEffect::NoSchedule),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DaemonSet {
    pub key: Key,
    template: PodSpec,
    values: usize,
}

impl DaemonSet {
    pub(super) fn new(key: Key, mut template: PodSpec, values: usize) -> Self {
        template.tolerations.extend(TOLERATED.map(|(key, effect)| Toleration {
            key: Some(format!("node.kubernetes.io/{key}").into()),
            value: None,
            effect: Some(effect),
        }));
        template.stays_on_lost_node = true;
        Self { key, template, values }
    }

    /// Whether it has a pod for the node, be there room or not.
    pub fn selects(&self, node: &Node) -> bool {
        let PodSpec { node_selector, node_affinity, tolerations, .. } = &self.template;
        let mut taints = node.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
        let is_affine = |terms: &Vec<NodeTerm>| terms.iter().any(|term| term.matches(&node.name, &node.labels));
        node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && node_affinity.required.as_ref().is_none_or(is_affine)
            && taints.all(|taint| tolerations.iter().any(|toleration| toleration.tolerates(taint)))
    }

    /// What one of its pods counts for. None shares its spec.
    pub fn pod_bytes(&self) -> usize {
        pending_pod_bytes(256, &self.template) + 4 * VALUE_BYTES * self.values
    }

    pub fn pod_for(&self, node: &Node) -> Pod {
        let mut name = format!("{}-{}", self.key.name, node.name);
        if name.len() > 253 {
            let hash = name_suffix(xxhash_rust::xxh3::xxh3_64(name.as_bytes()), 10);
            name = format!("{}-{hash}", name[..240].trim_end_matches(['.', '-']));
        }
        let mut spec = self.template.clone();
        let only_it = NodeTerm { name: vec![Operator::In(vec![node.name.clone()])], ..NodeTerm::default() };
        spec.node_affinity.required = Some(vec![only_it]);
        Pod { key: self.key.sibling(&name.into()), spec: Arc::new(spec), ..Pod::default() }
    }
}
