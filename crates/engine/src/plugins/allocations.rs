//! What the planner must know about the allocations that a pod asks for, whichever plugin makes them.

use super::dynamic_resources::Needs;
use crate::model::{Model, PodId, Signature};
use crate::{PodSpec, Volume};

/// Whether other pods' allocations bear on where the pod fits, in a way that its filters' signatures do not show.
pub(crate) fn asks_for_volumes(spec: &PodSpec) -> bool {
    !spec.volumes.is_empty()
}

/// Whether pods with this same spec each ask for something of their own, and so may fit different nodes.
pub(crate) fn differ_by_pod(spec: &PodSpec) -> bool {
    spec.volumes.iter().any(|volume| matches!(volume, Volume::Ephemeral(_)))
}

/// Equal for pods whose resource claims fit the same nodes, whatever those are called. `None` for a pod that has none.
pub(crate) fn claims_likeness(model: &Model, pod: PodId) -> Option<Signature> {
    let pod = &model.pods[pod].record.pod;
    let has_claims = !(pod.spec.claims.is_empty() && pod.generated_claims.is_empty());
    has_claims.then(|| Needs::of(model, pod).map_or_else(Signature::of, |needs| needs.likeness()))
}

/// Whether placing the pod settles where others that share an allocation with it must go.
pub(crate) fn bind_others(model: &Model, pod: PodId) -> bool {
    let pod = &model.pods[pod].record.pod;
    let is_unbound = |volume: &Volume| {
        let Volume::Claim(name) = volume else { return false };
        model.catalog.claim(&pod.key.sibling(name)).is_some_and(|claim| claim.volume.is_none())
    };
    pod.spec.volumes.iter().any(is_unbound) || Needs::of(model, pod).is_ok_and(|needs| needs.binds_others())
}
