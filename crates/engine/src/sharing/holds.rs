//! Which holds bind a job, and which of those it may borrow from.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use super::{Class, Demand, Entitlement, may_preempt};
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
    let Some(pod) = pods.first().map(|pod| &model.pods[*pod]).filter(|_| !model.holds.is_empty()) else {
        return Vec::new();
    };
    let (policy, own_hold) = (config.queue(), model.holds.get(job));
    let class = Entitlement::of(model, policy, job, Demand::Pods(pods)).class(model);
    let class_of = |job, hold: &Hold, holder: Holder| -> Class {
        Entitlement::of(model, policy, job, Demand::Held(holder.pod, &hold.amount)).class(model)
    };
    let is_evictable = pods.iter().all(|pod| model.pods[*pod].membership.protection == Protection::None)
        && model.tree[pod.membership.queue].min_run.is_zero();
    let is_spent = policy.eviction_budget.zip(model.evictions.get(job)).is_some_and(|(most, past)| past.count >= most);

    let mut binding = Vec::new();
    for (other, hold, holder) in model.holds.with_holders(&model.pods).filter(|(other, ..)| *other != job) {
        let queue = model.pods[holder.pod].membership.queue;
        let binds = match (queue != pod.membership.queue).then(|| class_of(other, hold, holder).cmp(&class)) {
            _ if hold.purpose == HoldPurpose::Waiting && policy.hold_after.is_none() => false,
            Some(Ordering::Less) => true,
            Some(Ordering::Greater) => false,
            // Between queues, age says nothing: shares decided who got a hold first.
            Some(Ordering::Equal) if model.tree.has_queues() => match holder.rank.priority.cmp(&pod.rank().priority) {
                Ordering::Equal => own_hold.is_none_or(|own| (hold.since, holder.rank) < (own.since, pod.rank())),
                order => order.is_lt(),
            },
            _ => is_ahead(model, hold, holder, pod, job),
        };
        if binds {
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
            binding.push(BindingHold {
                job: other.clone(),
                hold: hold.clone(),
                queue,
                dimensions,
                is_lendable,
                is_particular,
            });
        }
    }
    binding
}

/// The room of the other holds, which the job may take but should not while it has a choice.
pub(crate) fn holds_to_avoid(model: &Model, job: &Job, binding: &[BindingHold]) -> Vec<BindingHold> {
    let others = model.holds.with_holders(&model.pods).filter(|(other, hold, _)| {
        *other != job && !hold.room.is_empty() && binding.iter().all(|it| it.job != **other)
    });
    let only_its_room = |(other, hold, _): (&Job, &Arc<Hold>, _)| BindingHold {
        job: other.clone(),
        hold: hold.clone(),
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
        HoldPurpose::MinResources | HoldPurpose::Replacement { .. } => match model.holds.get(job) {
            Some(own) if own.purpose != HoldPurpose::Waiting => holder.rank < pod.rank(),
            _ => holder.rank.priority <= pod.rank().priority,
        },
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
pub(super) fn held_ahead(model: &Model, job: &Job, pod: &PodSlot, dimension: usize) -> i128 {
    let ahead = model.holds.with_holders(&model.pods).filter(|(other, hold, holder)| {
        model.pods[holder.pod].membership.queue == pod.membership.queue
            && *other != job
            && is_ahead(model, hold, *holder, pod, job)
            && dimensions_of(model, hold, *holder).contains(dimension)
    });
    ahead.map(|(_, hold, _)| model.tree.amount(&hold.amount, dimension)).sum()
}

/// Whether fewer holds of blocked jobs bind this one than the policy allows.
pub(crate) fn has_hold_to_spare(model: &Model, config: &Config, job: &Job, pods: &[PodId]) -> bool {
    let most = config.queue().max_holds as usize;
    let ahead =
        || binding_holds(model, config, job, pods).iter().filter(|it| it.hold.purpose == HoldPurpose::Waiting).count();
    model.holds.iter().len() < most || ahead() < most
}

/// When a job that has waited `since` may have a hold, if ever.
pub(crate) fn hold_due(model: &Model, config: &Config, job: &Job, pods: &[PodId], since: Time) -> Option<Time> {
    let (policy, after) = (config.queue(), config.queue().hold_after?);
    let is_owed = || !Entitlement::of(model, policy, job, Demand::Pods(pods)).owed().is_empty();
    Some(since + if policy.borrower_hold_after <= after || is_owed() { after } else { policy.borrower_hold_after })
}
