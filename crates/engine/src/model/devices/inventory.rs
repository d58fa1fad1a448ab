//! Pools and their devices, with how much of each is allocated.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::WHOLE;
use crate::model::{Multimap, Signature};
use crate::{AllocatedDevice, Device, Name, Node, Quantities, Quantity, Reach, ResourceSlice};

pub(crate) type DeviceId = usize;
pub(super) type PoolId = usize;
/// A driver and a pool's name. Pools are tried in this order.
type PoolKey = (Name, Name);

/// The nodes on which the use of a pool bears.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) enum Scope {
    #[default]
    Nowhere,
    Node(Name),
    Network,
}

#[derive(Default)]
pub(crate) struct Pool {
    pub(crate) driver: Name,
    pub(crate) name: Name,
    /// Of every generation, by name.
    slices: BTreeMap<Name, Arc<ResourceSlice>>,
    /// Those that are offered or allocated.
    ids: HashMap<Name, DeviceId>,
    pub(super) offered: Vec<DeviceId>,
    pub(super) scope: Scope,
    pub(super) counters: Vec<Counter>,
    /// Some slices of its generation have yet to come.
    pub(crate) is_incomplete: bool,
    /// How its slices contradict each other. None of its devices is then allocated.
    pub(crate) fault: Option<String>,
}

pub(super) struct Counter {
    pub(super) size: Quantity,
    pub(super) drawn: Quantity,
}

/// A claim may hold a device that no slice offers, or not yet, so use is kept apart from the offer.
#[derive(Default)]
pub(crate) struct Slot {
    pub(super) pool: PoolId,
    offer: Option<(Arc<ResourceSlice>, usize)>,
    /// Equal for devices that a request may have, and consumes, alike: all but their names and attributes is the same.
    pub(super) terms: Option<Signature>,
    /// What it draws from each of its pool's counters while it is allocated.
    pub(super) draws: Vec<(usize, Quantity)>,
    /// How many allocations have all of it, and how many a share. A nominee's come on top of its victims'.
    pub(super) wholes: i32,
    pub(super) shares: i32,
    pub(super) consumed: Quantities,
    /// In thousandths, of the capacity that is most used.
    pub(crate) idle: u16,
    /// It comes from a GPU driver, and is no partition.
    pub(crate) is_gpu: bool,
}

impl Slot {
    pub(super) fn offer(&self) -> Option<&Device> {
        self.offer.as_ref().map(|(slice, index)| &slice.devices[*index])
    }

    /// Only for a device that a node or pool lists.
    pub(crate) fn device(&self) -> &Device {
        self.offer().expect("a listed device is offered")
    }

    pub(crate) fn reach(&self) -> Option<&Reach> {
        self.offer.as_ref().and_then(|(slice, index)| slice.reach.as_ref().or(slice.devices[*index].reach.as_ref()))
    }

    /// How much of it an allocation has, in thousandths.
    pub(crate) fn share_of(&self, allocated: &AllocatedDevice) -> i64 {
        self.offer().zip(allocated.share.as_ref()).map_or(WHOLE, |(device, consumed)| share_of(device, consumed))
    }

    fn is_allocated(&self) -> bool {
        self.wholes + self.shares > 0
    }

    fn measure_idle(&mut self) {
        let used = self.offer().filter(|_| self.wholes == 0).map_or(WHOLE, |device| share_of(device, &self.consumed));
        self.idle = (WHOLE - used) as u16;
    }
}

fn reaches(reach: &Reach, node: &Node) -> bool {
    match reach {
        Reach::Node(name) => *name == node.name,
        Reach::Matching(term) => term.matches(&node.name, &node.labels),
        Reach::AllNodes => true,
    }
}

/// The largest part that `consumed` is of any of the device's capacities, in thousandths.
pub(super) fn share_of(device: &Device, consumed: &Quantities) -> i64 {
    let part = |(name, amount): (&Name, &Quantity)| Some(thousandths(*amount, device.capacity.get(name)?.value));
    consumed.iter().filter_map(part).max().unwrap_or(0)
}

/// Rounds down, so that three thirds are no more than a whole.
pub(super) fn thousandths(part: Quantity, whole: Quantity) -> i64 {
    part.nanos().saturating_mul(WHOLE.into()).checked_div(whole.nanos()).unwrap_or(0).clamp(0, WHOLE.into()) as i64
}

#[derive(Default)]
pub(crate) struct Inventory {
    slots: Slab<Slot>,
    pub(super) pools: Slab<Pool>,
    pool_ids: BTreeMap<PoolKey, PoolId>,
    by_node_name: Multimap<Name, PoolKey>,
    networked: BTreeSet<PoolKey>,
    /// Their slices have changed since they were built.
    stale: BTreeSet<PoolKey>,
}

