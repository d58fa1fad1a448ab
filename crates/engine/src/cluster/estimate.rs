//! Estimates: stand-ins for a job are taken in, counted and forgotten again.

use std::collections::BTreeMap;

use super::Cluster;
use super::admit::Intent;
use super::transaction::Transaction;
use crate::model::PodId;
use crate::planner::Refused;
use crate::*;

/// Where arithmetic will not do, copies are placed one by one, up to this many pods.
const MOST_PODS_PLACED: usize = 10_000;

impl Cluster {
    /// Counts the copies of `job` that fit: all its pods are one copy, and each PodGroup in it lends its topology.
    pub fn estimate(&mut self, job: &Input, context: &Context) -> Result<Estimate, Error> {
        self.estimate_after(&[], job, context)
    }

    /// As [`Self::estimate`], once those of the `assumed` pods that fit have taken their room.
    pub fn estimate_after(&mut self, assumed: &[Pod], job: &Input, context: &Context) -> Result<Estimate, Error> {
        let context = &Context { candidates: 0, explain: None, ..*context };
        let mut transaction = Transaction::new(self, context);
        job.objects.iter().try_for_each(|object| transaction.store(object))?;
        transaction.resolve_new_classes();
        let groups =
            job.objects.iter().filter_map(|it| if let Object::PodGroup(group) = it { Some(group) } else { None });
        if let Some(group) = groups.clone().find(|group| !group.unsupported.is_empty()) {
            return Ok(Estimate::stopped(0, Refused::new(Reason::Unsupported, group.unsupported.join("; "))));
        }
        let (gangs, nobody) = (gangs_of(groups.collect(), &job.pods), Job::Pod(Key::default()));
        if job.pods.is_empty() {
            return Ok(Estimate::stopped(0, Refused::new(Reason::GroupIncomplete, "The job has no pods.")));
        }

        transaction.cluster.model.tidy();
        let assumed = transaction.stand_ins(assumed);
        let mut planner = transaction.cluster.planner(&nobody, &assumed, context);
        planner.assume_some(&assumed);
        planner.keep();

        let copies = MOST_PODS_PLACED.div_ceil(job.pods.len()) as u64;
        for copy in 0..copies {
            for (group, pods) in &gangs {
                let pods = transaction.stand_ins(pods);
                let mut planner = transaction.cluster.planner(&nobody, &pods, context);
                let is_alone = copy == 0 && gangs.len() == 1;
                if let Some(estimate) = is_alone.then(|| planner.count_copies(&pods, group)).flatten() {
                    return Ok(estimate);
                }
                if let Err(refused) = planner.assume_copy(&pods, group) {
                    return Ok(Estimate::stopped(copy, refused));
                }
                planner.keep();
            }
        }
        let limit = format!("Counting stops at {MOST_PODS_PLACED} pods.").into();
        Ok(Estimate { copies, at_least: true, reason: Reason::None, limit })
    }
}

/// Each group with its members. A single group stands for all the pods, whether or not they name it.
fn gangs_of(groups: Vec<&PodGroup>, pods: &[Pod]) -> Vec<(PodGroup, Vec<Pod>)> {
    // No key of a real object is empty, so no placed member pins these to a domain.
    let unpinned = |group: Option<&PodGroup>| PodGroup { key: Key::default(), ..group.cloned().unwrap_or_default() };
    if groups.len() <= 1 {
        return vec![(unpinned(groups.first().copied()), pods.to_vec())];
    }
    let groups: BTreeMap<_, _> = groups.into_iter().map(|group| (&group.key, group)).collect();
    let mut members = BTreeMap::<_, Vec<Pod>>::new();
    pods.iter().for_each(|pod| members.entry(pod.group()).or_default().push(pod.clone()));
    let gang = |(key, pods): (Option<Key>, _)| (unpinned(key.and_then(|key| groups.get(&key).copied())), pods);
    members.into_iter().rev().map(gang).collect()
}

impl Transaction<'_> {
    /// Pending pods like these, under names that no real pod can have.
    fn stand_ins(&mut self, pods: &[Pod]) -> Vec<PodId> {
        let stand_in = |pod: &Pod| {
            let key = pod.key.sibling(&format!("{}#{}", pod.key.name, self.arrivals).into());
            self.admit(
                &Pod { key: key.clone(), uid: pod.uid.clone(), spec: pod.spec.clone(), ..Pod::default() },
                Intent::Observe,
            );
            self.cluster.model.pods.id(&key)
        };
        pods.iter().filter_map(stand_in).collect()
    }
}
