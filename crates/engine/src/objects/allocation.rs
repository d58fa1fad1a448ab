//! What a placement takes besides room on a node.

use super::VolumeBinding;

/// A plugin proposes it with a placement. The engine records it with the pod, and undoes it when the pod leaves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Allocation {
    Volume(VolumeBinding),
}

impl Allocation {
    pub fn volume(&self) -> Option<&VolumeBinding> {
        let Self::Volume(binding) = self;
        Some(binding)
    }
}