impl std::ops::Index<DeviceId> for Inventory {
    type Output = Slot;

    fn index(&self, device: DeviceId) -> &Slot {
        &self.slots[device]
    }
}

/// What building a pool anew has changed.
pub(super) struct Rebuilt {
    pub(super) scopes: [Scope; 2],
    pub(super) offered: Vec<DeviceId>,
}

impl Inventory {
    pub(super) fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    pub(crate) fn pool_of(&self, device: DeviceId) -> &Pool {
        &self.pools[self.slots[device].pool]
    }

    pub(crate) fn id(&self, allocated: &AllocatedDevice) -> Option<DeviceId> {
        let pool = self.pool_ids.get(&(allocated.driver.clone(), allocated.pool.clone()))?;
        self.pools[*pool].ids.get(&allocated.device).copied()
    }

    /// In the order that they are tried.
    pub(crate) fn offered(&self) -> impl Iterator<Item = DeviceId> {
        self.pool_ids.values().flat_map(|pool| &self.pools[*pool].offered).copied()
    }

    pub(super) fn networked(&self) -> impl Iterator<Item = DeviceId> {
        self.networked.iter().flat_map(|key| &self.pools[self.pool_ids[key]].offered).copied()
    }

    pub(super) fn reached_by(&self, node: &Node) -> Vec<DeviceId> {
        let keys: BTreeSet<&PoolKey> = self.by_node_name.get(&node.name).chain(&self.networked).collect();
        let could_reach = |slice: &Arc<ResourceSlice>| slice.reach.as_ref().is_none_or(|reach| reaches(reach, node));
        let pools = keys.into_iter().map(|key| &self.pools[self.pool_ids[key]]);
        let offered = pools.filter(|pool| pool.slices.values().any(could_reach)).flat_map(|pool| &pool.offered);
        offered
            .copied()
            .filter(|device| self.slots[*device].reach().is_some_and(|reach| reaches(reach, node)))
            .collect()
    }

    fn pool(&mut self, key: &PoolKey) -> PoolId {
        let new = || self.pools.insert(Pool { driver: key.0.clone(), name: key.1.clone(), ..Pool::default() });
        *self.pool_ids.entry(key.clone()).or_insert_with(new)
    }

    fn slot(&mut self, pool: PoolId, name: &Name) -> DeviceId {
        *self.pools[pool].ids.entry(name.clone()).or_insert_with(|| self.slots.insert(Slot { pool, ..Slot::default() }))
    }

    /// Adds a slice, or takes it out when `sign` is -1.
    pub(super) fn add_slice(&mut self, slice: &Arc<ResourceSlice>, sign: i32) {
        let key = (slice.driver.clone(), slice.pool.clone());
        let pool = self.pool(&key);
        match sign > 0 {
            true => self.pools[pool].slices.insert(slice.name.clone(), slice.clone()),
            false => self.pools[pool].slices.remove(&slice.name),
        };
        self.stale.insert(key);
    }

    /// Counts a device as allocated, or no longer when `sign` is -1. Returns the nodes on which that bears.
    pub(super) fn allocate(&mut self, allocated: &AllocatedDevice, sign: i32) -> &Scope {
        let key = (allocated.driver.clone(), allocated.pool.clone());
        let pool = self.pool(&key);
        let id = self.slot(pool, &allocated.device);
        let (slot, pool) = (&mut self.slots[id], &mut self.pools[pool]);
        let was_allocated = slot.is_allocated();
        *(if allocated.share.is_some() { &mut slot.shares } else { &mut slot.wholes }) += sign;
        for (name, amount) in allocated.share.iter().flat_map(Quantities::iter) {
            *slot.consumed.entry(name) += signed(*amount, sign);
        }
        if slot.is_allocated() != was_allocated {
            slot.draws.iter().for_each(|(counter, amount)| pool.counters[*counter].drawn += signed(*amount, sign));
        }
        slot.measure_idle();
        if slot.offer.is_none() && !slot.is_allocated() {
            // Building the pool again forgets the device.
            self.stale.insert(key);
        }
        &pool.scope
    }

