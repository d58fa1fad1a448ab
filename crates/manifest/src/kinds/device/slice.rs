//! ResourceSlices.

use berth_cel::check_version;
use berth_engine::{
    Attribute, Capacity, CapacityPolicy, Device, Name, Quantities, Quantity, Reach, ResourceSlice, SortedMap, Taint,
    TaintEffect,
};

use super::values::{
    MOST_VALUES, Unsupported, quantities, quantity, validate_driver, validate_pool, validate_qualified_name,
};
use super::{DeviceReader, OBJECT_FIELDS};
use crate::common::{named_list, node_selector};
use crate::error::Result;
use crate::names::{validate_label_key, validate_label_value, validate_name, validate_namespace};
use crate::syntax::Field;

const MOST_DEVICES: usize = 128;
const MOST_COUNTER_SETS: usize = 32;
const MOST_COUNTERS_OF_A_SLICE: usize = 256;
const MOST_COUNTERS_OF_A_DEVICE: usize = 64;
const MOST_TAINTS: usize = 16;
const MOST_VALID_VALUES: usize = 10;
const LONGEST_ATTRIBUTE: usize = 64;

/// `None` keeps no claim away.
pub(super) const EFFECTS: &[(&str, Option<TaintEffect>)] =
    &[("NoSchedule", Some(TaintEffect::NoSchedule)), ("NoExecute", Some(TaintEffect::NoExecute)), ("None", None)];

#[rustfmt::skip]
const SPEC_FIELDS: &[&str] = &[
    "driver", "pool", "nodeName", "devices", "nodeSelector", "allNodes", "perDeviceNodeSelection", "sharedCounters",
    // It only names the attribute by which a pool's status is summed up.
    "partitionTypeAttribute",
];

#[rustfmt::skip]
const DEVICE_FIELDS: &[&str] = &[
    "name", "attributes", "capacity", "allowMultipleAllocations", "consumesCounters", "taints", "nodeName",
    "nodeSelector", "allNodes", "bindsToNode",
];

impl DeviceReader {
    pub(in crate::kinds) fn slice(&mut self, name: Name, object: Field) -> Result<ResourceSlice> {
        let mut unsupported = Unsupported::default();
        let spec = unsupported.known(object.known(OBJECT_FIELDS)?.get("spec").required()?, SPEC_FIELDS)?;
        let pool = spec.get("pool").required()?.known(&["name", "generation", "resourceSliceCount"])?;
        let mut slice = ResourceSlice {
            name,
            driver: self.shared_name(&spec.get("driver").name(validate_driver)?),
            pool: pool.get("name").name(validate_pool)?,
            generation: pool.get("generation").integer(0..=i64::MAX)?.unwrap_or(0),
            slice_count: pool.get("resourceSliceCount").required_integer(1..=i64::MAX)?,
            reach: reach(spec)?,
            devices: Vec::new(),
            counters: counter_sets(spec.get("sharedCounters"), "name", MOST_COUNTERS_OF_A_SLICE, &mut unsupported)?,
        };
        if slice.reach.is_some() == spec.get("perDeviceNodeSelection").flag()? {
            return Err(
                spec.invalid("needs exactly one of nodeName, nodeSelector, allNodes and perDeviceNodeSelection")
            );
        }
        slice.devices = named_list(spec.get("devices").at_most(MOST_DEVICES)?, "name", |name, device| {
            self.device(name, device, &slice, unsupported.clone())
        })?;
        slice.devices.shrink_to_fit();
        Ok(slice)
    }

