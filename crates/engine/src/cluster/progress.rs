//! Takes a report that a job has started or ended as a report of each of its pods.

use super::Cluster;
use super::admit::Intent;
use super::transaction::Transaction;
use crate::*;

impl Cluster {
    /// The pods that the report is about, as it says that they are now.
    pub fn reported_pods(&self, Progress { job, phase, node }: &Progress, now: Time) -> Vec<Pod> {
        let reported = |record: &PodRecord| {
            let placement = record.state.placement().filter(|it| node.as_ref().is_none_or(|node| *node == it.node))?;
            let started = record.pod.started.or((*phase == PodPhase::Running).then_some(now));
            Some(Pod { node: Some(placement.node.clone()), phase: *phase, started, ..record.pod.clone() })
        };
        self.pods_of(job).into_iter().filter_map(reported).collect()
    }
}

impl Transaction<'_> {
    pub(super) fn report(&mut self, progress: &Progress) -> Result<(), Error> {
        let (job, pods) = (&progress.job, self.cluster.reported_pods(progress, self.context.now));
        if pods.is_empty() {
            return self.check_is_repeat(progress);
        }
        pods.iter().for_each(|pod| self.admit(pod, Intent::Observe));

        // Members that wait again after their eviction have not ended, and neither has their gang.
        let has_ended = |pod: &Pod| self.cluster.pod(&pod.key).is_some_and(|it| it.state == PodState::Finished);
        if matches!(job, Job::Gang(_)) && progress.node.is_none() && pods.iter().all(has_ended) {
            for spare in self.records_of(job).iter().filter(|it| it.state.waiting_or_withheld().is_some()) {
                self.note_release(spare, Reason::Finished, "Its gang has ended.");
                self.forget_pod(&spare.pod.key);
            }
        }
        Ok(())
    }

    /// For a report that is about no placed pod.
    fn check_is_repeat(&self, Progress { job, phase, node }: &Progress) -> Result<(), Error> {
        let (records, object) = (self.cluster.pods_of(job), job.reference());
        let has_ended = records.iter().all(|record| record.state == PodState::Finished);
        let problem = match node {
            _ if records.is_empty() && self.cluster.object(&object).is_none() => return Err(Error::NotFound(object)),
            _ if has_ended && records.iter().any(|record| record.pod.phase == *phase) => return Ok(()),
            _ if has_ended => "has ended already".into(),
            Some(node) => format!("is not on the node {node}"),
            None => "has no node, so it cannot have run".into(),
        };
        Err(Error::WrongState { object, problem })
    }
}
