//! What a pod asks of a node, summed over its containers as Kubernetes sums it.

use crate::{CPU, ContainerRole, MEMORY, PODS, PodSpec, Resources};

/// What scoring assumes for a container that makes no request, so that such pods do not all pile on one node.
const ASSUMED: [(&str, i64); 2] = [(CPU, 100), (MEMORY, 200 << 20)];

pub(crate) struct Demand {
    /// What must fit. Includes one of `pods`.
    pub(crate) requests: Resources,
    /// With the assumed amounts, as scoring counts a pod that is on a node.
    pub(crate) when_placed: Resources,
    /// With the assumed amounts, as scoring counts the incoming pod: kube-scheduler overlooks its pod-level requests.
    pub(crate) when_incoming: Resources,
}

impl Demand {
    pub(super) fn of(spec: &PodSpec) -> Self {
        let requests = sum(spec, &spec.requests, &[]);
        let states_both = |requests: &Resources| requests.contains(CPU) && requests.contains(MEMORY);
        if spec.requests.is_empty() && spec.containers.iter().all(|container| states_both(&container.requests)) {
            return Self { when_placed: requests.clone(), when_incoming: requests.clone(), requests };
        }
        // Under pod-level requests, a placed pod gets an assumed amount only for what it does not request at all.
        let unrequested = |(resource, _): &(&str, i64)| spec.requests.is_empty() || !requests.contains(resource);
        let when_placed = sum(spec, &spec.requests, &ASSUMED.into_iter().filter(unrequested).collect::<Vec<_>>());
        Self { requests, when_placed, when_incoming: sum(spec, &Resources::default(), &ASSUMED) }
    }
}

fn sum(spec: &PodSpec, pod_level: &Resources, assumed: &[(&str, i64)]) -> Resources {
    let (mut running, mut sidecars, mut init_peak) = <(Resources, Resources, Resources)>::default();
    for container in &spec.containers {
        let mut requests = container.requests.clone();
        for (resource, amount) in assumed.iter().filter(|(resource, _)| !container.requests.contains(resource)) {
            requests.insert(*resource, *amount);
        }
        match container.role {
            ContainerRole::Main => running.add(&requests),
            ContainerRole::Sidecar => sidecars.add(&requests),
            ContainerRole::Init => {
                // It runs beside the sidecars that started before it.
                requests.add(&sidecars);
                init_peak.raise_to(&requests);
            }
        }
    }
    running.add(&sidecars);
    running.raise_to(&init_peak);
    for (resource, amount) in pod_level.iter() {
        running.insert(resource.clone(), *amount);
    }
    running.add(&spec.overhead);
    running.insert(PODS, 1);
    running
}

/// What must fit, for a pod that has no template any more.
pub(crate) fn requests_of(spec: &PodSpec) -> Resources {
    sum(spec, &spec.requests, &[])
}
