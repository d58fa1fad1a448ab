//! Which running jobs a job may move.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;

use crate::model::{NodeId, PodId, Protection, TemplateId};
use crate::planner::Planner;
use crate::planner::gang::Gang;
use crate::planner::preempt::cost::{Work, earlier_evictions};
use crate::plugins::allocations;
use crate::sharing::{Demand, Entitlement, controller_of, runs_as_owed};
use crate::{Job, Time};

/// A pod that started while the job waited runs this long first. Otherwise it could be started only to be moved.
const SHORTEST_RUN: Duration = Duration::from_secs(60);

/// A lone pod or a whole gang.
#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) job: Job,
    pub(super) pods: Vec<PodId>,
    pub(super) is_owed: bool,
    /// That of its highest member.
    pub(super) priority: i32,
    pub(super) size: i64,
    pub(super) lost: i64,
    /// It may be moved only from then on.
    pub(super) safe_until: Option<Time>,
}

#[derive(Default)]
pub(super) struct Movable {
    /// By job, since ids depend on the order of loading.
    pub(super) candidates: Vec<Candidate>,
    /// For each node that could take a member, the candidates that are on it.
    pub(super) on_node: HashMap<NodeId, Vec<usize>>,
    /// A job was safe from this one that would not be from another of its shape.
    pub(super) is_particular: bool,
}

impl Movable {
    pub(super) fn leave_out_those_safe_for_now(&mut self) {
        self.on_node.values_mut().for_each(|here| here.retain(|index| self.candidates[*index].safe_until.is_none()));
    }
}

/// What the rules ask about the job that needs the room.
struct Mover<'a> {
    job: &'a Job,
    /// That of its lowest member.
    priority: i32,
    is_owed: bool,
    /// The revision since which it has waited.
    arrival: u64,
}

