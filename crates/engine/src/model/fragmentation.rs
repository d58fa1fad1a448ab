//! How much of a node's idle GPU is of no use to the pods that the cluster has been getting.
//!
//! For one shape of pod there are two measures. The first is that of FGD (Weng et al., USENIX ATC 2023): all of the idle
//! GPU if the shape does not fit, and otherwise the remainders that are too small for it. The second is the GPU that
//! would stay idle if the node were filled with copies of the shape, which sees CPU and memory running out early. Their
//! sum is averaged over the mix.

use std::cell::RefCell;

use foldhash::HashMap;

use super::{Model, NodeId, Template, WHOLE};
use crate::{CPU, GpuMix, GpuShape, MEMORY, Name, is_gpu};

/// A node with more idle GPUs counts as having this many, which keeps sums within 64 bits.
const MOST_GPUS: i64 = 1024;
const MOST_REMEMBERED: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Fragmentation {
    pub(super) mix: GpuMix,
    /// Advances when the mix's shapes change.
    version: u64,
    /// Filled as nodes are scored, hence the cell.
    known: RefCell<Known>,
}

#[derive(Default)]
struct Known {
    /// By node, as of a position in the log of changed nodes.
    allowed: Vec<Option<u128>>,
    position: u64,
    /// Nodes in the same state share one evaluation.
    unusable: HashMap<Leftover, i64>,
}

/// What a node has free.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Leftover {
    cpu: i64,
    memory: i64,
    /// A bit for each shape of the mix that may run on the node.
    allowed: u128,
    whole: i64,
    /// The free thousandths of each GPU that is partly used, ascending.
    parts: Vec<i64>,
}

impl Leftover {
    /// Without the pod's CPU and memory.
    pub(crate) fn after(self, pod: &Template) -> Self {
        let less = |free: i64, resource| free.saturating_sub(pod.demand.requests.amount(resource)).max(0);
        Self { cpu: less(self.cpu, CPU), memory: less(self.memory, MEMORY), ..self }
    }

    /// Takes `share` of a GPU that has `free`.
    pub(crate) fn take(&mut self, free: i64, share: i64) {
        match self.parts.binary_search(&free) {
            Ok(position) => drop(self.parts.remove(position)),
            Err(_) => self.whole = (self.whole - 1).max(0),
        }
        self.add(free - share);
    }

    fn add(&mut self, free: i64) {
        match free {
            ..=0 => {}
            WHOLE.. => self.whole = (self.whole + 1).min(MOST_GPUS),
            _ => self.parts.insert(self.parts.partition_point(|part| *part < free), free),
        }
    }

    pub(crate) fn idle(&self) -> i64 {
        self.whole * WHOLE + self.parts.iter().sum::<i64>()
    }

    /// In thousandths of a GPU, times the parts per million of the mix.
    fn unusable(&self, mix: &GpuMix) -> i64 {
        let (idle, mut sum) = (self.idle(), 0);
        // The mix is sorted by share, so what follows from that is worked out once for many shapes.
        let (mut last_share, mut pieces, mut gpus, mut too_small) = (0, 0, 0, 0);
        for (index, (shape, weight)) in mix.shapes.iter().enumerate().take(GpuMix::MOST_SHAPES) {
            let (share, count) = (i64::from(shape.share).max(1), i64::from(shape.count).max(1));
            if std::mem::replace(&mut last_share, share) != share {
                let (small, large) = self.parts.split_at(self.parts.partition_point(|part| *part < share));
                pieces = self.whole * (WHOLE / share) + large.iter().map(|part| part / share).sum::<i64>();
                (gpus, too_small) = (self.whole + large.len() as i64, small.iter().sum());
            }
            let mut copies = if self.allowed >> index & 1 == 0 || gpus < count { 0 } else { pieces / count };
            for (free, each) in [(self.cpu, shape.cpu), (self.memory, shape.memory)] {
                if copies.saturating_mul(each) > free {
                    copies = free / each;
                }
            }
            let by_one = if copies == 0 { idle } else { too_small };
            sum += i64::from(*weight) * (by_one + idle - copies * count * share);
        }
        sum
    }
}

