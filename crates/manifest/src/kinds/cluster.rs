//! Nodes, namespaces, classes and disruption budgets.

use berth_engine::{
    DisruptionBudget, Key, Name, Namespace, Node, PODS, PriorityClass, RuntimeClass, Taint, TaintEffect,
};

use crate::common::{TAINT_EFFECTS, label_selector, labels, resources, toleration};
use crate::error::Result;
use crate::names::{any_text, validate_label_key, validate_label_value, validate_name};
use crate::pod::PREEMPTION_POLICIES;
use crate::quantity::validate_resource_name;
use crate::syntax::Field;

/// Only the system's own classes are above it.
pub const HIGHEST_USER_PRIORITY: i32 = 1_000_000_000;

pub(super) fn node(name: Name, object: Field) -> Result<Node> {
    let (spec, status) = (object.get("spec"), object.get("status"));
    #[rustfmt::skip]
    spec.known(&[
        "taints", "unschedulable", "podCIDR", "podCIDRs", "providerID", "configSource", "externalID",
        "podPreemptionPolicy",
    ])?;
    let room = status.get("allocatable").or(status.get("capacity"));
    let allocatable = resources(room, validate_label_key)?;
    if !allocatable.contains(PODS) {
        room.warn("has no \"pods\", so the node takes no pods");
    }
    let mut images = Vec::new();
    for image in status.get("images").items()? {
        let size = image.get("sizeBytes").integer(i64::MIN..=i64::MAX)?.unwrap_or(0).max(0);
        images.extend(image.get("names").list(|name| Ok((name.name(any_text)?, size)))?);
    }
    let mut node = Node {
        name,
        labels: labels(object.get("metadata").get("labels"))?,
        allocatable,
        taints: spec.get("taints").list(taint)?,
        unschedulable: spec.get("unschedulable").flag()?,
        images: images.into_iter().collect(),
        features: status.get("declaredFeatures").list(|feature| feature.name(any_text))?,
    };
    let implied = readiness_taint(status.get("conditions")).filter(|_| !node.is_lost());
    node.taints.extend(implied);
    Ok(node)
}

/// The taint that Kubernetes' node controller gives a node that is not Ready.
fn readiness_taint(conditions: Field) -> Option<Taint> {
    let conditions = conditions.items().inspect_err(|error| conditions.warn(format!("is not used: {}", error.problem)));
    let status = conditions.ok()?.find(|it| matches!(it.get("type").text(), Ok("Ready")))?.get("status");
    let key = match (status.text(), status.flag()) {
        (Ok("Unknown"), _) => Taint::UNREACHABLE,
        (_, Ok(false)) if status.is_set() => Taint::NOT_READY,
        _ => return None,
    };
    Some(Taint { key: key.into(), value: Name::default(), effect: TaintEffect::NoSchedule })
}

fn taint(field: Field) -> Result<Taint> {
    field.known(&["key", "value", "effect", "timeAdded"])?;
    Ok(Taint {
        key: field.get("key").name(validate_label_key)?,
        value: field.get("value").name(validate_label_value)?,
        effect: field.get("effect").required_choice(TAINT_EFFECTS)?,
    })
}

pub(super) fn namespace(name: Name, object: Field) -> Result<Namespace> {
    let mut labels = labels(object.get("metadata").get("labels"))?;
    // The engine adds this one, so that a dump and a clean file store the same.
    labels.remove("kubernetes.io/metadata.name");
    Ok(Namespace { name, labels })
}

pub(super) fn priority_class(name: Name, object: Field) -> Result<PriorityClass> {
    object.known(&["apiVersion", "kind", "metadata", "value", "globalDefault", "preemptionPolicy", "description"])?;
    let highest = if name.starts_with("system-") { i32::MAX } else { HIGHEST_USER_PRIORITY };
    Ok(PriorityClass {
        name,
        value: object.get("value").integer(i32::MIN..=highest)?.unwrap_or(0),
        global_default: object.get("globalDefault").flag()?,
        preemption_policy: object.get("preemptionPolicy").choice(PREEMPTION_POLICIES)?.unwrap_or_default(),
    })
}

pub(super) fn runtime_class(name: Name, object: Field) -> Result<RuntimeClass> {
    object.known(&["apiVersion", "kind", "metadata", "handler", "overhead", "scheduling"])?;
    let scheduling = object.get("scheduling").known(&["nodeSelector", "tolerations"])?;
    Ok(RuntimeClass {
        name,
        overhead: resources(object.get("overhead").known(&["podFixed"])?.get("podFixed"), validate_resource_name)?,
        node_selector: labels(scheduling.get("nodeSelector"))?,
        tolerations: scheduling.get("tolerations").list(toleration)?,
    })
}

pub(super) fn disruption_budget(key: Key, object: Field) -> Result<DisruptionBudget> {
    let spec =
        object.get("spec").known(&["selector", "minAvailable", "maxUnavailable", "unhealthyPodEvictionPolicy"])?;
    let status = object.get("status");
    if !status.is_set() {
        status.warn("is missing, so the budget allows no disruption; set status.disruptionsAllowed");
    }
    let disrupted = |(name, field): (&str, Field)| field.check(validate_name(name)).map(|()| name.into());
    Ok(DisruptionBudget {
        key,
        selector: spec.get("selector").optional(label_selector)?,
        disruptions_allowed: status.get("disruptionsAllowed").integer(0..=i32::MAX)?.unwrap_or(0),
        disrupted_pods: status.get("disruptedPods").entries()?.map(disrupted).collect::<Result<_>>()?,
    })
}
