//! One attempt to place a job: ask the planner, and record what it proposes.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::Cluster;
use super::backlog::{Rank, Retry};
use super::transaction::Transaction;
use crate::model::PodId;
use crate::pipeline::{Events, Fit};
use crate::planner::{Action, Nomination, Planner, Refused};
use crate::*;

/// Refusals of lone pods since the cluster last changed, by template, priority and leave to preempt. A long queue of
/// alike pods then costs one look at the nodes.
pub(super) type RecentRefusals = HashMap<(u64, i32, bool), (Arc<Profile>, Refused)>;

const MOST_RECENT_REFUSALS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Asker {
    /// Every refusal is recorded.
    Caller,
    /// A refusal like the last is not.
    Backlog,
}

impl Cluster {
    /// The job's pods that have no placement, in the order that they came.
    pub(super) fn waiting_pods(&self, job: &Job) -> Vec<PodId> {
        let pods = &self.model.pods;
        let mut waiting: Vec<_> = pods.of_job(job).filter(|pod| pods[*pod].record.state.waiting().is_some()).collect();
        waiting.sort_by_key(|pod| Rank::of_pod(&pods[*pod].record));
        waiting
    }

    /// For each victim that these pods were promised, whether it is still there.
    fn victims_remain(&self, pods: &[PodId]) -> impl Iterator<Item = bool> {
        let all = &self.model.pods;
        let victims = pods.iter().filter_map(|pod| all[*pod].record.state.waiting()).flat_map(|it| &it.victims);
        victims.map(|victim| all.get(victim).is_some_and(|victim| victim.evicted))
    }

    /// Whether the hold keeps this job out. It does not bind its own gang, or a job ahead of that in the queue.
    fn is_behind_hold(&self, job: &Job) -> bool {
        let holder = self.hold.as_ref().map(|hold| Job::Gang(hold.group.clone())).filter(|holder| holder != job);
        let holder = holder.and_then(|holder| self.backlog.rank(&holder));
        holder.is_some_and(|holder| Rank::of(&self.model, job).is_none_or(|own| holder < own))
    }

    pub(super) fn planner<'a>(&'a mut self, job: &Job, context: &'a Context) -> Planner<'a> {
        let is_bound = context.config.queue().hold_after.is_some() && self.is_behind_hold(job);
        Planner::new(&mut self.model, &mut self.cache, context, self.hold.as_ref().filter(|_| is_bound))
    }

    fn plan_pod(&mut self, job: &Job, pod: PodId, context: &Context) -> Action {
        let (record, template) = (&self.model.pods[pod].record, self.model.template(pod));
        let is_plain = self.hold.is_none()
            && context.explain.is_none()
            && template.spec.volumes.is_empty()
            && template.spec.runtime_class.is_none();
        let (PodState::Queued(waiting), Some(profile), true) =
            (&record.state, context.config.profile(&template.spec.scheduler_name), is_plain)
        else {
            return self.planner(job, context).plan_pod(pod);
        };
        let question = (template.serial, record.priority, waiting.forbid_preemption);
        if let Some((_, refused)) = self.refusals.get(&question).filter(|(asked, _)| Arc::ptr_eq(asked, profile)) {
            return Action::Refuse(refused.clone());
        }
        let action = self.planner(job, context).plan_pod(pod);
        if let Action::Refuse(refused) = &action
            && self.refusals.len() < MOST_RECENT_REFUSALS
        {
            self.refusals.insert(question, (profile.clone(), refused.clone()));
        }
        action
    }
}

