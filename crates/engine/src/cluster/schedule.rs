//! The Schedule command: take the input in, attempt each of its jobs, and answer for each pod.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use super::admit::Intent;
use super::attempt::Asker;
use super::backlog::{Rank, first_in_order};
use super::transaction::Transaction;
use crate::planner::{missing_profile, reclaimable};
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
        self.journal.pods.reserve(2 * pods.len());
        self.effects.decisions.reserve(pods.len());
        self.apply(&request.input, Intent::Schedule(request))?;

        let mut lines = self.lines(&pods);
        let mut all_have_room = true;
        loop {
            let (model, order) = (&self.cluster.model, config.queue().order);
            let heads = lines.iter().filter_map(|(namespace, line)| Some((namespace, line.front()?)));
            // A job within its quota's min goes first, since it could take the room back from a borrower anyway.
            let is_owed = |(namespace, (_, job)): &(&Name, &(Rank, Job))| {
                model.catalog.quota(namespace).is_some()
                    && !reclaimable(model, &self.cluster.waiting_pods(job)).is_empty()
            };
            let first = first_in_order(model, order, heads.clone().filter(is_owed))
                .or_else(|| first_in_order(model, order, heads));
            let namespace = first.map(|(_, job)| job.key().namespace.clone());
            let Some((_, job)) = namespace.and_then(|namespace| lines.get_mut(&namespace)?.pop_front()) else { break };
            all_have_room &= self.attempt(&job, Asker::Caller);
        }

        self.effects.answers = pods.iter().map(|pod| self.answer(pod)).collect();
        match request.if_unplaced {
            IfUnplaced::Queue => {}
            IfUnplaced::Withdraw | IfUnplaced::Decline if !all_have_room => self.withdraw(request.if_unplaced),
            _ => pods.iter().zip(prior).for_each(|(pod, prior)| self.dequeue(&pod.key, prior)),
        }
        Ok(())
    }

    /// The jobs that need an attempt, in queue order within each namespace.
    fn lines(&self, pods: &[&Pod]) -> HashMap<Name, VecDeque<(Rank, Job)>> {
        let model = &self.cluster.model;
        let (mut lines, mut gangs) = (HashMap::<Name, VecDeque<_>>::default(), HashSet::default());
        for record in pods.iter().filter_map(|pod| model.pods.get(&pod.key)) {
            let rank = match record.pod.group() {
                None => Rank::of_pod(record),
                Some(group) if record.state.waiting().is_some() && gangs.insert(group.clone()) => {
                    Rank::of(model, &Job::Gang(group))
                }
                Some(_) => None,
            };
            let line = lines.entry(record.pod.key.namespace.clone()).or_default();
            line.extend(rank.map(|rank| (rank, Job::of(&record.pod))));
        }
        lines.values_mut().for_each(|line| line.make_contiguous().sort_by_key(|(rank, _)| *rank));
        lines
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
                let is_changed = record.pod.spec.containers != pod.spec.containers;
                let message =
                    if is_changed { "It was placed earlier, and keeps the requests that it had then." } else { "" };
                let placed = standing(Outcome::Placed, Reason::None).saying(message);
                Decision { expires: assignment.expires, allocations: assignment.allocations.clone(), ..placed }
            }
            PodState::Nominated(_, waiting) => {
                Decision { victims: waiting.victims.clone(), ..standing(Outcome::Nominated, Reason::Preemption) }
            }
            PodState::Queued(waiting) => match &waiting.refusal {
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
            (Prior::Unknown, PodState::Queued(_) | PodState::Observed) => self.forget_pod(key),
            (Prior::Known, PodState::Queued(_)) => {
                self.put_pod(PodRecord { state: PodState::Observed, ..record.clone() })
            }
            _ => {}
        }
    }

    fn withdraw(&mut self, how: IfUnplaced) {
        let answers: Vec<Decision> = self.effects.answered().cloned().collect();
        self.roll_back();
        self.effects = Effects::default();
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
        record.map_or(Self::Unknown, |record| record.state.waiting().map_or(Self::Known, |_| Self::Waiting))
    }
}
