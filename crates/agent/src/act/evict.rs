//! Deletes the pods that Berth has evicted.

use std::collections::HashMap;

use berth_proto::v1::Pod;
use futures::future::join_all;
use serde_json::json;
use tracing::{info, warn};

use super::conditions::Condition;
use super::{Progress, Retry};
use crate::Agent;
use crate::berth::{Cause, Session};
use crate::kubernetes::{Event, Failure};
use crate::mirror::Object;

const PREEMPTION: &str = "PreemptionByScheduler";

#[derive(Default)]
pub(super) struct Evictor {
    /// By UID.
    evictions: HashMap<String, Eviction>,
}

#[derive(Default)]
struct Eviction {
    retry: Retry,
    cause: Option<Cause>,
}

impl Evictor {
    pub(super) async fn pass(&mut self, agent: &Agent, session: &Session<'_>, victims: &[Pod]) -> Progress {
        let mut before = std::mem::take(&mut self.evictions);
        let mut due = Vec::new();
        for victim in victims {
            let Some(pod) = agent.mirror.pod(victim).filter(|pod| !pod.terminating) else { continue };
            let is_new = !before.contains_key(&pod.uid);
            let Eviction { mut retry, cause } = before.remove(&pod.uid).unwrap_or_default();
            let cause = cause.or_else(|| session.take_cause(victim));
            // The list can be ahead of the watch that brings the cause, so a new victim waits one pass for it.
            if retry.is_due() && (cause.is_some() || !is_new) {
                retry.postpone();
                due.push((pod, victim));
            }
            self.evictions.insert(victim.uid.clone(), Eviction { retry, cause });
        }
        let cause = |victim: &Pod| self.evictions.get(&victim.uid)?.cause.as_ref();
        join_all(due.iter().map(|(pod, victim)| evict(agent, pod, victim, cause(victim)))).await;
        if self.evictions.is_empty() { Progress::Done } else { Progress::WorkRemains }
    }
}

/// Deletes rather than asks for an Eviction, as kube-scheduler does: Berth has weighed the disruption budgets
/// already, and a refusal now could leave a victim gang below its minimum.
async fn evict(agent: &Agent, pod: &Object, victim: &Pod, cause: Option<&Cause>) {
    let kubernetes = &agent.kubernetes;
    let by = format!("by {}; Berth's decision is {}", agent.options.scheduler_name(), victim.decision_id);
    let (event, reason, message) = match cause {
        // Berth's message is left out, since it names other namespaces' pods.
        Some(Cause::Preemption) => (Event::Preempted, PREEMPTION, format!("Preempted {by}")),
        Some(Cause::BelowMinimum(why)) => (Event::GangBelowMinimum, "GangBelowMinimum", format!("{why} Evicted {by}")),
        Some(Cause::NodeLost(why)) => (Event::NodeLost, "NodeLost", format!("{why} Evicted {by}")),
        Some(Cause::Request(why)) => (Event::StoppedOnRequest, "StoppedOnRequest", format!("{why} Evicted {by}")),
        None => (Event::Preempted, PREEMPTION, format!("Evicted {by}")),
    };
    // A Job's podFailurePolicy reads this condition to tell preemption from failure.
    let condition = Condition { kind: "DisruptionTarget", is_true: true, reason, message: &message };
    let evicted = async {
        kubernetes.patch_status(pod, json!({"conditions": condition.merged_into(&pod.tree()["status"])})).await?;
        kubernetes.record(pod, event, &message).await;
        kubernetes.delete(pod).await
    };
    match evicted.await {
        Ok(()) => {
            agent.metrics.evictions.inc();
            info!(pod = %pod.key, decision = victim.decision_id, "evicted");
        }
        Err(Failure::Outdated(_)) => {}
        Err(error) => warn!(pod = %pod.key, %error, "cannot evict; will try again"),
    }
}
