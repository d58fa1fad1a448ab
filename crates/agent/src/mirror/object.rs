//! One object as Berth gets it, beside the few facts that the agent itself acts on.

use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{ApiResource, DynamicObject};
use serde_json::Value;

use super::devices::{Claim, Class, Pool, Slice};
use super::json::{items, text};
use super::sources::{COSCHEDULING, DEVICE_CLASS, POD, RESOURCE_CLAIM, SLICE};
use crate::Options;
use crate::kubernetes::FIELD_MANAGER;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    /// Empty for a cluster-scoped object.
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Key {
    pub(crate) fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// From Berth's `namespace/name`.
    pub(crate) fn parse(text: &str) -> Self {
        let (namespace, name) = text.split_once('/').unwrap_or(("", text));
        Self::new(namespace, name)
    }

    pub(crate) fn of(object: &DynamicObject) -> Self {
        let metadata = &object.metadata;
        Self::new(metadata.namespace.as_deref().unwrap_or_default(), metadata.name.as_deref().unwrap_or_default())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Object {
    pub(crate) resource: Arc<ApiResource>,
    pub(crate) key: Key,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    /// Text takes a fraction of a parsed tree's memory. It has no resourceVersion, so equal text means no change.
    pub(crate) json: String,
    pub(crate) terminating: bool,
    /// It is a pod that has succeeded or failed.
    pub(crate) finished: bool,
    /// The agent has written to it at some time.
    pub(crate) written: bool,
    /// Set for a pod with one of the agent's scheduler names.
    pub(crate) own: Option<OwnPod>,
    details: Option<Box<Details>>,
}

#[derive(Debug)]
enum Details {
    Class(Class),
    Slice(Slice),
    Claim(Claim),
}

#[derive(Debug)]
pub(crate) struct OwnPod {
    pub(crate) bound: bool,
    pub(crate) has_claims: bool,
    pub(crate) group: Option<String>,
    pub(crate) nominated_node: String,
    /// The message of its PodScheduled condition, while that is false.
    pub(crate) refusal: Option<String>,
}

impl Object {
    /// `None` for a pod without a node that is another scheduler's or is being deleted: it takes no room, and Berth
    /// must not place it.
    pub(crate) fn read(resource: &Arc<ApiResource>, mut raw: DynamicObject, options: &Options) -> Option<Self> {
        let key = Key::of(&raw);
        let uid = raw.metadata.uid.clone().unwrap_or_default();
        let resource_version = raw.metadata.resource_version.take().unwrap_or_default();
        let terminating = raw.metadata.deletion_timestamp.is_some();
        let mut managers = raw.metadata.managed_fields.take().into_iter().flatten();
        let written = managers.any(|entry| entry.manager.as_deref() == Some(FIELD_MANAGER));

        let mut tree = raw.data;
        tree.as_object_mut()?.extend([
            ("apiVersion".into(), resource.api_version.as_str().into()),
            ("kind".into(), resource.kind.as_str().into()),
            ("metadata".into(), serde_json::to_value(raw.metadata).ok()?),
        ]);
        // Read first, because a driver's configuration must reach the allocation whole.
        let details = match resource.kind.as_str() {
            DEVICE_CLASS => Some(Details::Class(Class::read(&tree)).into()),
            SLICE => Some(Details::Slice(Slice::read(&tree)).into()),
            RESOURCE_CLAIM => Some(Details::Claim(Claim::read(&tree)).into()),
            _ => None,
        };
        strip(&mut tree);

        let mut own = None;
        if resource.kind == POD {
            let bound = !text(&tree["spec"]["nodeName"]).is_empty();
            let is_own = options.scheduler_names.iter().any(|name| tree["spec"]["schedulerName"] == name.as_str());
            if !bound && (terminating || !is_own) {
                return None;
            }
            if is_own {
                own = Some(OwnPod::read(&tree, bound));
                if let Some(profile) = &options.profile {
                    tree["spec"]["schedulerName"] = profile.as_str().into();
                }
            }
        }
        let finished = resource.kind == POD && ["Succeeded", "Failed"].contains(&text(&tree["status"]["phase"]));
        let (resource, json) = (resource.clone(), tree.to_string());
        Some(Self { resource, key, uid, resource_version, json, terminating, finished, written, own, details })
    }

    pub(crate) fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.resource.api_version.clone()),
            kind: Some(self.resource.kind.clone()),
            namespace: Some(self.key.namespace.clone()),
            name: Some(self.key.name.clone()),
            uid: Some(self.uid.clone()),
            ..Default::default()
        }
    }

    pub(crate) fn tree(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    /// Whether it is a pod that waits for this agent to bind it.
    pub(crate) fn awaits_binding(&self) -> bool {
        self.own.as_ref().is_some_and(|pod| !pod.bound)
    }

    pub(crate) fn class(&self) -> Option<&Class> {
        if let Details::Class(class) = self.details.as_deref()? { Some(class) } else { None }
    }

    pub(crate) fn slice(&self) -> Option<&Slice> {
        if let Details::Slice(slice) = self.details.as_deref()? { Some(slice) } else { None }
    }

    pub(crate) fn claim(&self) -> Option<&Claim> {
        if let Details::Claim(claim) = self.details.as_deref()? { Some(claim) } else { None }
    }

    /// The pool that a slice is part of, or those that a claim has devices of.
    pub(super) fn pools(&self) -> impl Iterator<Item = &Pool> {
        let results = self.claim().and_then(|claim| claim.results.as_ref()).into_iter().flatten();
        results.map(|result| &result.pool).chain(self.slice().map(|slice| &slice.pool))
    }
}

impl OwnPod {
    fn read(pod: &Value, bound: bool) -> Self {
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        let group = [
            &metadata["labels"][format!("{COSCHEDULING}/pod-group")],
            &metadata["labels"]["pod-group.scheduling.sigs.k8s.io"],
            &pod["spec"]["schedulingGroup"]["podGroupName"],
            &metadata["annotations"]["scheduling.k8s.io/group-name"],
            &metadata["annotations"]["scheduling.volcano.sh/group-name"],
        ];
        let refusal = items(&status["conditions"]).find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
        Self {
            bound,
            has_claims: pod["spec"]["resourceClaims"].is_array(),
            group: group.into_iter().find_map(Value::as_str).map(str::to_owned),
            nominated_node: text(&status["nominatedNodeName"]).into(),
            refusal: refusal.map(|condition| text(&condition["message"]).into()),
        }
    }
}

/// Removes what may contain secrets, at any depth, since controllers carry pod templates.
pub(crate) fn strip(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.remove("kubectl.kubernetes.io/last-applied-configuration");
            if let Some(Value::Array(variables)) = fields.get_mut("env") {
                for variable in variables.iter_mut().filter_map(Value::as_object_mut) {
                    variable.remove("value");
                }
            }
            fields.values_mut().for_each(strip);
        }
        Value::Array(items) => items.iter_mut().for_each(strip),
        _ => {}
    }
}
