//! Cancels, suspends, resumes and reprioritises jobs.

use super::Cluster;
use super::transaction::Transaction;
use crate::model::PodId;
use crate::*;

impl Cluster {
    /// The job itself, or an array's unfinished jobs by name.
    pub fn jobs_of(&self, target: &Target) -> Vec<Job> {
        match target {
            Target::Job(job) => vec![job.clone()],
            Target::Array(array) => self.model.pods.arrays.unfinished(array).cloned().collect(),
        }
    }

    /// A gang's members by name, or the pod of this name even if it is a member.
    pub fn pods_of(&self, job: &Job) -> Vec<&PodRecord> {
        match job {
            Job::Pod(key) => self.pod(key).into_iter().collect(),
            Job::Gang(key) => self.members(key),
        }
    }
}

impl Transaction<'_> {
    /// A job that is already as the verb would leave it gets no record.
    pub(super) fn control(&mut self, target: &Target, verb: Verb) -> Result<(), Error> {
        for job in self.cluster.jobs_of(target) {
            let uid = self.lone_pod(&job)?.map(|pod| pod.uid.clone()).unwrap_or_default();
            let writes = |it: &Self| it.journal.pods.len() + it.journal.statuses.len();
            let before = writes(self);
            for pod in self.cluster.model.pods.of_job(&job).collect::<Vec<_>>() {
                match verb {
                    Verb::Cancel => self.cancel(pod, Reason::Cancelled, "Its job was cancelled."),
                    Verb::Suspend => self.suspend(pod)?,
                    Verb::Resume => self.resume(pod),
                    Verb::Reprioritise(priority) => self.reprioritise(pod, priority),
                }
            }
            if let Job::Gang(group) = &job {
                self.instruct_later_members(group, verb);
            }
            if matches!(verb, Verb::Cancel | Verb::Suspend) {
                self.journal.put_hold(self.cluster, job.clone(), None);
            }
            if verb == Verb::Cancel {
                self.journal.put_evictions(self.cluster, job.clone(), None);
            }
            if writes(self) > before {
                self.record(Decision { uid, ..decision(&job, verb, "") });
            }
        }
        Ok(())
    }

    pub(super) fn record_fleet_verb(&mut self, jobs: &[Job], verb: Verb) {
        for job in jobs {
            self.record(decision(job, verb, " in the fleet queue"));
        }
    }

    /// Refuses a member, since a verb for one would break its gang.
    fn lone_pod(&self, job: &Job) -> Result<Option<&Pod>, Error> {
        let Job::Pod(key) = job else { return Ok(None) };
        let pod = self.cluster.pod(key).map(|record| &record.pod);
        match pod.and_then(Pod::group) {
            Some(group) => {
                let problem = format!("it is a member of a gang; name {}", Job::Gang(group));
                Err(Error::Invalid { object: job.reference(), field: "job", problem })
            }
            None => Ok(pod),
        }
    }

    pub(super) fn cancel(&mut self, pod: PodId, reason: Reason, message: &str) {
        let record = &self.cluster.model.pods[pod].record;
        match &record.state {
            PodState::Reserved(_) | PodState::Bound(_) => {
                self.stop(pod, reason, message);
                self.set_after_eviction(pod, AfterEviction::Cancel);
            }
            PodState::Withheld(Withholding::Cancelled, _) | PodState::Observed | PodState::Finished => {}
            // The next snapshot of its cluster would bring it back.
            _ if !record.pod.uid.is_empty() && !record.unseen => self.withhold(pod, Withholding::Cancelled),
            _ => {
                let record = record.clone();
                self.note_release(&record, reason, message);
                self.forget_pod(&record.pod.key);
            }
        }
    }

    fn suspend(&mut self, pod: PodId) -> Result<(), Error> {
        let slot = &self.cluster.model.pods[pod];
        let (job, has_uid) = (slot.job(), !slot.record.pod.uid.is_empty());
        match slot.record.state {
            PodState::Queued(_) | PodState::Nominated(..) | PodState::Withheld(Withholding::ArrayCap, _) => {
                self.withhold(pod, Withholding::Suspended);
            }
            _ if slot.is_live() && has_uid && matches!(job, Job::Pod(_)) => {
                let problem = "has a node and a UID, so it could not come back; suspend its controller, or cancel it";
                return Err(Error::WrongState { object: job.reference(), problem: problem.into() });
            }
            PodState::Reserved(_) | PodState::Bound(_) if slot.record.after_eviction != AfterEviction::Cancel => {
                let submitted = slot.rank().since;
                self.stop(pod, Reason::Suspended, "Its job was suspended.");
                if !has_uid {
                    self.set_after_eviction(pod, AfterEviction::Suspend);
                } else if matches!(job, Job::Gang(_)) {
                    // Its controller makes new members, which take the gang's age from this.
                    self.remember(job, submitted, None, 0, 0);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn resume(&mut self, pod: PodId) {
        let record = &self.cluster.model.pods[pod].record;
        if let PodState::Withheld(Withholding::Suspended, waiting) = &record.state {
            let state = self.waiting_state(&record.pod, Waiting::clone(waiting), None);
            self.put_pod(PodRecord { state, ..record.clone() });
        } else if record.after_eviction == AfterEviction::Suspend {
            self.set_after_eviction(pod, AfterEviction::Requeue);
        }
    }

    fn reprioritise(&mut self, pod: PodId, priority: i32) {
        let record = &self.cluster.model.pods[pod].record;
        if record.priority != priority && record.state != PodState::Finished {
            self.put_pod(PodRecord { priority, ..record.clone() });
        }
    }

    /// Keeps in the group's status what members that join later must obey too.
    pub(super) fn instruct_later_members(&mut self, group: &Key, verb: Verb) {
        let Some(before) = self.cluster.statuses.get(group) else { return };
        let (suspended, priority) = match verb {
            Verb::Cancel => (None, None),
            Verb::Suspend => (before.suspended.or(Some(self.context.now)), before.priority),
            Verb::Resume => (None, before.priority),
            Verb::Reprioritise(priority) => (before.suspended, Some(priority)),
        };
        if (suspended, priority) != (before.suspended, before.priority) {
            let status = GroupStatus { suspended, priority, ..before.clone() };
            self.journal.put_status(self.cluster, group.clone(), Some(status));
        }
    }

    /// Evicts a pod unless it is leaving already. That does not count among its job's evictions, which would protect it.
    fn stop(&mut self, pod: PodId, reason: Reason, message: &str) {
        let slot = &self.cluster.model.pods[pod];
        if slot.is_live() {
            let record = slot.record.clone();
            let decision = Some(self.record(Decision::about(&record, Outcome::Evicted, reason).saying(message)));
            self.put_pod(PodRecord { evicted: true, decision, ..record });
        }
    }

    pub(super) fn set_after_eviction(&mut self, pod: PodId, after_eviction: AfterEviction) {
        let record = &self.cluster.model.pods[pod].record;
        if record.evicted && record.after_eviction != after_eviction {
            self.put_pod(PodRecord { after_eviction, ..record.clone() });
        }
    }
}

fn decision(job: &Job, verb: Verb, place: &str) -> Decision {
    let (outcome, message) = match verb {
        Verb::Cancel => (Outcome::Cancelled, format!("Cancelled{place}.")),
        Verb::Suspend => (Outcome::Suspended, format!("Suspended{place}.")),
        Verb::Resume => (Outcome::Resumed, format!("Resumed{place}.")),
        Verb::Reprioritise(priority) => (Outcome::Reprioritised, format!("Its priority{place} is now {priority}.")),
    };
    let (pod, group) = job.pod_or_group();
    Decision { outcome, reason: Reason::Requested, pod, group, ..Decision::default() }.saying(message)
}
