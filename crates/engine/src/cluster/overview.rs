//! Questions that people ask of a cluster at a glance: what runs, who has a node's devices, and what has some name.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use foldhash::HashMap;

use super::Cluster;
use crate::model::{DeviceId, NodeId, ROOT, WHOLE, named_claims};
use crate::*;

impl Cluster {
    /// The `most` jobs that have most of `resource`, and how many run in all. With a queue, only those in or below it.
    /// Looks at every pod.
    pub fn running_jobs(&self, resource: &str, queue: Option<&str>, most: usize) -> (Vec<RunningJob>, usize) {
        let (model, tree) = (&self.model, &self.model.tree);
        let Some(top) = queue.map_or(Some(ROOT), |name| tree.named(name)) else { return Default::default() };
        let (mut jobs, mut gangs) = (Vec::<RunningJob>::new(), HashMap::default());
        for (id, pod) in model.pods.iter().filter(|(_, pod)| pod.record.state.placement().is_some()) {
            let (spec, queue, start, new) = (&pod.record.pod.spec, pod.membership.queue, pod.start(), jobs.len());
            if !tree.is_within(queue, top) {
                continue;
            }
            let index =
                spec.group.as_ref().map_or(new, |group| *gangs.entry((&pod.key().namespace, group)).or_insert(new));
            if index == new {
                let queue = (queue != ROOT).then(|| tree[queue].name.clone());
                jobs.push(RunningJob {
                    job: pod.job(),
                    queue,
                    pods: 0,
                    amount: 0,
                    start,
                    end: Some(start),
                    leaving: 0,
                });
            }
            let (job, end) = (&mut jobs[index], spec.run_seconds.map(|seconds| start + Duration::from_secs(seconds)));
            (job.pods, job.leaving) = (job.pods + 1, job.leaving + u32::from(pod.is_leaving()));
            (job.start, job.end) = (job.start.min(start), job.end.zip(end).map(|(a, b)| a.max(b)));
            job.amount = job.amount.saturating_add(model.template(id).demand.requests.amount(resource));
        }
        let ranks = jobs.iter().enumerate().map(|(index, it)| (Reverse(it.amount), it.start, &it.job, index));
        (least(ranks, most).0.into_iter().map(|(.., index)| jobs[index].clone()).collect(), jobs.len())
    }

    pub fn has_queue(&self, name: &str) -> bool {
        self.model.tree.named(name).is_some()
    }

    /// Whether the job is in this queue, or in one below it.
    pub fn is_within(&self, job: &Job, queue: &str) -> bool {
        let (pods, tree) = (&self.model.pods, &self.model.tree);
        let own = pods.of_job(job).next().map(|pod| pods[pod].membership.queue);
        own.zip(tree.named(queue)).is_some_and(|(own, queue)| tree.is_within(own, queue))
    }

    /// The node's own GPUs are among them only while pods have fractions of them: the others have no number.
    pub fn devices_on(&mut self, node: &str) -> Vec<DeviceReport> {
        self.model.tidy_devices();
        let Some(node) = self.model.nodes.known(node) else { return Vec::new() };
        let pods = self.model.nodes.pods(node).iter().map(|pod| &self.model.pods[*pod].record);
        let mut placed: Vec<_> =
            pods.filter_map(|it| Some((&it.pod, &it.state.placement()?.allocations[..]))).collect();
        placed.sort_by_key(|(pod, _)| &pod.key);
        shared_gpus(&placed).chain(self.claimable_devices(node, &placed)).collect()
    }

    fn claimable_devices(&self, node: NodeId, placed: &[(&Pod, &[Allocation])]) -> impl Iterator<Item = DeviceReport> {
        let (devices, mut shares) = (&self.model.devices, HashMap::<DeviceId, Vec<_>>::default());
        for (pod, allocations) in placed {
            let own: Vec<_> = allocations.iter().filter_map(Allocation::claim).collect();
            let mut others = named_claims(pod);
            others.retain(|claim| own.iter().all(|binding| binding.claim != claim.name));
            let given = others.iter().filter_map(|claim| devices.claims.given(claim));
            let all = own.iter().map(|binding| &binding.allocation).chain(given).flat_map(|it| &it.devices);
            for (id, device) in all.filter(|it| !it.admin_access).filter_map(|it| Some((devices.inventory.id(it)?, it)))
            {
                shares.entry(id).or_default().push((pod.key.clone(), devices.inventory[id].share_of(device)));
            }
        }
        devices.on_node(node).iter().map(move |&id| {
            let (slot, pool) = (&devices.inventory[id], devices.inventory.pool_of(id));
            DeviceReport {
                source: format!("{}/{}", pool.driver, pool.name),
                name: slot.device().name.clone(),
                used: WHOLE - i64::from(slot.idle),
                shares: shares.remove(&id).unwrap_or_default(),
            }
        })
    }

    /// Gangs, pods, nodes and queues with `text` in their `namespace/name`, in any letter case. Looks at every one.
    pub fn find(&self, text: &str, most: usize) -> Vec<Matches> {
        let (model, text) = (&self.model, text.to_lowercase());
        let across = text.split_once('/');
        let has_text = |key: &&Key| {
            key.name.contains(&text)
                || key.namespace.contains(&text)
                || across.is_some_and(|(end, start)| key.namespace.ends_with(end) && key.name.starts_with(start))
        };
        let matches = |kind, keys: &mut dyn Iterator<Item = &Key>| {
            let (keys, count) = least(keys, most);
            Matches { kind, keys: keys.into_iter().cloned().collect(), count }
        };
        let stored =
            |kind| matches(kind, &mut model.catalog.after(kind, Key::default()).map(|(key, _)| key).filter(has_text));
        let names = model.tree.ids().filter(|queue| *queue != ROOT).map(|queue| &model.tree[queue].name);
        let queues: Vec<_> =
            names.filter(|name| name.to_lowercase().contains(&text)).cloned().map(Key::global).collect();
        vec![
            stored(Kind::PodGroup),
            matches(Kind::Pod, &mut model.pods.iter().map(|(_, pod)| pod.key()).filter(has_text)),
            stored(Kind::Node),
            matches(Kind::Queue, &mut queues.iter()),
        ]
    }
}

fn shared_gpus(placed: &[(&Pod, &[Allocation])]) -> impl Iterator<Item = DeviceReport> + use<> {
    let mut by_gpu = BTreeMap::<(Name, u32), Vec<(Key, i64)>>::new();
    for (pod, allocations) in placed {
        for SharedGpus { resource, share, gpus } in allocations.iter().filter_map(Allocation::gpus) {
            let share = (pod.key.clone(), i64::from(*share));
            gpus.iter().for_each(|gpu| by_gpu.entry((resource.clone(), *gpu)).or_default().push(share.clone()));
        }
    }
    by_gpu.into_iter().map(|((resource, number), shares)| DeviceReport {
        source: resource.into(),
        name: format!("gpu-{number}").into(),
        used: shares.iter().map(|(_, share)| share).sum(),
        shares,
    })
}

/// The `most` least items in order, and how many there are in all.
fn least<T: Ord>(items: impl Iterator<Item = T>, most: usize) -> (Vec<T>, usize) {
    let (mut kept, mut count) = (BinaryHeap::new(), 0);
    for item in items {
        count += 1;
        if kept.len() < most {
            kept.push(item);
        } else if let Some(mut greatest) = kept.peek_mut().filter(|greatest| item < **greatest) {
            *greatest = item;
        }
    }
    (kept.into_sorted_vec(), count)
}
