//! Volcano's Queue, as its capacity plugin reads it.

use std::collections::BTreeSet;

use berth_engine::{CPU, MEMORY, Name, Queue, QueueSource, Quota};

use super::{NO_PRIORITY, NO_STRICT_ORDER, foreign_spec, parent, warn_if_given, warn_unless, weight, within_limit};
use crate::common::fractional_resources;
use crate::error::Result;
use crate::names::validate_label_key;
use crate::syntax::Field;

const ROOT: &str = "root";

pub(super) fn queue(name: Name, object: Field) -> Result<Queue> {
    #[rustfmt::skip]
    let spec = foreign_spec(object, &[
        "weight", "capability", "deserved", "guarantee", "parent", "reclaimable", "priority", "affinity",
        "dequeueStrategy", "extendClusters", "type",
    ])?;
    warn_of_policies(spec, object.get("metadata").get("annotations"))?;
    Ok(Queue {
        parent: parent(spec.get("parent"), &name)?.or_else(|| (name != ROOT).then(|| ROOT.into())),
        name,
        source: QueueSource::Volcano,
        // Volcano takes 0 for "not set".
        weight_millis: weight(spec.get("weight"))?.filter(|it| *it > 0).unwrap_or(Queue::DEFAULT_WEIGHT_MILLIS),
        quotas: quotas(spec)?,
        paused: matches!(object.get("status").get("state").text()?, "Closed" | "Closing"),
        ..Queue::default()
    })
}

fn quotas(spec: Field) -> Result<Vec<Quota>> {
    let (guarantee_field, deserved_field) =
        (spec.get("guarantee").known(&["resource"])?.get("resource"), spec.get("deserved"));
    let amounts = |field| fractional_resources(field, validate_label_key);
    let (guarantee, deserved) = (amounts(guarantee_field)?, amounts(deserved_field)?);
    let capability = amounts(spec.get("capability"))?;
    let names: BTreeSet<_> = guarantee.iter().chain(deserved.iter()).chain(capability.iter()).map(|it| it.0).collect();
    let quota = |name: &Name| {
        // Volcano cannot tell 0 from "not set" for these two.
        let limit = capability.get(name).copied().filter(|most| *most > 0 || ![CPU, MEMORY].contains(&name.as_str()));
        let reserved = within_limit(guarantee_field.get(name), name, guarantee.amount(name), limit);
        let deserved = within_limit(deserved_field.get(name), name, deserved.amount(name), limit).max(reserved);
        Quota { resource: name.clone(), reserved, deserved, limit, ..Quota::default() }
    };
    Ok(names.into_iter().map(quota).collect())
}

fn warn_of_policies(spec: Field, annotations: Field) -> Result<()> {
    if spec.get("reclaimable").optional(Field::flag)? == Some(false) {
        spec.get("reclaimable").warn("is not used: what the queue borrows may be taken back");
    }
    if spec.get("priority").integer(i32::MIN..=i32::MAX)?.unwrap_or(0) != 0 {
        spec.get("priority").warn(NO_PRIORITY);
    }
    warn_unless(spec.get("dequeueStrategy"), &["traverse"], NO_STRICT_ORDER)?;
    warn_unless(spec.get("type"), &["kube"], "is not used: queues have no type")?;
    warn_if_given(spec.get("affinity"), "is not used: give the pods a node affinity");
    warn_if_given(spec.get("extendClusters"), "is not used: a queue belongs to one cluster");
    for key in ["volcano.sh/hierarchy", "volcano.sh/hierarchy-weights"] {
        warn_if_given(annotations.get(key), "is not used: set spec.parent and spec.weight");
    }
    let by_group = annotations.get("volcano.sh/nodegroup-resource-limits");
    warn_if_given(by_group, "is not used: only Berth's own Queue has limits by nodeLabels");
    Ok(())
}
