//! DynamicResources: the devices of a pod's allocated claims must reach the node, and its other claims must find devices
//! there.

mod describe;
mod needs;
mod search;

pub(crate) use needs::Needs;
use search::{Failure, MOST_STEPS, search};

use super::node_affinity::{any_matches, describe_mismatch};
use crate::model::{Assumed, DeviceId, Model, NodeId, Request, Usage};
use crate::pipeline::{Events, Faults, Filter, Filtering, Reads, Subject, Without};
use crate::{Allocation, Key, Name, Pod};

const NO_DEVICES: usize = 0;
const HELD: usize = 1;
const GAVE_UP: usize = 2;
const OUT_OF_REACH: usize = 3;
const POOL_INCOMPLETE: usize = 4;
const POOL_FAULTY: usize = 5;
const SELECTOR_FAILED: usize = 6;

/// Counting the copies of a pod that a node's devices could serve stops here.
const MOST_COPIES: u64 = 1024;

pub(super) fn filter<'a>(subject: &Subject<'a>) -> Filtering<'a> {
    let model = subject.model;
    let needs = match Needs::of(model, subject.pod) {
        Ok(needs) if needs.is_empty() => return Filtering::Skip,
        Ok(needs) => needs,
        Err(problem) => return Filtering::Reject(problem, Events::DEVICES | Events::POD_LEFT),
    };
    let (mut kept, mut with_holds, mut has_assumed) = (Assumed::default(), Assumed::default(), false);
    // A claim whose other pods are victims keeps its devices, since this pod needs them.
    for left in needs.allocated.iter().filter(|it| !model.devices.claims.counted(&it.key).contains(it.allocation)) {
        for device in &left.allocation.devices {
            kept.allocate(&model.devices.inventory, device);
            with_holds.allocate(&model.devices.inventory, device);
            has_assumed = true;
        }
    }
    for device in subject.holds.iter().flat_map(|hold| &hold.devices) {
        with_holds.allocate(&model.devices.inventory, device);
        has_assumed = true;
    }
    Filtering::run(Devices { subject: *subject, needs, kept, with_holds, has_assumed })
}

/// Devices for a pod that is on the node already, as far as there are any.
pub(crate) fn adopt(model: &Model, pod: &Pod, node: NodeId) -> Option<Vec<Allocation>> {
    let (needs, assumed) = (Needs::of(model, pod).ok()?, Assumed::default());
    let picks = search(&needs, node, &mut Usage::new(&model.devices.inventory, &assumed), None).ok()?;
    Some(needs.bindings(search::allocations(&needs, node, &picks)))
}

struct Devices<'a> {
    subject: Subject<'a>,
    needs: Needs<'a>,
    /// What counts as allocated beyond the inventory, without and with the devices that are held for other jobs.
    kept: Assumed,
    with_holds: Assumed,
    has_assumed: bool,
}

impl Devices<'_> {
    fn usage<'s>(&'s self, assumed: &'s Assumed, without: &Without) -> Usage<'s> {
        let model = self.needs.model;
        let mut usage = Usage::new(&model.devices.inventory, assumed);
        if !without.pods().is_empty() {
            let kept: Vec<Key> = self.needs.allocated.iter().map(|it| it.key.clone()).collect();
            let freed = model.freed_by(without.pods(), &kept);
            freed.into_iter().flat_map(|allocation| &allocation.devices).for_each(|device| usage.add(device, -1));
        }
        usage
    }

    fn on_node(&self, node: NodeId) -> impl Iterator<Item = DeviceId> {
        self.needs.model.devices.on_node(node).iter().copied()
    }

    fn unreachable(&self, node: NodeId) -> Option<&needs::Allocated<'_>> {
        let node = &self.needs.model.nodes[node];
        self.needs.allocated.iter().find(|it| !any_matches(it.allocation.nodes.as_deref(), node))
    }

    fn obstacle(&self, node: NodeId, without: &Without) -> Option<usize> {
        let try_with = |assumed| search(&self.needs, node, &mut self.usage(assumed, without), None).err();
        match try_with(&self.with_holds) {
            None => self.unreachable(node).map(|_| OUT_OF_REACH),
            Some(Failure::NoDevices) if !self.subject.holds.is_empty() && try_with(&self.kept).is_none() => Some(HELD),
            Some(Failure::NoDevices) if self.needs.faulty_pool(self.on_node(node)).is_some() => Some(POOL_FAULTY),
            Some(Failure::NoDevices) => Some(NO_DEVICES),
            Some(Failure::GaveUp) => Some(GAVE_UP),
            Some(Failure::PoolIncomplete) => Some(POOL_INCOMPLETE),
            Some(Failure::SelectorFailed) => Some(SELECTOR_FAILED),
        }
    }
}

