//! The pieces that many kinds share: labels, amounts, selectors and tolerations.

use berth_engine::{
    Labels, Name, NodeAffinity, NodeTerm, Operator, Requirement, Resources, Selector, TaintEffect, Toleration, Weighted,
};

use crate::error::{Result, quoted};
use crate::limits::MAX_RESOURCES;
use crate::names::{Rule, any_text, validate_label_key, validate_label_value, validate_name, validate_namespace};
use crate::quantity::{parse_fractional_quantity, parse_quantity};
use crate::syntax::Field;

pub(crate) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub(crate) const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

#[rustfmt::skip]
pub(crate) const METADATA_FIELDS: &[&str] = &[
    "name", "namespace", "labels", "annotations", "uid", "creationTimestamp", "resourceVersion", "generation",
    "generateName", "ownerReferences", "finalizers", "managedFields", "deletionTimestamp", "deletionGracePeriodSeconds",
    "selfLink", "clusterName",
];

pub(crate) const TAINT_EFFECTS: &[(&str, TaintEffect)] = &[
    ("NoSchedule", TaintEffect::NoSchedule),
    ("PreferNoSchedule", TaintEffect::PreferNoSchedule),
    ("NoExecute", TaintEffect::NoExecute),
];

pub(crate) fn labels(field: Field) -> Result<Labels> {
    if !field.is_set() {
        return Ok(Labels::default());
    }
    let label = |(key, value): (_, Field)| {
        value.check(validate_label_key(key))?;
        Ok((key, value.name(validate_label_value)?))
    };
    field.entries()?.map(label).collect()
}

pub(crate) fn quantity(field: Field, resource: &str) -> Result<i64> {
    field.check(parse_quantity(resource, field.numeral()?))
}

pub(crate) fn fractional_quantity(field: Field, resource: &str) -> Result<i64> {
    field.check(parse_fractional_quantity(resource, field.numeral()?))
}

pub(crate) fn resources(field: Field, names: Rule) -> Result<Resources> {
    amounts(field, names, quantity)
}

/// Amounts for many pods together, which may have a part of a device.
pub(crate) fn fractional_resources(field: Field, names: Rule) -> Result<Resources> {
    amounts(field, names, fractional_quantity)
}

fn amounts(field: Field, names: Rule, quantity: fn(Field, &str) -> Result<i64>) -> Result<Resources> {
    if !field.is_set() {
        return Ok(Resources::default());
    }
    if field.size() > MAX_RESOURCES && field.entries()?.count() > MAX_RESOURCES {
        return Err(field.past_limit(format!("names more than {MAX_RESOURCES} resources")));
    }
    let amount = |(name, value): (_, Field)| {
        value.check(names(name))?;
        Ok((name, quantity(value, name)?))
    };
    field.entries()?.map(amount).collect()
}

/// Reads a list whose items each have a different DNS label under `key`. The list must be short.
pub(crate) fn named_list<T>(list: Field, key: &str, mut read: impl FnMut(Name, Field) -> Result<T>) -> Result<Vec<T>> {
    let mut names = Vec::new();
    list.list(|item| {
        let name = item.get(key).name(validate_namespace)?;
        if names.contains(&name) {
            return Err(item.get(key).invalid(format!("{} is given twice", quoted(&name))));
        }
        names.push(name.clone());
        read(name, item)
    })
}

pub(crate) fn label_selector(field: Field) -> Result<Selector> {
    field.known(&["matchLabels", "matchExpressions"])?;
    let mut selector = Selector::matching(&labels(field.get("matchLabels"))?);
    for expression in field.get("matchExpressions").items()? {
        let requirement = requirement(expression, validate_label_value)?;
        if matches!(expression.get("operator").text()?, "Gt" | "Lt") {
            return Err(expression.get("operator").invalid("Gt and Lt select only nodes"));
        }
        selector.0.push(requirement);
    }
    Ok(selector)
}

