//! One attempt to place a job: ask the planner, and record what it proposes.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::Cluster;
use super::backlog::Retry;
use super::order::needed_pods;
use super::transaction::Transaction;
use crate::model::PodId;
use crate::pipeline::{Events, Fit};
use crate::planner::{Action, Nomination, Placement, Plan, Planner, Refused};
use crate::plugins::allocations;
use crate::sharing::{Demand, Entitlement, binding_holds};
use crate::*;

/// Refusals of lone pods since the cluster last changed, by template, priority, leave to preempt and numbers of holds
/// that bind and that lend. A long queue of alike pods then costs one look at the nodes.
pub(super) type RecentRefusals = HashMap<(u64, i32, bool, [usize; 2], Occasion), (Arc<Profile>, Plan)>;
/// Where pods may be moved, a refusal also depends on the pod's arrival, and on the command's revision and time.
type Occasion = Option<(u64, u64, Time)>;
const MOST_RECENT_REFUSALS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Asker {
    /// Every refusal is recorded.
    Caller,
    /// A refusal like the last is not.
    Backlog,
}

pub(super) struct Attempted {
    /// The job now has room, or the promise of it, for its minimum.
    pub(super) has_room: bool,
    /// It has spares that were not tried.
    pub(super) has_more: bool,
}

impl Cluster {
    /// A planner that is bound by the holds that bind these pods of the job.
    pub(super) fn planner<'a>(&'a mut self, job: &Job, waiting: &[PodId], context: &'a Context) -> Planner<'a> {
        self.model.tidy();
        let holds = match self.model.holds.is_empty() {
            true => Vec::new(),
            false => binding_holds(&self.model, context.config, job, &needed_pods(&self.model, job, waiting.to_vec())),
        };
        Planner::new(&mut self.model, &mut self.cache, context, holds)
    }

    fn plan(&mut self, job: &Job, waiting: &[PodId], context: &Context) -> Plan {
        self.model.tidy();
        let (model, pod) = (&self.model, waiting[0]);
        let (record, template) = (&model.pods[pod].record, model.template(pod));
        let is_plain = matches!(job, Job::Pod(_))
            && context.explain.is_none()
            && !allocations::asks_for_volumes(&template.spec)
            && record.pod.generated_claims.is_empty()
            && record.bind_refusals.is_none()
            && template.spec.runtime_class.is_none()
            && model.tree[model.pods[pod].membership.queue].spent.is_empty()
            && model.holds.get(job).is_none()
            && !model.evictions.contains_key(job)
            && Entitlement::of(model, context.config.queue(), job, Demand::Pods(waiting)).senior.is_empty();
        let (PodState::Queued(terms), Some(profile), true) =
            (&record.state, context.config.profile(&template.spec.scheduler_name), is_plain)
        else {
            return self.planner(job, waiting, context).plan(job, waiting);
        };
        let holds = binding_holds(model, context.config, job, waiting);
        let lendable = holds.iter().filter(|it| it.is_lendable).count();
        let occasion =
            (context.config.queue().max_moved_pods > 0).then_some((terms.arrival.0, context.revision, context.now));
        let question = (template.serial, record.priority, terms.forbid_preemption, [holds.len(), lendable], occasion);
        if let Some((_, plan)) = self.refusals.get(&question).filter(|(asked, _)| Arc::ptr_eq(asked, profile)) {
            let mut plan = plan.clone();
            plan.actions.iter_mut().for_each(|(refused, _)| *refused = pod);
            return plan;
        }
        let plan = Planner::new(&mut self.model, &mut self.cache, context, holds).plan(job, waiting);
        if !plan.has_progress() && self.refusals.len() < MOST_RECENT_REFUSALS {
            self.refusals.insert(question, (profile.clone(), plan.clone()));
        }
        plan
    }
}

