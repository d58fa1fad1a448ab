//! GPUFragmentation: prefers the node on which the pod adds least to the GPU that the cluster's usual pods could not use.

use super::dynamic_resources::Needs;
use crate::model::{Assumed, Leftover, NodeId, NodeSet, Request, Usage, WHOLE};
use crate::pipeline::{Range, Reads, RelativeScorer, Score, Scoring, Subject, UNSCORED};
use crate::{CPU, MEMORY};

pub(crate) const NAME: &str = "GPUFragmentation";

/// Raw scores are this far apart, and what the node has idle fills the gap, so that ties go to the fuller node.
const TIE_BREAK: i64 = 1 << 14;

pub(super) fn score<'a>(subject: &Subject<'a>, _: &NodeSet) -> Scoring<'a> {
    let Ok(needs) = Needs::of(subject.model, subject.pod) else { return Scoring::Skip };
    Scoring::Relative(Box::new(Growth { subject: *subject, needs, assumed: Assumed::default() }))
}

struct Growth<'a> {
    subject: Subject<'a>,
    needs: Needs<'a>,
    assumed: Assumed,
}

/// How many GPUs the pod needs, and those that it could have: what each has free, and what the pod would take of it.
type Options = (usize, Vec<(i64, i64)>);

impl Growth<'_> {
    fn among_own(&self, node: NodeId) -> Option<Options> {
        let (model, spec) = (self.subject.model, self.subject.spec);
        let resource = model.own_gpus(node)?;
        let whole = (self.subject.template.demand.asked().amount(resource) / WHOLE, WHOLE);
        let fraction = spec.gpu_fraction.as_ref().filter(|fraction| fraction.resource == *resource);
        let (count, share) = fraction.map_or(whole, |it| (it.count.into(), it.share.into()));
        let room = model.gpu_room(node, resource, &[]);
        let unused = std::iter::repeat_n(WHOLE, room.whole.clamp(0, count.min(WHOLE)) as usize);
        let free = room.shared.iter().map(|(_, free)| *free).filter(|free| *free >= share).chain(unused);
        Some((count.min(WHOLE) as usize, free.map(|free| (free, share)).collect()))
    }

    fn among_devices(&self, request: &Request, node: NodeId) -> Options {
        let devices = &self.subject.model.devices;
        let usage = Usage::new(&devices.inventory, &self.assumed);
        let gpus = devices.on_node(node).iter().copied().filter(|it| devices.inventory[*it].is_gpu);
        let free =
            gpus.filter(|it| devices.inventory[*it].idle > 0 && request.suits(*it) && usage.has_room(request, *it));
        let free: Vec<_> = free.map(|it| (devices.inventory[it].idle.into(), request.share(it))).collect();
        (request.spec.count.map_or(free.len(), |count| count as usize), free)
    }

    /// Takes one GPU after another, each the one that leaves least unusable.
    fn take(&self, leftover: &mut Leftover, (count, mut gpus): Options) {
        gpus.sort_unstable();
        for _ in 0..count.min(gpus.len()) {
            let distinct = (0..gpus.len()).filter(|index| *index == 0 || gpus[*index] != gpus[index - 1]);
            let cost = |index: &usize| self.subject.model.cost_of_taking(leftover, gpus[*index].0, gpus[*index].1);
            let best = if gpus.first() == gpus.last() { 0 } else { distinct.min_by_key(cost).unwrap_or(0) };
            let (free, share) = gpus.remove(best);
            leftover.take(free, share);
        }
    }
}

impl RelativeScorer for Growth<'_> {
    fn reads(&self) -> Reads {
        let Subject { model, template, spec, .. } = self.subject;
        match self.needs.is_networked() {
            true => Reads::Cluster,
            false => Reads::load((model.gpu_mix_version(), template.demand.asked(), &spec.gpu_fraction, &self.needs)),
        }
    }

    fn raw(&self, node: NodeId) -> i64 {
        let Subject { model, template, .. } = self.subject;
        // Most nodes of a busy cluster fail here, and need no measuring.
        if [CPU, MEMORY].into_iter().any(|it| model.nodes.free(node, it).max(0) < template.demand.requests.amount(it)) {
            return UNSCORED;
        }
        let before = model.leftover(node);
        let mut after = before.clone().after(template);
        match self.among_own(node) {
            Some(options) => self.take(&mut after, options),
            None if before.idle() == 0 => {}
            None => {
                for step in self.needs.steps.iter().filter(|step| step.applies_on(model, node)) {
                    let requests = step.alternatives.iter().filter(|request| !request.spec.admin_access);
                    let mut options = requests.map(|request| self.among_devices(request, node));
                    options
                        .find(|(count, gpus)| gpus.len() >= *count)
                        .into_iter()
                        .for_each(|it| self.take(&mut after, it));
                }
            }
        }
        (model.unusable(&before) - model.unusable(&after)) * TIE_BREAK - after.idle().min(TIE_BREAK - 1)
    }

    /// Truncating leaves the full score to the best nodes alone, however small their lead.
    fn normalize(&self, raw: i64, Range { lowest, highest }: Range) -> Score {
        Score::percent(raw - lowest, highest - lowest)
    }
}
