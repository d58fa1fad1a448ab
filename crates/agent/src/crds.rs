//! Definitions of the `scheduling.x-k8s.io` resources, for clusters that have none.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use serde_json::{Value, json};

use crate::mirror::sources::COSCHEDULING;

/// Pods that start together or not at all. A pod joins by the label scheduling.x-k8s.io/pod-group.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct PodGroup {
    spec: PodGroupSpec,
    status: PodGroupStatus,
}

#[derive(JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "only its schema is used")]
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

#[derive(JsonSchema, Serialize)]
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

#[derive(JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Condition {
    /// Timeout: nothing runs 48 hours after scheduleStartTime.
    pub(crate) r#type: String,
    pub(crate) status: String,
    pub(crate) message: String,
    pub(crate) last_transition_time: String,
}

/// A namespace's guaranteed share, and the most that it may borrow up to.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct ElasticQuota {
    spec: ElasticQuotaSpec,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct ElasticQuotaSpec {
    /// What the namespace can always get, by reclaiming from borrowers.
    min: BTreeMap<String, Quantity>,
    /// A resource that is not named is unlimited.
    max: BTreeMap<String, Quantity>,
}

struct Quantity;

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

/// The CustomResourceDefinitions of PodGroup and ElasticQuota, as YAML for `kubectl apply`.
pub fn crds() -> String {
    let columns = [
        ("Phase", "string", ".status.phase"),
        ("MinMember", "integer", ".spec.minMember"),
        ("Running", "integer", ".status.running"),
        ("Age", "date", ".metadata.creationTimestamp"),
    ];
    let mut groups = definition::<PodGroup>("pg");
    let version = &mut groups["spec"]["versions"][0];
    version["subresources"] = json!({"status": {}});
    version["additionalPrinterColumns"] =
        columns.map(|(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path})).into();

    let document = |mut definition: Value| {
        definition.sort_all_objects();
        format!("---\n{}", serde_saphyr::to_string(&definition).expect("YAML can hold any JSON value"))
    };
    [groups, definition::<ElasticQuota>("eq")].map(document).concat()
}

fn definition<T: JsonSchema>(short_name: &str) -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.with_transform(for_kubernetes).into_generator().into_root_schema_for::<T>();
    schema.remove("components");
    let kind = T::schema_name();
    let plural = format!("{}s", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{COSCHEDULING}")},
        "spec": {
            "group": COSCHEDULING,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural, "shortNames": [short_name]},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

/// Every field is optional, and Kubernetes has no unsigned integers.
fn for_kubernetes(schema: &mut Schema) {
    schema.remove("required");
    if schema.get("format").is_some_and(|format| format == "uint32") {
        schema.insert("format".into(), "int32".into());
    }
    schemars::transform::transform_subschemas(&mut for_kubernetes, schema);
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
