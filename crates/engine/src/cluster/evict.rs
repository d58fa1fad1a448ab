//! Evictions, and what is remembered of them.

use std::time::Duration;

use super::transaction::Transaction;
use crate::model::{PodId, ROOT};
use crate::planner::{Victim, covering_budgets};
use crate::*;

/// How long after its latest eviction a job's record of them is kept, unless it finishes first.
pub(super) const EVICTIONS_KEPT: Duration = Duration::from_secs(24 * 60 * 60);
const MOST_EVICTORS_KEPT: usize = 8;

impl Transaction<'_> {
    /// Evicts the victim unless it is leaving already, and returns its key.
    pub(super) fn evict_for(&mut self, Victim { pod, eviction }: Victim, preemptor: &Pod) -> Key {
        if let Some((reason, message)) = eviction {
            self.evict(pod, reason, message, Some(preemptor));
        }
        self.cluster.model.pods[pod].key().clone()
    }

    pub(super) fn evict(&mut self, pod: PodId, reason: Reason, message: Name, preemptor: Option<&Pod>) {
        let slot = &self.cluster.model.pods[pod];
        let (record, job, submitted) = (slot.record.clone(), slot.job(), slot.rank().since);
        let evictor = preemptor.map(Job::of);
        if self.evicted_jobs.insert((job.clone(), evictor.clone())) {
            self.remember(job, submitted, evictor, 1, self.saved_seconds(pod));
        }
        let evicted = Decision::about(&record, Outcome::Evicted, reason).saying(message);
        let decision = Some(self.record(Decision { preemptor: preemptor.map(|pod| pod.key.clone()), ..evicted }));
        self.put_pod(PodRecord { evicted: true, decision, ..record });
    }

    /// What checkpoints keep of this victim's run. Nothing is counted for a gang with spares, which may run on.
    fn saved_seconds(&self, victim: PodId) -> u64 {
        let (model, pod) = (&self.cluster.model, &self.cluster.model.pods[victim]);
        let (job, ran) = (pod.job(), self.context.now.since(pod.start()).as_secs());
        let is_whole = model.pods.counts(&job).live == model.group_of(&job).map_or(1, PodGroup::minimum) as usize;
        let interval = pod.record.pod.spec.checkpoint_seconds.filter(|_| is_whole);
        interval.and_then(|interval| ran.checked_rem(interval.into())).map_or(0, |lost| ran - lost)
    }

    /// Takes a nominee's room for its own gang, or for a job that could have evicted it.
    pub(super) fn displace(&mut self, nominee: PodId, by: &Job) {
        let slot = &self.cluster.model.pods[nominee];
        if slot.job() == *by {
            return self.cancel_nomination(nominee, "other members have made its gang's minimum.");
        }
        // Two jobs can each be owed a resource that the other borrows, and would displace each other for ever.
        if slot.membership.queue != ROOT {
            self.bar_from_evicting(slot.job(), by);
        }
        self.cancel_nomination(nominee, &format!("{by} could have evicted it, and needs the room."));
    }

    /// Keeps a waiting job from evicting another, as if that had evicted it.
    pub(super) fn bar_from_evicting(&mut self, job: Job, other: &Job) {
        let pods = &self.cluster.model.pods;
        if let Some(submitted) = pods.waiting(&job).first().map(|pod| pods[*pod].rank().since) {
            self.remember(job, submitted, Some(other.clone()), 0, 0);
        }
    }

    /// Adds to the job's count of evictions, and keeps it from evicting `evictor` in turn.
    pub(super) fn remember(
        &mut self,
        job: Job,
        submitted: Time,
        evictor: Option<Job>,
        evictions: u32,
        saved_seconds: u64,
    ) {
        let known = self.cluster.model.evictions.get(&job).cloned();
        let mut past = known.unwrap_or(Evictions { submitted, ..Evictions::default() });
        past.by.retain(|other| Some(other) != evictor.as_ref());
        past.by.extend(evictor);
        past.by.drain(..past.by.len().saturating_sub(MOST_EVICTORS_KEPT));
        past.saved_seconds = past.saved_seconds.saturating_add(saved_seconds);
        let past = Evictions { count: past.count.saturating_add(evictions), latest: self.context.now, ..past };
        self.journal.put_evictions(self.cluster, job, Some(past));
    }

    /// Counts an evicted pod that is about to be forgotten in its budgets, since it no longer shows among the evictions
    /// under way. One that was seen terminating has been counted by the cluster.
    pub(super) fn charge_budgets(&mut self, key: &Key) {
        let model = &self.cluster.model;
        let Some(pod) =
            model.pods.id(key).map(|pod| &model.pods[pod]).filter(|it| it.record.evicted && !it.record.pod.terminating)
        else {
            return;
        };
        let spent = |budget: &DisruptionBudget| DisruptionBudget {
            disruptions_allowed: budget.disruptions_allowed - 1,
            ..budget.clone()
        };
        let budgets: Vec<_> = covering_budgets(model, pod).filter(|it| it.disruptions_allowed > 0).map(spent).collect();
        for budget in budgets.into_iter().map(Object::PodDisruptionBudget) {
            self.journal.put_object(self.cluster, budget.reference(), Some(budget));
        }
    }

    /// Drops the job's record of evictions once it is old, or the job `has_ended` by itself.
    pub(super) fn forget_evictions(&mut self, job: &Job, has_ended: bool) {
        let (model, now) = (&self.cluster.model, self.context.now);
        let is_gone = || model.pods.counts(job).unfinished == 0;
        let is_over = |past: &Evictions| has_ended && !past.is_recalled && is_gone();
        if model.evictions.get(job).is_some_and(|past| past.latest + EVICTIONS_KEPT <= now || is_over(past)) {
            self.journal.put_evictions(self.cluster, job.clone(), None);
        }
    }
}
