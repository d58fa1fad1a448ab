//! Which holds bind a job, and which of those it may borrow from.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use super::{Class, Demand, Entitlement, may_preempt, moves};
use crate::model::{Dimensions, Holder, Model, PodId, PodSlot, Protection, QueueId, ROOT};
use crate::{Config, Hold, HoldPurpose, Job, Lending, Name, Resources, Time};

/// A hold that a job must leave alone.
#[derive(Clone)]
pub(crate) struct BindingHold {
    pub(crate) job: Job,
    pub(crate) hold: Arc<Hold>,
    pub(super) queue: QueueId,
    pub(super) dimensions: Dimensions,
    /// The job may use the room all the same, because the holder could evict it.
    pub(crate) is_lendable: bool,
    /// It would be lendable, but for evictions that the job has made or suffered.
    pub(crate) is_particular: bool,
}

impl Hold {
    pub(crate) fn room_on(&self, node: &Name) -> Option<&Resources> {
        self.room.binary_search_by(|(name, _)| name.cmp(node)).ok().map(|index| &self.room[index].1)
    }

    /// The longest that a job may run, if it starts now and must not delay the holder.
    pub(crate) fn time_left(&self, now: Time) -> Option<Duration> {
        self.start.filter(|start| *start >= now).map(|start| start.since(now))
    }
}

/// The holds that bind `job`, of which `pods` must start together. The foremost of them comes first.
pub(crate) fn binding_holds(model: &Model, config: &Config, job: &Job, pods: &[PodId]) -> Vec<BindingHold> {
    if model.holds.is_empty() { Vec::new() } else { Holders::of(model, config).binding(job, pods) }
}

