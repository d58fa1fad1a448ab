//! Keeps the backlog in step with the records.

use std::sync::Arc;

use foldhash::HashSet;

use super::Backlog;
use super::entry::Entry;
use crate::cluster::Cluster;
use crate::cluster::evict::EVICTIONS_KEPT;
use crate::cluster::journal::Journal;
use crate::model::Model;
use crate::pipeline::Events;
use crate::*;

impl Backlog {
    /// Brings a job's entry in line with its records. A job that still waits is then tried.
    fn update(&mut self, model: &Model, job: &Job, timeout: Option<Time>) {
        let end_of_hold = model.holds.get(job).and_then(|hold| match hold.purpose {
            HoldPurpose::Replacement { until } | HoldPurpose::Move(Move { until, .. }) => Some(until),
            HoldPurpose::Waiting | HoldPurpose::MinResources => None,
        });
        let forgetting = model.evictions.get(job).map(|past| past.latest + EVICTIONS_KEPT);
        self.deadlines
            .set(job, [model.pods.first_expiry(job), timeout, end_of_hold, forgetting].into_iter().flatten().min());

        self.withheld.update(model, job);
        let previous = self.unlist(job);
        if let Some(previous) = &previous {
            self.alarms.set(job, None);
            self.holds.forget(model, job);
            self.places.remove(&(previous.rank, job.clone()));
            self.pod_count -= previous.waiting.len();
            for victim in &previous.victims {
                if self.awaiting.get_mut(victim).is_some_and(|jobs| jobs.remove(job) && jobs.is_empty()) {
                    self.awaiting.remove(victim);
                }
            }
        }
        let entry = Entry::of(model, job);
        let left = previous.map(|it| it.shape).filter(|shape| entry.as_ref().is_none_or(|entry| entry.shape != *shape));
        if let Some(entry) = entry {
            for victim in &entry.victims {
                self.awaiting.entry(victim.clone()).or_default().insert(job.clone());
            }
            self.pod_count += entry.waiting.len();
            self.places.insert((entry.rank, job.clone()));
            self.list(job.clone(), entry);
            self.wake_job(job, true);
        }
        left.into_iter().for_each(|shape| self.leave_shape(shape, true));
    }
}

impl Cluster {
    /// Updates the jobs whose records changed, and wakes those that the changes could help.
    pub(in crate::cluster) fn update_backlog(&mut self, originals: &Journal) {
        let model = &self.model;
        let mut jobs: HashSet<Job> = originals.statuses.iter().map(|(group, _)| Job::Gang(group.clone())).collect();
        jobs.extend(originals.evictions.iter().map(|(job, _)| job.clone()));
        let mut events = Events::NONE;
        for (reference, original) in &originals.objects {
            match reference.kind {
                Kind::PodGroup => drop(jobs.insert(Job::Gang(reference.key.clone()))),
                Kind::ResourceClaim => {
                    jobs.extend(model.devices.claims.unplaced(&reference.key).map(|pod| model.pods[pod].job()));
                    events |= if has_freed_devices(model, original) { Events::POD_LEFT } else { Events::NONE };
                }
                kind => events |= Events::of_object(kind),
            }
            // Its running members may now be spares.
            if reference.kind == Kind::PodGroup
                && original.is_some()
                && model.pods.members(&reference.key).next().is_some()
            {
                events |= Events::POD_LEFT;
            }
        }
        for (queue, original) in &originals.spending {
            if !Spending::spent(original.as_ref()).eq(Spending::spent(model.spending.get(queue))) {
                events |= Events::POLICY;
            }
        }
        for (job, original) in &originals.holds {
            jobs.insert(job.clone());
            // A new hold makes those behind it in its queue less owed, so that they bind fewer jobs.
            if original.is_some() || (!model.tree.is_empty() && model.holds.iter().len() > 1) {
                events |= Events::POD_LEFT;
            }
            if model.holds.get(job).is_none() {
                self.backlog.holds.reopen();
                if model.pods.of_job(job).any(|pod| matches!(model.pods[pod].record.state, PodState::Queued(_))) {
                    self.backlog.holds.note_lost(job);
                }
            }
        }
        for (key, before) in &originals.pods {
            let (before, after) = (before.as_deref(), model.pods.get(key));
            let is_tracked = |record: &&PodRecord| {
                record.state.waiting_or_withheld().is_some()
                    || record.pod.spec.group.is_some()
                    || record.state.assignment().is_some_and(|it| it.expires.is_some() || it.loss.is_some())
            };
            jobs.extend(before.into_iter().chain(after).filter(is_tracked).map(|record| Job::of(&record.pod)));
            if presence(before) != presence(after) {
                events |= presence(before).map_or(Events::NONE, |_| Events::POD_LEFT);
                events |= presence(after).map_or(Events::NONE, |_| Events::POD_ADDED);
            }
            // The jobs behind a new one in its queue may now borrow, and so be reclaimed.
            let is_new = before.is_none_or(|it| matches!(it.state, PodState::Withheld(..)));
            if is_new && !model.tree.is_empty() && waits_ahead_of_others(model, key) {
                events |= Events::POD_ADDED;
            }
            // The jobs behind it in its queue may now be owed.
            let has_left = after.is_none_or(|it| matches!(it.state, PodState::Withheld(..)));
            if has_left && before.is_some_and(|it| it.state.waiting().is_some()) && !model.tree.is_empty() {
                events |= Events::POD_LEFT;
            }
            // Who may evict it, and whom its hold binds, have changed.
            if before.zip(after).is_some_and(|(before, after)| before.priority != after.priority) {
                events |= Events::POD_LEFT | Events::POD_ADDED;
            }
        }

        for job in &jobs {
            let timeout =
                if let Job::Gang(key) = job { self.statuses.get(key).and_then(GroupStatus::deadline) } else { None };
            self.backlog.update(model, job, timeout);
        }
        let is_rare = events.intersects(Events::NODE | Events::POLICY | Events::STORAGE | Events::DEVICES);
        if is_rare {
            self.backlog.holds.reopen();
            self.backlog.holds.outdate_plans();
        }
        if is_rare || events.intersects(Events::POD_LEFT) || originals.past_use.is_some() {
            self.backlog.ready.reconsider(model);
        }
        self.backlog.has_changed_since_sweep |= events != Events::NONE;
        if is_rare || !self.backlog.waits_for_sweep {
            self.backlog.wake(events, is_rare);
        }
    }
}

fn has_freed_devices(model: &Model, original: &Option<Object>) -> bool {
    let Some(Object::ResourceClaim(ResourceClaim { key, allocation: Some(was), .. })) = original else { return false };
    model.catalog.device_claim(key).and_then(|claim| claim.allocation.as_ref()) != Some(was)
}

fn waits_ahead_of_others(model: &Model, key: &Key) -> bool {
    model.pods.id(key).map(|pod| &model.pods[pod]).filter(|pod| pod.is_waiting()).is_some_and(|pod| {
        let last = model.tree[pod.membership.queue].unfinished.last_key_value();
        last.is_some_and(|(_, last)| model.pods[*last].rank() > pod.rank() && model.pods[*last].job() != pod.job())
    })
}

/// All that a pod on a node means to others.
fn presence(record: Option<&PodRecord>) -> Option<(&Name, &Arc<PodSpec>, [bool; 4])> {
    let record = record?;
    let flags = [record.pod.terminating, record.evicted, record.stuck, record.state.placement().is_some()];
    Some((&record.state.assignment()?.node, &record.pod.spec, flags))
}
