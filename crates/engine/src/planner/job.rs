//! One attempt at a job. It takes free room if it can, then held room that it may borrow, and only then evicts.

use super::filters::in_domain;
use super::gang::Gang;
use super::search::Assumed;
use super::{Planner, Refused, Victim};
use crate::model::{NodeId, NodeSet, PodId};
use crate::pipeline::{Events, Fit};
use crate::sharing::{Class, Demand, Entitlement, Limits, binding_holds};
use crate::{Hold, Job, Key, Reason, Time};

/// Spares that borrow are placed in about this many steps, between which other queues are served.
const SPARE_BATCHES: usize = 16;

/// What should happen to a job's waiting pods. A nominee that has no action stays nominated.
#[derive(Clone, Default)]
pub(crate) struct Plan {
    pub(crate) actions: Vec<(PodId, Action)>,
    /// The nominees whose room it takes.
    pub(crate) displaced: Vec<PodId>,
    /// The jobs that it moves, each with the room that it is to come back to.
    pub(crate) moved: Vec<(Job, Hold)>,
    /// Some spares were left for another attempt, since other jobs may come before them.
    pub(crate) has_more: bool,
    /// It has room that it does not take, since a waiting job would evict it.
    pub(crate) has_given_way: bool,
    /// Another job of the same shape could fare differently.
    pub(crate) is_particular: bool,
    /// When a pod in its way will have had its minimum run time.
    pub(crate) alarm: Option<Time>,
    /// A job that declares at most this many seconds would be bound by fewer holds.
    pub(crate) backfill_seconds: Option<u64>,
}

#[derive(Clone)]
pub(crate) enum Action {
    Place(Placement),
    Nominate(Nomination),
    Refuse(Refused),
}

#[derive(Clone)]
pub(crate) struct Placement {
    pub(crate) fit: Fit,
    pub(crate) reason: Reason,
    pub(crate) lent_by: Vec<Job>,
}

#[derive(Clone)]
pub(crate) struct Nomination {
    pub(crate) fit: Fit,
    pub(crate) victims: Vec<Victim>,
    /// [`Reason::Preemption`], [`Reason::Reclaim`] or [`Reason::Consolidation`].
    pub(crate) reason: Reason,
    /// Why it did not fit as things stood.
    pub(crate) refused: Refused,
}

impl Plan {
    pub(crate) fn refusals(&self) -> impl Iterator<Item = &Refused> {
        self.actions
            .iter()
            .filter_map(|(_, action)| if let Action::Refuse(refused) = action { Some(refused) } else { None })
    }

    pub(crate) fn placements(&self) -> impl Iterator<Item = (PodId, &Placement)> {
        self.actions
            .iter()
            .filter_map(|(pod, action)| if let Action::Place(it) = action { Some((*pod, it)) } else { None })
    }

    pub(crate) fn nominations(&self) -> impl Iterator<Item = &Nomination> {
        self.actions.iter().filter_map(|(_, action)| if let Action::Nominate(it) = action { Some(it) } else { None })
    }

    /// Whether any pod is placed or nominated.
    pub(crate) fn has_progress(&self) -> bool {
        self.actions.iter().any(|(_, action)| !matches!(action, Action::Refuse(_)))
    }
}

