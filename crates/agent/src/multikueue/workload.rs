//! A Kueue Workload, as far as a dispatcher reads and writes it.

use std::sync::Arc;

use berth_proto::v1::Manifest;
use kube::api::{ApiResource, DynamicObject};
use serde_json::{Value, json};

use crate::mirror::{Key, fields, items, strip, text};

/// Kueue admits a Workload only if it can clear the nomination, and it can clear only what is written under this name.
pub(super) const FIELD_MANAGER: &str = "kueue-admission";

pub(super) struct Workload(pub(super) Arc<DynamicObject>);

impl Workload {
    pub(super) fn key(&self) -> Key {
        Key::of(&self.0)
    }

    pub(super) fn uid(&self) -> &str {
        self.0.metadata.uid.as_deref().unwrap_or_default()
    }

    fn status(&self) -> &Value {
        &self.0.data["status"]
    }

    fn has_condition(&self, kind: &str) -> bool {
        items(&self.status()["conditions"]).any(|it| it["type"] == kind && it["status"] == "True")
    }

    /// Whether it has quota in the manager cluster, and is not on its way out.
    pub(super) fn has_quota(&self) -> bool {
        self.has_condition("QuotaReserved")
            && !self.has_condition("Finished")
            && self.0.metadata.deletion_timestamp.is_none()
    }

    pub(super) fn has_cluster(&self) -> bool {
        !text(&self.status()["clusterName"]).is_empty()
    }

    pub(super) fn pending_checks(&self) -> impl Iterator<Item = &str> {
        items(&self.status()["admissionChecks"]).filter(|it| it["state"] == "Pending").map(|it| text(&it["name"]))
    }

    pub(super) fn nominated(&self) -> Vec<&str> {
        items(&self.status()["nominatedClusterNames"]).map(text).collect()
    }

    /// Lower goes first.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        let priority = self.0.data["spec"]["priority"].as_i64().unwrap_or(0);
        (std::cmp::Reverse(priority), self.0.metadata.creation_timestamp.clone(), self.key())
    }

    /// For Berth, without environment values.
    pub(super) fn manifest(&self, resource: &ApiResource, profile: Option<&str>) -> Manifest {
        let (Key { namespace, name }, mut spec) = (self.key(), self.0.data["spec"].clone());
        strip(&mut spec);
        let pods = spec.get_mut("podSets").and_then(Value::as_array_mut).into_iter().flatten();
        for pod in pods.filter_map(|set| set.pointer_mut("/template/spec")?.as_object_mut()) {
            // Kueue lifts them in the worker cluster.
            pod.remove("schedulingGates");
            pod.extend(profile.map(|profile| ("schedulerName".into(), profile.into())));
        }
        let metadata = json!({"namespace": namespace, "name": name});
        let object =
            json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec});
        berth_client::manifest("", object.to_string())
    }

    /// For a server-side apply, which would drop whatever else the field manager owns and does not repeat.
    pub(super) fn with_nomination(&self, resource: &ApiResource, cluster: &str) -> Value {
        let metadata = &self.0.metadata;
        let entries =
            metadata.managed_fields.iter().flatten().filter(|it| it.manager.as_deref() == Some(FIELD_MANAGER));
        let owned = entries.filter_map(|it| it.fields_v1.as_ref()).flat_map(|it| fields(&it.0["f:status"]));
        let repeated = owned
            .filter_map(|(key, _)| key.strip_prefix("f:"))
            .filter_map(|key| Some((key, self.status().get(key)?.clone())));
        let nominated = self.nominated().into_iter().chain([cluster]).collect();
        let status: Value = repeated.chain([("nominatedClusterNames", nominated)]).collect();
        let metadata = json!({"namespace": metadata.namespace, "name": metadata.name, "resourceVersion": metadata.resource_version});
        json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "status": status})
    }
}