/// The jobs that have holds. What each is owed is worked out once, however many jobs are then asked about.
pub(crate) struct Holders<'a> {
    model: &'a Model,
    config: &'a Config,
    /// By job.
    holds: Vec<(Held<'a>, QueueId, OnceCell<Class>)>,
    /// What a job is owed turns on the holds of its own queue alone.
    by_queue: Vec<(QueueId, Held<'a>)>,
    /// When the oldest hold was made.
    earliest: Option<Time>,
}

impl<'a> Holders<'a> {
    pub(crate) fn of(model: &'a Model, config: &'a Config) -> Self {
        let holds = model.holds.with_holders(&model.pods).filter(|(_, hold, _)| hold.for_move().is_none());
        let holds: Vec<_> = holds.map(|held| (held, queue_of(model, held.2), OnceCell::new())).collect();
        let mut by_queue: Vec<_> = holds.iter().map(|(held, queue, _)| (*queue, *held)).collect();
        by_queue.sort_unstable_by_key(|(queue, _)| *queue);
        Self { model, config, holds, by_queue, earliest: model.holds.iter().map(|(_, hold)| hold.since).min() }
    }

    fn class(&self, job: &Job, queue: QueueId, demand: Demand) -> Class {
        let from = &self.by_queue[self.by_queue.partition_point(|(other, _)| *other < queue)..];
        let holds = from.iter().take_while(|(other, _)| *other == queue).map(|(_, held)| *held);
        Entitlement::among(self.model, self.config.queue(), job, demand, holds).class(self.model)
    }

    /// The job's class, and the holds that bind it but for those of moved jobs. `pods` is not empty.
    fn ahead_of(&self, job: &Job, pods: &[PodId]) -> (Class, impl Iterator<Item = (Held<'a>, QueueId)>) {
        let (model, policy, pod) = (self.model, self.config.queue(), &self.model.pods[pods[0]]);
        let (class, own_hold) = (self.class(job, pod.membership.queue, Demand::Pods(pods)), model.holds.get(job));
        // A gang that is never requeued does not end without its missing members, so a holder would wait for it for ever.
        let must_be_made_whole = (pod.membership.protection != Protection::None
            || policy.replacement_timeout.is_none())
            && runs_below_minimum(model, job);
        // A moved job only takes back what it had.
        let passes_waiting_jobs =
            policy.hold_after.is_none() || must_be_made_whole || own_hold.and_then(Hold::for_move).is_some();
        let rank = pod.rank();
        let binds = move |((other, hold, holder), queue, known): &&(Held, QueueId, OnceCell<Class>)| {
            let of_holder = || *known.get_or_init(|| self.class(other, *queue, Demand::Held(holder.pod, &hold.amount)));
            match (*queue != pod.membership.queue).then(|| of_holder().cmp(&class)) {
                _ if hold.purpose == HoldPurpose::Waiting && passes_waiting_jobs => false,
                Some(Ordering::Less) => true,
                Some(Ordering::Greater) => false,
                // Between queues, age says nothing: shares decided who got a hold first.
                Some(Ordering::Equal) if model.tree.has_queues() => match holder.rank.priority.cmp(&rank.priority) {
                    Ordering::Equal => own_hold.is_none_or(|own| (hold.since, holder.rank) < (own.since, rank)),
                    order => order.is_lt(),
                },
                _ => is_ahead(model, hold, *holder, pod, job),
            }
        };
        let others = self.holds.iter().filter(move |((other, ..), ..)| own_hold.is_none() || *other != job);
        (class, others.filter(binds).map(|(held, queue, _)| (*held, *queue)))
    }

    /// As [`binding_holds`].
    fn binding(&self, job: &Job, pods: &[PodId]) -> Vec<BindingHold> {
        let (model, config, policy) = (self.model, self.config, self.config.queue());
        let Some(pod) = pods.first().map(|pod| &model.pods[*pod]) else { return Vec::new() };
        let is_evictable = pods.iter().all(|pod| model.pods[*pod].membership.protection == Protection::None)
            && model.tree[pod.membership.queue].min_run.is_zero();
        let is_spent =
            policy.eviction_budget.zip(model.evictions.get(job)).is_some_and(|(most, past)| past.count >= most);
        let (class, ahead) = self.ahead_of(job, pods);
        let mut binding = moves::binding(model, config, job, pods[0], class != Class::Borrowing);
        binding.extend(ahead.map(|((other, hold, holder), queue)| {
            let highest_borrower =
                i64::from(holder.rank.priority.0) - i64::from(policy.lend_held_room_to == Lending::LowerPriority);
            let suits_loan = is_evictable
                && i64::from(pod.record.priority) <= highest_borrower
                && may_preempt(model, config, holder.pod)
                // It is about to start, and would evict the borrower at once.
                && !model.pods[holder.pod].is_nominated();
            let is_barred = is_spent || model.evictions.get(other).is_some_and(|past| past.by.contains(job));
            let (is_lendable, is_particular) = (suits_loan && !is_barred, suits_loan && is_barred);
            let dimensions = dimensions_of(model, hold, holder);
            BindingHold { job: other.clone(), hold: hold.clone(), queue, dimensions, is_lendable, is_particular }
        }));
        binding
    }

    /// Whether fewer holds of blocked jobs bind this one than the policy allows.
    pub(crate) fn have_one_to_spare(&self, job: &Job, pods: &[PodId]) -> bool {
        let most = self.config.queue().max_holds as usize;
        let ahead = || self.ahead_of(job, pods).1.filter(|((_, hold, _), _)| hold.purpose == HoldPurpose::Waiting);
        self.holds.len() < most || if pods.is_empty() { 0 } else { ahead().take(most).count() } < most
    }

    /// Whether the job needs a hold on quota although it can have no room. It waits behind other queues' holds, which
    /// the later jobs of its own queue pass for as long as they count as owed.
    pub(crate) fn let_its_queue_pass(&self, job: &Job, pods: &[PodId]) -> bool {
        let model = self.model;
        let Some(pod) = pods.first().map(|pod| &model.pods[*pod]) else { return false };
        let queue = &model.tree[pod.membership.queue];
        if queue.deserving.is_empty() {
            return false;
        }
        let holds_quota = model.holds.get(job).is_some_and(|hold| hold.room.is_empty());
        let is_passed_since = |since: Time| {
            let later = queue.running.range((pod.rank(), 0)..).filter(|(_, start)| **start > since);
            later.map(|((_, later), _)| &model.pods[*later]).any(|later| {
                later.record.state.assignment().is_some_and(|it| it.lent_by.is_empty())
                    && (later.rank(), later.key()) > (pod.rank(), pod.key())
                    && later.job() != *job
            })
        };
        // Most jobs are ruled out without asking which holds bind them.
        if !holds_quota && !self.earliest.is_some_and(is_passed_since) {
            return false;
        }
        let holds = self.binding(job, pods);
        holds.iter().all(|it| it.queue != pod.membership.queue)
            && holds.iter().map(|it| it.hold.since).min().is_some_and(|since| holds_quota || is_passed_since(since))
    }
}

/// A hold, with its job and the pod that it is judged by.
pub(super) type Held<'a> = (&'a Job, &'a Arc<Hold>, Holder);

fn queue_of(model: &Model, holder: Holder) -> QueueId {
    model.pods[holder.pod].membership.queue
}

/// The holds of other jobs, but for those that were moved and so need have no pod to be judged by.
fn of_others<'a>(model: &'a Model, job: &'a Job) -> impl Iterator<Item = Held<'a>> {
    model.holds.with_holders(&model.pods).filter(move |(other, hold, _)| *other != job && hold.for_move().is_none())
}

pub(crate) fn runs_below_minimum(model: &Model, job: &Job) -> bool {
    model.group_of(job).is_some_and(|group| model.shortfall(group) > 0)
        && model.pods.of_job(job).any(|pod| model.pods[pod].is_live())
}

/// The room of the other holds, which the job may take but should not while it has a choice.
pub(crate) fn holds_to_avoid(model: &Model, job: &Job, binding: &[BindingHold]) -> Vec<BindingHold> {
    let moved = moves::of_others(model, job).map(|(other, hold, _)| (other, Arc::new(hold.clone())));
    let others = of_others(model, job).map(|(other, hold, _)| (other, hold.clone())).chain(moved);
    let others = others.filter(|(other, hold)| !hold.room.is_empty() && binding.iter().all(|it| it.job != **other));
    let only_its_room = |(other, hold): (&Job, Arc<Hold>)| BindingHold {
        job: other.clone(),
        hold,
        queue: ROOT,
        dimensions: Dimensions::NONE,
        is_lendable: false,
        is_particular: false,
    };
    others.map(only_its_room).collect()
}

/// Within one line. A gang that has been admitted gives way only to a priority that could evict it, and to one that
/// was admitted before it.
fn is_ahead(model: &Model, hold: &Hold, holder: Holder, pod: &PodSlot, job: &Job) -> bool {
    match hold.purpose {
        // A job that is only asked about has no place in line, and comes last.
        _ if job.key().name.is_empty() => true,
        HoldPurpose::Waiting => holder.rank < pod.rank(),
        HoldPurpose::MinResources | HoldPurpose::Replacement { .. } | HoldPurpose::Move(_) => {
            match model.holds.get(job) {
                Some(own) if own.purpose != HoldPurpose::Waiting => holder.rank < pod.rank(),
                _ => holder.rank.priority <= pod.rank().priority,
            }
        }
    }
}

fn dimensions_of(model: &Model, hold: &Hold, holder: Holder) -> Dimensions {
    let tree = &model.tree;
    if !tree.has_node_kinds() {
        return tree.unlabelled;
    }
    let nodes = hold.room.iter().filter_map(|(name, _)| model.nodes.id(name)).map(|node| tree.on_node(node));
    nodes
        .reduce(|a, b| a | b)
        .unwrap_or_else(|| Demand::Held(holder.pod, &hold.amount).wanted(model, tree.all_dimensions()))
}

/// What is held for the jobs ahead of this one in its own queue. It is not owed that too.
pub(super) fn held_ahead<'a>(
    model: &Model,
    job: &Job,
    pod: &PodSlot,
    dimension: usize,
    holds: impl Iterator<Item = Held<'a>>,
) -> i128 {
    let ahead = holds.filter(|(other, hold, holder)| {
        queue_of(model, *holder) == pod.membership.queue
            && hold.for_move().is_none()
            && *other != job
            && is_ahead(model, hold, *holder, pod, job)
            && dimensions_of(model, hold, *holder).contains(dimension)
    });
    ahead.map(|(_, hold, _)| model.tree.amount(&hold.amount, dimension)).sum::<i128>()
        + moves::held_in(model, job, pod.membership.queue, dimension)
}

/// When a job that has waited `since` may have a hold, if ever.
pub(crate) fn hold_due(model: &Model, config: &Config, job: &Job, pods: &[PodId], since: Time) -> Option<Time> {
    let (policy, after) = (config.queue(), config.queue().hold_after?);
    let is_owed = || !Entitlement::of(model, policy, job, Demand::Pods(pods)).owed().is_empty();
    Some(since + if policy.borrower_hold_after <= after || is_owed() { after } else { policy.borrower_hold_after })
}
