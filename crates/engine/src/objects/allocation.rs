//! What a placement takes besides room on a node.

use std::sync::Arc;

use super::{Name, NodeTerm, Quantities, VolumeBinding};

/// A plugin proposes it with a placement. The engine records it with the pod, and undoes it when the pod leaves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Allocation {
    Volume(VolumeBinding),
    Claim(ClaimBinding),
    Gpus(SharedGpus),
}

impl Allocation {
    pub fn volume(&self) -> Option<&VolumeBinding> {
        if let Self::Volume(binding) = self { Some(binding) } else { None }
    }

    pub fn claim(&self) -> Option<&ClaimBinding> {
        if let Self::Claim(binding) = self { Some(binding) } else { None }
    }

    pub fn gpus(&self) -> Option<&SharedGpus> {
        if let Self::Gpus(gpus) = self { Some(gpus) } else { None }
    }
}

/// The devices for one of a pod's claims, unless that had an allocation in its status already. Each pod that shares the
/// claim has a copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimBinding {
    /// The name of the entry in the pod's spec, or [`PodClaim::EXTENDED_RESOURCES`](super::PodClaim).
    pub entry: Name,
    /// The claim's name in the pod's namespace. One that does not exist yet is named after the pod and the entry.
    pub claim: Name,
    pub allocation: Arc<DeviceAllocation>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceAllocation {
    pub devices: Vec<AllocatedDevice>,
    /// A node must match one of these to use the devices. `None` for any node.
    pub nodes: Option<Vec<NodeTerm>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AllocatedDevice {
    /// `REQUEST`, or `REQUEST/SUBREQUEST`. For an extended resource, `container-I-request-J`: the J-th by name of the
    /// requests of the I-th container, both from 0, with init containers first.
    pub request: Name,
    pub driver: Name,
    pub pool: Name,
    pub device: Name,
    /// It leaves the device free for others.
    pub admin_access: bool,
    /// What it consumes of a shareable device. `None` if it has the device to itself.
    pub share: Option<Quantities>,
}

/// The GPUs that serve a pod's [`GpuFraction`](super::GpuFraction).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SharedGpus {
    pub resource: Name,
    /// Of each, in thousandths.
    pub share: u16,
    /// Their numbers on the node, from 0.
    pub gpus: Vec<u32>,
}
