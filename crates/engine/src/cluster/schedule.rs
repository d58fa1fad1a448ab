//! The Schedule command: take the input in, attempt each of its jobs, and answer for each pod.

use foldhash::{HashMap, HashSet};

use super::admit::Intent;
use super::attempt::{Asker, Attempted};
use super::order::{Order, needed_pods};
use super::transaction::Transaction;
use crate::planner::missing_profile;
use crate::*;

impl Transaction<'_> {
    pub(super) fn schedule(&mut self, request: &Schedule) -> Result<(), Error> {
        let pods: Vec<&Pod> = request.input.pods.iter().filter(|pod| pod.is_pending()).collect();
        let config = self.context.config;
        if let Some(pod) = pods.iter().find(|pod| config.profile(&pod.spec.scheduler_name).is_none()) {
            let object = ObjectRef { kind: Kind::Pod, key: pod.key.clone() };
            let problem = missing_profile(config, &pod.spec.scheduler_name);
            return Err(Error::Invalid { object, field: "spec.schedulerName", problem });
        }
        let prior: Vec<Prior> = pods.iter().map(|pod| Prior::of(self.cluster.pod(&pod.key))).collect();
        // A pod is taken in, and then placed or forgotten. Growing would need the old list and one twice its size.
        self.journal.pods.reserve(2 * pods.len());
        self.effects.decisions.reserve(pods.len());
        self.take_back(&pods);
        self.apply(&request.input, Intent::Schedule(request))?;
        self.review_withheld();

        let (mut order, mut gangs) = (Order::default(), HashSet::default());
        // A pod's stored group counts, since the call need not repeat it.
        for job in pods.iter().filter_map(|pod| self.cluster.pod(&pod.key)).map(|record| Job::of(&record.pod)) {
            if matches!(job, Job::Pod(_)) || gangs.insert(job.clone()) {
                self.line_up(job, &mut order);
            }
        }
        self.look_ahead.new_jobs_leave = request.if_unplaced != IfUnplaced::Queue;
        let (mut all_have_room, mut first) = (true, None);
        // An array's jobs start one by one, so it has room if any of them has.
        let mut arrays = HashMap::<Key, bool>::default();
        let has_arrays = pods.iter().any(|pod| pod.spec.array.is_some());
        while let Some(job) = order.pop(&self.cluster.model, config, request.if_unplaced == IfUnplaced::Queue) {
            let Attempted { has_room, has_more } = self.attempt(&job, Asker::Caller);
            match has_arrays.then(|| self.array_of(&job)).flatten() {
                Some(array) => *arrays.entry(array).or_default() |= has_room,
                None => all_have_room &= has_room,
            }
            // What the later jobs take can give the first one victims, as it does those after it.
            match &first {
                Some(first) if has_room => self.retries.get_mut(first).into_iter().for_each(|retry| *retry = None),
                Some(_) => {}
                None => first = Some(job.clone()),
            }
            if has_more {
                self.line_up(job, &mut order);
            }
        }

        all_have_room &= arrays.values().all(|has_room| *has_room);
        self.effects.answers = pods.iter().map(|pod| self.answer(pod)).collect();
        match request.if_unplaced {
            IfUnplaced::Queue => {}
            IfUnplaced::Withdraw | IfUnplaced::Decline if !all_have_room => self.withdraw(request.if_unplaced),
            _ => pods.iter().zip(prior).for_each(|(pod, prior)| self.dequeue(&pod.key, prior)),
        }
        Ok(())
    }

    fn array_of(&self, job: &Job) -> Option<Key> {
        let pods = &self.cluster.model.pods;
        pods[pods.of_job(job).next()?].record.pod.array()
    }

    /// Adds the job to the order, if it waits.
    fn line_up(&self, job: Job, order: &mut Order) {
        let (model, waiting) = (&self.cluster.model, self.cluster.model.pods.waiting(&job));
        if let Some(rank) = waiting.first().map(|pod| model.pods[*pod].rank()) {
            let needed = needed_pods(model, &job, waiting);
            order.insert(model, self.context.config, (rank, job), needed);
        }
    }

    fn answer(&self, pod: &Pod) -> Answer {
        let unrecorded = |decision| Answer::Unrecorded(Box::new(decision));
        let not_pending =
            |message| Decision::about_pod(pod, Outcome::Unschedulable, Reason::NotPending).saying(message);
        let Some(record) = self.cluster.pod(&pod.key) else { return unrecorded(not_pending("The pod has finished.")) };
        if let Some(id) = record.decision.filter(|id| id.revision == self.context.revision)
            && self
                .effects
                .decisions
                .get(id.position as usize)
                .is_some_and(|it| it.outcome.is_attempt() && it.pod.as_ref() == Some(&pod.key))
        {
            return Answer::Recorded(id.position as usize);
        }
        let standing = |outcome, reason| Decision { id: record.decision, ..Decision::about(record, outcome, reason) };
        unrecorded(match &record.state {
            _ if record.evicted => not_pending("The pod has been evicted, and must be reported gone first."),
            PodState::Reserved(assignment) | PodState::Bound(assignment) => {
                let (old, new) = (&record.pod.spec, &pod.spec);
                let is_changed = (&old.containers, &old.claims, &old.gpu_fraction)
                    != (&new.containers, &new.claims, &new.gpu_fraction);
                let message =
                    if is_changed { "It was placed earlier, and keeps the requests that it had then." } else { "" };
                let placed = standing(Outcome::Placed, Reason::None).saying(message);
                Decision { expires: assignment.expires, allocations: assignment.allocations.clone(), ..placed }
            }
            PodState::Nominated(_, waiting) => {
                Decision { victims: waiting.victims.clone(), ..standing(Outcome::Nominated, Reason::Preemption) }
            }
            PodState::Queued(waiting) | PodState::Withheld(_, waiting) => match &waiting.refusal {
                Some(refusal) => standing(Outcome::Unschedulable, refusal.reason).saying(refusal.message.clone()),
                None => not_pending("The pod waits for the rest of its gang to be placed."),
            },
            PodState::Finished => not_pending("The pod has already succeeded."),
            PodState::Observed => not_pending("The pod is terminating, or is running already."),
        })
    }

    /// Takes out of the queue a refused pod that only this call put there.
    fn dequeue(&mut self, key: &Key, prior: Prior) {
        let Some(record) = self.cluster.pod(key).filter(|record| record.state.assignment().is_none()) else { return };
        match (prior, &record.state) {
            (Prior::Unknown, PodState::Queued(_) | PodState::Withheld(..) | PodState::Observed) => self.forget_pod(key),
            (Prior::Known, PodState::Queued(_) | PodState::Withheld(..)) => {
                self.put_pod(PodRecord { state: PodState::Observed, ..record.clone() })
            }
            _ => {}
        }
    }

    fn withdraw(&mut self, how: IfUnplaced) {
        let answers: Vec<Decision> = self.effects.answered().cloned().collect();
        self.roll_back();
        self.effects = Effects { is_particular: self.effects.is_particular, ..Effects::default() };
        for mut decision in answers {
            let is_new = decision.id.is_some_and(|id| id.revision == self.context.revision);
            if is_new && decision.outcome != Outcome::Unschedulable {
                let Decision { pod, uid, group, .. } = decision;
                let withdrawn = Decision { pod, uid, group, reason: Reason::Withdrawn, ..Decision::default() };
                decision = withdrawn.saying("It fits, but was offered together with work that does not.");
            }
            let answer = match how {
                IfUnplaced::Decline if is_new => Answer::Recorded(self.record(decision).position as usize),
                _ => Answer::Unrecorded(Box::new(Decision { id: decision.id.filter(|_| !is_new), ..decision })),
            };
            self.effects.answers.push(answer);
        }
    }
}

/// What a pod was to Berth before the call.
#[derive(Clone, Copy)]
enum Prior {
    Unknown,
    Known,
    Waiting,
}

impl Prior {
    fn of(record: Option<&PodRecord>) -> Self {
        record.map_or(Self::Unknown, |record| record.state.waiting_or_withheld().map_or(Self::Known, |_| Self::Waiting))
    }
}
