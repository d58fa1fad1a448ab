//! Pods that wait outside the backlog, where they hold nothing and nobody waits behind them.

use std::collections::BTreeSet;

use super::transaction::Transaction;
use crate::model::PodId;
use crate::planner::Refused;
use crate::*;

impl Transaction<'_> {
    /// The state in which a pod is to wait. A job that its array's cap applies to starts out withheld, and
    /// [`Self::review_withheld`] lets it in when its turn comes.
    pub(super) fn waiting_state(&self, pod: &Pod, mut waiting: Waiting, stop: Option<Withholding>) -> PodState {
        let is_capped = || {
            let array = pod.array().filter(|_| pod.spec.max_running().is_some());
            array.is_some_and(|array| !self.cluster.model.pods.arrays.is_active(&array, &Job::of(pod)))
        };
        match stop.or_else(|| is_capped().then_some(Withholding::ArrayCap)) {
            Some(cause) => PodState::Withheld(cause, Box::new(waiting)),
            None => {
                waiting.refusal.take_if(|refusal| matches!(refusal.reason, Reason::Suspended | Reason::ArrayCap));
                PodState::Queued(Box::new(waiting))
            }
        }
    }

    /// Withholds a pod that has no placement.
    pub(super) fn withhold(&mut self, pod: PodId, cause: Withholding) {
        if self.cluster.model.pods[pod].is_nominated() {
            self.cancel_nomination(pod, "its job was stopped on request.");
        }
        let record = &self.cluster.model.pods[pod].record;
        if let Some(waiting) = record.state.waiting_or_withheld() {
            self.put_pod(PodRecord { state: PodState::Withheld(cause, Box::new(waiting.clone())), ..record.clone() });
        }
    }

    /// Queues a pod that has left its node, with the age that it had.
    pub(super) fn wait_again(&mut self, record: PodRecord, decision: Option<DecisionId>, lost_node: Option<Name>) {
        let submission = record.state.assignment().and_then(|it| it.submission).unwrap_or_default();
        let waiting = Waiting {
            since: crate::model::Rank::of(&record).since,
            arrival: submission.arrival,
            forbid_preemption: submission.forbid_preemption,
            lost_node,
            requeued: Some(self.context.now),
            ..Waiting::default()
        };
        let pod = Pod { node: None, phase: PodPhase::Pending, terminating: false, started: None, ..record.pod.clone() };
        let stop = (record.after_eviction == AfterEviction::Suspend).then_some(Withholding::Suspended);
        let state = self.waiting_state(&pod, waiting, stop);
        self.charge_budgets(&pod.key);
        let after_eviction = AfterEviction::default();
        self.put_pod(PodRecord { pod, state, decision, evicted: false, stuck: false, after_eviction, ..record });
    }

    /// Fills the arrays that the command has touched up to their caps, and records why the other withheld pods wait.
    pub(super) fn review_withheld(&mut self) {
        let pods = &self.cluster.model.pods;
        if !pods.has_withheld() {
            return;
        }
        let (mut arrays, mut withheld) = (BTreeSet::new(), Vec::new());
        for (key, before) in &self.journal.pods {
            let now = pods.id(key);
            let records = before.as_deref().into_iter().chain(now.map(|pod| &pods[pod].record));
            arrays.extend(records.filter_map(|record| record.pod.array()));
            withheld.extend(now.filter(|pod| pods[*pod].is_withheld()));
        }
        arrays.iter().for_each(|array| self.fill_array(array));
        withheld.into_iter().for_each(|pod| self.record_withholding(pod));
    }

    fn fill_array(&mut self, array: &Key) {
        while let Some(job) = self.cluster.model.pods.arrays.next_in_line(array) {
            let pods = &self.cluster.model.pods;
            let mut records: Vec<_> = pods.withheld_of(job).into_iter().map(|pod| pods[pod].record.clone()).collect();
            records.retain(|record| matches!(record.state, PodState::Withheld(Withholding::ArrayCap, _)));
            let cap = records.iter().filter_map(|record| record.pod.spec.max_running()).min();
            if cap.is_some_and(|cap| pods.arrays.active(array) >= cap as usize) {
                return;
            }
            for mut record in records {
                if let PodState::Withheld(_, waiting) = record.state {
                    record.state = PodState::Queued(Box::new(Waiting { refusal: None, ..*waiting }));
                }
                self.put_pod(record);
            }
        }
    }

    /// Does nothing if the pod's last refusal says so already.
    fn record_withholding(&mut self, pod: PodId) {
        let record = &self.cluster.model.pods[pod].record;
        let PodState::Withheld(cause, waiting) = &record.state else { return };
        let refusal = describe(*cause, &record.pod).to_record();
        if waiting.refusal.as_ref() == Some(&refusal) {
            return;
        }
        let decision = Decision::about(record, Outcome::Unschedulable, refusal.reason).saying(refusal.message.clone());
        let state = PodState::Withheld(*cause, Box::new(Waiting { refusal: Some(refusal), ..Waiting::clone(waiting) }));
        let record = PodRecord { state, ..record.clone() };
        let decision = Some(self.record(decision));
        self.put_pod(PodRecord { decision, ..record });
    }
}

fn describe(cause: Withholding, pod: &Pod) -> Refused {
    match cause {
        Withholding::Suspended => Refused::new(Reason::Suspended, Verb::SUSPENDED),
        Withholding::Cancelled => {
            Refused::new(Reason::Cancelled, "Cancelled. It will not be placed, and stays until the pod is deleted.")
        }
        Withholding::ArrayCap => {
            let (array, cap) = (pod.array().unwrap_or_default(), pod.spec.max_running().unwrap_or_default());
            let message = format!("The array {array} runs at most {cap} job(s) at a time, and others go first.");
            Refused::new(Reason::ArrayCap, message)
        }
    }
}
