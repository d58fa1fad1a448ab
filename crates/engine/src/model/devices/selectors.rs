//! Evaluates CEL selectors, each list of them once for a device.

use berth_cel::Selector;
use foldhash::HashMap;

use super::{DeviceId, Devices};
use crate::Name;
use crate::model::Signature;

/// Past this many lists, all are forgotten.
const MOST_LISTS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Matches,
    Differs,
    /// An expression could not be evaluated.
    Fails,
}

#[derive(Default)]
pub(super) struct Verdicts {
    ids: HashMap<Signature, usize>,
    /// For each list, by device.
    by_list: Vec<Vec<Option<Verdict>>>,
}

impl Verdicts {
    pub(super) fn forget(&mut self, devices: &[DeviceId]) {
        for verdicts in &mut self.by_list {
            devices.iter().for_each(|device| verdicts.get_mut(*device).into_iter().for_each(|it| *it = None));
        }
    }

    pub(super) fn tidy(&mut self) {
        if self.by_list.len() > MOST_LISTS {
            *self = Self::default();
        }
    }
}

/// Expressions that a device must all pass.
#[derive(Clone, Copy)]
pub(super) struct Selectors<'a> {
    expressions: &'a [Name],
    list: usize,
}

impl Devices {
    pub(super) fn selectors<'a>(&self, expressions: &'a [Name]) -> Selectors<'a> {
        let Verdicts { ids, by_list } = &mut *self.verdicts.borrow_mut();
        let list = *ids.entry(Signature::of(expressions)).or_insert_with(|| {
            by_list.push(Vec::new());
            by_list.len() - 1
        });
        Selectors { expressions, list }
    }

    pub(super) fn judge(&self, selectors: Selectors, device: DeviceId) -> Verdict {
        if selectors.expressions.is_empty() {
            return Verdict::Matches;
        }
        let verdicts = &mut self.verdicts.borrow_mut().by_list[selectors.list];
        if verdicts.len() <= device {
            verdicts.resize(device + 1, None);
        }
        *verdicts[device].get_or_insert_with(|| match self.evaluate(selectors, device) {
            Ok(true) => Verdict::Matches,
            Ok(false) => Verdict::Differs,
            Err(_) => Verdict::Fails,
        })
    }

    /// The error names the selector that failed, and says how.
    pub(super) fn evaluate(&self, selectors: Selectors, id: DeviceId) -> Result<bool, String> {
        let device = self.inventory[id].device();
        let driver = &self.inventory.pool_of(id).driver;
        let full_name = |name: &Name| if name.contains('/') { name.to_string() } else { format!("{driver}/{name}") };
        let capacity: Vec<_> = device.capacity.iter().map(|(name, it)| (full_name(name), it.value)).collect();
        let variable = berth_cel::Device::new(
            driver,
            device.is_shareable,
            device.attributes.iter().map(|(name, value)| (name.as_str(), value)),
            capacity.iter().map(|(name, value)| (name.as_str(), *value)),
        );
        for (index, expression) in selectors.expressions.iter().enumerate() {
            let selector =
                Selector::compile(expression).map_err(|it| format!("selectors[{index}]: CEL compile error: {it}"))?;
            if !selector.matches(&variable).map_err(|it| format!("selectors[{index}]: CEL runtime error: {it}"))? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
