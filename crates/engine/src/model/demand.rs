//! What a pod asks of a node, summed over its containers as Kubernetes sums it.

use crate::{CPU, ContainerRole, GpuFraction, MEMORY, PODS, PodRecord, PodSpec, Resources};

/// What scoring assumes for a container that makes no request, so that such pods do not all pile on one node.
const ASSUMED: [(&str, i64); 2] = [(CPU, 100), (MEMORY, 200 << 20)];

pub(crate) struct Demand {
    /// What it counts for, in its queue and on its node. Includes one of `pods`, and its charges for devices.
    pub(crate) requests: Resources,
    /// For a pod that has such charges: what it asks for, and the part of that which no device stands for.
    apart_from_devices: Option<Box<[Resources; 2]>>,
    /// With the assumed amounts, as scoring counts a pod that is on a node.
    pub(crate) when_placed: Resources,
    /// With the assumed amounts, as scoring counts the incoming pod: kube-scheduler overlooks its pod-level requests.
    pub(crate) when_incoming: Resources,
}

impl Demand {
    pub(super) fn of(spec: &PodSpec, charges: &Resources) -> Self {
        let mut demand = Self::without_charges(spec);
        if !charges.is_empty() {
            let room = demand.requests.iter().filter(|(resource, _)| !charges.contains(resource));
            let room = room.map(|(resource, amount)| (resource.clone(), *amount)).collect();
            demand.apart_from_devices = Some(Box::new([demand.requests.clone(), room]));
            for amounts in [&mut demand.requests, &mut demand.when_placed, &mut demand.when_incoming] {
                charge(amounts, charges);
            }
        }
        demand
    }

    /// What its spec asks for.
    pub(crate) fn asked(&self) -> &Resources {
        self.apart_from_devices.as_ref().map_or(&self.requests, |apart| &apart[0])
    }

    /// What must be free on any node that it fits. Charges are not, since only a search tells whether devices are.
    pub(crate) fn room(&self) -> &Resources {
        self.apart_from_devices.as_ref().map_or(&self.requests, |apart| &apart[1])
    }

    fn without_charges(spec: &PodSpec) -> Self {
        let requests = sum(spec, &spec.requests, &[]);
        let states_both = |requests: &Resources| requests.contains(CPU) && requests.contains(MEMORY);
        if spec.requests.is_empty() && spec.containers.iter().all(|container| states_both(&container.requests)) {
            let (when_placed, when_incoming) = (requests.clone(), requests.clone());
            return Self { requests, apart_from_devices: None, when_placed, when_incoming };
        }
        // Under pod-level requests, a placed pod gets an assumed amount only for what it does not request at all.
        let unrequested = |(resource, _): &(&str, i64)| spec.requests.is_empty() || !requests.contains(resource);
        let when_placed = sum(spec, &spec.requests, &ASSUMED.into_iter().filter(unrequested).collect::<Vec<_>>());
        Self {
            requests,
            apart_from_devices: None,
            when_placed,
            when_incoming: sum(spec, &Resources::default(), &ASSUMED),
        }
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
    if let Some(GpuFraction { resource, share, count }) = &spec.gpu_fraction {
        running.insert(resource.clone(), i64::from(*share) * i64::from(*count));
    }
    running.insert(PODS, 1);
    running
}

fn charge(amounts: &mut Resources, charges: &Resources) {
    charges.iter().for_each(|(resource, amount)| amounts.insert(resource.clone(), *amount));
}

/// [`Demand::requests`], for a pod that has no template any more.
pub(crate) fn charged_requests(record: &PodRecord) -> Resources {
    let mut requests = requests_of(&record.pod.spec);
    charge(&mut requests, &record.charges);
    requests
}

/// [`Demand::asked`], for a pod that has no template.
pub(crate) fn requests_of(spec: &PodSpec) -> Resources {
    sum(spec, &spec.requests, &[])
}