impl Model {
    pub(crate) fn gpu_mix(&self) -> &GpuMix {
        &self.fragmentation.mix
    }

    pub(crate) fn gpu_mix_version(&self) -> u64 {
        self.fragmentation.version
    }

    pub(crate) fn put_gpu_mix(&mut self, mix: GpuMix) -> GpuMix {
        let fragmentation = &mut self.fragmentation;
        if mix.shapes != fragmentation.mix.shapes {
            (fragmentation.version, fragmentation.known) = (fragmentation.version + 1, RefCell::default());
        }
        std::mem::replace(&mut fragmentation.mix, mix)
    }

    /// The GPU resource that the node offers itself. Where there is none, its GPUs are devices.
    pub(crate) fn own_gpus(&self, node: NodeId) -> Option<&Name> {
        self.nodes[node].allocatable.iter().find(|(name, amount)| is_gpu(name) && **amount > 0).map(|(name, _)| name)
    }

    pub(crate) fn leftover(&self, node: NodeId) -> Leftover {
        let [cpu, memory] = [CPU, MEMORY].map(|resource| self.nodes.free(node, resource).max(0));
        let mut leftover = Leftover { cpu, memory, allowed: self.allowed_shapes(node), whole: 0, parts: Vec::new() };
        if let Some(resource) = self.own_gpus(node) {
            let room = self.gpu_room(node, resource, &[]);
            leftover.whole = room.whole.clamp(0, MOST_GPUS);
            room.shared.iter().for_each(|(_, free)| leftover.add(*free));
        } else {
            let slots = self.devices.on_node(node).iter().map(|device| &self.devices.inventory[*device]);
            slots.filter(|slot| slot.is_gpu).for_each(|slot| leftover.add(slot.idle.into()));
        }
        leftover
    }

    pub(crate) fn unusable(&self, leftover: &Leftover) -> i64 {
        if leftover.idle() == 0 {
            return 0;
        }
        let known = &mut self.fragmentation.known.borrow_mut().unusable;
        known.get(leftover).copied().unwrap_or_else(|| {
            if known.len() == MOST_REMEMBERED {
                known.clear();
            }
            *known.entry(leftover.clone()).or_insert(leftover.unusable(self.gpu_mix()))
        })
    }

    /// Ranks the GPUs that could give `share`, by what each has `free`. Among equals the fullest goes first.
    pub(crate) fn cost_of_taking(&self, leftover: &Leftover, free: i64, share: i64) -> (i64, i64) {
        let mut after = leftover.clone();
        after.take(free, share);
        (self.unusable(&after), free)
    }

    fn allowed_shapes(&self, node: NodeId) -> u128 {
        let Known { allowed, position, .. } = &mut *self.fragmentation.known.borrow_mut();
        let log = &self.nodes.object_log;
        allowed.resize(self.nodes.slots(), None);
        match log.since(std::mem::replace(position, log.position())) {
            Some(changed) => changed.iter().for_each(|node| allowed[*node] = None),
            None => allowed.fill(None),
        }
        *allowed[node].get_or_insert_with(|| {
            let shapes = self.gpu_mix().shapes.iter().take(GpuMix::MOST_SHAPES).enumerate();
            shapes.fold(0, |bits, (index, (shape, _))| bits | u128::from(self.allows(node, shape)) << index)
        })
    }

    fn allows(&self, id: NodeId, shape: &GpuShape) -> bool {
        let (node, devices) = (&self.nodes[id], &self.devices);
        let has_device = |class| {
            let request = devices.request_of(class, &shape.selectors);
            devices.on_node(id).iter().any(|device| matches!(request.selects(*device), Ok(true)))
        };
        self.nodes.allocatable(id).amount(&shape.resource) > 0
            && shape.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && shape
                .node_affinity
                .as_ref()
                .is_none_or(|terms| terms.iter().any(|it| it.matches(&node.name, &node.labels)))
            && devices.class_counted_as(&shape.resource).is_none_or(has_device)
    }
}
