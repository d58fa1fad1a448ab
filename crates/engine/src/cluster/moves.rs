//! A moved job between its eviction and its return.

use super::transaction::Transaction;
use crate::model::requests_of;
use crate::sharing::controller_of;
use crate::*;

impl Transaction<'_> {
    /// If a new pod replaces a moved one under another name, gives it that one's hold and its record of evictions.
    pub(super) fn take_over_move(&mut self, pod: &Pod) {
        let model = &self.cluster.model;
        if model.holds.is_empty() || !pod.is_pending() || pod.spec.group.is_some() {
            return;
        }
        let job = Job::of(pod);
        let is_replaced = |(other, hold): &(&Job, &Hold)| {
            hold.for_move().is_some_and(|it| it.controller.is_some() && it.controller == controller_of(pod))
                && other.key().namespace == pod.key.namespace
                && self.cluster.pod(other.key()).is_none_or(|it| it.evicted)
                && requests_of(&pod.spec).iter().all(|(resource, amount)| *amount <= hold.amount.amount(resource))
        };
        let Some((replaced, hold)) = model.holds.iter().find(is_replaced).filter(|_| model.holds.get(&job).is_none())
        else {
            return;
        };
        let (replaced, hold, past) = (replaced.clone(), hold.clone(), model.evictions.get(replaced).cloned());
        self.journal.put_hold(self.cluster, replaced, None);
        self.journal.put_hold(self.cluster, job.clone(), Some(hold));
        self.journal.put_evictions(self.cluster, job, past);
    }

    /// Frees the room of a moved job that has not come back in time.
    pub(super) fn give_up_move(&mut self, job: &Job) {
        if self.cluster.model.holds.get(job).and_then(Hold::for_move).is_some_and(|it| it.until <= self.context.now) {
            self.journal.put_hold(self.cluster, job.clone(), None);
        }
    }
}