    pub(super) fn rebuild_next(&mut self) -> Option<Rebuilt> {
        let key = self.stale.pop_first()?;
        let id = self.pool_ids[&key];
        for device in std::mem::take(&mut self.pools[id].offered) {
            (self.slots[device].offer, self.slots[device].draws) = (None, Vec::new());
        }
        self.offer(id);

        let (pool, slots) = (&mut self.pools[id], &mut self.slots);
        pool.ids.retain(|_, device| {
            let is_kept = slots[*device].offer.is_some() || slots[*device].is_allocated();
            is_kept || slots.try_remove(*device).is_none()
        });
        let mut scopes = pool.offered.iter().map(|device| match slots[*device].reach() {
            Some(Reach::Node(name)) => Scope::Node(name.clone()),
            _ => Scope::Network,
        });
        let first = scopes.next().unwrap_or_default();
        let scope = if scopes.all(|other| other == first) { first } else { Scope::Network };
        let scopes = [std::mem::replace(&mut pool.scope, scope.clone()), scope];
        for (scope, sign) in scopes.iter().zip([-1, 1]) {
            match scope {
                Scope::Node(name) => self.by_node_name.add(name.clone(), key.clone(), sign),
                Scope::Network if sign > 0 => drop(self.networked.insert(key.clone())),
                Scope::Network => drop(self.networked.remove(&key)),
                Scope::Nowhere => {}
            }
        }
        let offered = pool.offered.clone();
        if pool.slices.is_empty() && pool.ids.is_empty() {
            self.pools.remove(id);
            self.pool_ids.remove(&key);
        }
        Some(Rebuilt { scopes, offered })
    }

    /// Lists the counters and devices of the pool's latest generation.
    fn offer(&mut self, id: PoolId) {
        let slices = self.pools[id].slices.values();
        let generation = slices.clone().map(|slice| slice.generation).max();
        let slices: Vec<_> = slices.filter(|slice| Some(slice.generation) == generation).cloned().collect();
        let (mut counters, mut positions, mut fault) = (Vec::new(), HashMap::default(), None);
        for slice in &slices {
            for (set, sizes) in slice.counters.iter() {
                for (name, size) in sizes.iter() {
                    if positions.insert((set, name), counters.len()).is_some() {
                        let slice = &slice.name;
                        fault
                            .get_or_insert(format!("ResourceSlice {slice}: spec.sharedCounters: {set} is there twice"));
                    }
                    counters.push(Counter { size: *size, drawn: Quantity::ZERO });
                }
            }
        }
        for (slice, index) in slices.iter().flat_map(|slice| (0..slice.devices.len()).map(move |index| (slice, index)))
        {
            let device = &slice.devices[index];
            let mut note = |problem: String| {
                fault.get_or_insert_with(|| format!("ResourceSlice {}: spec.devices[{index}]: {problem}", slice.name));
            };
            let slot = self.slot(id, &device.name);
            if self.slots[slot].offer.is_some() {
                note(format!("the pool has another device named {}", device.name));
                continue;
            }
            self.pools[id].offered.push(slot);
            let slot = &mut self.slots[slot];
            for (set, amounts) in device.counters.iter() {
                for (name, amount) in amounts.iter() {
                    match positions.get(&(set, name)) {
                        Some(counter) => slot.draws.push((*counter, *amount)),
                        None => note(format!("the pool has no counter {name} in a set {set}")),
                    }
                }
            }
            if slot.is_allocated() {
                slot.draws.iter().for_each(|(counter, amount)| counters[*counter].drawn += *amount);
            }
            slot.offer = Some((slice.clone(), index));
            let Device { capacity, is_shareable, taints, unsupported, .. } = device;
            slot.terms = Some(Signature::of((capacity, is_shareable, taints, unsupported)));
            slot.is_gpu = slice.driver.contains("gpu") && device.counters.is_empty();
            slot.measure_idle();
        }
        let pool = &mut self.pools[id];
        pool.is_incomplete = slices.iter().any(|slice| slice.slice_count != slices.len() as i64);
        (pool.counters, pool.fault) = (counters, fault);
    }

    /// Each device that is allocated, with how often and how much, for comparing two counts.
    pub(super) fn allocated(&self) -> BTreeMap<[&Name; 3], (i32, i32, Quantities)> {
        let devices = self.pools.iter().flat_map(|(_, pool)| pool.ids.iter().map(move |(name, id)| (pool, name, id)));
        let summary = |slot: &Slot| {
            let consumed = slot.consumed.iter().filter(|(_, amount)| **amount != Quantity::ZERO);
            (slot.wholes, slot.shares, consumed.map(|(name, amount)| (name.clone(), *amount)).collect())
        };
        let in_use = devices.filter(|(.., id)| self.slots[**id].is_allocated());
        in_use.map(|(pool, name, id)| ([&pool.driver, &pool.name, name], summary(&self.slots[*id]))).collect()
    }
}

pub(super) fn signed(amount: Quantity, sign: i32) -> Quantity {
    if sign > 0 { amount } else { Quantity::ZERO - amount }
}
