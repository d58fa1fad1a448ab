//! The room that is held for a job which was moved, until it is back.

use std::sync::Arc;

use super::{BindingHold, may_preempt, senior_in};
use crate::model::{Dimensions, Model, PodId, QueueId, ROOT};
use crate::{Config, Hold, HoldPurpose, Job, Move, Name, Pod, PodSpec, QueuePolicy};

impl Hold {
    pub(crate) fn for_move(&self) -> Option<&Move> {
        if let HoldPurpose::Move(moved) = &self.purpose { Some(moved) } else { None }
    }

    /// Those that the held room counts in.
    fn dimensions(&self, model: &Model) -> Dimensions {
        let nodes = self.room.iter().filter_map(|(name, _)| model.nodes.id(name));
        nodes.fold(model.tree.unlabelled, |all, node| all | model.tree.on_node(node))
    }
}

impl Move {
    fn queue_of(&self, model: &Model, job: &Job) -> QueueId {
        let of_namespace = || model.tree.resolve(&model.catalog, &job.key().namespace, &PodSpec::default(), None).0;
        model.tree.named(&self.queue).unwrap_or_else(of_namespace)
    }
}

/// What makes the pod again once it is gone, as `kind/name`. A mirror pod's node is not such a controller.
pub(crate) fn controller_of(pod: &Pod) -> Option<Name> {
    let owner = pod.spec.owners.iter().find(|it| it.controller && it.kind != "Node")?;
    Some(format!("{}/{}", owner.kind, owner.name).into())
}

/// Whether a running pod is within what its queue, or one above, deserves of something that it uses.
pub(crate) fn runs_as_owed(model: &Model, policy: &QueuePolicy, pod: PodId) -> bool {
    let (tree, slot) = (&model.tree, &model.pods[pod]);
    let (queue, requests) = (slot.membership.queue, &model.template(pod).demand.requests);
    let here = slot.node.filter(|_| queue != ROOT).map_or(Dimensions::NONE, |node| tree.on_node(node));
    let used = (tree[queue].deserving & here).filter(|index| tree.amount(requests, index) > 0);
    let is_within =
        |index: usize| tree.path(queue).any(|above| above != ROOT && tree[above].accounts[index].borrowed() <= 0);
    !used.is_empty() && (used.iter().any(is_within) || !senior_in(model, policy, pod, used).is_empty())
}

/// The holds of moved jobs other than `job`.
pub(super) fn of_others<'a>(model: &'a Model, job: &'a Job) -> impl Iterator<Item = (&'a Job, &'a Hold, &'a Move)> {
    let moves = model.holds.iter().filter_map(|(other, hold)| Some((other, hold, hold.for_move()?)));
    moves.filter(move |(other, ..)| *other != job)
}

/// Such a hold binds the job that made the move, and every other but those that could evict the moved job. `pod` is the
/// job's foremost.
pub(super) fn binding(model: &Model, config: &Config, job: &Job, pod: PodId, is_owed: bool) -> Vec<BindingHold> {
    let slot = &model.pods[pod];
    let binding = |(other, hold, moved): (&Job, &Hold, &Move)| {
        let queue = moved.queue_of(model, other);
        let outranks = slot.record.priority > moved.priority && [slot.membership.queue, ROOT].contains(&queue);
        let could_evict = (outranks || (is_owed && !moved.is_owed)) && may_preempt(model, config, pod);
        let has_moved_it = model.evictions.get(other).is_some_and(|past| past.by.contains(job));
        (has_moved_it || !could_evict).then(|| BindingHold {
            job: other.clone(),
            hold: Arc::new(hold.clone()),
            queue,
            dimensions: hold.dimensions(model),
            is_lendable: false,
            is_particular: has_moved_it,
        })
    };
    of_others(model, job).filter_map(binding).collect()
}

/// What the queue's other jobs will use again once they are back.
pub(super) fn held_in(model: &Model, job: &Job, queue: QueueId, dimension: usize) -> i128 {
    let of_queue = of_others(model, job).filter(|(other, hold, moved)| {
        moved.queue_of(model, other) == queue && hold.dimensions(model).contains(dimension)
    });
    of_queue.map(|(_, hold, _)| model.tree.amount(&hold.amount, dimension)).sum()
}
