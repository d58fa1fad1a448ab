//! The GPUs that nodes offer as an extended resource, as far as pods share them.
//!
//! Whole GPUs are only counted. One gets a number when a fraction is put on it, and counts as whole again with the last.

use foldhash::HashMap;

use super::{Model, NodeId, PodId, WHOLE, saturate};
use crate::{Allocation, Name, SharedGpus};

/// A resource, and a number on the node.
type Gpu = (Name, u32);

/// By node, sorted: each GPU with the thousandths that are in use.
#[derive(Default, PartialEq)]
pub(crate) struct Shares(HashMap<NodeId, Vec<(Gpu, i64)>>);

impl Shares {
    pub(super) fn add(&mut self, node: NodeId, allocations: &[Allocation], sign: i32) {
        for SharedGpus { resource, share, gpus } in allocations.iter().filter_map(Allocation::gpus) {
            let shares = self.0.entry(node).or_default();
            for gpu in gpus.iter().map(|gpu| (resource.clone(), *gpu)) {
                let position = shares.binary_search_by(|(other, _)| other.cmp(&gpu));
                let position = position.inspect_err(|new| shares.insert(*new, (gpu, 0))).unwrap_or_else(|new| new);
                shares[position].1 += i64::from(*share) * i64::from(sign);
            }
            shares.retain(|(_, used)| *used > 0);
            if shares.is_empty() {
                self.0.remove(&node);
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The GPUs of one resource on one node.
pub(crate) struct GpuRoom {
    /// How many nobody uses. Negative on an overfilled node.
    pub(crate) whole: i64,
    /// The number of each that is shared, with the thousandths of it that are free.
    pub(crate) shared: Vec<(u32, i64)>,
}

impl Model {
    /// As it would be once the pods that are `gone` had left.
    pub(crate) fn gpu_room(&self, node: NodeId, resource: &Name, gone: &[PodId]) -> GpuRoom {
        let on_node = self.shares.0.get(&node).into_iter().flatten().filter(|((other, _), _)| other == resource);
        let mut shared: Vec<_> = on_node.map(|((_, gpu), used)| (*gpu, WHOLE - used)).collect();
        let mut requested = self.nodes.resource(resource).map_or(0, |column| column.requested[node]);
        for &pod in gone {
            requested -= i128::from(self.template(pod).demand.requests.amount(resource));
            for left in
                self.allocations.of(pod).iter().filter_map(Allocation::gpus).filter(|it| it.resource == *resource)
            {
                let parts = shared.iter_mut().filter(|(gpu, _)| left.gpus.contains(gpu));
                parts.for_each(|(_, free)| *free += i64::from(left.share));
            }
        }
        shared.retain(|(_, free)| *free < WHOLE);
        let idle = i128::from(self.nodes[node].allocatable.amount(resource)) - requested;
        let in_shared: i64 = shared.iter().map(|(_, free)| free).sum();
        GpuRoom { whole: saturate(idle - i128::from(in_shared)).div_euclid(WHOLE), shared }
    }

    pub(crate) fn miscounts_shared_gpus(&self) -> bool {
        let mut fresh = Shares::default();
        for (_, pod) in self.pods.iter() {
            pod.node.zip(pod.record.state.assignment()).inspect(|(node, it)| fresh.add(*node, &it.allocations, 1));
        }
        fresh != self.shares
    }
}

impl GpuRoom {
    /// The numbers that GPUs get as they come to be shared.
    pub(crate) fn unused_numbers(&self) -> impl Iterator<Item = u32> {
        (0..).filter(|gpu| self.shared.iter().all(|(other, _)| other != gpu))
    }
}
