//! The use of devices as it would be after some allocations were made or undone. The model is left as it is.

use foldhash::HashMap;

use super::inventory::{PoolId, signed};
use super::{DeviceId, Inventory, Request};
use crate::{AllocatedDevice, Name, Quantity};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Count {
    Wholes(DeviceId),
    Shares(DeviceId),
    /// By position among the device's capacities.
    Consumed(DeviceId, usize),
    Drawn(PoolId, usize),
}

/// Differences from the inventory that hold for a whole attempt.
#[derive(Default)]
pub(crate) struct Assumed(HashMap<Count, i128>);

impl Assumed {
    pub(crate) fn allocate(&mut self, inventory: &Inventory, device: &AllocatedDevice) {
        let mut usage = Usage::new(inventory, self);
        usage.add(device, 1);
        for (count, difference) in usage.differences {
            *self.0.entry(count).or_default() += difference;
        }
    }
}

pub(crate) struct Usage<'a> {
    inventory: &'a Inventory,
    assumed: &'a Assumed,
    differences: Vec<(Count, i128)>,
}

impl<'a> Usage<'a> {
    pub(crate) fn new(inventory: &'a Inventory, assumed: &'a Assumed) -> Self {
        Self { inventory, assumed, differences: Vec::new() }
    }

    fn difference(&self, count: Count) -> i128 {
        let own = self.differences.iter().filter(|(other, _)| *other == count).map(|(_, difference)| difference);
        own.chain(self.assumed.0.get(&count)).sum()
    }

    /// How many allocations have all of the device, and how many a share.
    fn users(&self, id: DeviceId) -> (i128, i128) {
        let slot = &self.inventory[id];
        (
            i128::from(slot.wholes) + self.difference(Count::Wholes(id)),
            i128::from(slot.shares) + self.difference(Count::Shares(id)),
        )
    }

    /// For a device that the request selects.
    pub(crate) fn has_room(&self, request: &Request, id: DeviceId) -> bool {
        let (slot, (wholes, shares)) = (&self.inventory[id], self.users(id));
        if request.spec.admin_access {
            return true;
        }
        let terms = request.terms(id);
        if wholes > 0 || (shares > 0 && !terms.is_shareable) {
            return false;
        }
        if shares == 0 {
            return slot.draws.iter().all(|&(index, amount)| {
                let counters = &self.inventory.pool_of(id).counters;
                let more = Quantity::from_nanos(self.difference(Count::Drawn(slot.pool, index)));
                counters[index].drawn + more + amount <= counters[index].size
            });
        }
        // Both are rounded in the request's favour, so this refuses only what the exact amounts would.
        if terms.least > slot.idle.into() && self.differences.is_empty() {
            return false;
        }
        let device = slot.device();
        request.consumption(device).zip(device.capacity.iter()).enumerate().all(
            |(index, ((name, amount), (_, all)))| {
                let more = Quantity::from_nanos(self.difference(Count::Consumed(id, index)));
                slot.consumed.get(name).copied().unwrap_or_default() + more + amount <= all.value
            },
        )
    }

    pub(crate) fn take(&mut self, request: &Request, id: DeviceId) {
        let device = self.inventory[id].device();
        if !request.spec.admin_access {
            self.count(id, device.is_shareable.then(|| request.consumption(device).map(|(_, amount)| amount)), 1);
        }
    }

    /// Counts a device as allocated, or no longer when `sign` is -1.
    pub(crate) fn add(&mut self, allocated: &AllocatedDevice, sign: i32) {
        let inventory = self.inventory;
        let Some(id) = inventory.id(allocated).filter(|_| !allocated.admin_access) else { return };
        let Some(device) = inventory[id].offer() else { return };
        let share = allocated.share.as_ref().map(|share| {
            let amount = |name: &Name| share.get(name).copied().unwrap_or_default();
            device.capacity.iter().map(move |(name, _)| amount(name))
        });
        self.count(id, share, sign);
    }

    fn count(&mut self, id: DeviceId, share: Option<impl Iterator<Item = Quantity>>, sign: i32) {
        let (slot, (wholes, shares)) = (&self.inventory[id], self.users(id));
        if wholes + shares == i128::from(sign < 0) {
            let draw = |&(index, amount)| (Count::Drawn(slot.pool, index), signed(amount, sign).nanos());
            self.differences.extend(slot.draws.iter().map(draw));
        }
        self.differences.push((if share.is_some() { Count::Shares(id) } else { Count::Wholes(id) }, sign.into()));
        let consume = |(index, amount)| (Count::Consumed(id, index), signed(amount, sign).nanos());
        self.differences.extend(share.into_iter().flatten().enumerate().map(consume));
    }

    /// Adds up the differences, after which earlier marks mean nothing.
    pub(crate) fn compact(&mut self) {
        self.differences.sort_unstable_by_key(|(count, _)| *count);
        self.differences.dedup_by(|next, sum| {
            sum.1 += if next.0 == sum.0 { next.1 } else { 0 };
            next.0 == sum.0
        });
    }

    pub(crate) fn mark(&self) -> usize {
        self.differences.len()
    }

    pub(crate) fn undo_to(&mut self, mark: usize) {
        self.differences.truncate(mark);
    }
}
