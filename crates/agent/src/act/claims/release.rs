//! Takes a pod that was not bound out of its claims.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use berth_proto::v1::{Pod, PodState, Reason};
use futures::future::join_all;
use serde_json::json;
use tokio::time::Instant;
use tracing::{info, warn};

use super::ledger::{set_finalizer, write_status};
use super::{Obstacle, entries, extended};
use crate::Agent;
use crate::act::{Progress, RETRY_PERIOD, Retry};
use crate::mirror::devices::Claim;
use crate::mirror::sources::{POD, RESOURCE_CLAIM};
use crate::mirror::{Key, Object, items};

/// Releases the claims of pods that lost their reservation, whether Berth took it back or the agent was stopped while
/// giving it back. It must not run beside a bind.
#[derive(Default)]
pub(crate) struct Sweeper {
    last: Option<Instant>,
    /// By the pod's UID.
    retries: HashMap<String, Retry>,
}

impl Sweeper {
    pub(crate) async fn pass(&mut self, agent: &Agent, reserved: &[Pod]) -> Progress {
        agent.ledger.forget_mirrored(&agent.mirror);
        // It reads every claim, which is too much for each pass of a burst.
        if self.last.is_some_and(|last| last.elapsed() < RETRY_PERIOD) {
            return Progress::WorkRemains;
        }
        self.last = Some(Instant::now());
        let mut pods = unbound_consumers(agent);
        reserved.iter().for_each(|pod| drop(pods.remove(&pod.uid)));
        self.retries.retain(|uid, _| pods.contains_key(uid));
        let mut due = Vec::new();
        for (uid, pod) in &pods {
            let retry = self.retries.entry(uid.clone()).or_default();
            if retry.is_due() {
                retry.postpone();
                due.push(release(agent, pod));
            }
        }
        join_all(due).await;
        if pods.is_empty() { Progress::Done } else { Progress::WorkRemains }
    }
}

/// By UID, the agent's pods without a node that a claim is reserved for, or was made for by the agent.
fn unbound_consumers(agent: &Agent) -> HashMap<String, Arc<Object>> {
    let mut pods = HashMap::new();
    for object in agent.mirror.all(RESOURCE_CLAIM, |_| true) {
        for consumer in object.claim().into_iter().flat_map(|it| it.consumers.iter().chain(&it.extended_for)) {
            let pod = agent.mirror.get(POD, &Key::new(&object.key.namespace, &consumer.name));
            let pod = pod.filter(|pod| pod.uid == consumer.uid && pod.awaits_binding());
            pods.extend(pod.map(|pod| (pod.uid.clone(), pod)));
        }
    }
    pods
}

/// Gives the claims that it changed. What fails here, the [`Sweeper`] repeats.
pub(crate) async fn release(agent: &Agent, pod: &Object) -> Vec<Key> {
    let mut changed = Vec::new();
    if let Err(Obstacle::Failed(error)) = try_release(agent, pod, &mut changed).await {
        warn!(pod = %pod.key, %error, "cannot release its claims; will try again");
    }
    changed
}

async fn try_release(agent: &Agent, pod: &Object, changed: &mut Vec<Key>) -> Result<(), Obstacle> {
    let (tree, special) = (pod.tree(), extended::key(pod));
    let named = entries(&tree).filter_map(|entry| Some(Key::new(&pod.key.namespace, entry.claim?)));
    let is_special = |claim: &Object| claim.key == special && extended::is_for(claim, pod);
    let is_begun = |claim: &Claim| claim.is_reserved_for(&pod.uid) || (claim.has_finalizer && claim.results.is_none());
    let is_held = |it: &Arc<Object>| is_special(it) || it.claim().is_some_and(is_begun);
    let held = |key: &Key| agent.ledger.claim(&agent.mirror, key).filter(is_held);
    let keys: Vec<_> = named.chain([special.clone()]).filter(|key| held(key).is_some()).collect();
    if keys.is_empty() && tree["status"][extended::STATUS].is_null() {
        return Ok(());
    }
    // The mirror may not show a bind yet, and a pod that has its node must keep its devices.
    let live = Object::read(&pod.resource, agent.kubernetes.get(pod).await?, &agent.options);
    let Some(live) = live.filter(|live| live.uid == pod.uid && live.awaits_binding()) else { return Ok(()) };
    if !live.tree()["status"][extended::STATUS].is_null() {
        agent.kubernetes.patch_status(&live, json!({extended::STATUS: null})).await?;
    }
    for key in keys {
        let _turn = agent.ledger.lock(&key).await;
        let Some(claim) = held(&key) else { continue };
        let tree = claim.tree();
        let others: Vec<_> = items(&tree["status"]["reservedFor"]).filter(|it| it["uid"] != pod.uid).collect();
        // Without the finalizer no scheduler allocated it, and the claim controller would leave it allocated too.
        if others.is_empty() && claim.claim().is_some_and(|claim| claim.has_finalizer) {
            deallocate(agent, &claim).await?;
        } else {
            write_status(agent, &claim, json!({"reservedFor": others}), &[]).await?;
        }
        // Its spec cannot change, and another node may need another.
        if is_special(&claim) {
            agent.kubernetes.delete(&claim).await?;
        }
        info!(pod = %pod.key, claim = key.name, "released");
        changed.push(key.clone());
    }
    Ok(())
}

/// Deallocates a claim that nobody uses, if it confines to some nodes a pod that Berth cannot place. One for each pod
/// at a time, as kube-scheduler does, since that may be enough.
pub(crate) async fn deallocate_unusable(agent: &Agent, waiting: &[Pod]) {
    let confines = |it: &Object| it.claim().is_some_and(|it| it.node_selector.is_some() && it.consumers.is_empty());
    let mut idle: HashSet<_> = agent.mirror.all(RESOURCE_CLAIM, confines).iter().map(|it| it.key.clone()).collect();
    if idle.is_empty() {
        return;
    }
    let fits_nowhere = |pod: &&Pod| {
        pod.state() == PodState::Queued
            && matches!(pod.reason(), Reason::NoFit | Reason::GangCannotFit | Reason::SearchGaveUp)
    };
    let pods = waiting.iter().filter(fits_nowhere).filter_map(|pod| agent.mirror.pod(pod));
    for pod in pods.filter(|pod| pod.own.as_ref().is_some_and(|own| own.has_claims)) {
        let tree = pod.tree();
        let key = entries(&tree).find_map(|entry| idle.take(&Key::new(&pod.key.namespace, entry.claim?)));
        let Some(key) = key else { continue };
        let _turn = agent.ledger.lock(&key).await;
        let Some(claim) = agent.ledger.claim(&agent.mirror, &key).filter(|claim| confines(claim)) else { continue };
        match deallocate(agent, &claim).await {
            Ok(()) => info!(pod = %pod.key, claim = key.name, "deallocated, so that the pod may go elsewhere"),
            Err(Obstacle::Pending(_)) => {}
            Err(Obstacle::Failed(error)) => warn!(claim = %key, %error, "cannot deallocate; will try again"),
        }
    }
}

async fn deallocate(agent: &Agent, claim: &Arc<Object>) -> Result<(), Obstacle> {
    let cleared = json!({"allocation": null, "reservedFor": null, "devices": null});
    let claim = write_status(agent, claim, cleared, &[]).await?;
    if claim.claim().is_some_and(|claim| claim.has_finalizer) {
        set_finalizer(agent, &claim, false).await?;
    }
    Ok(())
}
