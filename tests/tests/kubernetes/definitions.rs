//! Other projects' CRDs, as far as Berth uses them. Each field has the type, limits and rules of the project's own
//! definition, and a kind has a status subresource only if it has one there.

use serde_json::{Value, json};

use crate::scenario::Scenario;

pub(crate) const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";
pub(crate) const KUEUE: &str = "kueue.x-k8s.io/v1beta2";
pub(crate) const AUTOSCALER: &str = "autoscaling.x-k8s.io/v1";

impl Scenario {
    pub(crate) fn define(&self, definitions: impl berth_tests::Objects) {
        self.apply(definitions);
        self.kubectl("wait crd --all --for=condition=Established");
    }

    pub(crate) fn undefine(&self) {
        self.kubectl("delete crd -l scenario=foreign");
    }
}

fn definition(api: &str, kind: &str, scope: &str, schema: Value, subresources: Value) -> Value {
    let ((group, name), plural) = (api.split_once('/').unwrap(), kind.to_lowercase() + "s");
    let version = json!({"name": name, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema},
        "subresources": subresources});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "labels": {"scenario": "foreign"}},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

fn anything() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn text() -> Value {
    json!({"type": "string"})
}

fn count() -> Value {
    json!({"type": "integer", "format": "int32"})
}

fn amounts() -> Value {
    json!({"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": true}})
}

/// A list whose items are merged by `key`.
fn keyed(key: &str, required: &[&str], properties: Value) -> Value {
    let items = json!({"type": "object", "properties": properties, "required": required});
    json!({"type": "array", "items": items, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]})
}

/// Of a kind that Berth only reads.
pub(crate) fn read_only(api: &str, kind: &str, scope: &str) -> Value {
    definition(api, kind, scope, anything(), json!({"status": {}}))
}

pub(crate) fn volcano_pod_group() -> Value {
    let spec = json!({
        "minMember": count(),
        "minResources": amounts(),
        "minTaskMember": {"type": "object", "additionalProperties": count()},
        "queue": {"type": "string", "default": "default"},
    });
    let status = json!({"phase": text(), "running": count(), "succeeded": count(), "failed": count()});
    definition(
        VOLCANO,
        "PodGroup",
        "Namespaced",
        object(json!({"spec": object(spec), "status": object(status)})),
        json!({}),
    )
}

pub(crate) fn volcano_queue() -> Value {
    let schema =
        object(json!({"spec": anything(), "status": object(json!({"state": text(), "allocated": amounts()}))}));
    definition(VOLCANO, "Queue", "Cluster", schema, json!({"status": {}}))
}

pub(crate) fn kueue_workload() -> Value {
    let name = json!({"type": "string", "maxLength": 256});
    let mut status = object(json!({
        "admission": {"type": "object", "properties": {"clusterQueue": text()}, "required": ["clusterQueue"]},
        "conditions": keyed("type", &["type", "status"], json!({"type": text(), "status": text()})),
        "admissionChecks": keyed("name", &["name", "state"], json!({"name": text(), "state": text()})),
        "clusterName": name,
        "nominatedClusterNames": {"type": "array", "items": name, "maxItems": 10, "x-kubernetes-list-type": "atomic"},
    }));
    status["x-kubernetes-validations"] = json!([{"rule": "!(has(self.clusterName) && has(self.nominatedClusterNames) && size(self.nominatedClusterNames) > 0)"}]);
    definition(
        KUEUE,
        "Workload",
        "Namespaced",
        object(json!({"spec": anything(), "status": status})),
        json!({"status": {}}),
    )
}

pub(crate) fn provisioning_request() -> Value {
    let reference = object(json!({"name": {"type": "string", "maxLength": 253}}));
    let set = json!({"type": "object", "required": ["count", "podTemplateRef"],
        "properties": {"count": {"type": "integer", "minimum": 1}, "podTemplateRef": reference}});
    let spec = json!({"type": "object", "required": ["podSets", "provisioningClassName"], "properties": {
        "podSets": {"type": "array", "items": set, "minItems": 1, "maxItems": 32},
        "provisioningClassName": {"type": "string", "maxLength": 253},
    }});
    let schema = object(json!({"spec": spec, "status": anything()}));
    definition(AUTOSCALER, "ProvisioningRequest", "Namespaced", schema, json!({"status": {}}))
}