impl Transaction<'_> {
    pub(super) fn retry(&mut self, job: &Job) {
        self.cancel_unfit_nomination(job);
        self.review_nomination(job);
        self.attempt(job, Asker::Backlog);
    }

    pub(super) fn attempt(&mut self, job: &Job, asker: Asker) -> Attempted {
        let waiting = self.cluster.model.pods.waiting(job);
        if waiting.is_empty() {
            return Attempted { has_room: true, has_more: false };
        }
        self.recharge_waiting(job, &waiting);
        self.learn_gpu_mix_if_due();
        let (was_short, follows_others) = (self.lacks_minimum(job), !self.effects.decisions.is_empty());
        let mut plan = self.cluster.plan(job, &waiting, self.context);
        self.look_ahead(job, &mut plan);
        let (has_progress, has_more) = (plan.has_progress(), plan.has_more);
        // The quota of victims may have been promised to nominees only, and is then free as soon as they are evicted.
        let may_start =
            matches!(plan.actions.first(), Some((_, Action::Nominate(it))) if it.refused.reason == Reason::Quota);
        let mut retry = Retry {
            job: job.clone(),
            wake_on: plan.refusals().fold(Events::POLICY, |all, refused| all | refused.wake_on),
            alarm: plan.alarm,
            is_blocked: was_short && !has_progress && plan.refusals().any(Refused::is_for_lack_of_room),
            is_particular: plan.is_particular,
            backfill_seconds: plan.backfill_seconds,
            is_requeued: false,
        };
        self.effects.is_particular |= plan.is_particular;
        // A gang with nominees is judged by those, and they may be bound by fewer holds than its first members.
        let is_judged_anew = was_short && plan.nominations().next().is_some() && plan.refusals().next().is_some();
        self.carry_out(job, plan, asker);

        let still_waiting = || waiting.iter().map(|pod| &self.cluster.model.pods[*pod]).filter(|pod| pod.is_waiting());
        if let Some(nominated) =
            still_waiting().filter_map(|pod| pod.record.state.assignment()).map(|it| it.since).min()
        {
            // Which holds keep it from better room changes with what queues use.
            let holds = if self.cluster.model.holds.is_empty() { Events::NONE } else { Events::POD_ADDED };
            retry.wake_on |= Events::POD_LEFT | Events::NODE | holds;
            retry.alarm =
                retry.alarm.into_iter().chain([nominated + self.context.config.queue().nomination_timeout]).min();
        }
        // It could not evict what this command placed, but the next command can.
        let is_due_again =
            has_more || may_start || is_judged_anew || (follows_others && asker == Asker::Caller && !has_progress);
        if still_waiting().next().is_some() {
            self.retries.insert(job.clone(), (!is_due_again).then_some(retry));
        }
        Attempted { has_room: has_progress || !was_short, has_more }
    }

    pub(super) fn carry_out(&mut self, job: &Job, plan: Plan, asker: Asker) {
        let (was_short, has_progress) = (self.lacks_minimum(job), plan.has_progress());
        let is_stopped = plan.refusals().any(|it| matches!(it.reason, Reason::BudgetSpent | Reason::Gated))
            && !plan.refusals().any(Refused::is_for_lack_of_room);
        plan.displaced.iter().for_each(|nominee| self.displace(*nominee, job));
        plan.actions.into_iter().for_each(|(pod, action)| self.record_action(pod, action, asker));
        plan.moved.into_iter().for_each(|(moved, hold)| self.journal.put_hold(self.cluster, moved, Some(hold)));
        if has_progress {
            self.update_hold(job, was_short);
        } else if (plan.has_given_way || is_stopped)
            && self
                .cluster
                .model
                .holds
                .get(job)
                .is_some_and(|it| matches!(it.purpose, HoldPurpose::Waiting | HoldPurpose::Move(_)))
        {
            // Its hold may be all that keeps the other job out, and is of no use to a job that may not start.
            self.journal.put_hold(self.cluster, job.clone(), None);
        }
    }

    /// Whether the job has neither room nor the promise of it for its minimum.
    pub(super) fn lacks_minimum(&self, job: &Job) -> bool {
        let model = &self.cluster.model;
        model.group_of(job).map_or(1, |group| model.shortfall(group)) > model.pods.counts(job).nominated
    }

    pub(super) fn record_action(&mut self, pod: PodId, action: Action, asker: Asker) {
        match action {
            Action::Place(placement) => self.rewrite(pod, |it, record, waiting| it.place(record, &waiting, placement)),
            Action::Nominate(nomination) => {
                self.rewrite(pod, |it, record, waiting| it.nominate(record, waiting, nomination))
            }
            Action::Refuse(refused) => self.refuse(pod, refused, asker),
        }
    }

    /// Gives a waiting pod the state that `decide` sets, and records the decision that it returns.
    fn rewrite(&mut self, pod: PodId, decide: impl FnOnce(&mut Self, &mut PodRecord, Box<Waiting>) -> Decision) {
        let mut record = self.cluster.model.pods[pod].record.clone();
        let mut waiting = match std::mem::replace(&mut record.state, PodState::Observed) {
            PodState::Queued(waiting) | PodState::Nominated(_, waiting) => waiting,
            _ => return,
        };
        waiting.refusal = None;
        let decision = decide(self, &mut record, waiting);
        record.decision = Some(self.record(decision));
        self.put_pod(record);
    }

    fn place(
        &self,
        record: &mut PodRecord,
        waiting: &Waiting,
        Placement { fit, reason, lent_by }: Placement,
    ) -> Decision {
        let past = &self.cluster.model.evictions;
        let evictions = if past.is_empty() { 0 } else { past.get(&Job::of(&record.pod)).map_or(0, |it| it.count) };
        let Waiting { since, arrival, forbid_preemption, .. } = *waiting;
        let (submission, expires) =
            (Some(Submission { since, arrival, forbid_preemption, evictions }), self.expiry(record, waiting));
        let message =
            lent_by.first().map(|holder| format!("It borrows room that is held for {holder}, which may evict it."));
        record.state = PodState::Reserved(Assignment { expires, submission, lent_by, ..self.assignment(&fit) });
        let placed = Decision::about(record, Outcome::Placed, reason).saying(message.unwrap_or_default());
        let Fit { candidates, feasible, verdicts, allocations, .. } = fit;
        Decision { candidates, feasible_nodes: feasible as u32, verdicts, expires, allocations, ..placed }
    }

    fn nominate(&mut self, record: &mut PodRecord, mut waiting: Box<Waiting>, nomination: Nomination) -> Decision {
        let Nomination { fit, victims, reason, refused } = nomination;
        let assignment = self.assignment(&fit);
        waiting.victims = victims.into_iter().map(|victim| self.evict_for(victim, &record.pod)).collect();
        let victims = waiting.victims.clone();
        let message = match (&record.pod.spec.group, victims.len()) {
            (Some(_), _) => format!("{} is held for it until its gang's victims are gone.", assignment.node),
            (None, count) => format!("{} is held for it until {count} victim(s) are gone.", assignment.node),
        };
        record.state = PodState::Nominated(assignment, waiting);
        let nominated = Decision::about(record, Outcome::Nominated, reason).saying(message);
        Decision { victims, rejections: refused.rejections, verdicts: refused.verdicts, ..nominated }
    }

    fn refuse(&mut self, pod: PodId, refused: Refused, asker: Asker) {
        let (record, mut refusal) = (&self.cluster.model.pods[pod].record, refused.to_record());
        let Some(waiting) = record.state.waiting() else { return };
        if asker == Asker::Backlog && waiting.refusal.as_ref().is_some_and(|it| it.fingerprint == refusal.fingerprint) {
            return;
        }
        let decision = Decision::about_pod(&record.pod, Outcome::Unschedulable, refused.reason).saying(refused.message);
        let id = self.record(Decision { rejections: refused.rejections, verdicts: refused.verdicts, ..decision });
        // As it was recorded, which may be shorter.
        refusal.message.clone_from(&self.effects.decisions[id.position as usize].message);
        if self.journal.has_queued(self.cluster, pod) {
            return self.cluster.model.pods.set_refusal(pod, refusal, id);
        }
        let record = &self.cluster.model.pods[pod].record;
        let waiting = record.state.waiting().cloned().unwrap_or_default();
        let state = PodState::Queued(Box::new(Waiting { refusal: Some(refusal), victims: Vec::new(), ..waiting }));
        self.put_pod(PodRecord { state, decision: Some(id), ..record.clone() });
    }

    fn assignment(&self, fit: &Fit) -> Assignment {
        let node = self.cluster.model.nodes[fit.node].name.clone();
        Assignment { node, since: self.context.now, allocations: fit.allocations.clone(), ..Assignment::default() }
    }

    fn expiry(&self, record: &PodRecord, waiting: &Waiting) -> Option<Time> {
        let of_gang =
            record.pod.group().and_then(|key| self.cluster.model.catalog.group(&key)?.schedule_timeout_seconds);
        let seconds = [of_gang, waiting.reservation_seconds].into_iter().flatten().find(|seconds| *seconds > 0)?;
        Some(self.context.now + Duration::from_secs(seconds.into()))
    }
}
