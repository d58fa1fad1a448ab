//! What the planner must know about the allocations that a pod asks for, whichever plugin makes them.

use crate::model::{Model, PodId};
use crate::{PodSpec, Volume};

/// Whether the pod asks for more than room, so that other pods' allocations bear on where it fits.
pub(crate) fn asks_for_any(spec: &PodSpec) -> bool {
    !spec.volumes.is_empty()
}

/// Whether pods with this same spec each ask for something of their own, and so may fit different nodes.
pub(crate) fn differ_by_pod(spec: &PodSpec) -> bool {
    spec.volumes.iter().any(|volume| matches!(volume, Volume::Ephemeral(_)))
}

/// Whether placing the pod settles where others that share an allocation with it must go.
pub(crate) fn bind_others(model: &Model, pod: PodId) -> bool {
    let is_unbound = |volume: &Volume| {
        let Volume::Claim(name) = volume else { return false };
        model.catalog.claim(&model.pods[pod].key().sibling(name)).is_some_and(|claim| claim.volume.is_none())
    };
    model.template(pod).spec.volumes.iter().any(is_unbound)
}
