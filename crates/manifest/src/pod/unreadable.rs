//! What can be made of a pod that has a node and cannot be read. Leaving it out would give its room to another.

use std::sync::Arc;

use berth_engine::{Container, ContainerRole, Key, Pod, PodSpec, Resources};

use super::PHASES;
use crate::common::labels;
use crate::limits::MAX_RESOURCES;
use crate::names::{validate_label_key, validate_name, validate_uid};
use crate::quantity::parse_fractional_quantity;
use crate::syntax::Field;

/// It has the requests that can be read, and is never evicted, since what protects it may be among what cannot.
pub(crate) fn occupant(key: Key, object: Field) -> Option<Pod> {
    let (metadata, spec, status) = (object.get("metadata"), object.get("spec"), object.get("status"));
    let node = spec.get("nodeName").optional_name(validate_name).ok()??;
    let containers = |list, role| {
        spec.get(list).items().into_iter().flatten().take(MAX_RESOURCES).map(move |field| {
            let is_sidecar = role == ContainerRole::Init && matches!(field.get("restartPolicy").text(), Ok("Always"));
            let role = if is_sidecar { ContainerRole::Sidecar } else { role };
            Container { role, requests: requests(field.get("resources")), ..Container::default() }
        })
    };
    let pod = PodSpec {
        labels: labels(metadata.get("labels")).unwrap_or_default(),
        priority: spec.get("priority").integer(i32::MIN..=i32::MAX).unwrap_or_default(),
        containers: containers("initContainers", ContainerRole::Init)
            .chain(containers("containers", ContainerRole::Main))
            .collect(),
        requests: requests(spec.get("resources")),
        overhead: amounts(spec.get("overhead")).collect(),
        preemptible: Some(false),
        ..PodSpec::default()
    };
    Some(Pod {
        key,
        uid: metadata.get("uid").name(validate_uid).ok()?,
        spec: Arc::new(pod),
        node: Some(node),
        phase: status.get("phase").choice(PHASES).unwrap_or_default().unwrap_or_default(),
        terminating: metadata.get("deletionTimestamp").is_set(),
        ..Pod::default()
    })
}

fn requests(resources: Field) -> Resources {
    let mut requests: Resources = amounts(resources.get("limits")).collect();
    amounts(resources.get("requests")).for_each(|(name, amount)| requests.insert(name, amount));
    requests
}

fn amounts<'a>(map: Field<'a>) -> impl Iterator<Item = (&'a str, i64)> {
    let named = map.entries().into_iter().flatten().filter(|(name, _)| validate_label_key(name).is_ok());
    let amount =
        |(name, field): (&'a str, Field)| Some((name, parse_fractional_quantity(name, field.numeral().ok()?).ok()?));
    named.filter_map(amount).take(MAX_RESOURCES)
}
