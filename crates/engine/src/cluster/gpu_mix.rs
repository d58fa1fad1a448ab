//! Learns which shapes of GPU pod the cluster gets. The mix is a record, so that decisions that rest on it replay.

use std::cmp::Reverse;
use std::time::Duration;

use foldhash::HashMap;

use super::transaction::Transaction;
use crate::model::{Model, PodId, Signature, WHOLE};
use crate::*;

/// Each new mix costs a new score for every node, so it is learnt only this often, or when the pods have doubled.
const INTERVAL: Duration = Duration::from_secs(600);
/// The pods that wait or run make one part in this many of the new mix, and the old mix the rest.
const MEMORY_OF_PAST: u64 = 8;
const PARTS: u64 = 1_000_000;

impl Transaction<'_> {
    pub(super) fn learn_gpu_mix_if_due(&mut self) {
        let (model, now) = (&self.cluster.model, self.context.now);
        let (old, pods) = (model.gpu_mix(), model.pods.iter().len() as u64);
        let has_doubled = pods >= 2 * u64::from(old.pods);
        let is_due = has_doubled || !(old.as_of..old.as_of + INTERVAL).contains(&now);
        if !is_due || !self.context.config.profiles().iter().any(|profile| profile.packs_gpus()) {
            return;
        }
        self.cluster.model.tidy();
        let model = &self.cluster.model;
        let (old, kept) = (model.gpu_mix(), if has_doubled { 1 } else { MEMORY_OF_PAST - 1 });
        let mut weights = present_shapes(model);
        for (shape, weight) in &old.shapes {
            *weights.entry(shape.clone()).or_default() += u64::from(*weight) * kept;
        }
        let mut shapes: Vec<_> = weights.into_iter().collect();
        shapes.sort_by_cached_key(|(shape, weight)| (Reverse(*weight), Signature::of(shape)));
        shapes.truncate(GpuMix::MOST_SHAPES);
        shapes.sort_by_key(|(shape, _)| shape.share);
        let total = shapes.iter().map(|(_, weight)| weight).sum::<u64>().max(1);
        let shapes = shapes.into_iter().map(|(shape, weight)| (shape, (weight * PARTS / total) as u32));
        let mix = GpuMix { as_of: now, pods: pods as u32, shapes: shapes.filter(|(_, weight)| *weight > 0).collect() };
        self.journal.put_gpu_mix(self.cluster, mix);
    }
}

/// Of the GPU pods that wait or run, in parts per million.
fn present_shapes(model: &Model) -> HashMap<GpuShape, u64> {
    let mut by_template = HashMap::<_, (PodId, u64)>::default();
    for (id, pod) in model.pods.iter().filter(|(_, pod)| pod.is_waiting() || pod.is_live()) {
        let (first, count) = by_template.entry(pod.template).or_insert((id, 0));
        // A pod's id depends on the order of loading, so its name must choose the one that stands for the rest.
        (*first, *count) = (std::cmp::min_by_key(*first, id, |it| model.pods[*it].key()), *count + 1);
    }
    let (mut counts, mut gpu_classes) = (HashMap::<GpuShape, u64>::default(), HashMap::default());
    for (pod, count) in by_template.into_values() {
        shape_of(model, pod, &mut gpu_classes).into_iter().for_each(|shape| *counts.entry(shape).or_default() += count);
    }
    let total: u64 = counts.values().sum();
    counts.values_mut().for_each(|count| *count = *count * PARTS / total);
    counts
}

/// `None` if it needs no GPU. `gpu_classes` remembers whether a class has any.
fn shape_of(model: &Model, pod: PodId, gpu_classes: &mut HashMap<Name, bool>) -> Option<GpuShape> {
    let (template, devices) = (model.template(pod), &model.devices);
    let (spec, asked) = (&template.spec, template.demand.asked());
    let fraction = spec.gpu_fraction.as_ref().map(|it| (&it.resource, it.count.into(), it.share.into(), Vec::new()));
    let whole = || {
        let (resource, amount) = asked.iter().find(|(resource, amount)| is_gpu(resource) && **amount > 0)?;
        Some((resource, amount / WHOLE, WHOLE, Vec::new()))
    };
    let claimed = || {
        let specs =
            spec.claims.iter().filter_map(|entry| model.claim_source(&model.pods[pod].record.pod, entry).spec());
        let requests = specs.flat_map(|spec| &spec.requests).filter_map(|it| devices.request(it.first()?));
        let request = requests.filter(|request| !request.spec.admin_access).find(|request| {
            *gpu_classes.entry(request.spec.class.clone()).or_insert_with(|| {
                let any = devices.request_of(request.class, &[]);
                devices
                    .inventory
                    .offered()
                    .any(|it| devices.inventory[it].is_gpu && matches!(any.selects(it), Ok(true)))
            })
        })?;
        let most = devices.most_for(&request);
        let count = request.spec.count.map_or((most + WHOLE - 1) / WHOLE, i64::from).max(1);
        Some((&request.class.resource, count, most / count, request.spec.selectors.clone()))
    };
    let (resource, count, share, selectors) = fraction.or_else(whole).or_else(claimed)?;
    Some(GpuShape {
        cpu: asked.amount(CPU),
        memory: asked.amount(MEMORY),
        count: count.try_into().ok()?,
        share: share.try_into().ok()?,
        node_selector: spec.node_selector.clone(),
        node_affinity: spec.node_affinity.required.clone(),
        resource: resource.clone(),
        selectors,
    })
}
