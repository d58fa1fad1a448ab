//! Typed queues, to and from the engine's.

use std::time::Duration;

use berth_engine::{
    BudgetReport, CPU, Name, Operator, Queue, QueueReport, QueueResource, QueueSource, Quota, Requirement, Selector,
    UsageBudget,
};
use berth_manifest::limits::MAX_ENTRIES;
use berth_manifest::{parse_fractional_quantity, parse_quantity, validate_name, validate_queue};
use berth_proto::v1;

use crate::budgets::{budget, budget_status, parse_budget};
use crate::invalid::{At as _, Invalid};
use crate::values::{
    check_length, duration, labels, parse_labels, parse_quantities, parse_seconds, quantities, quantity,
};

const ONLY_FROM_KUEUE: &str = "only a Kueue manifest can give this";

/// Reads a queue's name and spec. Its status is output only.
pub fn parse_queue(field: &str, given: &v1::Queue) -> Result<Queue, Invalid> {
    validate_name(&given.name).at(format_args!("{field}.name"))?;
    own_queue(given).map_err(|invalid| invalid.within(field).about(format_args!("Queue {}", given.name)))
}

fn own_queue(given: &v1::Queue) -> Result<Queue, Invalid> {
    if !matches!(given.source.try_into(), Ok(v1::QueueSource::Unspecified | v1::QueueSource::Berth)) {
        return Err(Invalid::new("source", "must be Berth; apply another project's queue as a manifest"));
    }
    let default = v1::QueueSpec::default();
    let spec = given.spec.as_ref().unwrap_or(&default);
    if !spec.namespace_selector.is_empty() {
        return Err(Invalid::new("spec.namespace_selector", ONLY_FROM_KUEUE));
    }
    check_length("spec.namespaces", spec.namespaces.len(), MAX_ENTRIES)?;
    check_length("spec.resources", spec.resources.len(), Queue::MOST_QUOTA_KINDS)?;
    let quotas = spec.resources.iter().enumerate().map(|(index, resource)| {
        quota(resource).map_err(|invalid| invalid.within(format_args!("spec.resources[{index}]")))
    });
    check_length("spec.budgets", spec.budgets.len(), UsageBudget::MOST)?;
    let budgets = spec.budgets.iter().enumerate().map(|(index, budget)| {
        parse_budget(budget).map_err(|invalid| invalid.within(format_args!("spec.budgets[{index}]")))
    });
    let queue = Queue {
        name: given.name.as_str().into(),
        parent: (!spec.parent.is_empty()).then(|| spec.parent.as_str().into()),
        weight_millis: spec.weight.map_or(Ok(Queue::DEFAULT_WEIGHT_MILLIS), weight_millis)?,
        namespaces: spec.namespaces.iter().map(Name::from).collect(),
        quotas: quotas.collect::<Result<_, _>>()?,
        min_run_seconds: spec.min_run_time.map(|span| parse_seconds("spec.min_run_time", &span)).transpose()?,
        paused: spec.paused,
        budgets: budgets.collect::<Result<_, _>>()?,
        fleet_limit: parse_quantities("spec.fleet_limit", &spec.fleet_limit)?,
        ..Queue::default()
    };
    validate_queue(&queue).map_err(|error| {
        let field = error.field.replace("minRunSeconds", "min_run_time").replace("nodeLabels", "node_labels");
        let field = field.replace("fleetLimit", "fleet_limit");
        Invalid::new(field, error.problem)
    })?;
    Ok(queue)
}

/// By way of its shortest decimal form, so that it rounds as the same number in a manifest does.
fn weight_millis(weight: f64) -> Result<u32, Invalid> {
    let millis = parse_quantity(CPU, &weight.to_string()).ok().and_then(|millis| millis.try_into().ok());
    millis.ok_or_else(|| Invalid::new("spec.weight", "must be a number from 0 to 1000000"))
}

fn quota(given: &v1::QueueResource) -> Result<Quota, Invalid> {
    if !given.flavor.is_empty() {
        return Err(Invalid::new("flavor", ONLY_FROM_KUEUE));
    }
    let amount = |field, text: &str| {
        (!text.is_empty()).then(|| parse_fractional_quantity(&given.name, text)).transpose().at(field)
    };
    let reserved = amount("reserved", &given.reserved)?.unwrap_or(0);
    Ok(Quota {
        resource: given.name.as_str().into(),
        node_labels: parse_labels("node_labels", &given.node_labels)?,
        flavor: None,
        reserved,
        deserved: amount("deserved", &given.deserved)?.unwrap_or(reserved),
        limit: amount("limit", &given.limit)?,
    })
}

