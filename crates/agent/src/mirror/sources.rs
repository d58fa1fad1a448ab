//! The Kubernetes resources that Berth's engine reads.

use kube::api::{ApiResource, GroupVersionKind};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Source {
    pub(crate) kind: &'static str,
    pub(crate) group: &'static str,
    pub(crate) plural: &'static str,
    /// The first that the cluster serves is used.
    pub(crate) versions: &'static [&'static str],
    /// A cluster may lack it, and gain or lose it while the agent runs.
    pub(crate) optional: bool,
}

impl Source {
    const fn built_in(group: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { kind, group, plural, versions: &["v1"], optional: false }
    }

    const fn pod_groups(group: &'static str, versions: &'static [&'static str]) -> Self {
        Self::optional(group, POD_GROUP, "podgroups", versions)
    }

    pub(crate) const fn optional(
        group: &'static str,
        kind: &'static str,
        plural: &'static str,
        versions: &'static [&'static str],
    ) -> Self {
        Self { kind, group, plural, versions, optional: true }
    }

    pub(crate) fn stored_kind(&self) -> &'static str {
        stored_kind(self.kind)
    }

    pub(crate) fn at(&self, version: &str) -> ApiResource {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(self.group, version, self.kind), self.plural)
    }
}

/// The kind by which Berth knows an object of this kind.
pub(crate) fn stored_kind(kind: &str) -> &str {
    if [CLUSTER_QUEUE, COHORT].contains(&kind) { QUEUE } else { kind }
}

/// The stored kinds that make up the tree of queues.
pub(crate) const TREE_KINDS: [&str; 3] = [QUEUE, LOCAL_QUEUE, FLAVOR];

pub(crate) const NODE: &str = "Node";
pub(crate) const POD: &str = "Pod";
pub(crate) const POD_GROUP: &str = "PodGroup";
pub(crate) const VOLUME: &str = "PersistentVolume";
pub(crate) const CLAIM: &str = "PersistentVolumeClaim";
pub(crate) const DEVICE_CLASS: &str = "DeviceClass";
pub(crate) const SLICE: &str = "ResourceSlice";
pub(crate) const RESOURCE_CLAIM: &str = "ResourceClaim";
pub(crate) const QUEUE: &str = "Queue";
pub(crate) const QUOTA: &str = "ElasticQuota";
const CLUSTER_QUEUE: &str = "ClusterQueue";
const COHORT: &str = "Cohort";
const LOCAL_QUEUE: &str = "LocalQueue";
const FLAVOR: &str = "ResourceFlavor";

pub(crate) const COSCHEDULING: &str = "scheduling.x-k8s.io";
pub(crate) const NATIVE: &str = "scheduling.k8s.io";
pub(crate) const VOLCANO: &str = "scheduling.volcano.sh";
pub(crate) const RESOURCE_API: &str = "resource.k8s.io";
pub(crate) const BERTH: &str = "berth.dev";
pub(crate) const KUEUE: &str = "kueue.x-k8s.io";
const STORAGE: &str = "storage.k8s.io";

pub(crate) const RESOURCE_CLAIMS: Source = Source::optional(RESOURCE_API, RESOURCE_CLAIM, "resourceclaims", &["v1"]);

/// Berth has one PodGroup or queue of a name, so where dialects share a name, the earlier one here is used.
pub(crate) const SOURCES: &[Source] = &[
    Source::built_in("", NODE, "nodes"),
    Source::built_in("", "Namespace", "namespaces"),
    Source::built_in("", POD, "pods"),
    Source::built_in("", "Service", "services"),
    Source::built_in("", "ReplicationController", "replicationcontrollers"),
    Source::built_in("", VOLUME, "persistentvolumes"),
    Source::built_in("", CLAIM, "persistentvolumeclaims"),
    Source::built_in("apps", "ReplicaSet", "replicasets"),
    Source::built_in("apps", "StatefulSet", "statefulsets"),
    Source::built_in("node.k8s.io", "RuntimeClass", "runtimeclasses"),
    Source::built_in("policy", "PodDisruptionBudget", "poddisruptionbudgets"),
    Source::built_in(NATIVE, "PriorityClass", "priorityclasses"),
    Source::built_in(STORAGE, "StorageClass", "storageclasses"),
    Source::built_in(STORAGE, "CSINode", "csinodes"),
    Source::built_in(STORAGE, "CSIDriver", "csidrivers"),
    Source::built_in(STORAGE, "CSIStorageCapacity", "csistoragecapacities"),
    Source::built_in(STORAGE, "VolumeAttachment", "volumeattachments"),
    Source::optional(RESOURCE_API, DEVICE_CLASS, "deviceclasses", &["v1"]),
    Source::optional(RESOURCE_API, SLICE, "resourceslices", &["v1"]),
    RESOURCE_CLAIMS,
    Source::optional(RESOURCE_API, "ResourceClaimTemplate", "resourceclaimtemplates", &["v1"]),
    Source::optional(COSCHEDULING, QUOTA, "elasticquotas", &["v1alpha1"]),
    Source::pod_groups(COSCHEDULING, &["v1alpha1"]),
    Source::pod_groups(NATIVE, &["v1beta1", "v1alpha3", "v1alpha2"]),
    Source::pod_groups(VOLCANO, &["v1beta1"]),
    Source::optional(BERTH, QUEUE, "queues", &["v1"]),
    Source::optional(KUEUE, CLUSTER_QUEUE, "clusterqueues", &["v1beta2", "v1beta1"]),
    Source::optional(KUEUE, COHORT, "cohorts", &["v1beta2", "v1beta1", "v1alpha1"]),
    Source::optional(KUEUE, LOCAL_QUEUE, "localqueues", &["v1beta2", "v1beta1"]),
    Source::optional(KUEUE, FLAVOR, "resourceflavors", &["v1beta2", "v1beta1"]),
    Source::optional(VOLCANO, QUEUE, "queues", &["v1beta1"]),
    Source::optional("scheduling.run.ai", QUEUE, "queues", &["v2"]),
];

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_kind_that_the_engine_reads_is_mirrored() {
        let mirrored: BTreeSet<_> = SOURCES.iter().map(Source::stored_kind).collect();
        // Kubernetes has no such resource.
        let read = berth_engine::Kind::ALL.iter().filter(|kind| **kind != berth_engine::Kind::Reservation);
        assert_eq!(mirrored, read.map(|kind| kind.name()).collect());
    }
}
