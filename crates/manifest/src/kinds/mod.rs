//! Every kind that is read, other than pods.

mod cluster;
mod device;
mod group;
mod queue;
mod reservation;
pub(crate) mod selection;
pub(crate) mod storage;

use berth_engine::{Key, Kind, Object};
pub use cluster::HIGHEST_USER_PRIORITY;
pub(crate) use device::{DeviceReader, unread_device_type};
pub use group::validate_pod_group;
use queue::kueue;
pub use queue::{parse_period, validate_queue};

use crate::error::Result;
use crate::names::{Rule, validate_name, validate_namespace, validate_path_segment};
use crate::syntax::Field;

/// As [`Kind::named`], but it knows that a ClusterQueue or Cohort is stored as a Queue.
pub fn kind_named(name: &str) -> Option<Kind> {
    find(name, None).map(|(_, kind)| kind)
}

/// The proper spelling of a kind that is read, and the kind that it is stored as.
pub(crate) fn find(name: &str, group: Option<&str>) -> Option<(&'static str, Kind)> {
    if let Some(kind) = Kind::named(name) {
        return group.is_none_or(|group| is_in_group(kind, group)).then(|| (kind.name(), kind));
    }
    let name = [kueue::CLUSTER_QUEUE, kueue::COHORT].into_iter().find(|known| known.eq_ignore_ascii_case(name))?;
    group.is_none_or(|group| group == kueue::GROUP).then_some((name, Kind::Queue))
}

/// Whether `kind` in this API group is the one that Berth knows. Knative has a Service too.
fn is_in_group(kind: Kind, group: &str) -> bool {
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
        Queue => queue::GROUPS.contains(&group),
        Reservation => group == queue::BERTH,
        LocalQueue | ResourceFlavor => group == kueue::GROUP,
        DeviceClass | ResourceSlice | ResourceClaim | ResourceClaimTemplate => group == device::GROUP,
    }
}

pub(crate) fn name_rule(kind: Kind) -> Rule {
    match kind {
        Kind::Namespace | Kind::Service => validate_namespace,
        Kind::PodDisruptionBudget | Kind::CSIDriver | Kind::PersistentVolume => validate_path_segment,
        _ => validate_name,
    }
}

/// `None` for a pod, which is no [`Object`]. `given_kind` is the kind as the manifest has it.
pub(crate) fn read(
    kind: Kind,
    given_kind: &str,
    group: &str,
    key: Key,
    object: Field,
    devices: &mut DeviceReader,
) -> Result<Option<Object>> {
    Ok(Some(match kind {
        Kind::Pod => return Ok(None),
        Kind::Node => Object::Node(cluster::node(key.name, object)?),
        Kind::Namespace => Object::Namespace(cluster::namespace(key.name, object)?),
        Kind::PriorityClass => Object::PriorityClass(cluster::priority_class(key.name, object)?),
        Kind::RuntimeClass => Object::RuntimeClass(cluster::runtime_class(key.name, object)?),
        Kind::PodDisruptionBudget => Object::PodDisruptionBudget(cluster::disruption_budget(key, object)?),
        Kind::PodGroup => Object::PodGroup(group::pod_group(group, key, object)?),
        Kind::ElasticQuota => Object::ElasticQuota(group::elastic_quota(key, object)?),
        Kind::Queue => Object::Queue(queue::read(given_kind, group, key.name, object)?),
        Kind::LocalQueue => Object::LocalQueue(kueue::local_queue(key, object)?),
        Kind::ResourceFlavor => Object::ResourceFlavor(kueue::flavor(key.name, object)?),
        Kind::Reservation => Object::Reservation(reservation::read(key.name, object)?),
        Kind::Service => Object::Service(selection::service(key, object)?),
        Kind::ReplicationController => Object::ReplicationController(selection::replication_controller(key, object)?),
        Kind::ReplicaSet => Object::ReplicaSet(selection::selection(key, object)?),
        Kind::StatefulSet => Object::StatefulSet(selection::selection(key, object)?),
        Kind::PersistentVolume => Object::PersistentVolume(storage::volume(key.name, object)?),
        Kind::PersistentVolumeClaim => Object::PersistentVolumeClaim(storage::claim(key, object)?),
        Kind::StorageClass => Object::StorageClass(storage::class(key.name, object)?),
        Kind::CSINode => Object::CSINode(storage::csi_node(key.name, object)?),
        Kind::CSIDriver => Object::CSIDriver(storage::csi_driver(key.name, object)?),
        Kind::CSIStorageCapacity => Object::CSIStorageCapacity(storage::capacity(key, object)?),
        Kind::VolumeAttachment => Object::VolumeAttachment(storage::attachment(key.name, object)?),
        Kind::DeviceClass => Object::DeviceClass(devices.class(key.name, object)?),
        Kind::ResourceSlice => Object::ResourceSlice(devices.slice(key.name, object)?.into()),
        Kind::ResourceClaim => Object::ResourceClaim(devices.claim(key, object)?),
        Kind::ResourceClaimTemplate => Object::ResourceClaimTemplate(devices.template(key, object)?),
    }))
}
