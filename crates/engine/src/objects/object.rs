//! Any object but a pod, and how to name one.

use std::fmt;
use std::sync::Arc;

use super::*;

macro_rules! objects {
    ($($kind:ident($body:ty) by $key:expr;)*) => {
        /// Anything that the engine stores, other than a pod.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Object { $($kind($body),)* }

        /// Displays as the Kubernetes kind.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { Pod, $($kind,)* }

        impl Kind {
            pub const ALL: &[Self] = &[Self::Pod, $(Self::$kind,)*];

            pub fn name(self) -> &'static str {
                match self { Self::Pod => "Pod", $(Self::$kind => stringify!($kind),)* }
            }
        }

        impl Object {
            pub fn reference(&self) -> ObjectRef {
                match self { $(Self::$kind(body) => {
                    let key: fn(&$body) -> Key = $key;
                    ObjectRef { kind: Kind::$kind, key: key(body) }
                })* }
            }
        }
    };
}

objects! {
    Node(Node) by |it| Key::global(it.name.clone());
    Namespace(Namespace) by |it| Key::global(it.name.clone());
    PriorityClass(PriorityClass) by |it| Key::global(it.name.clone());
    RuntimeClass(RuntimeClass) by |it| Key::global(it.name.clone());
    PodGroup(PodGroup) by |it| it.key.clone();
    ElasticQuota(ElasticQuota) by |it| it.key.clone();
    PodDisruptionBudget(DisruptionBudget) by |it| it.key.clone();
    Service(PodSelection) by |it| it.key.clone();
    ReplicationController(PodSelection) by |it| it.key.clone();
    ReplicaSet(PodSelection) by |it| it.key.clone();
    StatefulSet(PodSelection) by |it| it.key.clone();
    PersistentVolume(PersistentVolume) by |it| Key::global(it.name.clone());
    PersistentVolumeClaim(PersistentVolumeClaim) by |it| it.key.clone();
    StorageClass(StorageClass) by |it| Key::global(it.name.clone());
    CSINode(CsiNode) by |it| Key::global(it.name.clone());
    CSIDriver(CsiDriver) by |it| Key::global(it.name.clone());
    CSIStorageCapacity(StorageCapacity) by |it| it.key.clone();
    VolumeAttachment(VolumeAttachment) by |it| Key::global(it.name.clone());
    Queue(Queue) by |it| Key::global(it.name.clone());
    LocalQueue(LocalQueue) by |it| it.key.clone();
    ResourceFlavor(ResourceFlavor) by |it| Key::global(it.name.clone());
    DeviceClass(DeviceClass) by |it| Key::global(it.name.clone());
    ResourceSlice(Arc<ResourceSlice>) by |it| Key::global(it.name.clone());
    ResourceClaim(ResourceClaim) by |it| it.key.clone();
    ResourceClaimTemplate(ResourceClaimTemplate) by |it| it.key.clone();
    Reservation(AdvanceReservation) by |it| Key::global(it.name.clone());
}

impl Kind {
    /// Ignores case, as kubectl does.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    pub fn is_namespaced(self) -> bool {
        use Kind::*;
        !matches!(
            self,
            Node | Namespace
                | PriorityClass
                | RuntimeClass
                | PersistentVolume
                | StorageClass
                | CSINode
                | CSIDriver
                | VolumeAttachment
                | Queue
                | ResourceFlavor
                | DeviceClass
                | ResourceSlice
                | Reservation
        )
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef {
    pub kind: Kind,
    pub key: Key,
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

/// What a set of manifests contains. Order matters only among pods, and there only when priority and age are equal.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Input {
    pub objects: Vec<Object>,
    pub pods: Vec<Pod>,
}
