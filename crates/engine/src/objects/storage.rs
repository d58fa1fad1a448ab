//! Volumes, claims and what limits them.

use super::{Key, Labels, Name, NodeTerm, Selector, SortedMap};

/// A pod's volume, of the sorts that scheduling reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Volume {
    /// A PersistentVolumeClaim's name.
    Claim(Name),
    /// A generic ephemeral volume's name. Its claim is `<pod>-<volume>`.
    Ephemeral(Name),
    /// An inline GCE, AWS, iSCSI or RBD disk, which pods on a node may share only if all of them can.
    Disk {
        /// Equal for the same disk.
        id: Name,
        shareable: bool,
        /// The CSI driver that the in-tree source migrates to, whose limit it counts against.
        csi: Option<CsiVolume>,
    },
}

impl Volume {
    /// The claim behind this volume of `pod`, if it has one.
    pub(crate) fn claim(&self, pod: &Key) -> Option<Key> {
        match self {
            Self::Claim(claim) => Some(pod.sibling(claim)),
            Self::Ephemeral(volume) => Some(pod.sibling(&format!("{}-{volume}", pod.name).into())),
            Self::Disk { .. } => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CsiVolume {
    pub driver: Name,
    pub handle: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessMode {
    ReadWriteOnce,
    ReadOnlyMany,
    ReadWriteMany,
    ReadWriteOncePod,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VolumeMode {
    #[default]
    Filesystem,
    Block,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PersistentVolume {
    pub name: Name,
    pub labels: Labels,
    pub class: Name,
    pub attributes_class: Name,
    pub capacity: i64,
    pub access_modes: Vec<AccessMode>,
    pub mode: VolumeMode,
    pub node_affinity: Option<Vec<NodeTerm>>,
    pub csi: Option<CsiVolume>,
    /// `spec.claimRef`.
    pub claim: Option<Key>,
    /// `spec.claimRef.uid`, which may be empty.
    pub claim_uid: Name,
    /// Its phase is one in which a new claim cannot have it: Bound, Released or Failed.
    pub taken: bool,
    pub terminating: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PersistentVolumeClaim {
    pub key: Key,
    pub uid: Name,
    /// `None` where omitted, which means the default class.
    pub class: Option<Name>,
    pub attributes_class: Name,
    pub request: i64,
    pub access_modes: Vec<AccessMode>,
    pub mode: VolumeMode,
    pub selector: Option<Selector>,
    /// `spec.volumeName`.
    pub volume: Option<Name>,
    /// It has the annotation `pv.kubernetes.io/bind-completed`.
    pub bind_completed: bool,
    /// The annotation `volume.kubernetes.io/selected-node`.
    pub selected_node: Option<Name>,
    /// The name of the pod that controls it.
    pub owner_pod: Option<Name>,
    pub lost: bool,
    pub terminating: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StorageClass {
    pub name: Name,
    pub provisioner: Name,
    pub wait_for_first_consumer: bool,
    pub is_default: bool,
    /// A node must match one of these, if there are any.
    pub allowed_topologies: Vec<Selector>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CsiNode {
    pub name: Name,
    /// The most volumes, for each driver that states a limit.
    pub limits: SortedMap<i64>,
    /// The drivers that state none.
    pub other_drivers: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CsiDriver {
    pub name: Name,
    /// Whether it publishes [`StorageCapacity`].
    pub storage_capacity: bool,
    /// Pods with its volumes stay off nodes whose [`CsiNode`] does not list it.
    pub must_be_installed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StorageCapacity {
    pub key: Key,
    pub class: Name,
    pub node_topology: Option<Selector>,
    /// `maximumVolumeSize`, or else `capacity`.
    pub largest: Option<i64>,
}

/// A volume that is attached to a node, and so counts against its limit even when no pod uses it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeAttachment {
    pub name: Name,
    pub node: Name,
    pub volume: Option<Name>,
}

/// How a placement satisfies a claim that waits for its first consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeBinding {
    /// In the pod's namespace.
    pub claim: Name,
    /// `None` when a volume is to be provisioned for the pod's node.
    pub volume: Option<Name>,
}