impl Planner<'_> {
    /// `waiting` are the job's pods that have no placement.
    pub(crate) fn plan(&mut self, job: &Job, waiting: &[PodId]) -> Plan {
        self.explain_among(waiting);
        let mut ready = Vec::with_capacity(waiting.len());
        self.plan.actions.reserve(waiting.len());
        let mut last = None::<Refused>;
        for &pod in waiting {
            let Some(refused) = self.inadmissible(pod) else {
                ready.push(pod);
                continue;
            };
            // Members that are refused alike share one message.
            let refused = last.take().filter(|last| last.message == refused.message).unwrap_or(refused);
            self.refuse([pod], last.insert(refused));
        }
        match (job, ready.first()) {
            (Job::Gang(key), _) => {
                self.plan_gang(job, key, &ready);
                self.plan_spare_sub_groups(job, &ready);
            }
            (Job::Pod(_), Some(&pod)) => drop(self.plan_alone(job, pod, &[None])),
            (Job::Pod(_), None) => {}
        }
        if self.plan.has_more {
            self.plan.actions.retain(|(_, action)| !matches!(action, Action::Refuse(_)));
        }
        self.note_refused_binds(waiting);
        self.plan.is_particular |= self.holds.iter().any(|it| it.is_particular);
        self.plan.backfill_seconds = ready.first().and_then(|pod| self.backfill_seconds(*pod));
        self.undo_to(0);
        std::mem::take(&mut self.plan)
    }

    /// Checks that nominated pods, whose victims are gone, do fit where they were promised room.
    pub(crate) fn confirm(&mut self, nominees: &[PodId]) -> Result<Plan, Refused> {
        self.explain_among(nominees);
        let promised: Vec<(PodId, NodeId)> =
            nominees.iter().filter_map(|pod| Some((*pod, self.model.pods[*pod].node?))).collect();
        // Other nominees are charged on top of victims that have yet to leave, so they must not count here.
        let mut nodes: Vec<NodeId> = promised.iter().map(|(_, node)| *node).collect();
        nodes.sort_unstable();
        nodes.dedup();
        let mut charged: Vec<PodId> = nodes.iter().flat_map(|node| self.model.nodes.pods(*node)).copied().collect();
        charged.retain(|pod| self.model.pods[*pod].is_nominated());
        self.vacate(&charged);
        let assumed = self.under(Limits::Present, |planner| planner.assume_on(promised))?;
        let place =
            |(pod, fit)| (pod, Action::Place(Placement { fit, reason: Reason::VictimsGone, lent_by: Vec::new() }));
        Ok(Plan { actions: assumed.into_iter().map(place).collect(), ..Plan::default() })
    }

    /// Assumes each pod on its node, those that must be near others last.
    pub(super) fn assume_on(&mut self, mut nodes: Vec<(PodId, NodeId)>) -> Result<Assumed, Refused> {
        nodes.sort_by_key(|(pod, _)| !self.model.template(*pod).spec.affinity.required.is_empty());
        let assume = |(pod, node)| Ok((pod, self.try_pod_on(pod, node).inspect(|fit| self.assume(pod, fit))?));
        nodes.into_iter().map(assume).collect()
    }

    /// Whether the nominee's node would still take it once empty.
    pub(crate) fn is_fit(&mut self, nominee: PodId) -> bool {
        let node = self.model.pods[nominee].node.filter(|node| self.model.nodes.present.contains(*node));
        let is_large_enough = |planner: &Self, node| {
            let (model, requests) = (&*planner.model, planner.model.template(nominee).demand.room());
            let fits =
                |(resource, amount): (&crate::Name, &i64)| model.nodes[node].allocatable.amount(resource) >= *amount;
            !planner.context.config.all_requests_count() || requests.iter().all(fits)
        };
        node.is_some_and(|node| is_large_enough(self, node) && self.allowed_nodes(nominee).contains(node))
    }

    /// A lone pod or a spare, in the first of `domains` that has room. The error is its refusal.
    fn plan_alone(&mut self, job: &Job, pod: PodId, domains: &[Option<NodeSet>]) -> Result<(), Refused> {
        let mark = self.mark();
        let was_nominated = self.vacate(&[pod]);
        let place = |planner: &mut Self| {
            let mut outcome = Err(Refused::new(Reason::NoFit, ""));
            for domain in domains {
                outcome = planner.try_pod(pod, in_domain(domain.as_ref()).as_slice());
                if outcome.is_ok() {
                    break;
                }
            }
            outcome
        };
        match self.borrowing_held_room(job, !was_nominated, place) {
            Ok((fit, lenders)) => {
                if matches!(job, Job::Gang(_)) {
                    self.assume(pod, &fit);
                }
                self.place(vec![(pod, fit)], &lenders);
            }
            Err(_) if was_nominated => self.undo_to(mark),
            Err(refused) if self.evict_for_one(job, pod, domains.last().and_then(Option::as_ref), &refused) => {}
            Err(refused) => {
                let refused = self.with_standing(job, &[pod], refused);
                self.refuse([pod], &refused);
                return Err(refused);
            }
        }
        Ok(())
    }

    /// Returns whether the pod is nominated. Nothing is moved for a spare.
    fn evict_for_one(&mut self, job: &Job, pod: PodId, domain: Option<&NodeSet>, refused: &Refused) -> bool {
        match job {
            Job::Pod(_) => self.consolidate_or_preempt_alone(job, pod, refused),
            Job::Gang(_) => self.preempt_alone(job, pod, domain, refused),
        }
    }

    fn plan_gang(&mut self, job: &Job, key: &Key, ready: &[PodId]) {
        let mark = self.mark();
        let was_nominated = self.vacate(ready);
        let gang = match self.gang(key, ready) {
            Ok(gang) => gang,
            Err(refused) => return self.refuse(ready.iter().copied(), &refused),
        };
        let queued = |planner: &Self| -> Vec<PodId> {
            ready.iter().copied().filter(|pod| !planner.model.pods[*pod].is_nominated()).collect()
        };
        if gang.need == 0 {
            let spare_room = self.spare_room(&gang);
            self.undo_to(mark);
            let class = self.class(job, queued(self).first().map_or(&[], std::slice::from_ref));
            return self.plan_spares(job, ready, &spare_room, class);
        }

        let (needed, start) = (&ready[..gang.need], self.mark());
        let class = self.class(job, needed);
        match self.borrowing_held_room(job, !was_nominated, |planner| planner.assume_minimum(&gang)) {
            Ok((mut arrangement, lenders)) => {
                let had_hold = self.model.holds.get(job).is_some();
                if had_hold || !self.model.tree.is_empty() {
                    // Each spare is judged by itself.
                    arrangement.assumed.truncate(gang.need);
                    self.undo_to(start + gang.need);
                }
                self.place(arrangement.assumed, &lenders);
                // The members that were placed instead may have taken their room.
                let left_out = self.unassumed(ready).into_iter().filter(|pod| self.model.pods[*pod].is_nominated());
                self.plan.displaced.extend(left_out.collect::<Vec<_>>());
                match self.unassumed(ready) {
                    // The hold was for the minimum, and ends before the spares are judged.
                    spares if had_hold => self.plan.has_more = !spares.is_empty(),
                    spares => self.plan_spares(job, &spares, &arrangement.spare_room, class),
                }
            }
            Err(refused) if was_nominated => self.refuse_spares(&gang, queued(self), refused),
            Err(refused) if self.consolidate_or_preempt(job, &gang, &refused) => {
                let spares = self.unassumed(ready);
                match self.plan.actions.last() {
                    Some((_, Action::Place(_))) => self.plan.has_more = !spares.is_empty(),
                    _ if !gang.group.is_gang() => self.plan.has_more = !spares.is_empty(),
                    _ => self.refuse_spares(&gang, spares, refused),
                }
            }
            Err(refused) => {
                let refused = self.with_standing(job, needed, refused);
                self.refuse(ready.iter().copied(), &refused);
            }
        }
    }

    /// Goes on while each spare has as good a claim as `class`.
    fn plan_spares(&mut self, job: &Job, spares: &[PodId], domains: &[Option<NodeSet>], class: Class) {
        let is_batched = class == Class::Borrowing && self.model.tree.has_queues();
        let mut left = if is_batched { spares.len().div_ceil(SPARE_BATCHES) } else { usize::MAX };
        let mut has_progress = self.plan.has_progress();
        let spares = self.free_to_start_alone(spares);
        for alike in self.classify(&spares).classes {
            let (mut failure, mut nominees_stay) = (None::<Refused>, false);
            for pod in alike.members {
                let is_nominee = self.model.pods[pod].node.is_some();
                if is_nominee && nominees_stay {
                    continue;
                }
                if let Some(refused) = failure.as_ref().filter(|_| !is_nominee) {
                    self.refuse([pod], refused);
                    continue;
                }
                // Victims count as leaving only once their eviction is on record.
                let has_nominated = matches!(self.plan.actions.last(), Some((_, Action::Nominate(_))));
                if has_nominated || has_progress && !is_nominee && (left == 0 || self.class(job, &[pod]) > class) {
                    self.plan.has_more = true;
                    return;
                }
                let actions = self.plan.actions.len();
                self.holds = binding_holds(self.model, self.context.config, job, &[pod]);
                failure = self.plan_alone(job, pod, domains).err().or(failure);
                nominees_stay |= self.plan.actions.len() == actions;
                if failure.is_none() && !is_nominee {
                    (left, has_progress) = (left.saturating_sub(1), true);
                }
            }
        }
    }

    fn unassumed(&self, pods: &[PodId]) -> Vec<PodId> {
        pods.iter().copied().filter(|pod| self.model.pods[*pod].node.is_none()).collect()
    }

    fn class(&self, job: &Job, pods: &[PodId]) -> Class {
        Entitlement::of(self.model, self.context.config.queue(), job, Demand::Pods(pods)).class(self.model)
    }

    pub(super) fn refuse(&mut self, pods: impl IntoIterator<Item = PodId>, refused: &Refused) {
        self.plan.actions.extend(pods.into_iter().map(|pod| (pod, Action::Refuse(refused.clone()))));
    }

    fn refuse_spares(&mut self, gang: &Gang, spares: Vec<PodId>, refused: Refused) {
        let message =
            format!("This member is a spare, and waits until the minimum of PodGroup {} is placed.", gang.group.key);
        self.refuse(spares, &Refused { reason: Reason::NoFit, message: message.into(), ..refused });
    }

    /// `lenders` are the holds that the pods were let off.
    pub(super) fn place(&mut self, assumed: Assumed, lenders: &[usize]) {
        let uses_room_of = |index: usize| {
            let (hold, nodes) = (&self.holds[index].hold, &self.model.nodes);
            assumed.iter().any(|(_, fit)| hold.room_on(&nodes[fit.node].name).is_some())
        };
        let is_limited = |pod: PodId| !self.model.tree[self.model.pods[pod].membership.queue].limited.is_empty();
        let used = lenders.iter().filter(|index| uses_room_of(**index) || is_limited(assumed[0].0));
        let lent_by: Vec<Job> = used.map(|index| self.holds[*index].job.clone()).collect();
        for (pod, fit) in assumed {
            let reason =
                if lent_by.is_empty() && !self.backfills(pod, fit.node) { Reason::None } else { Reason::Backfill };
            self.plan.actions.push((pod, Action::Place(Placement { fit, reason, lent_by: lent_by.clone() })));
        }
    }

    /// Adds to a refusal what the job's queue has to do with it.
    fn with_standing(&self, job: &Job, pods: &[PodId], mut refused: Refused) -> Refused {
        let model = &*self.model;
        if model.tree.is_empty() || !refused.is_for_lack_of_room() {
            return refused;
        }
        let entitlement = Entitlement::of(model, self.context.config.queue(), job, Demand::Pods(pods));
        // Its own queue's use decides what it is owed, and another's whether there is anything to reclaim.
        refused.wake_on |=
            if entitlement.owed().is_empty() { Events::POD_LEFT } else { Events::POD_LEFT | Events::POD_ADDED };
        // A queue that uses more is less owed, and its holds then bind fewer jobs. And held quota counts
        // against the cluster only while a reservation is idle.
        if !self.holds.is_empty() && (model.holds.get(job).is_some() || refused.reason == Reason::Quota) {
            refused.wake_on |= Events::POD_ADDED;
        }
        if let Some(standing) = describe_standing(model, &entitlement)
            .filter(|_| model.tree.has_queues() && refused.reason != Reason::Quota)
        {
            refused.message = format!("{} {standing}", refused.message).into();
        }
        refused
    }
}

pub(super) fn describe_standing(model: &crate::model::Model, entitlement: &Entitlement) -> Option<String> {
    let conclusion = match entitlement.owed().is_empty() {
        true => "this job would borrow, and may not reclaim",
        false => "this job may reclaim, but no eviction that it may make would let it fit",
    };
    Some(format!(
        "{}, so {}{conclusion}.",
        entitlement.describe(model)?,
        entitlement.describe_demand(model).unwrap_or_default()
    ))
}
