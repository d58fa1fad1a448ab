//! Estimates what an input takes in memory, from its reading to the reply about it, before each piece is built.

use std::cell::Cell;

use berth_engine::{ClaimSpec, Device, Object, Pod, PodSpec, Quantities, SortedMap};
use berth_memory::{Exhausted, Footprint, MIB, Part};

use crate::limits::{MAX_ALIASED_TEXT, aliased_values};

/// A pod's record and its decision: in the engine, in the commit, and in the reply.
const PENDING_POD: usize = 4096;
/// Any other object, a pod that needs no decision included.
pub const OBJECT_BYTES: usize = 1024;
/// What is kept of one value of a document, besides its text.
pub(crate) const VALUE_BYTES: usize = 16;
/// A device, a request for some, or one that is allocated, without its maps.
const DEVICE_BYTES: usize = 384;
/// An attribute, capacity, counter, taint, toleration or constraint.
const DEVICE_VALUE_BYTES: usize = 160;
/// The allocation of one of a pending pod's claims. Its template may be stored already, so its size is a guess.
const PENDING_CLAIM: usize = 4096;
/// In how many places a decision spells out a name of its pod.
const COPIES_OF_A_NAME: usize = 6;
/// The tree of the largest file, which has as many values as are allowed.
const LARGEST_TREE: usize = 512 * MIB;

/// Counts one reading of an input into its call's footprint.
#[derive(Debug)]
pub struct Meter<'a> {
    footprint: &'a Footprint,
    kept: Cell<usize>,
    /// For the file being read. It is free again before anything is decided, so the two do not add up.
    passing: Cell<usize>,
}

impl<'a> Meter<'a> {
    pub fn new(footprint: &'a Footprint) -> Self {
        Self { footprint, kept: Cell::new(0), passing: Cell::new(0) }
    }

    /// Before a file is parsed.
    pub fn open(&self, text: &[u8]) -> Result<(), Exhausted> {
        let may_have_aliases = text.contains(&b'&') && text.contains(&b'*');
        let aliased = 48 * aliased_values(text.len()) + text.len().saturating_pow(2).min(MAX_ALIASED_TEXT);
        self.passing.set((8 * text.len()).min(LARGEST_TREE) + if may_have_aliases { aliased } else { 0 });
        self.keep(0)
    }

    /// Once the file's tree is gone.
    pub(crate) fn close(&self) -> Result<(), Exhausted> {
        self.passing.set(0);
        self.keep(0)
    }

    /// Before something is built that lasts as long as the call.
    pub fn keep(&self, bytes: usize) -> Result<(), Exhausted> {
        self.kept.update(|kept| kept.saturating_add(bytes));
        self.footprint.set(Part::Input, self.kept.get().max(self.passing.get()))
    }
}

/// Without its spec, which pods may share.
pub fn pod_bytes(pod: &Pod) -> usize {
    let key = pod.key.namespace.len() + pod.key.name.len();
    if pod.is_pending() { pending_pod_bytes(key, &pod.spec) } else { OBJECT_BYTES }
}

/// A refusal names the resources that are lacking, so their names count for each pod.
pub(crate) fn pending_pod_bytes(key_length: usize, spec: &PodSpec) -> usize {
    let requests = spec.containers.iter().map(|container| &container.requests).chain([&spec.requests]);
    let resources = requests.map(|requests| requests.iter().map(|(name, _)| name.len()).sum()).max().unwrap_or(0);
    let group = spec.group.as_ref().map_or(0, |group| group.len());
    let claims = spec.claims.len() * (PENDING_CLAIM + COPIES_OF_A_NAME * key_length);
    let fractions = spec.gpu_fraction.as_ref().map_or(0, |fraction| usize::from(fraction.count) * OBJECT_BYTES);
    PENDING_POD + COPIES_OF_A_NAME * (key_length + group + resources) + claims + fractions
}

/// What a slice, claim or template takes beyond [`OBJECT_BYTES`].
pub fn device_bytes(object: &Object) -> usize {
    let counters = |sets: &SortedMap<Quantities>| sets.iter().map(|(_, set)| 1 + set.len()).sum::<usize>();
    let with_values = |values: usize| DEVICE_BYTES + values * DEVICE_VALUE_BYTES;
    let spec = |ClaimSpec { requests, constraints, .. }: &ClaimSpec| {
        let requests = requests.iter().flatten().map(|it| with_values(it.tolerations.len() + it.capacity.len()));
        requests.sum::<usize>() + constraints.len() * DEVICE_VALUE_BYTES
    };
    match object {
        Object::ResourceSlice(slice) => {
            let values =
                |it: &Device| it.attributes.len() + it.capacity.len() + it.taints.len() + counters(&it.counters);
            slice.devices.iter().map(values).chain([counters(&slice.counters)]).map(with_values).sum()
        }
        Object::ResourceClaim(claim) => {
            let allocated = claim.allocation.iter().flat_map(|allocation| &allocation.devices);
            let allocated = allocated.map(|device| with_values(device.share.as_ref().map_or(0, Quantities::len)));
            spec(&claim.spec) + allocated.sum::<usize>()
        }
        Object::ResourceClaimTemplate(template) => spec(&template.spec),
        _ => 0,
    }
}
