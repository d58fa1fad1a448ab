//! Asks the cluster autoscaler for all of a waiting gang at once, by a ProvisioningRequest.
//!
//! A request's name says what it asks for, so each pass compares the requests that exist with those that should.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use berth_proto::v1::{Pod, PodGroup, Reason};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::PodTemplate;
use kube::ResourceExt;
use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, ListParams};
use serde_json::{Value, json};
use tracing::{info, warn};

use crate::Agent;
use crate::kubernetes::Failure;
use crate::mirror::sources::Source;
use crate::mirror::{Key, Object, items, text};

const REQUESTS: Source =
    Source::optional("autoscaling.x-k8s.io", "ProvisioningRequest", "provisioningrequests", &["v1"]);
/// Tells this agent's requests from those of others.
const OWNER_LABEL: &str = "berth.dev/agent";
/// With these, the autoscaler does not also add nodes for the pod by itself.
const CONSUMES: &str = "autoscaling.x-k8s.io/consume-provisioning-request";
const CLASS: &str = "autoscaling.x-k8s.io/provisioning-class-name";
const MOST_POD_SETS: usize = 32;
/// How long a request that has failed or lapsed stays, before it is made again.
const REST: SignedDuration = SignedDuration::from_mins(5);

/// A gang's waiting members, by what they ask of a node.
type PodSets = Vec<Vec<Arc<Object>>>;

#[derive(Default)]
pub(super) struct Provisioner {
    /// So that a lasting failure is logged once.
    last_failure: String,
}

impl Provisioner {
    pub(super) async fn pass(&mut self, agent: &Agent, waiting: &[Pod], groups: &[PodGroup]) {
        let Some(class) = &agent.options.provisioning_class else { return };
        let failure = reconcile(agent, class, wanted(agent, waiting, groups)).await.err().map(|it| it.to_string());
        if let Some(error) = failure.as_ref().filter(|error| **error != self.last_failure) {
            warn!(error, "cannot keep the ProvisioningRequests up to date");
        }
        self.last_failure = failure.unwrap_or_default();
    }
}

/// By the request's key.
fn wanted(agent: &Agent, waiting: &[Pod], groups: &[PodGroup]) -> HashMap<Key, PodSets> {
    let lacks_room = |group: &&PodGroup| {
        let entry = group.status.as_ref().and_then(|status| status.waiting.as_ref());
        entry.is_some_and(|it| {
            matches!(it.reason(), Reason::GangCannotFit | Reason::MinResources | Reason::SearchGaveUp)
        })
    };
    let mut gangs: HashMap<_, BTreeMap<String, Vec<_>>> =
        groups.iter().filter(lacks_room).map(|group| (&group.group, BTreeMap::new())).collect();
    for pod in waiting {
        if let Some(sets) = gangs.get_mut(&pod.group)
            && let Some(object) = agent.mirror.pod(pod).filter(|object| object.awaits_binding())
        {
            sets.entry(demand(&object.tree()["spec"]).to_string()).or_default().push(object);
        }
    }
    let request = |(group, sets): (&String, BTreeMap<String, Vec<_>>)| {
        let (group, counts) = (Key::parse(group), sets.iter().map(|(demand, pods)| (demand, pods.len())));
        let name = format!("{:.200}", group.name);
        let name = format!("{}-{:016x}", name.trim_end_matches(['.', '-']), hash((&group, counts.collect::<Vec<_>>())));
        (Key::new(&group.namespace, &name), sets.into_values().collect())
    };
    gangs.into_iter().filter(|(_, sets)| (1..=MOST_POD_SETS).contains(&sets.len())).map(request).collect()
}

