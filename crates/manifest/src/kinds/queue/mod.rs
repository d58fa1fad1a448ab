//! Berth's own Queue, and what the readers of other projects' queues share with it.

mod budget;
mod kai;
pub(super) mod kueue;
mod volcano;

use berth_engine::{CPU, Kind, Name, PODS, Queue, Quota, UsageBudget, format_amount};

pub use self::budget::parse_period;
use super::group::VOLCANO;
use crate::common::{METADATA_FIELDS, fractional_quantity, fractional_resources, labels, quantity};
use crate::error::{Error, Result, quoted};
use crate::limits::MAX_ENTRIES;
use crate::names::{any_text, validate_label_key, validate_label_value, validate_name, validate_namespace};
use crate::quantity::validate_resource_name;
use crate::syntax::Field;

pub(super) const BERTH: &str = "berth.dev";
const KAI: &str = "scheduling.run.ai";
/// The API groups whose kind Queue is read.
pub(super) const GROUPS: [&str; 3] = [BERTH, VOLCANO, KAI];

const MOST_WEIGHT: u32 = 1_000_000;
pub(super) const MOST_SECONDS: u32 = i32::MAX as u32;
const NO_PRIORITY: &str = "is not used: queues have no priority; spare room is divided by weight";
const NO_STRICT_ORDER: &str = "is not used: a later job may pass a blocked one, unless that delays its hold";

pub(super) fn read(kind: &str, group: &str, name: Name, object: Field) -> Result<Queue> {
    match (kind, group) {
        (kueue::CLUSTER_QUEUE, _) => kueue::cluster_queue(name, object),
        (kueue::COHORT, _) => kueue::cohort(name, object),
        (_, VOLCANO) => volcano::queue(name, object),
        (_, KAI) => kai::queue(name, object),
        _ => own(name, object),
    }
}

/// The spec of one of Berth's own kinds, in which no other key is allowed.
pub(super) fn own_spec<'a>(object: Field<'a>, keys: &[&str]) -> Result<Field<'a>> {
    object.only(&["apiVersion", "kind", "metadata", "spec"])?.get("metadata").only(METADATA_FIELDS)?;
    object.get("apiVersion").choice(&[("berth.dev/v1", ())])?;
    object.get("spec").only(keys)
}

fn own(name: Name, object: Field) -> Result<Queue> {
    let spec = own_spec(
        object,
        &["parent", "weight", "namespaces", "resources", "budgets", "fleetLimit", "minRunSeconds", "paused"],
    )?;
    let queue = Queue {
        name,
        parent: spec.get("parent").optional_name(any_text)?,
        weight_millis: weight(spec.get("weight"))?.unwrap_or(Queue::DEFAULT_WEIGHT_MILLIS),
        namespaces: spec.get("namespaces").list(|namespace| namespace.name(any_text))?,
        quotas: spec.get("resources").list(own_quota)?,
        budgets: spec.get("budgets").list(budget::read)?,
        fleet_limit: fractional_resources(spec.get("fleetLimit"), validate_quota_resource)?,
        min_run_seconds: spec.get("minRunSeconds").integer(0..=MOST_SECONDS)?,
        paused: spec.get("paused").flag()?,
        ..Queue::default()
    };
    check_spec(&queue)?;
    Ok(queue)
}

fn own_quota(field: Field) -> Result<Quota> {
    field.only(&["name", "nodeLabels", "reserved", "deserved", "limit"])?;
    let resource = field.get("name").required()?.name(validate_quota_resource)?;
    let amount = |key| field.get(key).optional(|amount| fractional_quantity(amount, &resource));
    let reserved = amount("reserved")?.unwrap_or(0);
    let (deserved, limit) = (amount("deserved")?.unwrap_or(reserved), amount("limit")?);
    Ok(Quota { resource, node_labels: labels(field.get("nodeLabels"))?, flavor: None, reserved, deserved, limit })
}

/// Checks a queue that was built from typed fields as one from a manifest is checked.
pub fn validate_queue(queue: &Queue) -> Result<(), Error> {
    validate_name(&queue.name).map_err(|problem| Error::invalid("metadata.name", problem))?;
    check_spec(queue).map_err(|error| error.in_object(format_args!("{} {}", Kind::Queue, queue.name)))
}