    fn device(&mut self, name: Name, field: Field, of: &ResourceSlice, mut unsupported: Unsupported) -> Result<Device> {
        unsupported.known(field, DEVICE_FIELDS)?;
        let (attributes, capacities) = (field.get("attributes"), field.get("capacity").entries()?);
        if attributes.entries()?.count() + capacities.clone().count() > MOST_VALUES {
            return Err(field.invalid(format!("has more than {MOST_VALUES} attributes and capacities")));
        }
        let reach = reach(field)?;
        if reach.is_some() == of.reach.is_some() {
            return Err(field.invalid(match reach {
                Some(_) => "may have nodeName, nodeSelector or allNodes only under perDeviceNodeSelection",
                None => "needs one of nodeName, nodeSelector and allNodes under perDeviceNodeSelection",
            }));
        }
        let is_shareable = field.get("allowMultipleAllocations").flag()?;
        let capacities = capacities.map(|(name, field)| {
            field.check(validate_qualified_name(name))?;
            Ok((self.shared_name(name), capacity(field, is_shareable, &mut unsupported)?))
        });
        let consumed = field.get("consumesCounters");
        Ok(Device {
            name,
            capacity: capacities.collect::<Result<_>>()?,
            attributes: self.attributes(attributes, &of.driver, &mut unsupported)?,
            is_shareable,
            counters: counter_sets(consumed, "counterSet", MOST_COUNTERS_OF_A_DEVICE, &mut unsupported)?,
            taints: field.get("taints").at_most(MOST_TAINTS)?.list(taint)?.into_iter().flatten().collect(),
            reach,
            binds_to_node: field.get("bindsToNode").flag()?,
            unsupported: unsupported.0,
        })
    }

    fn attributes(&mut self, map: Field, driver: &str, unsupported: &mut Unsupported) -> Result<SortedMap<Attribute>> {
        let (mut bare, mut qualified) = (Vec::new(), Vec::new());
        for (name, field) in map.entries()? {
            field.check(validate_qualified_name(name))?;
            match attribute(field)? {
                Some(value) if name.contains('/') => qualified.push((self.shared_name(name), value)),
                Some(value) => bare.push((self.shared_name(&[driver, "/", name].concat()), value)),
                None => unsupported.note("attributes that are lists are unsupported"),
            }
        }
        // Of a name that is given both ways, the one with its domain counts.
        Ok(bare.into_iter().chain(qualified).collect())
    }
}

/// `None` for a list.
fn attribute(field: Field) -> Result<Option<Attribute>> {
    let mut values = field.entries()?.filter(|(_, value)| value.is_set());
    Ok(Some(match (values.next(), values.next()) {
        (Some(("int", value)), None) => Attribute::Int(value.required_integer(i64::MIN..=i64::MAX)?),
        (Some(("bool", value)), None) => Attribute::Bool(value.flag()?),
        (Some(("string", value)), None) => Attribute::String(value.text_up_to(LONGEST_ATTRIBUTE)?.into()),
        (Some(("version", value)), None) => {
            let text = value.text_up_to(LONGEST_ATTRIBUTE)?;
            value.check(check_version(text))?;
            Attribute::Version(text.into())
        }
        (Some(("ints" | "bools" | "strings" | "versions", _)), None) => return Ok(None),
        _ => return Err(field.invalid("needs exactly one of int, bool, string and version")),
    }))
}

fn reach(field: Field) -> Result<Option<Reach>> {
    let (node, selector) = (field.get("nodeName").optional_name(validate_name)?, field.get("nodeSelector"));
    match (node, selector.optional(node_selector)?, field.get("allNodes").flag()?) {
        (None, None, false) => Ok(None),
        (Some(node), None, false) => Ok(Some(Reach::Node(node))),
        (None, Some(terms), false) => match <[_; 1]>::try_from(terms) {
            Ok([term]) => Ok(Some(Reach::Matching(term))),
            Err(_) => Err(selector.get("nodeSelectorTerms").invalid("must have exactly one term")),
        },
        (None, None, true) => Ok(Some(Reach::AllNodes)),
        _ => Err(field.invalid("may have only one of nodeName, nodeSelector and allNodes")),
    }
}

