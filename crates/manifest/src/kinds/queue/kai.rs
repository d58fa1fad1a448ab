//! KAI's Queue.

use berth_engine::{CPU, MEMORY, Name, Queue, QueueSource, Quota};

use super::{MOST_SECONDS, NO_PRIORITY, foreign_spec, parent, warn_if_given, weight, within_limit};
use crate::error::{Result, quoted};
use crate::syntax::Field;

const GPU: &str = "nvidia.com/gpu";
const DEFAULT_PRIORITY: i64 = 100;

/// KAI's key, the resource, and how many of the engine's units make one of KAI's.
const RESOURCES: [(&str, &str, f64); 3] = [("gpu", GPU, 1000.0), ("cpu", CPU, 1.0), ("memory", MEMORY, 1e6)];

pub(super) fn queue(name: Name, object: Field) -> Result<Queue> {
    let keys = ["displayName", "parentQueue", "resources", "priority", "preemptMinRuntime", "reclaimMinRuntime"];
    let spec = foreign_spec(object, &keys)?;
    if spec.get("priority").integer(i64::MIN..=i64::MAX)?.is_some_and(|priority| priority != DEFAULT_PRIORITY) {
        spec.get("priority").warn(NO_PRIORITY);
    }
    let pool = object.get("metadata").get("labels").get("kai.scheduler/node-pool");
    warn_if_given(pool, "is not used: the queue's amounts count on every node");

    let resources = spec.get("resources").known(&RESOURCES.map(|(key, ..)| key))?;
    let quotas = RESOURCES.into_iter().map(|(key, resource, unit)| quota(resources.get(key), resource, unit));
    let quotas = quotas.collect::<Result<Vec<_>>>()?;
    Ok(Queue {
        parent: parent(spec.get("parentQueue"), &name)?,
        name,
        source: QueueSource::Kai,
        weight_millis: one_weight(resources, &quotas)?,
        quotas,
        min_run_seconds: min_run_seconds(spec)?,
        ..Queue::default()
    })
}

fn quota(field: Field, resource: &str, unit: f64) -> Result<Quota> {
    field.known(&["quota", "limit", "overQuotaWeight", "lendingLimit"])?;
    let amount = |key| amount(field.get(key), unit);
    let limit = amount("limit")?;
    if !field.get("limit").is_set() {
        field.get("limit").warn(format!("is missing, so no job that asks for {resource} may run; -1 is no limit"));
    }
    let quota = amount("quota")?.map(|quota| within_limit(field.get("quota"), resource, quota, limit));
    let lending = field.get("lendingLimit").optional(|_| amount("lendingLimit"))?.flatten();
    Ok(Quota {
        resource: resource.into(),
        reserved: quota.zip(lending).map_or(0, |(quota, lending)| (quota - lending).max(0)),
        deserved: quota.or(limit).unwrap_or(i64::MAX),
        limit,
        ..Quota::default()
    })
}

/// `None` for -1, which is KAI's "unlimited". What is left out is 0.
fn amount(field: Field, unit: f64) -> Result<Option<i64>> {
    let text = field.optional(Field::numeral)?.unwrap_or("0");
    match text.parse::<f64>() {
        Ok(-1.0) => Ok(None),
        Ok(number) if number >= 0.0 => Ok(Some((number * unit).round() as i64)),
        _ => Err(field.invalid(format!("must be -1 or a number from 0, without a unit, not {}", quoted(text)))),
    }
}

/// KAI has a weight for each resource. That of the first which the queue can borrow stands for all.
fn one_weight(resources: Field, quotas: &[Quota]) -> Result<u32> {
    let field = |key| resources.get(key).get("overQuotaWeight");
    let keys = RESOURCES.iter().zip(quotas).filter(|(_, quota)| quota.deserved < quota.limit.unwrap_or(i64::MAX));
    let mut keys = keys.map(|((key, ..), _)| *key);
    let first = keys.next().unwrap_or("gpu");
    let chosen = weight(field(first))?.unwrap_or(0);
    for key in keys {
        if weight(field(key))?.is_some_and(|own| own != chosen) {
            field(key).warn(format!("is not used: a queue has one weight, here that of {first}"));
        }
    }
    Ok(chosen)
}

fn min_run_seconds(spec: Field) -> Result<Option<u32>> {
    let (preempt, reclaim) = (spec.get("preemptMinRuntime"), spec.get("reclaimMinRuntime"));
    let (for_preempt, for_reclaim) = (preempt.optional(seconds)?, reclaim.optional(seconds)?);
    if for_preempt != for_reclaim {
        let longer = if for_preempt > for_reclaim { preempt } else { reclaim };
        longer.warn("applies to both preemption and reclaim: a queue has one minimum run time");
    }
    Ok(for_preempt.max(for_reclaim))
}

fn seconds(field: Field) -> Result<u32> {
    Ok((field.duration()?.as_secs_f64().ceil() as u32).min(MOST_SECONDS))
}
