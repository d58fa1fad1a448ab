//! Whether other claims leave room for an allocation.
//!
//! Berth frees a claim's devices when its last pod is gone, which is before the claim controller clears the claim. It
//! also learns late of what another scheduler allocates.

use std::collections::HashSet;
use std::sync::Arc;

use berth_quantity::Quantity;

use super::{Obstacle, refused};
use crate::mirror::devices::{Allocated, Consumer, Device, Pool, Slice};
use crate::mirror::sources::{POD, SLICE};
use crate::mirror::{Key, Mirror, Object};

pub(super) struct Holder {
    pub(super) claim: Arc<Object>,
    /// Those in one pool, with any that a write without an answer may have added.
    pub(super) results: Vec<Allocated>,
}

/// The slices of a pool's highest generation.
pub(super) struct Slices(Vec<Arc<Object>>);

impl Slices {
    pub(super) fn of(mirror: &Mirror, pool: &Pool) -> Self {
        let mut slices = mirror.in_pool(SLICE, pool);
        let generation = |object: &Arc<Object>| object.slice().map(|slice| slice.generation);
        let highest = slices.iter().filter_map(generation).max();
        slices.retain(|object| generation(object) == highest);
        Self(slices)
    }

    pub(super) fn device(&self, name: &str) -> Option<&Device> {
        self.iter().find_map(|slice| slice.devices.get(name))
    }

    fn iter(&self) -> impl Iterator<Item = &Slice> {
        self.0.iter().filter_map(|object| object.slice())
    }
}

pub(super) fn check(mirror: &Mirror, pool: &Pool, results: &[Allocated], holders: &[Holder]) -> Result<(), Obstacle> {
    let slices = Slices::of(mirror, pool);
    let wanted: Vec<_> = results.iter().filter(|result| result.pool == *pool && !result.admin_access).collect();
    let Some(shortage) = first_shortage(&slices, &wanted, holders.iter()) else { return Ok(()) };
    let is_allocated = |holder: &&Holder| holder.claim.claim().is_some_and(|claim| claim.results.is_some());
    let lasting = holders.iter().filter(is_allocated).filter(|holder| !is_abandoned(mirror, &holder.claim));
    Err(first_shortage(&slices, &wanted, lasting).map_or(Obstacle::Pending(shortage), refused))
}

/// Whether it is reserved only for pods that are gone or have finished, so that the controller is about to clear it.
/// Another scheduler's pod looks gone too, for the moment until it is bound.
pub(super) fn is_abandoned(mirror: &Mirror, claim: &Object) -> bool {
    let is_gone = |consumer: &Consumer| {
        let pod = mirror.get(POD, &Key::new(&claim.key.namespace, &consumer.name));
        consumer.is_pod && pod.is_none_or(|pod| pod.uid != consumer.uid || pod.finished)
    };
    claim.claim().is_some_and(|claim| !claim.consumers.is_empty() && claim.consumers.iter().all(is_gone))
}

/// It names no other claim, since that may be in a namespace which the pod's owner cannot see.
fn first_shortage<'a>(
    slices: &Slices,
    wanted: &[&'a Allocated],
    holders: impl Iterator<Item = &'a Holder>,
) -> Option<String> {
    let held: Vec<_> = holders.flat_map(|holder| &holder.results).filter(|result| !result.admin_access).collect();
    let all = || held.iter().chain(wanted);
    wanted.iter().find_map(|result| {
        let mut others = held.iter().filter(|other| other.device == result.device);
        if others.any(|other| other.share.is_none() || result.share.is_none()) {
            return Some(format!("another claim has device {result}"));
        }
        let device = slices.device(&result.device)?;
        for name in result.share.iter().flat_map(|share| share.keys()) {
            let shares = all().filter(|it| it.device == result.device).filter_map(|it| it.share.as_ref()?.get(name));
            if Some(&shares.copied().sum()) > device.shareable.as_ref().and_then(|capacity| capacity.get(name)) {
                return Some(format!("other claims leave too little {name} of device {result}"));
            }
        }
        for counter @ (set, name) in device.counters.keys() {
            // A device draws once, however many claims share it.
            let in_use: HashSet<_> = all().map(|it| &it.device).collect();
            let drawn: Quantity =
                in_use.iter().filter_map(|it| slices.device(it)?.counters.get(counter)).copied().sum();
            if slices.iter().find_map(|slice| slice.counters.get(counter)).is_some_and(|total| drawn > *total) {
                return Some(format!("other claims leave too little {name} in {set} for device {result}"));
            }
        }
        None
    })
}