pub fn queue(report: &QueueReport, budgets: &[BudgetReport]) -> v1::Queue {
    let status = v1::QueueStatus {
        depth: report.depth,
        effective_weight: weight(report.weight_millis),
        running_jobs: report.running_jobs,
        waiting_jobs: report.waiting_jobs,
        obstacle: report.obstacle.as_deref().unwrap_or_default().into(),
        resources: report.resources.iter().map(resource_status).collect(),
        budgets: budgets.iter().map(budget_status).collect(),
    };
    v1::Queue {
        name: report.name.as_str().into(),
        source: queue_source(report).into(),
        spec: Some(report.queue.as_ref().map_or_else(|| spec(&stand_in(report)), spec)),
        status: Some(status),
    }
}

pub fn queue_source(report: &QueueReport) -> v1::QueueSource {
    match report.queue.as_ref().map(|queue| queue.source) {
        Some(QueueSource::Berth) => v1::QueueSource::Berth,
        Some(QueueSource::ClusterQueue) => v1::QueueSource::KueueClusterQueue,
        Some(QueueSource::Cohort) => v1::QueueSource::KueueCohort,
        Some(QueueSource::Volcano) => v1::QueueSource::Volcano,
        Some(QueueSource::Kai) => v1::QueueSource::Kai,
        None if report.is_elastic_quota => v1::QueueSource::ElasticQuota,
        None => v1::QueueSource::Implied,
    }
}

/// What an ElasticQuota, or a parent that has no object, would be as a Queue.
fn stand_in(report: &QueueReport) -> Queue {
    let namespace = report.name.split_once('/').map(|(namespace, _)| Name::from(namespace));
    let is_given = |it: &&QueueResource| report.is_elastic_quota && (it.deserved > 0 || it.limit.is_some());
    let quota = |it: &QueueResource| Quota {
        resource: it.resource.clone(),
        deserved: it.deserved,
        limit: it.limit,
        ..Quota::default()
    };
    Queue {
        parent: report.parent.clone(),
        namespaces: namespace.into_iter().collect(),
        quotas: report.resources.iter().filter(is_given).map(quota).collect(),
        ..Queue::default()
    }
}

fn spec(queue: &Queue) -> v1::QueueSpec {
    v1::QueueSpec {
        parent: queue.parent.as_deref().unwrap_or_default().into(),
        weight: Some(weight(queue.weight_millis)),
        namespaces: queue.namespaces.iter().map(|namespace| namespace.as_str().into()).collect(),
        resources: queue.quotas.iter().map(resource).collect(),
        min_run_time: queue.min_run_seconds.map(|seconds| duration(Duration::from_secs(seconds.into()))),
        paused: queue.paused,
        namespace_selector: queue.namespace_selector.as_ref().map(selector).unwrap_or_default(),
        budgets: queue.budgets.iter().map(budget).collect(),
        fleet_limit: quantities(&queue.fleet_limit),
    }
}

fn weight(millis: u32) -> f64 {
    f64::from(millis) / 1000.0
}

fn selector(selector: &Selector) -> String {
    let clause = |Requirement { key, operator }: &Requirement| match operator {
        Operator::In(values) => format!("{key} in ({})", values.join(",")),
        Operator::NotIn(values) => format!("{key} notin ({})", values.join(",")),
        Operator::Exists => key.to_string(),
        Operator::DoesNotExist => format!("!{key}"),
        Operator::Gt(bound) => format!("{key}>{bound}"),
        Operator::Lt(bound) => format!("{key}<{bound}"),
    };
    selector.0.iter().map(clause).collect::<Vec<_>>().join(",")
}

fn resource(quota: &Quota) -> v1::QueueResource {
    let amount = |amount| quantity(&quota.resource, amount);
    v1::QueueResource {
        name: quota.resource.as_str().into(),
        node_labels: labels(&quota.node_labels),
        reserved: amount(quota.reserved),
        deserved: amount(quota.deserved),
        limit: quota.limit.map(amount).unwrap_or_default(),
        flavor: quota.flavor.as_deref().unwrap_or_default().into(),
    }
}

fn resource_status(resource: &QueueResource) -> v1::QueueResourceStatus {
    let amount = |amount| quantity(&resource.resource, amount);
    v1::QueueResourceStatus {
        name: resource.resource.as_str().into(),
        node_labels: labels(&resource.node_labels),
        reserved: amount(resource.reserved),
        deserved: amount(resource.deserved),
        limit: resource.limit.map(amount).unwrap_or_default(),
        used: amount(resource.used),
        waiting: amount(resource.waiting),
        share: amount(resource.share),
    }
}