fn demand(spec: &Value) -> Value {
    let containers = items(&spec["initContainers"]).chain(items(&spec["containers"]));
    let resources: Value = containers.map(|container| container["resources"].clone()).collect();
    json!([
        resources,
        spec["resources"],
        spec["resourceClaims"],
        spec["nodeSelector"],
        spec["affinity"],
        spec["tolerations"]
    ])
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

async fn reconcile(agent: &Agent, class: &str, mut wanted: HashMap<Key, PodSets>) -> Result<(), Failure> {
    let (resource, owner) =
        (REQUESTS.at("v1"), format!("{:x}", hash((&agent.cluster, agent.options.scheduler_name()))));
    let api = Api::<DynamicObject>::all_with(agent.kubernetes.client(), &resource);
    let existing =
        agent.kubernetes.send(api.list(&ListParams::default().labels(&format!("{OWNER_LABEL}={owner}")))).await?;
    // One namespace's failure must not hold up the others.
    let mut outcome = Ok(());
    for request in existing {
        outcome = outcome.and(match wanted.remove(&Key::of(&request)) {
            Some(sets) if !has_lapsed(&request) => annotate(agent, class, &request.name_any(), &sets).await,
            _ => delete(agent, &request).await,
        });
    }
    for (key, sets) in wanted {
        outcome = outcome.and(create(agent, class, &owner, &key, &sets).await);
    }
    outcome
}

fn has_lapsed(request: &DynamicObject) -> bool {
    items(&request.data["status"]["conditions"]).any(|condition| {
        let since = text(&condition["lastTransitionTime"]).parse::<Timestamp>().unwrap_or_default();
        ["Failed", "BookingExpired", "CapacityRevoked"].contains(&text(&condition["type"]))
            && condition["status"] == "True"
            && Timestamp::now().duration_since(since) >= REST
    })
}

/// Its templates come first. A member owns them all, so that Kubernetes removes what the agent does not.
async fn create(agent: &Agent, class: &str, owner: &str, key: &Key, sets: &PodSets) -> Result<(), Failure> {
    let first = &sets[0][0];
    let owners = json!([{"apiVersion": "v1", "kind": "Pod", "name": first.key.name, "uid": first.uid}]);
    let create = async |resource: &ApiResource, name: &str, field: &str, content: Value| {
        let metadata = json!({"name": name, "labels": {OWNER_LABEL: owner}, "ownerReferences": owners});
        let object =
            json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, field: content});
        unless_outdated(agent.kubernetes.create(resource, &key.namespace, object).await)
    };
    let mut pod_sets = Vec::new();
    for (index, pods) in sets.iter().enumerate() {
        let (name, pod) = (format!("{}-{index}", key.name), pods[0].tree());
        let template = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
        create(&ApiResource::erase::<PodTemplate>(&()), &name, "template", template).await?;
        pod_sets.push(json!({"podTemplateRef": {"name": name}, "count": pods.len()}));
    }
    create(&REQUESTS.at("v1"), &key.name, "spec", json!({"provisioningClassName": class, "podSets": pod_sets})).await?;
    info!(request = %key, "asked the autoscaler for a gang");
    annotate(agent, class, &key.name, sets).await
}

async fn annotate(agent: &Agent, class: &str, request: &str, sets: &PodSets) -> Result<(), Failure> {
    for pod in sets.iter().flatten().filter(|pod| pod.tree()["metadata"]["annotations"][CONSUMES] != request) {
        let patch = json!({"metadata": {"annotations": {CONSUMES: request, CLASS: class}}});
        unless_outdated(agent.kubernetes.patch(pod, patch).await)?;
    }
    Ok(())
}

/// The request goes last, since only it tells of its templates.
async fn delete(agent: &Agent, request: &DynamicObject) -> Result<(), Failure> {
    let (kubernetes, key, params) = (&agent.kubernetes, Key::of(request), DeleteParams::default());
    let templates = Api::<PodTemplate>::namespaced(kubernetes.client(), &key.namespace);
    for index in 0..items(&request.data["spec"]["podSets"]).count() {
        unless_outdated(kubernetes.send(templates.delete(&format!("{}-{index}", key.name), &params)).await)?;
    }
    let requests = Api::<DynamicObject>::namespaced_with(kubernetes.client(), &key.namespace, &REQUESTS.at("v1"));
    unless_outdated(kubernetes.send(requests.delete(&key.name, &params)).await)
}

/// What exists already, is gone or has changed is for the next pass.
fn unless_outdated<T>(result: Result<T, Failure>) -> Result<(), Failure> {
    match result {
        Ok(_) | Err(Failure::Outdated(_)) => Ok(()),
        Err(failure) => Err(failure),
    }
}