fn check_spec(queue: &Queue) -> Result<(), Error> {
    let check = |field: &str, result: Result<(), String>| result.map_err(|problem| Error::invalid(field, problem));
    check("spec.parent", queue.parent.as_ref().map_or(Ok(()), |parent| check_parent(&queue.name, parent)))?;
    check("spec.weight", check_weight(queue.weight_millis.into()).map(drop))?;
    if queue.min_run_seconds > Some(MOST_SECONDS) {
        return Err(Error::invalid("spec.minRunSeconds", format!("must be at most {MOST_SECONDS}")));
    }
    for (field, count, most) in [
        ("spec.namespaces", queue.namespaces.len(), MAX_ENTRIES),
        ("spec.resources", queue.quotas.len(), Queue::MOST_QUOTA_KINDS),
        ("spec.budgets", queue.budgets.len(), UsageBudget::MOST),
    ] {
        if count > most {
            return Err(Error { field: field.into(), ..Error::limit(format!("has more than {most} entries")) });
        }
    }
    for (index, namespace) in queue.namespaces.iter().enumerate() {
        check(&format!("spec.namespaces[{index}]"), validate_namespace(namespace))?;
    }
    for (index, quota) in queue.quotas.iter().enumerate() {
        check_quota(quota, &queue.quotas[..index])
            .map_err(|(key, problem)| Error::invalid(format!("spec.resources[{index}].{key}"), problem))?;
    }
    queue
        .fleet_limit
        .iter()
        .try_for_each(|(resource, _)| check("spec.fleetLimit", validate_quota_resource(resource)))?;
    for (index, given) in queue.budgets.iter().enumerate() {
        budget::check(given, &queue.budgets[..index])
            .map_err(|(key, problem)| Error::invalid(format!("spec.budgets[{index}].{key}"), problem))?;
    }
    Ok(())
}

/// Fails with the key at fault and its problem.
fn check_quota(quota: &Quota, earlier: &[Quota]) -> Result<(), (&'static str, String)> {
    let Quota { resource, node_labels, reserved, deserved, limit, .. } = quota;
    validate_quota_resource(resource).map_err(|problem| ("name", problem))?;
    for (key, value) in node_labels.iter() {
        validate_label_key(key).and(validate_label_value(value)).map_err(|problem| ("nodeLabels", problem))?;
    }
    if earlier.iter().any(|it| it.resource == *resource && it.node_labels == *node_labels) {
        return Err(("name", format!("{} is given twice with the same nodeLabels", quoted(resource))));
    }
    let (reserved, deserved, limit) =
        (("reserved", *reserved), ("deserved", *deserved), ("limit", limit.unwrap_or(i64::MAX)));
    if let Some((key, _)) = [reserved, deserved, limit].into_iter().find(|(_, amount)| *amount < 0) {
        return Err((key, "must not be negative".into()));
    }
    // `reserved` comes first, since `deserved` may be only a copy of it.
    for ((key, amount), (bound, most)) in [(reserved, deserved), (reserved, limit), (deserved, limit)] {
        if amount > most {
            let [amount, most] = [amount, most].map(|it| format_amount(resource, it));
            return Err((key, format!("{amount} is more than {bound}, which is {most}")));
        }
    }
    Ok(())
}

fn validate_quota_resource(name: &str) -> Result<(), String> {
    if name == PODS { Ok(()) } else { validate_resource_name(name) }
}

fn parent(field: Field, child: &str) -> Result<Option<Name>> {
    let parent = field.optional_name(any_text)?;
    field.check(parent.as_ref().map_or(Ok(()), |parent| check_parent(child, parent)))?;
    Ok(parent)
}

fn check_parent(child: &str, parent: &str) -> Result<(), String> {
    if parent == child { Err("a queue cannot be its own parent".into()) } else { validate_name(parent) }
}

/// In thousandths, as CPU is. It rounds up, so only 0 is 0.
fn weight(field: Field) -> Result<Option<u32>> {
    field.optional(|field| field.check(check_weight(quantity(field, CPU)?)))
}

fn check_weight(millis: i64) -> Result<u32, String> {
    let millis = u32::try_from(millis).ok().filter(|millis| *millis <= MOST_WEIGHT * 1000);
    millis.ok_or_else(|| format!("must be at most {MOST_WEIGHT}"))
}

/// The spec of another project's object, with a warning for each key that is not known.
fn foreign_spec<'a>(object: Field<'a>, keys: &[&str]) -> Result<Field<'a>> {
    object.known(&["apiVersion", "kind", "metadata", "spec", "status"])?.get("spec").known(keys)
}

/// Warns of a field that has no effect, unless it is left out or an empty list or map.
fn warn_if_given(field: Field, problem: &str) {
    if field.size() > 1 || field.text().is_ok_and(|text| !text.is_empty()) {
        field.warn(problem);
    }
}

/// Warns of a setting, unless it is left out or says what Berth does anyway.
fn warn_unless(field: Field, honoured: &[&str], problem: &str) -> Result<()> {
    if !honoured.contains(&field.text()?) {
        warn_if_given(field, problem);
    }
    Ok(())
}

/// For projects that accept a guarantee above the limit, and then enforce the limit.
fn within_limit(field: Field, resource: &str, amount: i64, limit: Option<i64>) -> i64 {
    let Some(limit) = limit.filter(|limit| *limit < amount) else { return amount };
    field.warn(format!("is more than the queue's limit, so it counts as {}", format_amount(resource, limit)));
    limit
}
