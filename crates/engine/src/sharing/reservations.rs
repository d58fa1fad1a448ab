//! Whom an advance reservation keeps out, and when.

use std::time::Duration;

use crate::model::{Booked, Model, NodeId, PodId, PodSlot, Protection};
use crate::{Name, Time};

/// A DaemonSet's pods and static pods belong to their node, as they do in a drain.
pub(crate) fn belongs_to_node(pod: &PodSlot) -> bool {
    pod.record.pod.spec.owners.iter().any(|owner| owner.kind == "DaemonSet" || owner.kind == "Node")
}

/// A pod that has no placement would start now.
fn start(pod: &PodSlot, now: Time) -> Time {
    if pod.record.state.placement().is_some() { pod.start() } else { now }
}

impl Booked {
    pub(crate) fn admits(&self, model: &Model, pod: &PodSlot) -> bool {
        self.queues.iter().any(|queue| model.tree.is_within(pod.membership.queue, *queue))
    }

    /// Whether the pod's declared end comes before the room is needed. It may have passed already.
    pub(crate) fn follows(&self, pod: &PodSlot, now: Time) -> bool {
        let end = pod.record.pod.spec.run_seconds.map(|seconds| start(pod, now) + Duration::from_secs(seconds));
        end.is_some_and(|end| end <= self.start.max(now))
    }

    /// Whether the pod may be evicted by the time that the room is drained.
    pub(crate) fn may_evict(&self, model: &Model, pod: &PodSlot, now: Time) -> bool {
        let min_run = model.tree[pod.membership.queue].min_run;
        pod.membership.protection == Protection::None
            && (min_run.is_zero() || start(pod, now) + min_run <= self.drain_start.max(now))
    }

    /// Whether a pod on its nodes would still be there at the start, with no drain to come that could evict it.
    pub(crate) fn is_met_by(&self, model: &Model, pod: &PodSlot, now: Time) -> bool {
        now >= self.start || !(self.follows(pod, now) || (now < self.drain_start && self.may_evict(model, pod, now)))
    }

    /// The other work on a node, which is not leaving it.
    pub(crate) fn outsiders<'a>(&'a self, model: &'a Model, node: NodeId) -> impl Iterator<Item = PodId> + 'a {
        work_on(model, node).filter(move |pod| !self.admits(model, &model.pods[*pod]))
    }

    /// Whether nothing that Berth may do would have the pod gone by the start.
    pub(crate) fn is_blocked_by(&self, model: &Model, pod: &PodSlot, now: Time) -> bool {
        !pod.is_nominated() && !self.follows(pod, now) && !self.may_evict(model, pod, now)
    }
}

pub(crate) fn work_on(model: &Model, node: NodeId) -> impl Iterator<Item = PodId> + Clone {
    let is_work = |pod: &PodSlot| !pod.is_leaving() && !belongs_to_node(pod);
    model.nodes.pods(node).iter().copied().filter(move |pod| is_work(&model.pods[*pod]))
}

/// Those of `bookings` that have room on the node at this time. One that has ended counts until it is removed.
pub(crate) fn in_force<'a>(
    bookings: impl Iterator<Item = &'a Booked>,
    node: NodeId,
    time: Time,
    now: Time,
) -> Vec<&'a Booked> {
    let time = time.max(now);
    bookings.filter(|it| it.nodes.contains(node) && it.start <= time && (time < it.end || time == now)).collect()
}

/// How much of a node these bookings and pods take together. A pod counts within a booking that admits it.
pub(crate) fn taken(
    model: &Model,
    node: NodeId,
    resource: &Name,
    bookings: &[&Booked],
    pods: impl Iterator<Item = PodId>,
) -> i128 {
    let mut idle: Vec<i128> = bookings.iter().map(|booked| booked.amount_on(model, node, resource).into()).collect();
    let mut total = idle.iter().sum();
    for pod in pods {
        let mut request = i128::from(model.template(pod).demand.requests.amount(resource));
        for (_, idle) in bookings.iter().zip(&mut idle).filter(|(booked, _)| booked.admits(model, &model.pods[pod])) {
            let covered = request.min(*idle);
            (*idle, request) = (*idle - covered, request - covered);
        }
        total += request;
    }
    total
}
