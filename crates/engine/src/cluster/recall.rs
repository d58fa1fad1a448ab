//! Gives jobs back to the fleet, which will send them to another cluster.

use super::transaction::Transaction;
use crate::*;

const RECALLED: &str = "Its job went back to the fleet queue.";

impl Transaction<'_> {
    pub(super) fn recall(&mut self, jobs: &[Job]) {
        for job in jobs {
            let pods: Vec<_> = self.cluster.model.pods.of_job(job).collect();
            let Some(submitted) = pods.iter().map(|pod| self.cluster.model.pods[*pod].rank().since).min() else {
                continue;
            };
            pods.into_iter().for_each(|pod| self.cancel(pod, Reason::Recalled, RECALLED));
            self.journal.put_hold(self.cluster, job.clone(), None);
            if matches!(job, Job::Gang(_)) && self.cluster.model.pods.counts(job).pods == 0 {
                self.journal.put_object(self.cluster, job.reference(), None);
            }
            let past = Evictions { latest: self.context.now, submitted, is_recalled: true, ..Evictions::default() };
            self.journal.put_evictions(self.cluster, job.clone(), Some(past));
            let (pod, group) = job.pod_or_group();
            let recalled =
                Decision { outcome: Outcome::Cancelled, reason: Reason::Recalled, pod, group, ..<_>::default() };
            self.record(recalled.saying("It went back to the fleet queue, to run in another cluster."));
        }
    }

    /// Lets the recalled jobs among these pods run here again.
    pub(super) fn take_back(&mut self, pods: &[&Pod]) {
        if self.cluster.model.evictions.is_empty() {
            return;
        }
        for job in pods.iter().map(|pod| Job::of(pod)) {
            if let Some(past) = self.cluster.model.evictions.get(&job).filter(|past| past.is_recalled) {
                let past = Evictions { is_recalled: false, ..past.clone() };
                self.journal.put_evictions(self.cluster, job, Some(past));
            }
        }
    }

    /// A cluster that was silent may have started a job which has since gone elsewhere, and reports that only now.
    pub(super) fn stop_recalled_copies(&mut self) {
        let model = &self.cluster.model;
        if model.evictions.is_empty() {
            return;
        }
        let is_recalled = |pod: &_| model.evictions.get(&model.pods[*pod].job()).is_some_and(|past| past.is_recalled);
        let mut copies: Vec<_> = self.journal.pods.iter().filter_map(|(key, _)| model.pods.id(key)).collect();
        copies.retain(is_recalled);
        copies.sort_unstable_by_key(|pod| model.pods[*pod].key());
        copies.dedup();
        copies.into_iter().for_each(|pod| self.cancel(pod, Reason::Recalled, RECALLED));
    }
}
