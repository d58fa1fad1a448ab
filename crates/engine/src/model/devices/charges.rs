//! What a pod's devices count for, in its queue and on its node.

use super::inventory::share_of;
use super::{Class, Devices, Request, Source, WHOLE};
use crate::model::{Model, Signature, requests_of};
use crate::*;

const MOST_REMEMBERED: usize = 4096;

impl Model {
    /// For a pod that has no placement: the most that it could be allocated. `is_paid` tells the claims that another pod
    /// is charged for.
    pub(crate) fn expected_charges(&self, pod: &Pod, mut is_paid: impl FnMut(&Key) -> bool) -> Resources {
        let (devices, mut charges) = (&self.devices, Resources::new());
        if !devices.has_classes() {
            return charges;
        }
        for entry in &pod.spec.claims {
            match self.claim_source(pod, entry) {
                Source::Claim(claim) if is_paid(&claim.key) => {}
                Source::Claim(ResourceClaim { spec, allocation: Some(allocation), .. }) => {
                    charges.add(&devices.allocated(spec, allocation));
                }
                source => source.spec().iter().flat_map(|spec| &spec.requests).for_each(|alternatives| {
                    let mut most = Resources::new();
                    for request in
                        alternatives.iter().filter(|it| !it.admin_access).filter_map(|it| devices.request(it))
                    {
                        most.raise_to(&devices.charge(request.class, devices.most_for(&request)));
                    }
                    charges.add(&most);
                }),
            }
        }
        devices.with_requests(charges, &pod.spec, true)
    }

    /// The pod that is charged for the claim in this pod's queue: the first by name of those that are placed. Each queue
    /// pays, since one could otherwise pass its limit by leaving a charge to another.
    pub(crate) fn payer(&self, claim: &Key, record: &PodRecord) -> Option<&Key> {
        let queue = self.tree.membership(&self.catalog, record).queue;
        let mut placed = self.devices.claims.placed(claim).map(|pod| &self.pods[pod]);
        placed.find(|pod| pod.membership.queue == queue).map(|pod| pod.key())
    }

    /// For a pod that has a placement: what it was allocated.
    /// `None` if the claim or template that would tell is gone.
    pub(crate) fn actual_charges(&self, record: &PodRecord, allocations: &[Allocation]) -> Option<Resources> {
        let (devices, pod, mut charges) = (&self.devices, &record.pod, Resources::new());
        let given = |entry: &str| allocations.iter().filter_map(Allocation::claim).find(|it| it.entry == entry);
        let mut seen = Vec::new();
        for entry in &pod.spec.claims {
            let source = self.claim_source(pod, entry);
            let observed = match &source {
                Source::Unneeded => continue,
                Source::Claim(claim) => {
                    if self.payer(&claim.key, record).is_some_and(|first| *first < pod.key)
                        || seen.contains(&&claim.key)
                    {
                        continue;
                    }
                    seen.push(&claim.key);
                    claim.allocation.as_ref()
                }
                Source::Template(..) | Source::Missing(_) => None,
            };
            let spec = source.spec()?;
            let allocation = observed.or(given(&entry.name).map(|binding| &binding.allocation));
            allocation.inspect(|allocation| charges.add(&devices.allocated(spec, allocation)));
        }
        let is_served = given(PodClaim::EXTENDED_RESOURCES).is_some()
            || pod.generated_claims.contains(PodClaim::EXTENDED_RESOURCES);
        Some(devices.with_requests(charges, &pod.spec, is_served))
    }
}

impl Devices {
    /// A class is also charged as the extended resource that it serves, so that one quota covers both ways of asking.
    fn charge(&self, class: &Class, thousandths: i64) -> Resources {
        let in_units = |resource: &Name| (resource.clone(), (thousandths * unit_of(resource) + WHOLE - 1) / WHOLE);
        self.extended_resource_of(class).into_iter().chain([&class.resource]).map(in_units).collect()
    }

    /// Adds the pod's own requests of the resources that are charged, and with `is_served` those that classes serve.
    fn with_requests(&self, mut charges: Resources, spec: &PodSpec, is_served: bool) -> Resources {
        let mut requested = spec.containers.iter().flat_map(|container| container.requests.iter());
        let could_matter = spec.gpu_fraction.is_some() || requested.any(|(name, _)| self.class_serving(name).is_some());
        for (resource, amount) in could_matter.then(|| requests_of(spec)).iter().flat_map(Resources::iter) {
            let is_fraction = spec.gpu_fraction.as_ref().is_some_and(|it| it.resource == *resource);
            let own = Resources::from_iter([(resource.clone(), *amount)]);
            match self.class_serving(resource).filter(|_| is_served && !is_fraction && *amount > 0) {
                Some(class) => {
                    let devices = (amount / unit_of(resource)).min(i32::MAX.into());
                    let mut charge = self.charge(class, devices * WHOLE);
                    charge.raise_to(&own);
                    charges.add(&charge);
                }
                None if charges.contains(resource) => charges.add(&own),
                None => {}
            }
        }
        charges
    }

    fn allocated(&self, spec: &ClaimSpec, allocation: &DeviceAllocation) -> Resources {
        let mut charges = Resources::new();
        for allocated in allocation.devices.iter().filter(|it| !it.admin_access) {
            let request = spec.requests.iter().flatten().find(|request| request.name == allocated.request);
            let offer = || self.inventory[self.inventory.id(allocated)?].offer();
            let share = allocated.share.as_ref().and_then(|share| Some(share_of(offer()?, share).max(1)));
            if let Some(class) = request.and_then(|request| self.class(&request.class)) {
                charges.add(&self.charge(class, share.unwrap_or(WHOLE)));
            }
        }
        charges
    }

    /// In thousandths of a device, on any node.
    pub(crate) fn most_for(&self, request: &Request) -> i64 {
        let known = &mut *self.most_charged.borrow_mut();
        if known.len() == MOST_REMEMBERED {
            known.clear();
        }
        let DeviceRequest { class, selectors, count, tolerations, capacity, .. } = &*request.spec;
        *known.entry(Signature::of((class, selectors, count, tolerations, capacity))).or_insert_with(|| {
            let share = |device: usize| request.suits(device).then(|| request.share(device));
            let Some(count) = count else {
                let all = self.by_node.iter().map(|devices| devices.iter().copied().filter_map(share).sum::<i64>());
                return all.max().unwrap_or(0).clamp(1, ResourceClaim::MOST_DEVICES as i64 * WHOLE);
            };
            let mut largest = None;
            // No share is larger than a whole device, so the first of those settles it.
            self.inventory
                .offered()
                .filter_map(share)
                .any(|share| *largest.insert(largest.unwrap_or(0).max(share)) == WHOLE);
            i64::from(*count) * largest.unwrap_or(WHOLE)
        })
    }
}
