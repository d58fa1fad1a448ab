//! Fractions of the GPUs that nodes offer as an extended resource. A fraction must fit within one GPU, and a GPU that is
//! shared is no use to a pod that needs whole ones.
//!
//! It runs under every profile, since a pod that was not told its GPU could not run.

use crate::model::{GpuRoom, Model, NodeId, WHOLE};
use crate::pipeline::{Events, Faults, Filter, Reads, Subject, Without};
use crate::{Allocation, GpuFraction, Name, SharedGpus, format_amount, is_gpu};

pub(crate) const NAME: &str = "GPUFractions";

const NOT_OWN: usize = 1;

/// One for each GPU resource that the pod asks for, if any pod shares a GPU or would.
pub(crate) fn filters<'a>(subject: &Subject<'a>) -> impl Iterator<Item = Box<dyn Filter + 'a>> {
    let (subject, fraction) = (*subject, subject.spec.gpu_fraction.as_ref());
    let asked =
        (fraction.is_some() || !subject.model.shares.is_empty()).then(|| subject.template.demand.asked().iter());
    asked.into_iter().flatten().filter(|(resource, amount)| is_gpu(resource) && **amount > 0).map(
        move |(resource, amount)| {
            let fraction = fraction.filter(|fraction| fraction.resource == *resource);
            let (count, share) = fraction.map_or((amount / WHOLE, WHOLE), |it| (it.count.into(), it.share.into()));
            Box::new(Gpus { subject, resource, count, share, fraction }) as Box<dyn Filter>
        },
    )
}

/// GPUs for a pod that is on the node already, even if that has too few.
pub(crate) fn adopt(model: &Model, fraction: &GpuFraction, node: Option<NodeId>) -> Allocation {
    let empty = GpuRoom { whole: 0, shared: Vec::new() };
    let room = node.map_or(empty, |node| model.gpu_room(node, &fraction.resource, &[]));
    choose(fraction, &GpuRoom { whole: fraction.count.into(), ..room }, |free| (0, free))
}

/// `cost` takes what a GPU has free.
fn choose(fraction: &GpuFraction, room: &GpuRoom, cost: impl Fn(i64) -> (i64, i64)) -> Allocation {
    let unused =
        room.unused_numbers().take(room.whole.clamp(0, fraction.count.into()) as usize).map(|gpu| (gpu, WHOLE));
    let mut gpus: Vec<_> =
        room.shared.iter().copied().filter(|(_, free)| *free >= fraction.share.into()).chain(unused).collect();
    gpus.sort_by_cached_key(|(_, free)| cost(*free));
    let mut gpus: Vec<u32> = gpus.into_iter().take(fraction.count.into()).map(|(gpu, _)| gpu).collect();
    gpus.sort_unstable();
    Allocation::Gpus(SharedGpus { resource: fraction.resource.clone(), share: fraction.share, gpus })
}

struct Gpus<'a> {
    subject: Subject<'a>,
    resource: &'a Name,
    count: i64,
    share: i64,
    /// `None` for a pod that asks for whole GPUs, and is not told which.
    fraction: Option<&'a GpuFraction>,
}

impl Gpus<'_> {
    /// Held room counts as whole GPUs. Otherwise fractions could keep coming, and no GPU would ever be left whole.
    fn room(&self, node: NodeId, without: &Without) -> GpuRoom {
        let (model, name) = (self.subject.model, &self.subject.model.nodes[node].name);
        let held =
            self.subject.holds.iter().filter_map(|hold| hold.room_on(name)).map(|room| room.amount(self.resource));
        let held = held.fold(0, |sum: i64, amount| sum.saturating_add(amount.saturating_add(WHOLE - 1) / WHOLE));
        let room = model.gpu_room(node, self.resource, without.pods());
        GpuRoom { whole: room.whole.saturating_sub(held), ..room }
    }

    /// Where no GPU is shared, counting whole ones is NodeResourcesFit's business.
    fn is_left_to_fit(&self, room: &GpuRoom) -> bool {
        self.fraction.is_none() && room.shared.is_empty()
    }
}

impl Filter for Gpus<'_> {
    fn reads(&self) -> Reads {
        let question = (self.resource, self.count, self.share, self.fraction.is_some());
        if self.subject.holds.is_empty() { Reads::load(question) } else { Reads::Cluster }
    }

    fn check(&self, node: NodeId, without: &Without) -> Faults {
        if self.fraction.is_some() && self.subject.model.nodes[node].allocatable.amount(self.resource) == 0 {
            return Faults::of(NOT_OWN);
        }
        let room = self.room(node, without);
        let joinable = room.shared.iter().filter(|(_, free)| *free >= self.share).count() as i64;
        Faults::unless(self.is_left_to_fit(&room) || (room.whole >= 0 && room.whole + joinable >= self.count))
    }

    fn wake_on(&self) -> Events {
        Events::POD_LEFT
    }

    fn reason(&self, reason: usize) -> Name {
        match reason {
            NOT_OWN => format!("node(s) had {} only as devices, of which a claim must ask for a share", self.resource),
            _ => format!("node(s) had their free {} in parts that were too small", self.resource),
        }
        .into()
    }

    fn detail(&self, node: NodeId) -> String {
        if self.check(node, Without::NOBODY) == Faults::of(NOT_OWN) {
            return format!("a fraction needs {} in the node's own allocatable", self.resource);
        }
        let (room, amount) = (self.room(node, Without::NOBODY), |amount: i64| format_amount(self.resource, amount));
        let parts = room.shared.iter().map(|(gpu, free)| format!(", {} of gpu-{gpu}", amount(*free.max(&0))));
        let (count, share, whole) = (self.count, amount(self.share), room.whole.max(0));
        format!("needs {count} GPU(s) with {share} free each; free are {whole} whole{}", parts.collect::<String>())
    }

    fn eviction_could_help(&self, faults: Faults) -> bool {
        faults != Faults::of(NOT_OWN)
    }

    fn copies(&self, node: NodeId) -> Option<(u64, usize)> {
        let room = self.room(node, Without::NOBODY);
        if self.is_left_to_fit(&room) {
            return Some((u64::MAX, 0));
        }
        let in_shared: i64 = room.shared.iter().map(|(_, free)| free.max(&0) / self.share).sum();
        let pieces = room.whole.max(0).saturating_mul(WHOLE / self.share).saturating_add(in_shared);
        // Several fractions must be on different GPUs, which counting does not see.
        (self.count == 1 || self.share == WHOLE).then_some((pieces as u64 / self.count.max(1) as u64, 0))
    }

    fn allocations(&self, node: NodeId) -> Vec<Allocation> {
        let Some(fraction) = self.fraction else { return Vec::new() };
        let Subject { model, profile, template, .. } = self.subject;
        let leftover = profile.packs_gpus().then(|| model.leftover(node).after(template));
        let cost = |free| leftover.as_ref().map_or((0, free), |it| model.cost_of_taking(it, free, self.share));
        vec![choose(fraction, &self.room(node, Without::NOBODY), cost)]
    }
}
