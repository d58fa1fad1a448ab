//! Turns Karmada's descriptions of replicas into pods, through the manifest reader, so that they are validated and
//! defaulted like any others.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::{Input, Key, Pod, PodSpec};
use berth_manifest::{Meter, pod_bytes};
use berth_proto::karmada::{
    AssumedWorkload, Component, NodeClaim, NodeSelector, NodeSelectorRequirement, Quantity, ReplicaRequirements,
    Toleration,
};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::limits;

/// One replica.
pub(crate) fn replica(requirements: &ReplicaRequirements) -> Result<Input> {
    let spec = spec("replica_requirements", requirements)?;
    let key = Key::new(namespace("replica_requirements.namespace", &requirements.namespace)?, "replica");
    Ok(Input { pods: vec![Pod { key, spec, ..Pod::default() }], ..Input::default() })
}

/// One set of components.
pub(crate) fn component_set(in_namespace: &str, components: &[Component], meter: &Meter) -> Result<Input> {
    let mut input = Input::default();
    add_components(&mut input.pods, "", in_namespace, components, meter)?;
    Ok(input)
}

pub(crate) fn assumed(workloads: &[AssumedWorkload], meter: &Meter) -> Result<Input> {
    let mut input = Input::default();
    for (index, workload) in workloads.iter().enumerate() {
        let path = format!("assumed_workloads[{index}].");
        add_components(&mut input.pods, &path, &workload.namespace, &workload.components, meter)?;
    }
    Ok(input)
}

fn add_components(
    pods: &mut Vec<Pod>,
    path: &str,
    in_namespace: &str,
    components: &[Component],
    meter: &Meter,
) -> Result<()> {
    let in_namespace = namespace(&format!("{path}namespace"), in_namespace)?;
    for (index, component) in components.iter().enumerate() {
        let path = format!("{path}components[{index}]");
        let replicas = u32::try_from(component.replicas)
            .map_err(|_| Error::invalid(format!("{path}.replicas"), "must not be negative"))?;
        limits::check_pod_count(pods.len() as u64 + u64::from(replicas))?;
        let given = component.replica_requirements.clone().unwrap_or_default();
        let requirements = ReplicaRequirements {
            node_claim: given.node_claim,
            resource_request: given.resource_request,
            resource_request_bytes: given.resource_request_bytes,
            priority_class_name: given.priority_class_name,
            namespace: String::new(),
        };
        let spec = spec(&format!("{path}.replica_requirements"), &requirements)?;
        let replica = Pod { spec, ..Pod::default() };
        meter.keep(replicas as usize * pod_bytes(&replica))?;
        for _ in 0..replicas {
            // No real pod has a colon in its name, so these stand for none.
            let key = Key::new(in_namespace, format!("replica:{}", pods.len()));
            pods.push(Pod { key, ..replica.clone() });
        }
    }
    Ok(())
}

pub(crate) fn namespace<'a>(field: &str, given: &'a str) -> Result<&'a str> {
    let name = if given.is_empty() { "default" } else { given };
    berth_manifest::validate_namespace(name).map_err(|problem| Error::invalid(field, problem))?;
    Ok(name)
}

/// The priority class is left out. Karmada sends it for ResourceQuota scopes, and an estimate never preempts.
fn spec(path: &str, requirements: &ReplicaRequirements) -> Result<Arc<PodSpec>> {
    let ReplicaRequirements { resource_request: typed, resource_request_bytes: bytes, .. } = requirements;
    let requests = quantities(if bytes.is_empty() { typed } else { bytes });
    let mut spec = requirements.node_claim.as_ref().map_or_else(|| json!({}), placement);
    spec["containers"] = json!([{"name": "replica", "resources": {"requests": requests, "limits": requests}}]);
    let template = json!({"spec": spec}).to_string();
    match berth_manifest::read_pod_template("", template.as_bytes()) {
        Ok((spec, _warnings)) => Ok(Arc::new(spec)),
        Err(error) => Err(Error::invalid(path, error.to_string())),
    }
}

fn quantities(amounts: &BTreeMap<String, Quantity>) -> Value {
    amounts.iter().map(|(resource, amount)| (resource.as_str(), amount.text.as_str())).collect()
}

/// Karmada v1.18 sends both encodings, and readers prefer the newer.
fn placement(claim: &NodeClaim) -> Value {
    let tolerations = if claim.tolerations_bytes.is_empty() { &claim.tolerations } else { &claim.tolerations_bytes };
    let mut spec = json!({
        "nodeSelector": claim.node_selector,
        "tolerations": tolerations.iter().map(toleration).collect::<Value>(),
    });
    let newer = claim.node_affinity_bytes.as_ref().filter(|selector| !selector.terms.is_empty());
    if let Some(selector) = newer.or(claim.node_affinity.as_ref()) {
        spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = node_selector(selector);
    }
    spec
}

fn toleration(Toleration { key, operator, value, effect }: &Toleration) -> Value {
    let fields = [("key", key), ("operator", operator), ("value", value), ("effect", effect)];
    fields.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| (name, text.as_str())).collect()
}

fn node_selector(selector: &NodeSelector) -> Value {
    let list = |requirements: &[NodeSelectorRequirement]| -> Value {
        requirements.iter().map(|it| json!({"key": it.key, "operator": it.operator, "values": it.values})).collect()
    };
    let terms = selector.terms.iter();
    let terms = terms.map(
        |term| json!({"matchExpressions": list(&term.match_expressions), "matchFields": list(&term.match_fields)}),
    );
    json!({"nodeSelectorTerms": terms.collect::<Value>()})
}