/// `key` holds a set's name, and `most` is for the counters of all the sets.
fn counter_sets(list: Field, key: &str, most: usize, unsupported: &mut Unsupported) -> Result<SortedMap<Quantities>> {
    let sets = named_list(list.at_most(MOST_COUNTER_SETS)?, key, |name, set| {
        let map = unsupported.known(set, &[key, "counters"])?.get("counters");
        let counters = quantities(map, validate_namespace, |it| quantity(it.known(&["value"])?.get("value")))?;
        if counters.is_empty() { Err(map.invalid("needs at least one counter")) } else { Ok((name, counters)) }
    })?;
    if sets.iter().map(|(_, counters)| counters.len()).sum::<usize>() > most {
        return Err(list.invalid(format!("has more than {most} counters in all")));
    }
    Ok(sets.into_iter().collect())
}

fn taint(field: Field) -> Result<Option<Taint>> {
    field.known(&["key", "value", "effect", "timeAdded"])?;
    let (key, value) = (field.get("key").name(validate_label_key)?, field.get("value").name(validate_label_value)?);
    Ok(field.get("effect").required_choice(EFFECTS)?.map(|effect| Taint { key, value, effect }))
}

fn capacity(field: Field, is_shareable: bool, unsupported: &mut Unsupported) -> Result<Capacity> {
    let value = quantity(unsupported.known(field, &["value", "requestPolicy"])?.get("value"))?;
    let given = unsupported.known(field.get("requestPolicy"), &["default", "validValues", "validRange"])?;
    if given.is_set() && !is_shareable {
        return Err(given.invalid("needs allowMultipleAllocations: true"));
    }
    let (values, range) = (given.get("validValues"), given.get("validRange"));
    let policy = match (values.items()?.next(), range.is_set()) {
        (None, false) => CapacityPolicy::Any,
        (Some(_), false) => valid_values(values, given.get("default"), value)?,
        (None, true) => valid_range(range, given.get("default"), value)?,
        (Some(_), true) => return Err(given.invalid("may have only one of validValues and validRange")),
    };
    Ok(Capacity { value, default: given.get("default").optional(quantity)?, policy })
}

fn within(field: Field, min: Quantity, max: Quantity) -> Result<Quantity> {
    let amount = quantity(field)?;
    if (min..=max).contains(&amount) { Ok(amount) } else { Err(field.invalid(format!("must be from {min} to {max}"))) }
}

fn valid_values(list: Field, default: Field, capacity: Quantity) -> Result<CapacityPolicy> {
    let values = list.at_most(MOST_VALID_VALUES)?.list(|value| within(value, Quantity::ZERO, capacity))?;
    if !values.is_sorted_by(|a, b| a < b) {
        return Err(list.invalid("must be in ascending order, with none given twice"));
    }
    if !values.contains(&quantity(default)?) {
        return Err(default.invalid("must be one of validValues"));
    }
    Ok(CapacityPolicy::Values(values))
}

fn valid_range(range: Field, default: Field, capacity: Quantity) -> Result<CapacityPolicy> {
    range.known(&["min", "max", "step"])?;
    let min = within(range.get("min"), Quantity::ZERO, capacity)?;
    let max = range.get("max").optional(|max| within(max, min, capacity))?;
    let by_default = quantity(default)?;
    if by_default < min || max.is_some_and(|max| by_default > max) {
        return Err(default.invalid("must be within validRange"));
    }
    let step = range.get("step").optional(quantity)?;
    if let Some(step) = step.map(Quantity::nanos) {
        if step == 0 || step > capacity.nanos() - min.nanos() {
            return Err(range.get("step").invalid("must be above zero, and at most the capacity less min"));
        }
        for (field, amount) in [(default, Some(by_default)), (range.get("max"), max)] {
            if amount.is_some_and(|amount| (amount.nanos() - min.nanos()) % step != 0) {
                return Err(field.invalid("must be min plus a whole number of steps"));
            }
        }
    }
    Ok(CapacityPolicy::Range { min, max, step })
}
