//! What kube-scheduler does to a pod's claims before it binds the pod.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_proto::v1::Pod;
use serde_json::{Value, json};

use super::ledger::{set_finalizer, write_status};
use super::occupancy::is_abandoned;
use super::{Obstacle, allocation, entries, extended, node_selector, refused};
use crate::Agent;
use crate::mirror::devices::Allocated;
use crate::mirror::sources::{NODE, RESOURCE_CLAIMS};
use crate::mirror::{Key, Object, items, text};

/// Takes the next steps for each of the pod's claims. `Ok` once all are allocated, and reserved for it.
pub(crate) async fn reserve(agent: &Agent, pod: &Object, reservation: &Pod) -> Result<(), Obstacle> {
    let (tree, placed) = (pod.tree(), Placed { agent, pod, node: &reservation.node });
    let decided = |entry: &str| {
        let devices = reservation.devices.iter().filter(|it| !it.claim.is_empty() && it.claim_entry == entry);
        devices.map(Allocated::from).collect::<Vec<_>>()
    };
    let mut claims = BTreeMap::<_, Vec<_>>::new();
    for entry in entries(&tree) {
        let key = entry.claim.map(|name| Key::new(&pod.key.namespace, name));
        let is_ready = |claim: Arc<Object>| !entry.is_generated || is_owned_by(&claim, pod);
        let key = match key {
            Some(key) if agent.ledger.claim(&agent.mirror, &key).is_some_and(is_ready) => key,
            Some(key) if !entry.is_generated => return Err(refused(format!("claim {} was deleted", key.name))),
            _ => return Err(Obstacle::Pending(format!("no claim has been made for {}", entry.name))),
        };
        // Two entries may name one claim.
        let results = claims.entry(key).or_default();
        if results.is_empty() {
            *results = decided(entry.name);
        }
    }
    for (key, results) in &claims {
        placed.reserve(key, results).await?;
    }
    placed.serve_extended_resources(&tree, &decided("")).await
}

struct Placed<'a> {
    agent: &'a Agent,
    pod: &'a Object,
    node: &'a str,
}

impl Placed<'_> {
    /// `decided` is empty if Berth took the claim to be allocated already.
    async fn reserve(&self, key: &Key, decided: &[Allocated]) -> Result<(), Obstacle> {
        let (agent, pod, name) = (self.agent, self.pod, &key.name);
        let _turn = agent.ledger.lock(key).await;
        let object = agent.ledger.claim(&agent.mirror, key);
        let Some((object, claim)) = object.as_ref().and_then(|object| Some((object, object.claim()?))) else {
            return Err(refused(format!("claim {name} was deleted")));
        };
        if object.terminating {
            return Err(refused(format!("claim {name} is being deleted")));
        }
        let tree = object.tree();
        let others = items(&tree["status"]["reservedFor"]).filter(|it| it["uid"] != pod.uid).cloned();
        let consumers: Value =
            others.chain([json!({"resource": "pods", "name": pod.key.name, "uid": pod.uid})]).collect();

        let Some(results) = &claim.results else {
            if decided.is_empty() && !tree["spec"]["devices"]["requests"][0].is_null() {
                return Err(refused(format!("claim {name} is no longer allocated")));
            }
            let allocation = allocation::build(&agent.mirror, object, decided, self.node).map_err(refused)?;
            self.check_reach(name, allocation.get("nodeSelector"))?;
            // The write checks this again. Checking now too leaves a claim untouched while it must wait.
            agent.ledger.check_room(&agent.mirror, object, decided)?;
            let object = if claim.has_finalizer { object.clone() } else { set_finalizer(agent, object, true).await? };
            let status = json!({"allocation": allocation, "reservedFor": consumers});
            return write_status(agent, &object, status, decided).await.map(drop);
        };
        if !decided.is_empty() && sorted(decided) != sorted(results) {
            let problem = format!("claim {name} is allocated other devices than were chosen");
            return Err(if is_abandoned(&agent.mirror, object) {
                Obstacle::Pending(problem)
            } else {
                refused(problem)
            });
        }
        self.check_reach(name, claim.node_selector.as_ref())?;
        if !claim.is_reserved_for(&pod.uid) || agent.ledger.is_in_doubt(object) {
            write_status(agent, object, json!({"reservedFor": consumers}), &[]).await?;
        }
        match unmet_binding_condition(&tree["status"]) {
            Some(condition) => Err(Obstacle::Pending(format!("claim {name} lacks the binding condition {condition}"))),
            None => Ok(()),
        }
    }

    fn check_reach(&self, claim: &str, selector: Option<&Value>) -> Result<(), Obstacle> {
        let Some(selector) = selector else { return Ok(()) };
        match self.agent.mirror.get(NODE, &Key::new("", self.node)) {
            Some(node) if node_selector::selects(selector, &node.tree()) => Ok(()),
            _ => Err(refused(format!("the devices of claim {claim} cannot be used from this node"))),
        }
    }

    async fn serve_extended_resources(&self, tree: &Value, decided: &[Allocated]) -> Result<(), Obstacle> {
        let Self { agent, pod, node } = *self;
        let (key, requests) = (extended::key(pod), extended::requests(&agent.mirror, tree, node));
        let outdated = || Err(refused("its extended resources need other devices than were chosen".into()));
        match agent.ledger.claim(&agent.mirror, &key) {
            None if requests.is_empty() && decided.is_empty() && tree["status"][extended::STATUS].is_null() => Ok(()),
            None if requests.is_empty() || decided.is_empty() => outdated(),
            None => {
                agent
                    .kubernetes
                    .create(&RESOURCE_CLAIMS.at("v1"), &key.namespace, extended::claim(pod, &requests))
                    .await?;
                Err(Obstacle::Pending(format!("claim {} has not appeared", key.name)))
            }
            Some(claim) if !extended::is_for(&claim, pod) => Err(refused(format!("claim {} is not its own", key.name))),
            Some(claim) if !extended::asks_for(&claim, &requests) => outdated(),
            Some(_) => {
                self.reserve(&key, decided).await?;
                // Written even if the mirror shows it, which may be from before a release cleared it.
                let status = json!({extended::STATUS: extended::status(pod, &requests)});
                if agent.kubernetes.patch_status(pod, status).await?.data["status"][extended::STATUS].is_null() {
                    return Err(refused("the API server's feature gate DRAExtendedResource is off".into()));
                }
                Ok(())
            }
        }
    }
}

fn is_owned_by(claim: &Object, pod: &Object) -> bool {
    items(&claim.tree()["metadata"]["ownerReferences"]).any(|it| it["controller"] == true && it["uid"] == pod.uid)
}

fn sorted(results: &[Allocated]) -> Vec<&Allocated> {
    let mut results: Vec<_> = results.iter().collect();
    results.sort();
    results
}

/// Berth allocates no device that has binding conditions, but a pod may share a claim that another scheduler allocated.
fn unmet_binding_condition(status: &Value) -> Option<&str> {
    items(&status["allocation"]["devices"]["results"]).find_map(|result| {
        let is_same = |it: &&Value| ["driver", "pool", "device"].iter().all(|field| it[field] == result[field]);
        let reported = || items(&status["devices"]).filter(is_same).flat_map(|it| items(&it["conditions"]));
        let is_met = |condition: &str| reported().any(|it| it["type"] == condition && it["status"] == "True");
        items(&result["bindingConditions"]).map(text).find(|condition| !is_met(condition))
    })
}
