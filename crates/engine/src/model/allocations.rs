//! What plugins have allocated to the pods on nodes.

use foldhash::HashMap;

use super::{Multimap, NodeId, PodId};
use crate::{Allocation, Key, Name, VolumeBinding};

#[derive(Default)]
pub(crate) struct Allocations {
    by_pod: HashMap<PodId, Vec<Allocation>>,
    /// The claims that each volume was chosen for.
    pub(crate) claims_of_volume: Multimap<Name, Key>,
    /// The nodes that each claim is to be provisioned for.
    pub(crate) nodes_of_claim: Multimap<Key, NodeId>,
}

impl Allocations {
    pub(super) fn of(&self, pod: PodId) -> &[Allocation] {
        self.by_pod.get(&pod).map_or(&[], Vec::as_slice)
    }

    pub(super) fn give(&mut self, pod: PodId, key: &Key, node: NodeId, allocations: Vec<Allocation>) {
        if !allocations.is_empty() {
            self.index(key, node, &allocations, 1);
            self.by_pod.insert(pod, allocations);
        }
    }

    pub(super) fn take(&mut self, pod: PodId, key: &Key, node: NodeId) -> Vec<Allocation> {
        let allocations = self.by_pod.remove(&pod).unwrap_or_default();
        self.index(key, node, &allocations, -1);
        allocations
    }

    fn index(&mut self, pod: &Key, node: NodeId, allocations: &[Allocation], sign: i32) {
        for VolumeBinding { claim, volume } in allocations.iter().filter_map(Allocation::volume) {
            match volume {
                Some(volume) => self.claims_of_volume.add(volume.clone(), pod.sibling(claim), sign),
                None => self.nodes_of_claim.add(pod.sibling(claim), node, sign),
            }
        }
    }
}
