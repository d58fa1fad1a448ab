//! Pods: what is particular to one, and the spec that many share.

use std::sync::Arc;

use super::{
    GpuFraction, Key, Labels, Name, NodeAffinity, PodClaim, QueueRef, Resources, Selector, SortedMap, SubGroup, Time,
    Toleration, Volume, Weighted,
};

/// A pod as a caller gave it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub key: Key,
    /// Empty until the pod exists in Kubernetes.
    pub uid: Name,
    pub spec: Arc<PodSpec>,
    /// `spec.nodeName`.
    pub node: Option<Name>,
    pub phase: PodPhase,
    /// It has a `deletionTimestamp`.
    pub terminating: bool,
    /// `metadata.creationTimestamp`, which gives its age in the queue.
    pub created: Option<Time>,
    /// `status.startTime`.
    pub started: Option<Time>,
    /// The ResourceClaims that were made for it, by entry, as its status names them. An empty name says that the entry
    /// needs none.
    pub generated_claims: SortedMap<Name>,
}

impl Pod {
    pub fn group(&self) -> Option<Key> {
        self.spec.group.as_ref().map(|name| self.key.sibling(name))
    }

    pub fn array(&self) -> Option<Key> {
        self.spec.array.as_ref().map(|array| self.key.sibling(&array.name))
    }

    /// Whether it still needs a node.
    pub fn is_pending(&self) -> bool {
        self.node.is_none() && !self.phase.is_finished()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSpec {
    pub labels: Labels,
    /// The PodGroup that it joins, in whichever dialect it said so.
    pub group: Option<Name>,
    /// Its role in that group, such as `worker`.
    pub task: Option<Name>,
    /// The sub-groups that it is in by its own account. Each lies within the one before it.
    pub sub_groups: Vec<SubGroup>,
    pub array: Option<JobArray>,
    pub owners: Vec<Owner>,
    /// Empty means `default-scheduler`.
    pub scheduler_name: Name,
    /// Where these two are `None`, the engine takes them from the class, or from the global default class.
    pub priority: Option<i32>,
    pub preemption_policy: Option<PreemptionPolicy>,
    pub priority_class: Option<Name>,
    /// The engine adds the class's overhead, node selector and tolerations where the API server has not.
    pub runtime_class: Option<Name>,
    /// Init containers first, in their order.
    pub containers: Vec<Container>,
    /// Pod-level `resources.requests`.
    pub requests: Resources,
    pub overhead: Resources,
    /// Of regular containers and sidecars.
    pub host_ports: Vec<HostPort>,
    pub tolerations: Vec<Toleration>,
    /// It tolerates its node's loss for longer than Kubernetes lets every pod.
    pub stays_on_lost_node: bool,
    /// What a node must have among its [`features`](super::Node::features).
    pub node_features: Vec<Name>,
    pub node_selector: Labels,
    pub node_affinity: NodeAffinity,
    pub affinity: PodAffinity,
    pub anti_affinity: PodAffinity,
    pub spread: Vec<SpreadConstraint>,
    pub volumes: Vec<Volume>,
    pub claims: Vec<PodClaim>,
    pub gpu_fraction: Option<GpuFraction>,
    pub gates: Vec<Name>,
    /// The longest it will run (`activeDeadlineSeconds`), which lets it backfill.
    pub run_seconds: Option<u64>,
    /// Its group's comes first, unless only this one is Berth's own label.
    pub queue: Option<QueueRef>,
    /// What a marker on the pod says. It comes before one on its group.
    pub preemptible: Option<bool>,
    /// How often it saves its work, which bounds what an eviction loses.
    pub checkpoint_seconds: Option<u32>,
    /// Constraints that Berth cannot honour, each a whole clause such as "HAMi's vGPU is unsupported". Such a pod
    /// is not placed, though it counts when someone else places it.
    pub unsupported: Vec<Name>,
}

impl PodSpec {
    /// The cap of its array, if it has one.
    pub(crate) fn max_running(&self) -> Option<u32> {
        self.array.as_ref()?.max_running
    }
}

/// The array that a pod's job is one of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct JobArray {
    pub name: Name,
    /// How many of its jobs may have a node, or be in the backlog, at a time.
    pub max_running: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    pub api_version: Name,
    pub kind: Name,
    pub name: Name,
    pub controller: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum PreemptionPolicy {
    #[default]
    PreemptLowerPriority,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Container {
    pub role: ContainerRole,
    pub image: Name,
    /// An explicit zero must be kept: scoring assumes a default only where a request is missing.
    pub requests: Resources,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ContainerRole {
    #[default]
    Main,
    Init,
    /// An init container with `restartPolicy: Always`.
    Sidecar,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub port: u16,
    /// `TCP`, `UDP` or `SCTP`.
    pub protocol: Name,
    /// `None` for every address: empty or `0.0.0.0`.
    pub ip: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodAffinity {
    pub required: Vec<PodTerm>,
    pub preferred: Vec<Weighted<PodTerm>>,
}

impl PodAffinity {
    pub fn is_empty(&self) -> bool {
        self.required.is_empty() && self.preferred.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodTerm {
    pub topology_key: Name,
    /// With `matchLabelKeys` and `mismatchLabelKeys` merged in.
    pub selector: Option<Selector>,
    /// With neither this nor a namespace selector, the term is about the pod's own namespace.
    pub namespaces: Vec<Name>,
    pub namespace_selector: Option<Selector>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Inclusion {
    Honor,
    Ignore,
}
