//! Keeps a job from starting only to be evicted by one that waits.
//!
//! The order of jobs prevents most of that. But who may evict whom also depends on the resource, the kind of node and the
//! place in the tree, and a start can itself make its queue a borrower. So a start that is at risk is tried first.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::attempt::Asker;
use super::order::needed_pods;
use super::transaction::Transaction;
use crate::model::{Model, PodId, ROOT};
use crate::pipeline::Events;
use crate::planner::{Action, Plan, Refused};
use crate::sharing::{Demand, Entitlement, could_be_owed};
use crate::{Context, Job, QueuePolicy, Reason};

/// What one command may spend on looking ahead, in pods judged against nodes.
const MOST_STEPS: usize = 20_000;
/// What it costs to ask whether a pod is owed anything.
const STEPS_TO_ASK: usize = 4;

/// What one command keeps between its attempts.
#[derive(Default)]
pub(super) struct LookAhead {
    steps: usize,
    /// The jobs that it brings do not stay in the backlog if they are refused, and so threaten nobody.
    pub(super) new_jobs_leave: bool,
}

/// A waiting job, and the pods of the plan that it would evict.
pub(super) struct Threat {
    pub(super) job: Job,
    victims: Vec<PodId>,
    reason: Reason,
}

impl Transaction<'_> {
    /// Refuses the pods in the plan that would be evicted at once.
    pub(super) fn look_ahead(&mut self, job: &Job, plan: &mut Plan) {
        while let Some(threat) = self.threat(job, plan) {
            give_way(&self.cluster.model, job, plan, &threat);
        }
    }

    /// A waiting job that would evict some of what the plan places.
    pub(super) fn threat(&mut self, job: &Job, plan: &Plan) -> Option<Threat> {
        let mut threats = self.threats(job, plan);
        // Jobs that would each evict the next cannot all wait. One that has given way already loses its right instead.
        if let Some(first) = threats.iter().position(|threat| !has_given_way(&self.cluster.model, &threat.job)) {
            return Some(threats.swap_remove(first));
        }
        threats.into_iter().for_each(|threat| self.bar_from_evicting(threat.job, job));
        None
    }

    fn threats(&mut self, job: &Job, plan: &Plan) -> Vec<Threat> {
        let rivals = if self.context.effort == crate::Effort::Full { self.rivals(job, plan) } else { Vec::new() };
        if rivals.is_empty() {
            return Vec::new();
        }
        // A command does not evict what it placed, but the next one does.
        let next = Context::new(self.context.config, self.context.now, self.context.revision.wrapping_add(1));
        let mut trial = Transaction::new(self.cluster, self.context);
        trial.carry_out(job, plan.clone(), Asker::Backlog);
        let placed: HashSet<PodId> = plan.placements().map(|(pod, _)| pod).collect();
        let threat = |job: Job| {
            let waiting = trial.cluster.model.pods.waiting(&job);
            let plan = trial.cluster.planner(&job, &waiting, &next).plan(&job, &waiting);
            let evicted = plan.nominations().flat_map(|it| &it.victims).filter(|victim| victim.eviction.is_some());
            let victims: Vec<_> = evicted.map(|victim| victim.pod).filter(|pod| placed.contains(pod)).collect();
            let reason = plan.nominations().next().filter(|_| !victims.is_empty())?.reason;
            Some(Threat { job, victims, reason })
        };
        rivals.into_iter().filter_map(threat).collect()
    }

    /// The waiting jobs to try against the plan, as far as the command's steps reach.
    fn rivals(&mut self, job: &Job, plan: &Plan) -> Vec<Job> {
        let (model, look_ahead, revision) = (&self.cluster.model, &mut self.look_ahead, self.context.revision);
        if model.tree.is_empty() || look_ahead.steps >= MOST_STEPS {
            return Vec::new();
        }
        let placed: Vec<PodId> = plan.placements().map(|(pod, _)| pod).collect();
        if placed.is_empty() {
            return Vec::new();
        }
        // A holder may evict the whole gang for any member that borrows its room.
        let running = model.pods.of_job(job).filter_map(|pod| model.pods[pod].record.state.placement());
        let lenders = plan.placements().flat_map(|(_, it)| &it.lent_by).chain(running.flat_map(|it| &it.lent_by));
        let mut rivals: Vec<Job> = lenders.collect::<BTreeSet<_>>().into_iter().cloned().collect();
        rivals.extend(look_ahead.jobs_with_a_ground(model, self.context.config.queue(), job, &placed));

        let mut seen = HashSet::default();
        rivals.retain(|rival| rival != job && seen.insert(rival.clone()));
        rivals.retain(|rival| {
            let needed = needed_pods(model, rival, model.pods.waiting(rival));
            let is_new =
                |pod: &PodId| model.pods[*pod].record.state.waiting().is_some_and(|it| it.arrival.0 == revision);
            let is_gone = needed.is_empty() || (look_ahead.new_jobs_leave && needed.iter().all(is_new));
            !is_gone && look_ahead.spend(needed.len() * model.nodes.by_name().len())
        });
        rivals
    }
}

