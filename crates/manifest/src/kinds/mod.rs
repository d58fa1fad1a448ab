//! Every kind that is read, other than pods.

mod cluster;
mod group;
mod storage;
mod workload;

use berth_engine::{Key, Kind, Object};
pub use group::{PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY, validate_pod_group};
pub(crate) use workload::{Controller, Workload, owned_by_controllers};

use crate::error::Result;
use crate::names::{Rule, validate_name, validate_namespace, validate_path_segment};
use crate::syntax::Field;

/// Whether `kind` in this API group is the one that Berth knows. Knative has a Service too.
pub(crate) fn is_in_group(kind: Kind, group: &str) -> bool {
    use Kind::*;
    match kind {
        Pod | Node | Namespace | Service | ReplicationController | PersistentVolume | PersistentVolumeClaim => {
            group.is_empty()
        }
        ReplicaSet | StatefulSet => group == "apps",
        PriorityClass => group == "scheduling.k8s.io",
        RuntimeClass => group == "node.k8s.io",
        PodDisruptionBudget => group == "policy",
        StorageClass | CSINode | CSIDriver | CSIStorageCapacity | VolumeAttachment => group == "storage.k8s.io",
        ElasticQuota => group::PLUGINS.contains(&group),
        PodGroup => group::PLUGINS.contains(&group) || [group::VOLCANO, group::NATIVE].contains(&group),
    }
}

pub(crate) fn name_rule(kind: Kind) -> Rule {
    match kind {
        Kind::Namespace | Kind::Service => validate_namespace,
        Kind::PodDisruptionBudget | Kind::CSIDriver | Kind::PersistentVolume => validate_path_segment,
        _ => validate_name,
    }
}

/// `None` for a pod, which is no [`Object`].
pub(crate) fn read(kind: Kind, group: &str, key: Key, object: Field) -> Result<Option<Object>> {
    Ok(Some(match kind {
        Kind::Pod => return Ok(None),
        Kind::Node => Object::Node(cluster::node(key.name, object)?),
        Kind::Namespace => Object::Namespace(cluster::namespace(key.name, object)?),
        Kind::PriorityClass => Object::PriorityClass(cluster::priority_class(key.name, object)?),
        Kind::RuntimeClass => Object::RuntimeClass(cluster::runtime_class(key.name, object)?),
        Kind::PodDisruptionBudget => Object::PodDisruptionBudget(cluster::disruption_budget(key, object)?),
        Kind::PodGroup => Object::PodGroup(group::pod_group(group, key, object)?),
        Kind::ElasticQuota => Object::ElasticQuota(group::elastic_quota(key, object)?),
        Kind::Service => Object::Service(workload::service(key, object)?),
        Kind::ReplicationController => Object::ReplicationController(workload::replication_controller(key, object)?),
        Kind::ReplicaSet => Object::ReplicaSet(workload::selection(key, object)?),
        Kind::StatefulSet => Object::StatefulSet(workload::selection(key, object)?),
        Kind::PersistentVolume => Object::PersistentVolume(storage::volume(key.name, object)?),
        Kind::PersistentVolumeClaim => Object::PersistentVolumeClaim(storage::claim(key, object)?),
        Kind::StorageClass => Object::StorageClass(storage::class(key.name, object)?),
        Kind::CSINode => Object::CSINode(storage::csi_node(key.name, object)?),
        Kind::CSIDriver => Object::CSIDriver(storage::csi_driver(key.name, object)?),
        Kind::CSIStorageCapacity => Object::CSIStorageCapacity(storage::capacity(key, object)?),
        Kind::VolumeAttachment => Object::VolumeAttachment(storage::attachment(key.name, object)?),
    }))
}
