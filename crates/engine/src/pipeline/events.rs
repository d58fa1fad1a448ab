//! The kinds of change after which a refused job is worth another attempt.

use crate::Kind;

/// A set of kinds of change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Events(u8);

impl Events {
    pub(crate) const NONE: Self = Self(0);
    /// A pod gave up its room, or changed while on a node.
    pub(crate) const POD_LEFT: Self = Self(1);
    /// A pod took room, or changed while on a node.
    pub(crate) const POD_ADDED: Self = Self(2);
    pub(crate) const NODE: Self = Self(4);
    /// A volume, claim, storage class or CSI object changed.
    pub(crate) const STORAGE: Self = Self(8);
    /// Any other object changed. This is rare, and wakes every job.
    pub(crate) const POLICY: Self = Self(16);
    /// A device class, resource slice or claim template changed.
    pub(crate) const DEVICES: Self = Self(32);
    pub(crate) const ALL: Self = Self(63);

    pub(crate) fn of_object(kind: Kind) -> Self {
        use Kind::*;
        match kind {
            Node => Self::NODE,
            PersistentVolume
            | PersistentVolumeClaim
            | StorageClass
            | CSINode
            | CSIDriver
            | CSIStorageCapacity
            | VolumeAttachment => Self::STORAGE,
            // These also change what nodes offer.
            DeviceClass | ResourceSlice => Self::DEVICES | Self::NODE,
            ResourceClaimTemplate => Self::DEVICES,
            // There is one for nearly every pod, so it wakes only the jobs that name it.
            ResourceClaim => Self::NONE,
            _ => Self::POLICY,
        }
    }

    pub(crate) fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl std::ops::BitOr for Events {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl std::ops::BitOrAssign for Events {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}
