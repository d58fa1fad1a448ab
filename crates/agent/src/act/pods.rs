//! Tells a pod's owner why it has no node.

use berth_proto::v1::{Pod, Reason};
use futures::{StreamExt, stream};
use serde_json::json;
use tracing::warn;

use super::conditions::Condition;
use crate::Agent;
use crate::kubernetes::{CONCURRENCY, Event, Failure};
use crate::mirror::Object;

#[derive(Default)]
pub(super) struct Explainer {
    /// What the pods that waited at the last pass have.
    recorded: Option<Event>,
}

impl Explainer {
    pub(super) async fn pass(&mut self, agent: &Agent, waiting: &[Pod]) {
        let event = Event::failed_scheduling(agent.options.event_period);
        // Nobody knows what an earlier session has recorded, and a repeat within its period adds nothing.
        let repeat = Some(event).filter(|event| self.recorded.replace(*event) != Some(*event));
        // Half of the requests in flight are left for binding.
        stream::iter(waiting).for_each_concurrent(CONCURRENCY / 2, |pod| explain(agent, pod, repeat)).await;
    }
}

async fn explain(agent: &Agent, pod: &Pod, repeat: Option<Event>) {
    let Some(object) = agent.mirror.pod(pod).filter(|object| object.awaits_binding()) else { return };
    let message = match (pod.reason(), pod.nominated_node.as_str()) {
        // The API server has given it the reason SchedulingGated.
        (Reason::Gated, _) => return,
        (_, "") if pod.message.is_empty() => return,
        (_, "") => pod.message.clone(),
        (_, node) => format!("Waiting for preempted pods to leave {node}."),
    };
    if let Some(event) = repeat {
        agent.kubernetes.record(&object, event, &message).await;
    }
    mark_unscheduled(agent, &object, "Unschedulable", &message, &pod.nominated_node).await;
}

/// Does nothing if the pod has changed since the mirror saw it, so this can never land after a bind.
pub(super) async fn mark_unscheduled(agent: &Agent, pod: &Object, reason: &str, message: &str, nominated_node: &str) {
    let Some(own) = &pod.own else { return };
    if own.refusal.as_deref() == Some(message) && own.nominated_node == nominated_node {
        return;
    }
    let condition = Condition { kind: "PodScheduled", is_true: false, reason, message };
    let status = json!({
        "conditions": condition.merged_into(&pod.tree()["status"]),
        "nominatedNodeName": Some(nominated_node).filter(|node| !node.is_empty()),
    });
    // The event goes first: after a crash between the two, the missing condition brings the agent back here.
    agent.kubernetes.record(pod, Event::failed_scheduling(agent.options.event_period), message).await;
    match agent.kubernetes.patch_status(pod, status).await {
        Ok(_) | Err(Failure::Outdated(_)) => {}
        Err(error) => warn!(pod = %pod.key, %error, "cannot set the PodScheduled condition"),
    }
}