impl Planner<'_> {
    pub(super) fn movable(&mut self, job: &Job, gang: &Gang) -> Movable {
        let mut usable = self.model.nodes.none();
        for class in &gang.members.classes {
            usable.unite(&self.usable_when_empty(class.members[0]));
        }
        let (mut jobs, mut rooms) = (BTreeMap::<Job, Vec<NodeId>>::new(), HashMap::default());
        for node in usable.iter() {
            for pod in self.model.nodes.pods(node).to_vec() {
                if self.model.pods[pod].is_live() && self.may_have_another_node(pod, node, &mut rooms) {
                    jobs.entry(self.model.pods[pod].job()).or_default().push(node);
                }
            }
        }

        let (pods, needed) = (&self.model.pods, gang.members.pods().take(gang.need).collect::<Vec<_>>());
        let members = || gang.members.pods().map(|pod| &pods[pod].record);
        let mover = Mover {
            job,
            priority: members().map(|it| it.priority).min().unwrap_or(i32::MIN),
            is_owed: !Entitlement::of(self.model, self.context.config.queue(), job, Demand::Pods(&needed))
                .owed()
                .is_empty(),
            arrival: members().filter_map(|it| Some(it.state.waiting()?.arrival.0)).min().unwrap_or(0),
        };
        let mut movable = Movable::default();
        for (other, mut nodes) in jobs {
            let Some(candidate) = self.candidate(other).filter(|it| self.may_move(&mover, it, &mut movable)) else {
                continue;
            };
            nodes.dedup();
            nodes.into_iter().for_each(|node| movable.on_node.entry(node).or_default().push(movable.candidates.len()));
            movable.candidates.push(Candidate { safe_until: self.safe_until(&mover, &candidate), ..candidate });
        }
        movable
    }

    /// Rules out most pods of a full cluster at little cost. `rooms` keeps two nodes with room for each template.
    fn may_have_another_node(&mut self, pod: PodId, own: NodeId, rooms: &mut HashMap<TemplateId, Vec<NodeId>>) -> bool {
        // Its allocations tie it to its node for as long as it is there.
        let record = &self.model.pods[pod].record;
        let has_claim =
            record.state.assignment().is_some_and(|it| it.allocations.iter().any(|it| it.claim().is_some()));
        if has_claim
            || allocations::asks_for_volumes(&record.pod.spec)
            || allocations::claims_likeness(self.model, pod).is_some()
        {
            return true;
        }
        let nodes = rooms.entry(self.model.pods[pod].template).or_insert_with(|| {
            let nodes = self.with_plugin_filters(pod, |_, mut filters, cache| {
                filters.keep_node_local();
                filters.feasible(cache).iter().take(2).collect()
            });
            nodes.unwrap_or_default()
        });
        nodes.iter().any(|node| *node != own)
    }

    /// `None` if no job may move it.
    fn candidate(&self, job: Job) -> Option<Candidate> {
        let (model, policy, counts) = (&*self.model, self.context.config.queue(), self.model.pods.counts(&job));
        // Room is held only until a gang's minimum is back, which would leave spares without any.
        let minimum = if matches!(job, Job::Pod(_)) { 1 } else { model.group_of(&job)?.minimum() as usize };
        let is_whole = [counts.live, counts.unfinished, counts.toward_minimum] == [minimum; 3];
        let is_spared = model.evictions.get(&job).is_some_and(|past| past.count > 0) || model.holds.get(&job).is_some();
        if !is_whole || is_spared || minimum > policy.max_moved_pods as usize {
            return None;
        }
        let pods: Vec<PodId> = model.pods.of_job(&job).filter(|pod| model.pods[*pod].is_live()).collect();
        let can_move = |id: &PodId| {
            let slot = &model.pods[*id];
            // A UID means that it is Kubernetes', which brings back only what has a controller.
            (slot.record.pod.uid.is_empty() || controller_of(&slot.record.pod).is_some())
                && slot.membership.protection == Protection::None
                && earlier_evictions(slot) == 0
                // The next job of its array would take its turn.
                && slot.record.pod.spec.max_running().is_none()
                && self.inadmissible(*id).is_none()
        };
        if !pods.iter().all(can_move) {
            return None;
        }
        let size = |pod: &PodId| model.size_of(model.template(*pod)).max(1);
        let lost = |pod: &PodId| Work::of(&model.pods[*pod], size(pod)).lost(self.context);
        Some(Candidate {
            job,
            safe_until: None,
            is_owed: pods.iter().any(|pod| runs_as_owed(model, policy, *pod)),
            priority: pods.iter().map(|pod| model.pods[*pod].record.priority).max()?,
            size: pods.iter().map(size).fold(0, i64::saturating_add),
            lost: pods.iter().map(lost).fold(0, i64::saturating_add),
            pods,
        })
    }

    fn may_move(&self, mover: &Mover, candidate: &Candidate, movable: &mut Movable) -> bool {
        let model = &*self.model;
        if candidate.job == *mover.job || candidate.priority > mover.priority {
            return false;
        }
        if candidate.is_owed && !mover.is_owed {
            return false;
        }
        if model.evictions.get(mover.job).is_some_and(|past| past.by.contains(&candidate.job)) {
            movable.is_particular = true;
            return false;
        }
        true
    }

    /// When the candidate will have run for long enough, if it has not yet.
    fn safe_until(&self, mover: &Mover, candidate: &Candidate) -> Option<Time> {
        let end = |pod: &PodId| {
            let (pod, queue) = (&self.model.pods[*pod], self.model.pods[*pod].membership.queue);
            let has_overtaken = pod.record.decision.is_some_and(|placed| placed.revision >= mover.arrival);
            let run = self.model.tree[queue].min_run.max(if has_overtaken { SHORTEST_RUN } else { Duration::ZERO });
            Some(pod.start() + run).filter(|end| !run.is_zero() && *end > self.context.now)
        };
        candidate.pods.iter().filter_map(end).max()
    }
}
