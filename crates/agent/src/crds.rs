//! Definitions of Berth's Queue, and of the `scheduling.x-k8s.io` resources for clusters that have none.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, CustomResourceExt};
use schemars::transform::transform_subschemas;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[expect(clippy::duplicated_attributes, reason = "two columns have the same type")]
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "scheduling.x-k8s.io", version = "v1alpha1", kind = "PodGroup", shortname = "pg", namespaced)]
#[kube(doc = "Pods that start together or not at all. A pod joins by the label scheduling.x-k8s.io/pod-group.")]
#[kube(status = "PodGroupStatus")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "MinMember", type_ = "integer", json_path = ".spec.minMember"))]
#[kube(printcolumn(name = "Running", type_ = "integer", json_path = ".status.running"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.minMember) && self.minMember > 0) || (has(self.minResources) && size(self.minResources) > 0)",
    "message": "minMember must be at least 1, unless minResources is given",
}]))]
struct PodGroupSpec {
    /// The fewest members that may run.
    #[schemars(range(min = 0))]
    min_member: i32,
    /// What must be free before any member is placed.
    min_resources: BTreeMap<String, Quantity>,
    /// How long reservations wait for the minimum to be bound. Then the gang queues again.
    #[schemars(range(min = 0))]
    schedule_timeout_seconds: i32,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PodGroupStatus {
    /// Pending, Scheduling, Running, Finished or Failed.
    pub(crate) phase: String,
    pub(crate) running: u32,
    pub(crate) succeeded: u32,
    pub(crate) failed: u32,
    /// The members' owners as namespace/name, separated by commas.
    pub(crate) occupied_by: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub(crate) schedule_start_time: Option<String>,
    pub(crate) conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Condition {
    /// Timeout: nothing runs 48 hours after scheduleStartTime.
    pub(crate) r#type: String,
    pub(crate) status: String,
    pub(crate) message: String,
    pub(crate) last_transition_time: String,
}

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "scheduling.x-k8s.io", version = "v1alpha1", kind = "ElasticQuota", shortname = "eq", namespaced)]
#[kube(doc = "A namespace's guaranteed share, and the most that it may borrow up to.")]
#[kube(status = "ElasticQuotaStatus")]
struct ElasticQuotaSpec {
    /// What the namespace can always get, by reclaiming from borrowers.
    min: BTreeMap<String, Quantity>,
    /// A resource that is not named is unlimited.
    max: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
struct ElasticQuotaStatus {
    used: BTreeMap<String, Quantity>,
}

#[expect(clippy::duplicated_attributes, reason = "two columns have the same type")]
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "berth.dev", version = "v1", kind = "Queue")]
#[kube(doc = "A node of the tree by which the cluster is shared. A job joins by the label berth.dev/queue.")]
#[kube(status = "QueueStatus")]
#[kube(printcolumn(name = "Parent", type_ = "string", json_path = ".spec.parent"))]
#[kube(printcolumn(name = "Weight", type_ = "number", json_path = ".spec.weight"))]
#[kube(printcolumn(name = "Paused", type_ = "boolean", json_path = ".spec.paused"))]
#[kube(printcolumn(name = "Running", type_ = "integer", json_path = ".status.runningJobs"))]
#[kube(printcolumn(name = "Waiting", type_ = "integer", json_path = ".status.waitingJobs"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
struct QueueSpec {
    /// The queue above it.
    parent: String,
    /// Its part of what its siblings leave. The default is 1.
    #[schemars(range(min = 0, max = 1_000_000))]
    weight: f64,
    /// Their jobs join it unless they name another queue. If there are any, no other namespace may use it.
    namespaces: Vec<String>,
    resources: Vec<QueueResource>,
    budgets: Vec<QueueBudget>,
    /// The most that the queues of this name may have in all clusters together.
    fleet_limit: BTreeMap<String, Quantity>,
    /// How long its jobs run before they may be evicted. The default is its parent's.
    #[schemars(range(min = 0))]
    min_run_seconds: i32,
    /// It and the queues below it start no job.
    paused: bool,
}

/// It includes the queues below.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QueueStatus {
    pub(crate) running_jobs: u32,
    pub(crate) waiting_jobs: u32,
    /// Why it starts no job, if it does not.
    pub(crate) obstacle: String,
    pub(crate) resources: Vec<QueueResourceStatus>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QueueResourceStatus {
    pub(crate) name: String,
    pub(crate) node_labels: BTreeMap<String, String>,
    pub(crate) used: String,
    pub(crate) waiting: String,
    /// What it would have if all were shared out now.
    pub(crate) share: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
struct QueueResource {
    /// A resource that a container can ask for, or pods.
    name: String,
    /// The nodes on which the amounts count. The default is all.
    node_labels: BTreeMap<String, String>,
    /// Never lent, even when idle.
    reserved: Quantity,
    /// Lent when idle, and taken back on demand. The default is reserved.
    deserved: Quantity,
    /// Never exceeded.
    limit: Quantity,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
struct QueueBudget {
    /// A resource that a container can ask for, or pods.
    resource: String,
    /// How many hours of it the queue and those below it may use in each period.
    hours: Quantity,
    /// day, week, month, quarter or year, in UTC, or a length such as 12h.
    period: String,
    /// Wait, the default, or Borrow.
    when_spent: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Quantity(IntOrString);

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$",
        })
    }
}

/// The CustomResourceDefinitions of PodGroup, ElasticQuota and Queue, as YAML for `kubectl apply`.
pub fn crds() -> String {
    let document = |definition| {
        let mut definition = json!(definition);
        let schema = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        for_kubernetes(schema.try_into().expect("a derived definition has a schema"));
        definition.sort_all_objects();
        format!("---\n{}", serde_saphyr::to_string(&definition).expect("any JSON value can be written as YAML"))
    };
    [PodGroup::crd(), ElasticQuota::crd(), Queue::crd()].map(document).concat()
}

/// Every field is optional and none is nullable. Kubernetes has no unsigned integers.
fn for_kubernetes(schema: &mut Schema) {
    schema.remove("required");
    schema.remove("nullable");
    if schema.get("format").is_some_and(|format| format == "uint32") {
        schema.insert("format".into(), "int32".into());
    }
    transform_subschemas(&mut for_kubernetes, schema);
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_shipped_definitions_are_current() {
        let shipped = std::fs::read_to_string(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../deploy/helm/berth/crds/scheduling.yaml"
        ))
        .unwrap();
        assert!(shipped == super::crds(), "run `berth crds > deploy/helm/berth/crds/scheduling.yaml`");
    }
}