#[derive(Clone, Copy)]
enum Form {
    Set(fn(Vec<Name>) -> Operator),
    Bare(&'static Operator),
    Bound(fn(i64) -> Operator),
}

const OPERATORS: &[(&str, Form)] = &[
    ("In", Form::Set(Operator::In)),
    ("NotIn", Form::Set(Operator::NotIn)),
    ("Exists", Form::Bare(&Operator::Exists)),
    ("DoesNotExist", Form::Bare(&Operator::DoesNotExist)),
    ("Gt", Form::Bound(Operator::Gt)),
    ("Lt", Form::Bound(Operator::Lt)),
];

fn requirement(field: Field, value_rule: Rule) -> Result<Requirement> {
    field.known(&["key", "operator", "values"])?;
    let key = field.get("key").name(validate_label_key)?;
    let form = field.get("operator").required_choice(OPERATORS)?;
    let list = field.get("values");
    let values = list.list(|value| value.name(value_rule))?;
    let operator = match (form, values.as_slice()) {
        (Form::Set(_), []) => return Err(list.invalid("In and NotIn need at least one value")),
        (Form::Set(operator), _) => operator(values),
        (Form::Bare(operator), []) => operator.clone(),
        (Form::Bare(_), _) => return Err(list.invalid("Exists and DoesNotExist take no values")),
        (Form::Bound(operator), [bound]) => bound.parse().map(operator).unwrap_or_else(|_| {
            // The API server lets this through, and kube-scheduler then matches nothing.
            list.warn(format!("{} is not an integer, so no node matches", quoted(bound)));
            Operator::In(Vec::new())
        }),
        (Form::Bound(_), _) => return Err(list.invalid("Gt and Lt take exactly one value")),
    };
    Ok(Requirement { key, operator })
}

fn node_term(field: Field, value_rule: Rule) -> Result<NodeTerm> {
    field.known(&["matchExpressions", "matchFields"])?;
    let about_name = |field: Field| match requirement(field, validate_name)? {
        Requirement { key, .. } if key != "metadata.name" => Err(field.get("key").invalid("must be metadata.name")),
        Requirement { operator, .. } => match &operator {
            Operator::In(names) | Operator::NotIn(names) if names.len() == 1 => Ok(operator),
            _ => Err(field.invalid("needs the operator In or NotIn, and exactly one value")),
        },
    };
    Ok(NodeTerm {
        labels: Selector(field.get("matchExpressions").list(|field| requirement(field, value_rule))?),
        name: field.get("matchFields").list(about_name)?,
    })
}

pub(crate) fn node_selector(field: Field) -> Result<Vec<NodeTerm>> {
    let list = field.known(&["nodeSelectorTerms"])?.get("nodeSelectorTerms");
    let terms = list.list(|term| node_term(term, validate_label_value))?;
    if terms.is_empty() {
        return Err(list.invalid("needs at least one term"));
    }
    Ok(terms)
}

pub(crate) fn node_affinity(field: Field) -> Result<NodeAffinity> {
    field.known(&[REQUIRED, PREFERRED])?;
    Ok(NodeAffinity {
        required: field.get(REQUIRED).optional(node_selector)?,
        // The API server does not check the values of a preference.
        preferred: weighted(field.get(PREFERRED), "preference", |term| node_term(term, any_text))?,
    })
}

pub(crate) fn weighted<T>(list: Field, key: &str, read: impl Fn(Field) -> Result<T>) -> Result<Vec<Weighted<T>>> {
    list.list(|field| {
        field.known(&["weight", key])?;
        Ok(Weighted { weight: field.get("weight").required_integer(1..=100)?, term: read(field.get(key))? })
    })
}

pub(crate) fn toleration(field: Field) -> Result<Toleration> {
    field.known(&["key", "operator", "value", "effect", "tolerationSeconds"])?;
    let key = field.get("key").optional_name(validate_label_key)?;
    let value = field.get("value").name(validate_label_value)?;
    let effect = field.get("effect").choice(TAINT_EFFECTS)?;
    let any_value = field.get("operator").choice(&[("Equal", false), ("Exists", true)])?.unwrap_or(false);
    if any_value && !value.is_empty() {
        return Err(field.get("value").invalid("must be empty when the operator is Exists"));
    }
    if key.is_none() && !any_value {
        return Err(field.get("operator").invalid("must be Exists when the key is empty"));
    }
    let seconds = field.get("tolerationSeconds");
    if seconds.integer(i64::MIN..=i64::MAX)?.is_some() && effect != Some(TaintEffect::NoExecute) {
        return Err(seconds.invalid("needs the effect NoExecute"));
    }
    Ok(Toleration { key, value: (!any_value).then_some(value), effect })
}
