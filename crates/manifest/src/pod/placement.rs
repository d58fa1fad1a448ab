//! Constraints that relate a pod to other pods: affinity and spreading.

use berth_engine::{
    Inclusion, Labels, Name, Operator, PodAffinity, PodTerm, Requirement, Selector, SpreadConstraint, WhenUnsatisfiable,
};
use foldhash::HashSet;

use crate::common::{PREFERRED, REQUIRED, label_selector, weighted};
use crate::error::Result;
use crate::names::{validate_label_key, validate_namespace};
use crate::syntax::Field;

pub(super) fn pod_affinity(field: Field, labels: &Labels) -> Result<PodAffinity> {
    field.known(&[REQUIRED, PREFERRED])?;
    Ok(PodAffinity {
        required: field.get(REQUIRED).list(|term| pod_term(term, labels))?,
        preferred: weighted(field.get(PREFERRED), "podAffinityTerm", |term| pod_term(term, labels))?,
    })
}

fn pod_term(field: Field, labels: &Labels) -> Result<PodTerm> {
    field.known(&[
        "labelSelector",
        "topologyKey",
        "namespaces",
        "namespaceSelector",
        "matchLabelKeys",
        "mismatchLabelKeys",
    ])?;
    let mut selector = field.get("labelSelector").optional(label_selector)?;
    merge_label_keys(&mut selector, field.get("matchLabelKeys"), labels, Operator::In)?;
    merge_label_keys(&mut selector, field.get("mismatchLabelKeys"), labels, Operator::NotIn)?;
    Ok(PodTerm {
        topology_key: field.get("topologyKey").name(validate_label_key)?,
        selector,
        namespaces: field.get("namespaces").list(|name| name.name(validate_namespace))?,
        namespace_selector: field.get("namespaceSelector").optional(label_selector)?,
    })
}

/// Adds the pod's own values for `keys` to the selector, unless the API server has done so already.
fn merge_label_keys(
    selector: &mut Option<Selector>,
    keys: Field,
    labels: &Labels,
    operator: fn(Vec<Name>) -> Operator,
) -> Result<()> {
    for field in keys.items()? {
        let key = field.name(validate_label_key)?;
        let Some(selector) = selector else { return Err(keys.invalid("needs a labelSelector")) };
        if let Some(value) = labels.get(&key)
            && !selector.0.iter().any(|requirement| requirement.key == key)
        {
            selector.0.push(Requirement { key, operator: operator(vec![value.clone()]) });
        }
    }
    Ok(())
}

pub(crate) fn spread_constraints(list: Field, labels: &Labels) -> Result<Vec<SpreadConstraint>> {
    let mut seen = HashSet::default();
    list.list(|field| {
        let constraint = spread_constraint(field, labels)?;
        if !seen.insert((constraint.topology_key.clone(), constraint.when_unsatisfiable)) {
            return Err(field.invalid("repeats the topologyKey and whenUnsatisfiable of an earlier constraint"));
        }
        Ok(constraint)
    })
}

fn spread_constraint(field: Field, labels: &Labels) -> Result<SpreadConstraint> {
    use WhenUnsatisfiable::{DoNotSchedule, ScheduleAnyway};
    const INCLUSIONS: &[(&str, Inclusion)] = &[("Honor", Inclusion::Honor), ("Ignore", Inclusion::Ignore)];
    #[rustfmt::skip]
    field.known(&[
        "maxSkew", "topologyKey", "whenUnsatisfiable", "labelSelector", "minDomains", "matchLabelKeys",
        "nodeAffinityPolicy", "nodeTaintsPolicy",
    ])?;
    let actions = [("DoNotSchedule", DoNotSchedule), ("ScheduleAnyway", ScheduleAnyway)];
    let when_unsatisfiable = field.get("whenUnsatisfiable").required_choice(&actions)?;
    let min_domains = field.get("minDomains").integer(1..=i32::MAX)?;
    if min_domains.is_some() && when_unsatisfiable != DoNotSchedule {
        return Err(field.get("minDomains").invalid("needs whenUnsatisfiable: DoNotSchedule"));
    }
    let mut selector = field.get("labelSelector").optional(label_selector)?;
    merge_label_keys(&mut selector, field.get("matchLabelKeys"), labels, Operator::In)?;
    Ok(SpreadConstraint {
        topology_key: field.get("topologyKey").name(validate_label_key)?,
        selector,
        max_skew: field.get("maxSkew").required_integer(1..=i32::MAX)?,
        min_domains: min_domains.unwrap_or(1),
        when_unsatisfiable,
        node_affinity: field.get("nodeAffinityPolicy").choice(INCLUSIONS)?.unwrap_or(Inclusion::Honor),
        node_taints: field.get("nodeTaintsPolicy").choice(INCLUSIONS)?.unwrap_or(Inclusion::Ignore),
    })
}
