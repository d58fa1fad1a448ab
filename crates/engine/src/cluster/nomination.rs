//! A nomination from when it is made until its pods are placed, or it is cancelled.

use super::attempt::Asker;
use super::transaction::Transaction;
use crate::model::PodId;
use crate::planner::Planner;
use crate::*;

impl Transaction<'_> {
    /// The job's nominees in sets that stand or fall together: a gang's minimum, or each spare alone.
    fn nominations(&self, job: &Job) -> Vec<Vec<PodId>> {
        let model = &self.cluster.model;
        if model.pods.nominated().next().is_none() {
            return Vec::new();
        }
        let mut nominees = model.pods.waiting(job);
        nominees.retain(|pod| model.pods[*pod].is_nominated());
        let group = model.group_of(job);
        let are_spares = group.is_some_and(|group| !group.is_gang() || model.shortfall(group) == 0);
        let together = if are_spares { 1 } else { nominees.len().max(1) };
        nominees.chunks(together).map(<[PodId]>::to_vec).collect()
    }

    pub(super) fn unbound_planner(&mut self) -> Planner<'_> {
        self.cluster.model.tidy();
        Planner::new(&mut self.cluster.model, &mut self.cluster.cache, self.context, Vec::new())
    }

    /// Cancels a nomination whose node has been cordoned, tainted, relabelled or shrunk. Its victims may never leave.
    pub(super) fn cancel_unfit_nomination(&mut self, job: &Job) {
        for nominees in self.nominations(job) {
            let mut planner = self.unbound_planner();
            let is_fit = nominees.iter().all(|pod| planner.is_fit(*pod));
            drop(planner);
            if !is_fit {
                nominees
                    .into_iter()
                    .for_each(|pod| self.cancel_nomination(pod, "a nominated node can no longer take it."));
            }
        }
    }

    /// Places a nominated job whose victims are gone, and queues again one whose promise cannot be kept.
    pub(super) fn review_nomination(&mut self, job: &Job) {
        let nominations = self.nominations(job);
        let is_whole = nominations.is_empty()
            || match job {
                Job::Gang(key) => self.cluster.model.catalog.group(key).is_some() && !self.lacks_minimum(job),
                Job::Pod(_) => true,
            };
        for nominees in nominations {
            let outcome =
                if is_whole { self.confirm(job, &nominees) } else { Err("its gang no longer has its minimum.".into()) };
            if let Err(cause) = outcome {
                nominees.into_iter().for_each(|pod| self.cancel_nomination(pod, &cause));
            }
        }
    }

    /// Places the nominees if their time has come. The error is why they must queue again.
    fn confirm(&mut self, job: &Job, nominees: &[PodId]) -> Result<(), Name> {
        let (model, timeout) = (&self.cluster.model, self.context.config.queue().nomination_timeout);
        let states = || nominees.iter().map(|pod| &model.pods[*pod].record.state);
        if !nominees.iter().all(|pod| model.pods[*pod].node.is_some_and(|node| model.nodes.present.contains(node))) {
            return Err("a nominated node is gone.".into());
        }
        let has_timed_out = states().filter_map(PodState::assignment).any(|it| it.since + timeout <= self.context.now);
        let victims =
            states().filter_map(PodState::waiting).flat_map(|it| &it.victims).filter_map(|key| model.pods.id(key));
        let mut remaining =
            victims.map(|pod| &model.pods[pod]).filter(|pod| pod.is_leaving() && pod.node.is_some()).peekable();
        if remaining.peek().is_some() {
            if !has_timed_out {
                return Ok(());
            }
            let stuck: Vec<_> = remaining.map(|pod| PodRecord { stuck: true, ..pod.record.clone() }).collect();
            let cause = format!("{} had not left after {} s.", stuck[0].pod.key, timeout.as_secs());
            stuck.into_iter().for_each(|record| self.put_pod(record));
            return Err(cause.into());
        }

        if self.context.is_closed {
            return Ok(());
        }
        let others_are_leaving = model.pods.evicted().next().is_some();
        let confirmed = self.unbound_planner().confirm(nominees);
        match confirmed {
            Ok(plan) => {
                if let Some(threat) = self.threat(job, &plan) {
                    return Err(format!("{} waits, and would evict it at once.", threat.job).into());
                }
                plan.actions.into_iter().for_each(|(pod, action)| self.record_action(pod, action, Asker::Backlog))
            }
            // The quota that it was promised may still be in use by another job's victims.
            Err(refused) if refused.reason == Reason::Quota && others_are_leaving && !has_timed_out => {}
            Err(refused) => return Err(refused.message),
        }
        Ok(())
    }

    pub(super) fn cancel_nomination(&mut self, pod: PodId, cause: &str) {
        let record = self.cluster.model.pods[pod].record.clone();
        let Some(waiting) = record.state.waiting() else { return };
        let state = PodState::Queued(Box::new(Waiting { victims: Vec::new(), ..waiting.clone() }));
        let decision = self.note_release(&record, Reason::Requeued, &format!("The nomination was cancelled: {cause}"));
        self.put_pod(PodRecord { state, decision, ..record });
    }
}
