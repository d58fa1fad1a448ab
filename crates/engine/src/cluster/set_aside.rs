//! A job whose attempts panic. Nothing here asks the planner, where the bug most likely is.

use super::attempt::Asker;
use super::transaction::Transaction;
use crate::model::{Model, PodId};
use crate::planner::{Action, Refused};
use crate::{Job, Reason, Refusal};

const MESSAGE: &str = "Set aside, because work on it hit a bug in Berth: see the server's log. It is tried again when \
                       it is scheduled again or one of its pods changes, and after the server restarts.";

/// The last refusal of a job's waiting pods, if it set them aside.
pub(super) fn refusal<'a>(model: &'a Model, waiting: &[PodId]) -> Option<&'a Refusal> {
    let refusal = model.pods[*waiting.first()?].record.state.waiting()?.refusal.as_ref();
    refusal.filter(|refusal| refusal.reason == Reason::SetAside)
}

impl Transaction<'_> {
    pub(super) fn set_aside(&mut self, job: &Job) {
        let refused = Refused::new(Reason::SetAside, MESSAGE);
        for pod in self.cluster.model.pods.waiting(job) {
            if self.cluster.model.pods[pod].is_nominated() {
                self.cancel_nomination(pod, "its job was set aside.");
            }
            self.record_action(pod, Action::Refuse(refused.clone()), Asker::Backlog);
        }
        if self.cluster.model.holds.get(job).is_some() {
            self.journal.put_hold(self.cluster, job.clone(), None);
        }
    }
}