impl Filter for Devices<'_> {
    fn reads(&self) -> Reads {
        if self.has_assumed || self.needs.is_networked() { Reads::Cluster } else { Reads::load(&self.needs) }
    }

    fn check(&self, node: NodeId, without: &Without) -> Faults {
        self.obstacle(node, without).into_iter().collect()
    }

    fn wake_on(&self) -> Events {
        Events::DEVICES | Events::POD_LEFT
    }

    fn reason(&self, reason: usize) -> Name {
        let all = self.needs.model.devices.inventory.offered();
        match reason {
            NO_DEVICES => Name::new_static("cannot allocate all claims"),
            HELD => Name::new_static("node(s) had devices that were held for another job"),
            GAVE_UP => Name::new_static("node(s) had too many combinations of devices, and the search gave up"),
            OUT_OF_REACH => Name::new_static("resourceclaim not available on the node"),
            POOL_INCOMPLETE => {
                Name::new_static("node(s) had an incomplete resource pool, and a claim asks for all devices")
            }
            POOL_FAULTY => {
                format!("node(s) had an invalid resource pool: {}", self.needs.faulty_pool(all).unwrap_or_default())
                    .into()
            }
            _ => {
                let problem = self.needs.describe_failed_selector(all).unwrap_or_default();
                format!("node(s) had a device on which a selector failed: {problem}").into()
            }
        }
    }

    fn detail(&self, node: NodeId) -> String {
        let (model, devices) = (self.needs.model, self.on_node(node));
        let detail = match self.obstacle(node, Without::NOBODY) {
            Some(HELD) => Some("the free devices that it could have are held for another job".into()),
            Some(GAVE_UP) => Some(format!("no devices that serve all its requests were found in {MOST_STEPS} steps")),
            Some(OUT_OF_REACH) => self.unreachable(node).map(|claim| {
                let terms =
                    claim.allocation.nodes.iter().flatten().map(|term| describe_mismatch(term, &model.nodes[node]));
                format!("ResourceClaim {} {}", claim.key, terms.collect::<Vec<_>>().join("; or "))
            }),
            Some(POOL_INCOMPLETE) => {
                (devices.map(|it| model.devices.inventory.pool_of(it)).find(|it| it.is_incomplete))
                    .map(|pool| format!("pool {} of {} does not have all of its slices", pool.name, pool.driver))
            }
            Some(POOL_FAULTY) => self.needs.faulty_pool(devices).map(Into::into),
            Some(SELECTOR_FAILED) => self.needs.describe_failed_selector(devices),
            _ => Some(self.needs.describe_shortage(node, &self.usage(&self.with_holds, Without::NOBODY))),
        };
        detail.unwrap_or_default()
    }

    fn eviction_could_help(&self, faults: Faults) -> bool {
        faults.reasons().all(|reason| matches!(reason, NO_DEVICES | HELD | GAVE_UP | POOL_FAULTY))
    }

    fn copies(&self, node: NodeId) -> Option<(u64, usize)> {
        if self.needs.is_networked() || self.needs.names_a_claim() {
            return None;
        }
        let mut usage = self.usage(&self.with_holds, Without::NOBODY);
        for copies in 0..MOST_COPIES {
            let mark = usage.mark();
            if search(&self.needs, node, &mut usage, None).is_err() {
                return Some((copies, NO_DEVICES));
            }
            if usage.mark() == mark {
                return Some((u64::MAX, NO_DEVICES));
            }
            usage.compact();
        }
        None
    }

    fn allocations(&self, node: NodeId) -> Vec<Allocation> {
        let (model, usage) = (self.needs.model, || self.usage(&self.with_holds, Without::NOBODY));
        let packed = self.subject.profile.packs_gpus().then(|| {
            let leftover = model.leftover(node).after(self.subject.template);
            let preference = |request: &Request, device: DeviceId| match &model.devices.inventory[device] {
                slot if slot.is_gpu => model.cost_of_taking(&leftover, slot.idle.into(), request.share(device)),
                _ => (i64::MAX, 0),
            };
            search(&self.needs, node, &mut usage(), Some(&preference)).ok()
        });
        // In another order, the search could give up where the check did not.
        let picks = packed.flatten().or_else(|| search(&self.needs, node, &mut usage(), None).ok());
        self.needs.bindings(search::allocations(&self.needs, node, &picks.unwrap_or_default()))
    }
}
