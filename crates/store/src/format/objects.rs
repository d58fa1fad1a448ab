//! Every kind of object but pods, queues, reservations, storage and devices.

use berth_engine::Name;

use super::amounts::Resources;
use super::devices::{DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice};
use super::form::{Key, Labels, Map, Shared, Time};
use super::macros::{enums, structs};
use super::queues::{LocalQueue, Queue, ResourceFlavor};
use super::reservations::AdvanceReservation;
use super::specs::{PreemptionPolicy, QueueRef, Selector, SubGroup, Taint, Toleration, Topology};
use super::storage::{
    CsiDriver, CsiNode, PersistentVolume, PersistentVolumeClaim, StorageCapacity, StorageClass, VolumeAttachment,
};

enums! {
    enum Object {
        Node(body: Node),
        Namespace(body: Namespace),
        PriorityClass(body: PriorityClass),
        RuntimeClass(body: RuntimeClass),
        PodGroup(body: PodGroup),
        ElasticQuota(body: ElasticQuota),
        PodDisruptionBudget(body: DisruptionBudget),
        Service(body: PodSelection),
        ReplicationController(body: PodSelection),
        ReplicaSet(body: PodSelection),
        StatefulSet(body: PodSelection),
        PersistentVolume(body: PersistentVolume),
        PersistentVolumeClaim(body: PersistentVolumeClaim),
        StorageClass(body: StorageClass),
        CSINode(body: CsiNode),
        CSIDriver(body: CsiDriver),
        CSIStorageCapacity(body: StorageCapacity),
        VolumeAttachment(body: VolumeAttachment),
        Queue(body: Queue),
        LocalQueue(body: LocalQueue),
        ResourceFlavor(body: ResourceFlavor),
        DeviceClass(body: DeviceClass),
        ResourceSlice(body: Shared<ResourceSlice>),
        ResourceClaim(body: ResourceClaim),
        ResourceClaimTemplate(body: ResourceClaimTemplate),
        Reservation(body: AdvanceReservation),
    }

    enum Kind {
        Pod, Node, Namespace, PriorityClass, RuntimeClass, PodGroup, ElasticQuota, PodDisruptionBudget, Service,
        ReplicationController, ReplicaSet, StatefulSet, PersistentVolume, PersistentVolumeClaim, StorageClass, CSINode,
        CSIDriver, CSIStorageCapacity, VolumeAttachment, Queue, LocalQueue, ResourceFlavor, DeviceClass, ResourceSlice,
        ResourceClaim, ResourceClaimTemplate, Reservation,
    }
}

structs! {
    struct ObjectRef {
        kind: Kind,
        key: Key,
    }

    struct Node {
        name: Name,
        labels: Labels,
        allocatable: Resources,
        taints: Vec<Taint> = optional,
        unschedulable: bool = optional,
        images: Map<i64> = optional,
        features: Vec<Name> = optional,
    }

    struct Namespace {
        name: Name,
        labels: Labels,
    }

    struct PriorityClass {
        name: Name,
        value: i32,
        global_default: bool,
        preemption_policy: PreemptionPolicy,
    }

    struct RuntimeClass {
        name: Name,
        overhead: Resources,
        node_selector: Labels,
        tolerations: Vec<Toleration>,
    }

    struct PodGroup {
        key: Key,
        uid: Name = optional,
        min_member: u32,
        min_resources: Resources = optional,
        min_per_task: Map<u32> = optional,
        schedule_timeout_seconds: Option<u32> = optional,
        topology: Option<Topology> = optional,
        sub_group_policies: Vec<SubGroupPolicy> = optional,
        queue: Option<QueueRef> = optional,
        preemption_policy: Option<PreemptionPolicy> = optional,
        preemptible: Option<bool> = optional,
        schedule_start_time: Option<Time> = optional,
        unsupported: Vec<Name> = optional,
    }

    struct SubGroupPolicy {
        selector: Selector,
        label_keys: Vec<Name> = optional,
        each: SubGroup,
        min_count: u32 = optional,
    }

    struct ElasticQuota {
        key: Key,
        min: Resources,
        max: Resources,
    }

    struct DisruptionBudget {
        key: Key,
        selector: Option<Selector>,
        disruptions_allowed: i32,
        disrupted_pods: Vec<Name>,
    }

    struct PodSelection {
        key: Key,
        selector: Selector,
    }
}
