//! Asks Kubernetes' volume controllers for the bindings that a placement chose.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use berth_proto::v1::{Pod, VolumeBinding};
use serde_json::{Value, json};

use crate::Agent;
use crate::kubernetes::Failure;
use crate::mirror::sources::{CLAIM, VOLUME};
use crate::mirror::{Key, Object, text};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

#[derive(Default)]
pub(super) struct Volumes {
    /// By decision and claim, the claim's resourceVersion when provisioning was asked for.
    requested: Mutex<HashMap<(String, String), String>>,
}

impl Volumes {
    /// Takes the next step for each of the pod's claims, and names one that is not bound yet.
    pub(super) async fn bind<'a>(&self, agent: &Agent, pod: &'a Pod) -> Result<Option<&'a str>, Failure> {
        let namespace = Key::parse(&pod.pod).namespace;
        let mut unbound = None;
        for VolumeBinding { claim: name, volume } in &pod.volumes {
            let claim = agent.mirror.get(CLAIM, &Key::new(&namespace, name)).filter(|claim| !claim.terminating);
            let claim = claim.ok_or_else(|| Failure::Refused(format!("claim {name} was deleted")))?;
            let tree = claim.tree();
            let bound_to = text(&tree["spec"]["volumeName"]);
            let annotations = &tree["metadata"]["annotations"];
            if !bound_to.is_empty() {
                let as_placed =
                    if volume.is_empty() { annotations[SELECTED_NODE] == pod.node } else { bound_to == volume };
                if !as_placed {
                    return Err(Failure::Refused(format!("claim {name} was bound to {bound_to} meanwhile")));
                }
                if annotations[BIND_COMPLETED].is_string() {
                    continue;
                }
            } else if volume.is_empty() {
                self.provision(agent, pod, &claim, annotations).await?;
            } else {
                reserve(agent, volume, &claim).await?;
            }
            unbound = Some(name.as_str());
        }
        Ok(unbound)
    }

    pub(super) fn forget_all_but(&self, reserved: &[Pod]) {
        let current: HashSet<_> = reserved.iter().map(|pod| &pod.decision_id).collect();
        self.requested().retain(|(decision, _), _| current.contains(decision));
    }

    async fn provision(&self, agent: &Agent, pod: &Pod, claim: &Object, annotations: &Value) -> Result<(), Failure> {
        let name = &claim.key.name;
        let request = (pod.decision_id.clone(), name.clone());
        let requested_at = self.requested().get(&request).cloned();
        match (annotations[SELECTED_NODE].as_str(), requested_at) {
            (Some(node), _) if node == pod.node => Ok(()),
            (Some(node), _) => Err(Failure::Refused(format!("claim {name} is being provisioned for node {node}"))),
            (None, Some(version)) if version == claim.resource_version => Ok(()),
            // A provisioner removes the annotation to ask for another node.
            (None, Some(_)) => Err(Failure::Refused(format!("claim {name} cannot be provisioned for this node"))),
            (None, None) => {
                agent.kubernetes.patch(claim, json!({"metadata": {"annotations": {SELECTED_NODE: pod.node}}})).await?;
                self.requested().insert(request, claim.resource_version.clone());
                Ok(())
            }
        }
    }

    fn requested(&self) -> MutexGuard<'_, HashMap<(String, String), String>> {
        self.requested.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Points the volume at the claim. The volume controller then completes the binding.
async fn reserve(agent: &Agent, name: &str, claim: &Object) -> Result<(), Failure> {
    let volume = agent.mirror.get(VOLUME, &Key::new("", name));
    let volume = volume.ok_or_else(|| Failure::Refused(format!("volume {name} was deleted")))?;
    let tree = volume.tree();
    let claim_ref = &tree["spec"]["claimRef"];
    if claim_ref.is_null() {
        let annotations = json!({BOUND_BY_CONTROLLER: "yes"});
        let patch = json!({"metadata": {"annotations": annotations}, "spec": {"claimRef": claim.reference()}});
        return agent.kubernetes.patch(&volume, patch).await.map(drop);
    }
    let same_name = Key::new(text(&claim_ref["namespace"]), text(&claim_ref["name"])) == claim.key;
    if same_name && ["", &claim.uid].contains(&text(&claim_ref["uid"])) {
        Ok(())
    } else {
        Err(Failure::Refused(format!("volume {name} was taken by another claim")))
    }
}
