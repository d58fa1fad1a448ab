//! Pods: what is particular to one, and the spec that many share.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::{Key, Labels, Name, NodeAffinity, Resources, Selector, Time, Toleration, Volume, Weighted, is_default};

/// A pod as a caller gave it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    pub key: Key,
    /// Empty until the pod exists in Kubernetes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: Name,
    /// Stored once for all the pods of a list that share it, so a pod is only ever stored in such a list.
    #[serde(skip, default = "empty_spec")]
    pub spec: Arc<PodSpec>,
    /// `spec.nodeName`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: PodPhase,
    /// It has a `deletionTimestamp`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub terminating: bool,
    /// `metadata.creationTimestamp`, which gives its age in the queue.
    #[serde(default, skip_serializing_if = "is_default")]
    pub created: Option<Time>,
    /// `status.startTime`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started: Option<Time>,
}

fn empty_spec() -> Arc<PodSpec> {
    static EMPTY: LazyLock<Arc<PodSpec>> = LazyLock::new(Arc::default);
    EMPTY.clone()
}

impl Pod {
    pub fn group(&self) -> Option<Key> {
        self.spec.group.as_ref().map(|name| self.key.sibling(name))
    }

    /// Whether it still needs a node.
    pub fn is_pending(&self) -> bool {
        self.node.is_none() && !self.phase.is_finished()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PodPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

impl PodPhase {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

/// Everything about a pod that scheduling reads, its labels included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PodSpec {
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// The PodGroup that it joins, in whichever dialect it said so.
    #[serde(skip_serializing_if = "is_default")]
    pub group: Option<Name>,
    /// Its role in that group, such as `worker`.
    #[serde(skip_serializing_if = "is_default")]
    pub task: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub owners: Vec<Owner>,
    /// Empty means `default-scheduler`.
    #[serde(skip_serializing_if = "is_default")]
    pub scheduler_name: Name,
    /// Where these two are `None`, the engine takes them from the class, or from the global default class.
    #[serde(skip_serializing_if = "is_default")]
    pub priority: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub preemption_policy: Option<PreemptionPolicy>,
    #[serde(skip_serializing_if = "is_default")]
    pub priority_class: Option<Name>,
    /// The engine adds the class's overhead, node selector and tolerations where the API server has not.
    #[serde(skip_serializing_if = "is_default")]
    pub runtime_class: Option<Name>,
    /// Init containers first, in their order.
    #[serde(skip_serializing_if = "is_default")]
    pub containers: Vec<Container>,
    /// Pod-level `resources.requests`.
    #[serde(skip_serializing_if = "is_default")]
    pub requests: Resources,
    #[serde(skip_serializing_if = "is_default")]
    pub overhead: Resources,
    /// Of regular containers and sidecars.
    #[serde(skip_serializing_if = "is_default")]
    pub host_ports: Vec<HostPort>,
    #[serde(skip_serializing_if = "is_default")]
    pub tolerations: Vec<Toleration>,
    #[serde(skip_serializing_if = "is_default")]
    pub node_selector: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub node_affinity: NodeAffinity,
    #[serde(skip_serializing_if = "is_default")]
    pub affinity: PodAffinity,
    #[serde(skip_serializing_if = "is_default")]
    pub anti_affinity: PodAffinity,
    #[serde(skip_serializing_if = "is_default")]
    pub spread: Vec<SpreadConstraint>,
    #[serde(skip_serializing_if = "is_default")]
    pub volumes: Vec<Volume>,
    #[serde(skip_serializing_if = "is_default")]
    pub gates: Vec<Name>,
    /// The longest it will run (`activeDeadlineSeconds`), which lets it backfill.
    #[serde(skip_serializing_if = "is_default")]
    pub run_seconds: Option<u64>,
    /// Constraints that Berth cannot honour, each a whole clause such as "dynamic resource allocation is
    /// unsupported". Such a pod is not placed, though it counts when someone else places it.
    #[serde(skip_serializing_if = "is_default")]
    pub unsupported: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub api_version: Name,
    pub kind: Name,
    pub name: Name,
    pub controller: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PreemptionPolicy {
    #[default]
    PreemptLowerPriority,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    #[serde(skip_serializing_if = "is_default")]
    pub role: ContainerRole,
    #[serde(skip_serializing_if = "is_default")]
    pub image: Name,
    /// An explicit zero must be kept: scoring assumes a default only where a request is missing.
    #[serde(skip_serializing_if = "is_default")]
    pub requests: Resources,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ContainerRole {
    #[default]
    Main,
    Init,
    /// An init container with `restartPolicy: Always`.
    Sidecar,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostPort {
    pub port: u16,
    /// `TCP`, `UDP` or `SCTP`.
    pub protocol: Name,
    /// `None` for every address: empty or `0.0.0.0`.
    pub ip: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PodAffinity {
    #[serde(skip_serializing_if = "is_default")]
    pub required: Vec<PodTerm>,
    #[serde(skip_serializing_if = "is_default")]
    pub preferred: Vec<Weighted<PodTerm>>,
}

impl PodAffinity {
    pub fn is_empty(&self) -> bool {
        self.required.is_empty() && self.preferred.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PodTerm {
    pub topology_key: Name,
    /// With `matchLabelKeys` and `mismatchLabelKeys` merged in.
    pub selector: Option<Selector>,
    /// With neither this nor a namespace selector, the term is about the pod's own namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub namespaces: Vec<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace_selector: Option<Selector>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SpreadConstraint {
    pub topology_key: Name,
    /// With `matchLabelKeys` merged in.
    pub selector: Option<Selector>,
    pub max_skew: i32,
    /// 1 where omitted.
    pub min_domains: i32,
    pub when_unsatisfiable: WhenUnsatisfiable,
    /// `Honor` where omitted.
    pub node_affinity: Inclusion,
    /// `Ignore` where omitted.
    pub node_taints: Inclusion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Inclusion {
    Honor,
    Ignore,
}
