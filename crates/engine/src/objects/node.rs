//! Nodes, taints and tolerations.

use super::{Labels, Name, Resources, SortedMap};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: Name,
    pub labels: Labels,
    /// Includes `pods`, without which a node takes none.
    pub allocatable: Resources,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    /// Size in bytes, under each of an image's names.
    pub images: SortedMap<i64>,
    /// `status.declaredFeatures`.
    pub features: Vec<Name>,
}

impl Node {
    /// Whether it is not Ready, cannot be reached or is out of service. A cordoned node is not lost.
    pub fn is_lost(&self) -> bool {
        self.taints.iter().any(|it| it.effect != TaintEffect::PreferNoSchedule && Taint::OF_LOSS.contains(&&*it.key))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: TaintEffect,
}

impl Taint {
    pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
    pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
    const OF_LOSS: [&str; 3] = [Self::NOT_READY, Self::UNREACHABLE, "node.kubernetes.io/out-of-service"];
}

/// Each part that is `None` matches anything: an empty key, the operator `Exists`, an empty effect.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Option<Name>,
    pub value: Option<Name>,
    pub effect: Option<TaintEffect>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.effect.is_none_or(|effect| effect == taint.effect)
            && self.key.as_ref().is_none_or(|key| *key == taint.key)
            && self.value.as_ref().is_none_or(|value| *value == taint.value)
    }

    /// Whether it is about a node that is not Ready or cannot be reached.
    pub fn tolerates_node_loss(&self) -> bool {
        self.effect != Some(TaintEffect::PreferNoSchedule)
            && self.key.as_ref().is_none_or(|key| [Taint::NOT_READY, Taint::UNREACHABLE].contains(&key.as_str()))
    }
}
