//! Pods on a node that is lost or removed: they get a time limit, and once that has passed they go elsewhere.

use super::transaction::Transaction;
use crate::model::{Model, PodId};
use crate::*;

impl Transaction<'_> {
    /// Starts or ends the time limit of the pods that the command has changed, and of those on the nodes that it has.
    pub(super) fn note_lost_nodes(&mut self) {
        let model = &self.cluster.model;
        let nodes = self.journal.objects.iter().filter(|(object, _)| object.kind == Kind::Node);
        let nodes = nodes.filter_map(|(object, _)| model.nodes.id(&object.key.name));
        let mut pods: Vec<PodId> = nodes.flat_map(|node| model.nodes.pods(node)).copied().collect();
        if !model.nodes.lost.is_empty() {
            let changed = self.journal.pods.iter().filter_map(|(key, _)| model.pods.id(key));
            pods.extend(changed.filter(|pod| model.pods[*pod].node.is_some_and(|it| model.nodes.lost.contains(it))));
        }
        let (since, timeout) = (self.context.now, self.context.config.queue().node_loss_timeout);
        let is_affected = |pod: PodId| timeout.is_some() && is_stranded(model, pod);
        pods.retain(|pod| model.pods[*pod].loss().is_some() != is_affected(*pod));
        pods.sort_unstable_by_key(|pod| model.pods[*pod].key());
        pods.dedup();
        for pod in pods {
            let timeout = timeout.filter(|_| self.cluster.model.pods[pod].loss().is_none());
            self.set_loss(pod, timeout.map(|timeout| NodeLoss { since, until: since + timeout }));
        }
    }

    fn set_loss(&mut self, pod: PodId, loss: Option<NodeLoss>) {
        let mut record = self.cluster.model.pods[pod].record.clone();
        if let PodState::Reserved(assignment) | PodState::Bound(assignment) = &mut record.state {
            assignment.loss = loss;
        }
        self.put_pod(record);
    }

    /// Takes the job's pods off the nodes that have been lost for too long. Its gang then lacks those members.
    pub(super) fn give_up_lost_nodes(&mut self, job: &Job) {
        let (pods, now) = (&self.cluster.model.pods, self.context.now);
        let due: Vec<_> =
            pods.of_job(job).filter(|pod| pods[*pod].loss_deadline().is_some_and(|it| it <= now)).collect();
        let timeout = self.context.config.queue().node_loss_timeout;
        for pod in due {
            // The timeout may have been raised or turned off meanwhile.
            let loss = self.cluster.model.pods[pod].loss().zip(timeout);
            match loss.map(|(loss, timeout)| NodeLoss { until: loss.since + timeout, ..loss }) {
                Some(loss) if loss.until <= now => self.take_off_lost_node(pod),
                later => self.set_loss(pod, later),
            }
        }
    }

    fn take_off_lost_node(&mut self, pod: PodId) {
        let model = &self.cluster.model;
        let (record, is_leaving) = (model.pods[pod].record.clone(), model.pods[pod].is_leaving());
        let Some(Assignment { node, loss: Some(loss), .. }) = record.state.placement().cloned() else { return };
        let how = if model.nodes.known(&node).is_some() { "lost" } else { "gone" };
        let message = format!("The node {node} has been {how} for {} s.", self.context.now.since(loss.since).as_secs());
        // Kubernetes cannot bind a pod twice, so its controller must make another.
        if !record.pod.uid.is_empty() && matches!(record.state, PodState::Bound(_)) {
            return self.evict(pod, Reason::NodeLost, message.into(), None);
        }
        let decision = self.record(Decision::about(&record, Outcome::Released, Reason::NodeLost).saying(message));
        if is_leaving && !record.after_eviction.returns() {
            self.forget_pod(&record.pod.key);
        } else {
            self.wait_again(record, Some(decision), Some(node));
        }
    }
}

/// A lone pod that someone else placed is theirs to move.
fn is_stranded(model: &Model, pod: PodId) -> bool {
    let (slot, nodes) = (&model.pods[pod], &model.nodes);
    let Some(node) = slot.node.filter(|_| slot.record.state.placement().is_some()) else { return false };
    let is_lost = nodes.lost.contains(node) && !slot.record.pod.spec.stays_on_lost_node;
    (is_lost || !nodes.present.contains(node))
        && (slot.record.decision.is_some() || model.group_of(&slot.job()).is_some())
}

/// A lost node that has cost the gang a member.
pub(super) fn node_lost_by<'a>(model: &'a Model, job: &Job) -> Option<&'a Name> {
    model.pods.of_job(job).map(|pod| &model.pods[pod]).find_map(|pod| match &pod.record.state {
        PodState::Bound(Assignment { node, loss: Some(_), .. }) if pod.is_leaving() => Some(node),
        state => state.waiting()?.lost_node.as_ref(),
    })
}