impl LookAhead {
    fn spend(&mut self, steps: usize) -> bool {
        let is_affordable = self.steps + steps <= MOST_STEPS;
        self.steps += if is_affordable { steps } else { 0 };
        is_affordable
    }

    /// The waiting jobs that outrank these pods, or might reclaim from them. A job may come more than once.
    fn jobs_with_a_ground(&mut self, model: &Model, policy: &QueuePolicy, job: &Job, pods: &[PodId]) -> Vec<Job> {
        let own = Entitlement::of(model, policy, job, Demand::Pods(pods));
        let (priority, borrowed) = (model.pods[pods[0]].record.priority, own.borrowed(model));
        let others =
            model.tree.ids().filter(|queue| *queue != own.queue && (own.queue == ROOT || !borrowed.is_empty()));
        let mut jobs = Vec::new();
        for queue in [own.queue].into_iter().chain(others) {
            if !self.spend(1) {
                break;
            }
            let may_reclaim =
                could_be_owed(model, policy, queue, if queue == own.queue { model.tree.shared } else { borrowed });
            let outranks =
                |pod: PodId| [queue, ROOT].contains(&own.queue) && model.pods[pod].record.priority > priority;
            let waiting = model.tree[queue].waiting.values().copied();
            for pod in waiting.take_while(|pod| (may_reclaim || outranks(*pod)) && self.spend(STEPS_TO_ASK)) {
                // A gang is owed nothing that none of its members would be alone.
                let rival = model.pods[pod].job();
                if outranks(pod)
                    || Entitlement::of(model, policy, &rival, Demand::Pods(&[pod])).could_reclaim_from(model, &own)
                {
                    jobs.push(rival);
                }
            }
        }
        jobs
    }
}

fn has_given_way(model: &Model, job: &Job) -> bool {
    let mut refusals =
        model.pods.of_job(job).filter_map(|pod| model.pods[pod].record.state.waiting()?.refusal.as_ref());
    refusals.any(|refusal| matches!(refusal.reason, Reason::Preemption | Reason::Reclaim))
}

/// Takes back the first spare that is threatened and those after it, or else all that the plan gives room.
fn give_way(model: &Model, job: &Job, plan: &mut Plan, threat: &Threat) {
    let need = model.group_of(job).map_or(1, |group| model.shortfall(group));
    let safe = plan.placements().position(|(pod, _)| threat.victims.contains(&pod));
    let mut kept = safe.filter(|safe| *safe >= need && plan.displaced.is_empty()).unwrap_or(0);
    let message = format!("There is room for it, but {} waits and would evict it at once.", threat.job);
    let mut refused = Refused::new(threat.reason, message);
    refused.wake_on = Events::ALL;
    plan.actions.retain_mut(|(pod, action)| match action {
        Action::Refuse(_) => true,
        _ if kept > 0 => {
            kept -= 1;
            true
        }
        // A nominee that found better room stays where it was.
        _ => {
            *action = Action::Refuse(refused.clone());
            !model.pods[*pod].is_nominated()
        }
    });
    (plan.displaced, plan.has_more, plan.is_particular, plan.has_given_way) = (Vec::new(), false, true, true);
}
