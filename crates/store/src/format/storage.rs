//! Volumes, claims and what limits them.

use berth_engine::Name;

use super::form::{Key, Labels, Map};
use super::macros::{enums, structs};
use super::specs::{CsiVolume, NodeTerm, Selector};

enums! {
    enum AccessMode { ReadWriteOnce, ReadOnlyMany, ReadWriteMany, ReadWriteOncePod, }

    enum VolumeMode { Filesystem, Block, }
}

structs! {
    struct PersistentVolume {
        name: Name,
        labels: Labels,
        class: Name,
        attributes_class: Name,
        capacity: i64,
        access_modes: Vec<AccessMode>,
        mode: VolumeMode,
        node_affinity: Option<Vec<NodeTerm>>,
        csi: Option<CsiVolume>,
        claim: Option<Key>,
        claim_uid: Name,
        taken: bool,
        terminating: bool,
    }

    struct PersistentVolumeClaim {
        key: Key,
        uid: Name,
        class: Option<Name>,
        attributes_class: Name,
        request: i64,
        access_modes: Vec<AccessMode>,
        mode: VolumeMode,
        selector: Option<Selector>,
        volume: Option<Name>,
        bind_completed: bool,
        selected_node: Option<Name>,
        owner_pod: Option<Name>,
        lost: bool,
        terminating: bool,
    }

    struct StorageClass {
        name: Name,
        provisioner: Name,
        wait_for_first_consumer: bool,
        is_default: bool,
        allowed_topologies: Vec<Selector>,
    }

    struct CsiNode {
        name: Name,
        limits: Map<i64>,
        other_drivers: Vec<Name> = optional,
    }

    struct CsiDriver {
        name: Name,
        storage_capacity: bool,
        must_be_installed: bool = optional,
    }

    struct StorageCapacity {
        key: Key,
        class: Name,
        node_topology: Option<Selector>,
        largest: Option<i64>,
    }

    struct VolumeAttachment {
        name: Name,
        node: Name,
        volume: Option<Name>,
    }
}
