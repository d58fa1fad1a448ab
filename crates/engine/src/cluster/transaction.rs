//! One command from start to end. Unless it is committed, dropping it undoes everything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Cluster;
use super::admit::Intent;
use super::backlog::Retry;
use super::journal::Journal;
use super::look_ahead::LookAhead;

use crate::model::PodSlot;
use crate::*;

pub(super) struct Transaction<'a> {
    pub(super) cluster: &'a mut Cluster,
    pub(super) context: &'a Context<'a>,
    pub(super) journal: Journal,
    pub(super) effects: Effects,
    /// The jobs that were attempted and still wait. One without a [`Retry`] is tried again at once.
    pub(super) retries: BTreeMap<Job, Option<Retry>>,
    /// The jobs that have been evicted, each with its evictor.
    pub(super) evicted_jobs: BTreeSet<(Job, Option<Job>)>,
    /// How many pods have begun to wait in each group.
    pub(super) joined: BTreeMap<Key, usize>,
    /// Groups whose status must be looked at although no member changed.
    pub(super) stale_groups: BTreeSet<Key>,
    /// How many pods have been taken in, which orders those of the same age.
    pub(super) arrivals: u32,
    /// The last of those pods' spec, as it was given and as it was taken in.
    pub(super) last_spec: Option<[Arc<PodSpec>; 2]>,
    pub(super) look_ahead: LookAhead,
    /// The placed pods that were reported to have succeeded, and so lost no work even if they were being evicted.
    pub(super) succeeded: BTreeSet<Key>,
    /// How many of the journal's pods and objects the devices have been brought in step with.
    pub(super) settled: [usize; 2],
    /// The bytes of text in the decisions so far.
    said: usize,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(cluster: &'a mut Cluster, context: &'a Context) -> Self {
        let (journal, effects, retries, evicted_jobs, joined, stale_groups, arrivals, last_spec) = Default::default();
        Self {
            cluster,
            context,
            journal,
            effects,
            retries,
            evicted_jobs,
            joined,
            stale_groups,
            arrivals,
            last_spec,
            look_ahead: LookAhead::default(),
            succeeded: BTreeSet::new(),
            settled: [0; 2],
            said: 0,
        }
    }

    pub(super) fn run(&mut self, command: &Command) -> Result<(), Error> {
        match command {
            Command::Apply(input) => self.apply(input, Intent::Queue)?,
            Command::Schedule(request) => self.schedule(request)?,
            Command::Reconcile { group, observed, removed } => {
                if let Some(group) = group {
                    let missing = || Error::NotFound(ObjectRef { kind: Kind::PodGroup, key: group.clone() });
                    self.cluster.model.catalog.group(group).ok_or_else(missing)?;
                    self.stale_groups.insert(group.clone());
                }
                self.remove_all(removed, Reason::Removed);
                self.context.with_pauses(observed).for_each(|pod| self.admit(pod, Intent::Observe));
            }
            Command::Delete(removals) => self.delete(removals)?,
            Command::Release { pods, groups } => self.release(pods, groups),
            Command::Requeue { pods, cause } => self.requeue_reserved(pods, cause, &[])?,
            Command::RequeueAvoiding { pods, cause, nodes } => self.requeue_reserved(pods, cause, nodes)?,
            Command::Report(progress) => self.report(progress)?,
            Command::Control { target, verb } => self.control(target, *verb)?,
            Command::RecordFleetVerb { jobs, verb } => self.record_fleet_verb(jobs, *verb),
            Command::Recall(jobs) => self.recall(jobs),
            Command::Sync(snapshot) => self.sync(snapshot)?,
            Command::Resync { changed, absent } => self.replace(absent.clone(), changed)?,
            Command::Retry(job) => self.retry(job),
            Command::Expire(job) => {
                self.expire(job);
                self.give_up_lost_nodes(job);
                self.give_up_replacing(job);
                self.give_up_move(job);
                self.forget_evictions(job, false);
            }
            Command::Hold(job) => self.plan_hold(job),
            Command::RecordUse => self.record_use(),
            Command::KeepReservations => self.keep_reservations(),
            Command::SettleBudgets => self.settle_budgets(),
            Command::SetAside(job) => self.set_aside(job),
            Command::SetClockBack => self.set_clock_back(),
            Command::SetClockForward { from } => self.set_clock_forward(*from),
        }
        self.stop_recalled_copies();
        self.review_withheld();
        self.note_lost_nodes();
        self.settle_devices();
        // A caller who releases a member has not lost it.
        if !matches!(command, Command::Release { .. }) {
            self.hold_for_replacements();
        }
        self.replace_lost_nodes();
        self.follow_up();
        self.settle_devices();
        if !self.journal.is_empty() {
            self.settle_budgets();
        }
        Ok(())
    }

    /// Does what the command's changes entail, so that it commits with them.
    fn follow_up(&mut self) {
        let model = &self.cluster.model;
        let mut jobs: BTreeSet<Job> = std::mem::take(&mut self.stale_groups).into_iter().map(Job::Gang).collect();
        let mut ended = BTreeSet::new();
        for (key, previous) in &self.journal.pods {
            jobs.extend(self.cluster.backlog.jobs_awaiting(key).cloned());
            let Some(previous) = previous else {
                // A moved pod may come back on a node already.
                let job = (!model.holds.is_empty()).then(|| Job::Pod(key.clone()));
                jobs.extend(job.filter(|job| model.holds.get(job).is_some()));
                continue;
            };
            jobs.extend(previous.pod.group().map(Job::Gang));
            if !model.holds.is_empty() {
                jobs.extend(Some(Job::of(&previous.pod)).filter(|job| model.holds.get(job).is_some()));
            }
            if !model.evictions.is_empty() && previous.state.placement().is_some() && !previous.evicted {
                ended.insert(Job::of(&previous.pod));
            }
        }
        let groups = self.journal.objects.iter().filter(|(reference, _)| reference.kind == Kind::PodGroup);
        jobs.extend(groups.map(|(reference, _)| Job::Gang(reference.key.clone())));

        if self.journal.objects.iter().any(|(reference, _)| reference.kind == Kind::Node) {
            let has_lost_node = |pod: &&PodSlot| pod.node.is_none_or(|node| !model.nodes.present.contains(node));
            jobs.extend(model.pods.nominated().map(|pod| &model.pods[pod]).filter(has_lost_node).map(PodSlot::job));
        }
        ended.iter().for_each(|job| self.forget_evictions(job, true));
        let decided = self.effects.decisions.len();
        jobs.iter().for_each(|job| self.review_nomination(job));
        if self.effects.decisions.len() > decided {
            // The jobs that this command tried did not see the room that a cancelled nomination frees.
            self.retries.values_mut().for_each(|retry| drop(retry.take_if(|it| !it.is_requeued)));
        }
        for job in jobs {
            self.update_hold(&job, false);
            self.backdate_replacements(&job);
            if let Job::Gang(group) = job {
                self.update_status(&group);
            }
        }
    }

    pub(super) fn commit(mut self) -> Effects {
        let mut originals = std::mem::take(&mut self.journal).into_originals(self.cluster);
        self.effects.changes = originals.reduce_to_changes(self.cluster);
        self.cluster.catch_up(&originals);
        if self.context.caller.is_some() {
            self.report_runs(&originals);
        }
        if self
            .effects
            .decisions
            .iter()
            .any(|decision| matches!(decision.outcome, Outcome::Placed | Outcome::Nominated))
        {
            // From now on those pods can be preempted.
            self.cluster.refusals.clear();
        }
        for retry in std::mem::take(&mut self.retries).into_values().flatten() {
            self.cluster.backlog.park(&self.cluster.model, self.context.config, retry, self.context.now);
        }
        std::mem::take(&mut self.effects)
    }

    pub(super) fn abandon(mut self) -> Effects {
        std::mem::take(&mut self.effects)
    }

    pub(super) fn roll_back(&mut self) {
        std::mem::take(&mut self.journal).roll_back(self.cluster);
        (self.said, self.settled) = Default::default();
        self.retries.clear();
        self.stale_groups.clear();
        self.evicted_jobs.clear();
        // With queues or holds, a refusal also depends on the time and on who else waits.
        if !self.cluster.model.tree.is_empty() || !self.cluster.model.holds.is_empty() {
            self.cluster.refusals.clear();
        }
        self.cluster.model.tidy();
    }

    pub(super) fn put_pod(&mut self, record: PodRecord) {
        self.stale_groups.extend(record.pod.group());
        self.journal.put_pod(self.cluster, record.pod.key.clone(), Some(record));
    }

    pub(super) fn forget_pod(&mut self, key: &Key) {
        self.charge_budgets(key);
        self.journal.put_pod(self.cluster, key.clone(), None);
    }

    /// Adds a decision to the audit record.
    pub(super) fn record(&mut self, mut decision: Decision) -> DecisionId {
        decision.abbreviate(self.said, self.effects.decisions.last());
        self.said += decision.text_len();
        decision.terms = self.context.caller.and_then(|_| self.pod_terms(&decision));
        let id = DecisionId { revision: self.context.revision, position: self.effects.decisions.len() as u32 };
        self.effects.decisions.push(Decision { id: Some(id), ..decision });
        id
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        // After a panic the model may be half written, and its owner discards it.
        if !std::thread::panicking() {
            self.roll_back();
        }
    }
}

impl Decision {
    /// A decision about a pod, on the node that it is assigned.
    pub(super) fn about(record: &PodRecord, outcome: Outcome, reason: Reason) -> Self {
        let node = record.state.assignment().map(|assignment| assignment.node.clone());
        Self { node, ..Self::about_pod(&record.pod, outcome, reason) }
    }

    pub(super) fn about_pod(pod: &Pod, outcome: Outcome, reason: Reason) -> Self {
        Self {
            outcome,
            reason,
            pod: Some(pod.key.clone()),
            uid: pod.uid.clone(),
            group: pod.group(),
            ..Self::default()
        }
    }

    pub(super) fn saying(self, message: impl Into<Name>) -> Self {
        Self { message: message.into(), ..self }
    }
}
