//! Deletes the victims of preemption.

use std::collections::HashMap;

use berth_proto::v1::Pod;
use futures::future::join_all;
use serde_json::json;
use tracing::{info, warn};

use super::conditions::Condition;
use super::{Progress, Retry};
use crate::Agent;
use crate::kubernetes::{Event, Failure};
use crate::mirror::Object;

#[derive(Default)]
pub(super) struct Evictor {
    /// By UID.
    retries: HashMap<String, Retry>,
}

impl Evictor {
    pub(super) async fn pass(&mut self, agent: &Agent, victims: &[Pod]) -> Progress {
        let mut before = std::mem::take(&mut self.retries);
        let mut due = Vec::new();
        for victim in victims {
            let Some(pod) = agent.mirror.pod(victim).filter(|pod| !pod.terminating) else { continue };
            let mut retry = before.remove(&pod.uid).unwrap_or_default();
            if retry.is_due() {
                retry.postpone();
                due.push((pod, victim));
            }
            self.retries.insert(victim.uid.clone(), retry);
        }
        join_all(due.iter().map(|(pod, victim)| evict(agent, pod, victim))).await;
        if self.retries.is_empty() { Progress::Done } else { Progress::WorkRemains }
    }
}

/// Deletes rather than asks for an Eviction, as kube-scheduler does: Berth has weighed the disruption budgets
/// already, and a refusal now could leave a victim gang below its minimum.
async fn evict(agent: &Agent, pod: &Object, victim: &Pod) {
    let kubernetes = &agent.kubernetes;
    let message = format!("Preempted by {}; Berth's decision is {}", agent.options.scheduler_name, victim.decision_id);
    // A Job's podFailurePolicy reads this condition to tell preemption from failure.
    let condition =
        Condition { kind: "DisruptionTarget", is_true: true, reason: "PreemptionByScheduler", message: &message };
    let evicted = async {
        kubernetes.patch_status(pod, json!({"conditions": condition.merged_into(&pod.tree()["status"])})).await?;
        kubernetes.record(pod, Event::Preempted, &message).await;
        kubernetes.delete(pod).await
    };
    match evicted.await {
        Ok(()) => info!(pod = %pod.key, decision = victim.decision_id, "evicted"),
        Err(Failure::Outdated(_)) => {}
        Err(error) => warn!(pod = %pod.key, %error, "cannot evict; will try again"),
    }
}
