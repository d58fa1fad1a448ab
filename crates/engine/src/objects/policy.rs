//! Objects that shape how pods are treated: namespaces, classes, budgets, quotas and owners.

use super::{Key, Labels, Name, PreemptionPolicy, Resources, Selector, Toleration};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespace {
    pub name: Name,
    /// The engine adds `kubernetes.io/metadata.name`, also for namespaces that it was never given.
    pub labels: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PriorityClass {
    pub name: Name,
    pub value: i32,
    pub global_default: bool,
    pub preemption_policy: PreemptionPolicy,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuntimeClass {
    pub name: Name,
    pub overhead: Resources,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DisruptionBudget {
    pub key: Key,
    pub selector: Option<Selector>,
    pub disruptions_allowed: i32,
    /// Pods that the budget has counted already.
    pub disrupted_pods: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ElasticQuota {
    pub key: Key,
    pub min: Resources,
    /// A resource that is not named is unlimited.
    pub max: Resources,
}

/// A Service or a controller: its selector gives pods their default spread constraints.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodSelection {
    pub key: Key,
    pub selector: Selector,
}