impl Transaction<'_> {
    pub(super) fn retry(&mut self, job: &Job) {
        self.review_nomination(job);
        self.attempt(job, Asker::Backlog);
    }

    /// Returns whether the job now has room, or the promise of it, for its minimum.
    pub(super) fn attempt(&mut self, job: &Job, asker: Asker) -> bool {
        let waiting = self.cluster.waiting_pods(job);
        let Some(&first) = waiting.first() else { return true };
        let is_nominated = waiting.iter().any(|pod| self.cluster.model.pods[*pod].is_nominated());
        // A nominated job may move to room that opens elsewhere. Once a victim has left, that room could be the victim's.
        if is_nominated && self.cluster.victims_remain(&waiting).any(|remains| !remains) {
            return true;
        }
        let follows_others = !self.effects.decisions.is_empty();
        let actions = match job {
            Job::Pod(_) => vec![(first, self.cluster.plan_pod(job, first, self.context))],
            Job::Gang(key) => self.cluster.planner(job, self.context).plan_gang(key, &waiting),
        };
        let refusals =
            || actions.iter().filter_map(|(_, action)| if let Action::Refuse(it) = action { Some(it) } else { None });
        let (refused, lacks_room) = (refusals().count(), refusals().any(Refused::is_for_lack_of_room));
        // A nominee looks out for better room.
        let wake_on = refusals()
            .fold(if is_nominated || refused == 0 { Events::ALL } else { Events::POLICY }, |all, it| all | it.wake_on);
        let progressed = refused < actions.len();
        if progressed || !is_nominated {
            actions.into_iter().for_each(|(pod, action)| self.record_action(pod, action, asker));
        }
        let group = if let Job::Gang(key) = job { self.cluster.model.catalog.group(key) } else { None };
        let has_room =
            progressed || is_nominated || group.is_some_and(|group| self.cluster.model.shortfall(group) == 0);

        let mut retry = Retry::refused(job.clone(), waiting.len());
        retry.wake_on = wake_on;
        if let (Job::Gang(key), false) = (job, has_room) {
            // Only the queue's own turns hold room, since a caller's gang may not stay to wait.
            if asker == Asker::Backlog && self.hold_room(key, &waiting, lacks_room) {
                retry.surveyed = self.cluster.model.pods.iter().len().saturating_sub(self.cluster.backlog.pod_count());
            }
            retry.alarm = self.hold_due(job).filter(|due| *due > self.context.now || asker == Asker::Caller);
        }
        if follows_others && asker == Asker::Caller {
            // It could not preempt what this command placed, but the next command can.
            retry.alarm = Some(self.context.now);
        }
        if refused > 0 || self.cluster.model.pods[first].is_nominated() {
            self.retries.push(retry);
        }
        has_room
    }

    fn record_action(&mut self, pod: PodId, action: Action, asker: Asker) {
        let mut record = self.cluster.model.pods[pod].record.clone();
        let mut waiting = match std::mem::replace(&mut record.state, PodState::Observed) {
            PodState::Queued(waiting) | PodState::Nominated(_, waiting) => waiting,
            _ => return,
        };
        let decision = match action {
            Action::Place(fit, reason) => {
                let assignment = Assignment { expires: self.expiry(&record, &waiting), ..self.assignment(&fit) };
                record.state = PodState::Reserved(assignment.clone());
                Decision {
                    candidates: fit.candidates,
                    feasible_nodes: fit.feasible as u32,
                    verdicts: fit.verdicts,
                    expires: assignment.expires,
                    allocations: assignment.allocations,
                    ..Decision::about(&record, Outcome::Placed, reason)
                }
            }
            Action::Nominate(Nomination { fit, victims, reason, refused }) => {
                let assignment = self.assignment(&fit);
                waiting.victims =
                    victims.into_iter().map(|victim| self.evict(victim, &record.pod.key, reason)).collect();
                waiting.refusal = None;
                let victims = waiting.victims.clone();
                let message = match (&record.pod.spec.group, victims.len()) {
                    (Some(_), _) => format!("{} is held for it until its gang's victims are gone.", assignment.node),
                    (None, count) => format!("{} is held for it until {count} victim(s) are gone.", assignment.node),
                };
                record.state = PodState::Nominated(assignment, waiting);
                let nominated = Decision::about(&record, Outcome::Nominated, reason).saying(message);
                Decision { victims, rejections: refused.rejections, verdicts: refused.verdicts, ..nominated }
            }
            Action::Refuse(refused) => {
                let refusal = refused.to_record();
                if asker == Asker::Backlog
                    && waiting.refusal.as_ref().is_some_and(|last| last.fingerprint == refusal.fingerprint)
                {
                    return;
                }
                waiting.refusal = Some(refusal);
                waiting.victims.clear();
                record.state = PodState::Queued(waiting);
                let decision = Decision::about(&record, Outcome::Unschedulable, refused.reason).saying(refused.message);
                Decision { rejections: refused.rejections, verdicts: refused.verdicts, ..decision }
            }
        };
        record.decision = Some(self.record(decision));
        self.put_pod(record);
    }

    fn assignment(&self, fit: &Fit) -> Assignment {
        let node = self.cluster.model.nodes[fit.node].name.clone();
        Assignment { node, since: self.context.now, expires: None, allocations: fit.allocations.clone() }
    }

    fn expiry(&self, record: &PodRecord, waiting: &Waiting) -> Option<Time> {
        let of_gang =
            record.pod.group().and_then(|key| self.cluster.model.catalog.group(&key)?.schedule_timeout_seconds);
        let seconds = [of_gang, waiting.reservation_seconds].into_iter().flatten().find(|seconds| *seconds > 0)?;
        Some(self.context.now + Duration::from_secs(seconds.into()))
    }

    fn evict(&mut self, victim: PodId, preemptor: &Key, reason: Reason) -> Key {
        let record = self.cluster.model.pods[victim].record.clone();
        let key = record.pod.key.clone();
        if !record.evicted {
            let message = match reason {
                Reason::Reclaim => format!("Its namespace is borrowing, and {preemptor} reclaims the room."),
                _ => format!("Preempted by {preemptor}."),
            };
            let evicted = Decision::about(&record, Outcome::Evicted, reason).saying(message);
            let decision = Some(self.record(Decision { preemptor: Some(preemptor.clone()), ..evicted }));
            self.put_pod(PodRecord { evicted: true, decision, ..record });
        }
        key
    }

    /// Places a nominated job whose victims are gone, and queues again one whose promise no longer holds.
    pub(super) fn review_nomination(&mut self, job: &Job) {
        let model = &self.cluster.model;
        if model.pods.nominated().next().is_none() {
            return;
        }
        let mut nominees = self.cluster.waiting_pods(job);
        nominees.retain(|pod| model.pods[*pod].is_nominated());
        let slots = || nominees.iter().map(|pod| &model.pods[*pod]);
        let is_whole = match job {
            Job::Gang(key) => model.catalog.group(key).is_some_and(|group| model.shortfall(group) <= nominees.len()),
            Job::Pod(_) => true,
        };
        let outcome = if nominees.is_empty() {
            return;
        } else if !is_whole {
            Err("its gang no longer has its minimum.".into())
        } else if !slots().all(|pod| pod.node.is_some_and(|node| model.nodes.present.contains(node))) {
            Err("a nominated node is gone.".into())
        } else if self.cluster.victims_remain(&nominees).any(|remains| remains) {
            return;
        } else {
            let Cluster { model, cache, .. } = self.cluster;
            Planner::new(model, cache, self.context, None).confirm(&nominees).map_err(|refused| refused.message)
        };
        match outcome {
            Ok(actions) => {
                actions.into_iter().for_each(|(pod, action)| self.record_action(pod, action, Asker::Backlog))
            }
            Err(cause) => nominees.into_iter().for_each(|pod| self.cancel_nomination(pod, &cause)),
        }
    }

    fn cancel_nomination(&mut self, pod: PodId, cause: &str) {
        let record = self.cluster.model.pods[pod].record.clone();
        let Some(waiting) = record.state.waiting() else { return };
        let state = PodState::Queued(Box::new(Waiting { victims: Vec::new(), ..waiting.clone() }));
        let decision = self.note_release(&record, Reason::Requeued, &format!("The nomination was cancelled: {cause}"));
        self.put_pod(PodRecord { state, decision, ..record });
    }

    /// When the job will have waited long enough for room to be held.
    fn hold_due(&self, job: &Job) -> Option<Time> {
        Some(Rank::of(&self.cluster.model, job)?.since + self.context.config.queue().hold_after?)
    }

    /// Holds room for a refused gang, unless one ahead of it does. The plan is made anew each time that it is refused.
    /// Returns whether it made one, or tried to.
    fn hold_room(&mut self, key: &Key, waiting: &[PodId], lacks_room: bool) -> bool {
        let job = Job::Gang(key.clone());
        if self.cluster.is_behind_hold(&job) {
            return false;
        }
        let current = self.cluster.hold.clone().filter(|hold| hold.group == *key);
        let is_due = lacks_room && self.hold_due(&job).is_some_and(|due| due <= self.context.now);
        let hold = is_due
            .then(|| self.cluster.planner(&job, self.context).plan_hold(key, waiting, current.as_ref()))
            .flatten();
        if let (Some(hold), None) = (&hold, &current) {
            let outlook = match hold.start {
                Some(start) => format!(
                    "It can start within {} s; jobs that end by then may backfill.",
                    start.since(self.context.now).as_secs()
                ),
                None => "A pod in its way declares no run time, so nothing may backfill.".into(),
            };
            let held = Decision { outcome: Outcome::RoomHeld, group: Some(key.clone()), ..Decision::default() };
            self.record(
                held.saying(format!("Room on {} node(s) is held for PodGroup {key}. {outlook}", hold.room.len())),
            );
        }
        if hold.is_some() || current.is_some() {
            self.journal.put_hold(self.cluster, hold);
        }
        is_due
    }

    /// Drops the hold once its gang no longer waits for room.
    pub(super) fn review_hold(&mut self) {
        let (model, Some(hold)) = (&self.cluster.model, &self.cluster.hold) else { return };
        let states = || model.pods.members(&hold.group).map(|pod| &model.pods[pod].record.state);
        let need = model.catalog.group(&hold.group).map_or(0, |group| model.shortfall(group));
        let is_blocked = (1..=states().filter(|state| matches!(state, PodState::Queued(_))).count()).contains(&need)
            && !states().any(|state| matches!(state, PodState::Nominated(..)));
        if !is_blocked {
            self.journal.put_hold(self.cluster, None);
        }
    }
}
