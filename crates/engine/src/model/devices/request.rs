//! Which devices could serve a request if they were free, and what it would take of each.

use std::borrow::Cow;
use std::cell::Cell;

use super::inventory::thousandths;
use super::selectors::{Selectors, Verdict};
use super::{Class, DeviceId, Devices, WHOLE};
use crate::model::Signature;
use crate::{Capacity, CapacityPolicy, Device, DeviceRequest, Name, Quantity};

/// A request or subrequest, with its class looked up.
pub(crate) struct Request<'a> {
    devices: &'a Devices,
    pub(crate) spec: Cow<'a, DeviceRequest>,
    pub(crate) class: &'a Class,
    selectors: [Selectors<'a>; 2],
    /// Most of a cluster's devices are alike, so reading the last one's terms spares reading the next.
    last: Cell<Option<(Option<Signature>, Terms)>>,
}

/// What a device's capacities and taints mean for a request.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    is_large_enough: bool,
    is_allowed: bool,
    pub(super) is_shareable: bool,
    /// The largest and the smallest part that it would take of any capacity, in thousandths.
    most: i64,
    pub(super) least: i64,
}

/// A selector could not be evaluated for a device.
pub(crate) struct SelectorFailed;

impl Devices {
    /// `None` if the class does not exist.
    pub(crate) fn request<'a>(&'a self, spec: &'a DeviceRequest) -> Option<Request<'a>> {
        Some(Request { spec: Cow::Borrowed(spec), ..self.request_of(self.class(&spec.class)?, &spec.selectors) })
    }

    /// For one device.
    pub(crate) fn request_of<'a>(&'a self, class: &'a Class, selectors: &'a [Name]) -> Request<'a> {
        let spec = DeviceRequest { class: class.object.name.clone(), count: Some(1), ..DeviceRequest::default() };
        let selectors = [self.selectors(&class.object.selectors), self.selectors(selectors)];
        Request { devices: self, spec: Cow::Owned(spec), class, selectors, last: Cell::default() }
    }
}

impl Request<'_> {
    /// Whether the device passes the selectors, and is large enough.
    pub(crate) fn selects(&self, id: DeviceId) -> Result<bool, SelectorFailed> {
        for selectors in self.selectors {
            match self.devices.judge(selectors, id) {
                Verdict::Matches => {}
                Verdict::Differs => return Ok(false),
                Verdict::Fails => return Err(SelectorFailed),
            }
        }
        Ok(self.terms(id).is_large_enough)
    }

    /// Whether nothing but its use could keep a selected device from this request.
    pub(crate) fn may_have(&self, id: DeviceId) -> bool {
        self.terms(id).is_allowed && self.devices.inventory.pool_of(id).fault.is_none()
    }

    /// Whether the device could serve this request more than once.
    pub(crate) fn can_repeat(&self, id: DeviceId) -> bool {
        self.spec.count.is_some() && self.terms(id).is_shareable
    }

    pub(super) fn terms(&self, id: DeviceId) -> Terms {
        let slot = &self.devices.inventory[id];
        let known = self.last.get().filter(|(signature, _)| *signature == slot.terms);
        known.map(|(_, terms)| terms).unwrap_or_else(|| {
            let terms = self.read_terms(slot.device());
            self.last.set(Some((slot.terms, terms)));
            terms
        })
    }

    fn read_terms(&self, device: &Device) -> Terms {
        let is_enough =
            |(name, amount): (&Name, &Quantity)| device.capacity.get(name).is_some_and(|it| *amount <= it.value);
        let is_valid =
            |(name, capacity): (&Name, &Capacity)| self.amount(name, capacity).is_some_and(|it| it <= capacity.value);
        let is_tolerated = |taint| self.spec.tolerations.iter().any(|it| it.tolerates(taint));
        let parts = || {
            self.consumption(device)
                .zip(device.capacity.iter())
                .map(|((_, part), (_, all))| thousandths(part, all.value))
        };
        Terms {
            is_large_enough: self.spec.capacity.iter().all(is_enough)
                && (!device.is_shareable || device.capacity.iter().all(is_valid)),
            is_allowed: device.unsupported.is_none() && device.taints.iter().all(is_tolerated),
            is_shareable: device.is_shareable,
            most: if device.is_shareable { parts().fold(1, i64::max) } else { WHOLE },
            least: parts().min().unwrap_or(0),
        }
    }

    pub(crate) fn suits(&self, id: DeviceId) -> bool {
        matches!(self.selects(id), Ok(true)) && self.may_have(id)
    }

    /// Which selector fails for the device, and how. The flag says that it is the class's.
    pub(crate) fn failure(&self, id: DeviceId) -> Option<(bool, String)> {
        let index = self.selectors.iter().position(|it| self.devices.judge(*it, id) != Verdict::Matches)?;
        Some((index == 0, self.devices.evaluate(self.selectors[index], id).err()?))
    }

    /// What it would consume of each capacity of a shareable device that it selects.
    pub(crate) fn consumption<'d>(&self, device: &'d Device) -> impl Iterator<Item = (&'d Name, Quantity)> {
        device.capacity.iter().map(|(name, capacity)| (name, self.amount(name, capacity).unwrap_or(capacity.value)))
    }

    /// The part that it would take of a device that it selects, in thousandths.
    pub(crate) fn share(&self, id: DeviceId) -> i64 {
        self.terms(id).most
    }

    /// What it asks for, rounded up as the capacity's policy says. `None` if that allows nothing so large.
    fn amount(&self, name: &Name, capacity: &Capacity) -> Option<Quantity> {
        let Some(&asked) = self.spec.capacity.get(name) else { return capacity.default.or(Some(capacity.value)) };
        match &capacity.policy {
            CapacityPolicy::Any => Some(asked),
            CapacityPolicy::Values(values) => values.iter().copied().find(|value| *value >= asked),
            CapacityPolicy::Range { min, max, step } => {
                let above = (asked.max(*min) - *min).nanos();
                let rest = step.and_then(|step| (-above).checked_rem_euclid(step.nanos())).unwrap_or(0);
                Some(asked.max(*min) + Quantity::from_nanos(rest)).filter(|it| max.is_none_or(|max| *it <= max))
            }
        }
    }
}
