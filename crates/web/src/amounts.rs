//! Amounts of resources as people read them: rounded, and with their units.

use std::collections::BTreeMap;
use std::fmt::Display;

use berth_engine::{CPU, DeviceClass, MEMORY, PODS, format_amount, is_device, is_gpu};
use maud::{Markup, html};

use crate::widgets::{bar, percent};

/// Amounts by resource name, as the contract gives them.
pub(crate) type Quantities = BTreeMap<String, String>;

/// In the engine's unit.
pub(crate) fn parse(resource: &str, quantity: &str) -> i64 {
    berth_manifest::parse_fractional_quantity(resource, quantity).unwrap_or(0)
}

pub(crate) fn of(quantities: &Quantities, resource: &str) -> i64 {
    quantities.get(resource).map_or(0, |quantity| parse(resource, quantity))
}

pub(crate) fn plural(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// What one of it is called. Bytes have their unit in the number, and of other resources nothing is known.
pub(crate) fn noun(resource: &str) -> Option<&'static str> {
    match resource {
        CPU => Some("core"),
        PODS => Some("pod"),
        _ if is_gpu(resource) => Some("GPU"),
        _ => is_device(resource).then_some("device"),
    }
}

/// `1.5`, or `1.5 GiB`.
pub(crate) fn number(resource: &str, amount: i64) -> String {
    match format_amount(resource, amount) {
        _ if resource == CPU => (amount as f64 / 1000.0).to_string(),
        bytes if bytes.ends_with('i') => format!("{} {}B", &bytes[..bytes.len() - 2], &bytes[bytes.len() - 2..]),
        number => number,
    }
}

/// `8 GPUs`, for where the resource has been named.
pub(crate) fn with_unit(resource: &str, amount: i64) -> String {
    let number = number(resource, amount);
    noun(resource).map_or(number.clone(), |noun| plural(number, noun))
}

/// `4 of 8 GPUs`.
pub(crate) fn part_of(resource: &str, part: i64, whole: i64) -> String {
    format!("{} of {}", number(resource, part), with_unit(resource, whole))
}

pub(crate) fn name(resource: &str) -> String {
    resource.replace(DeviceClass::CHARGED_RESOURCE, " devices")
}

/// `2 cores`, `1 GiB memory` or `8 nvidia.com/gpu`.
pub(crate) fn with_name(resource: &str, amount: i64) -> String {
    match resource {
        CPU | PODS => with_unit(resource, amount),
        _ => format!("{} {}", number(resource, amount), name(resource)),
    }
}

/// Leaves out `pods`, of which every pod asks for one.
pub(crate) fn chips(quantities: &Quantities) -> Markup {
    html! {
        @for (resource, quantity) in quantities.iter().filter(|(resource, _)| *resource != PODS) {
            span.chip { (with_name(resource, parse(resource, quantity))) }
        }
    }
}

/// The resources that most jobs wait for.
pub(crate) fn is_scarce(resource: &str) -> bool {
    [CPU, MEMORY].contains(&resource) || is_device(resource)
}

/// The one to show first: a device if there is any.
pub(crate) fn scarcest<'a>(resources: impl Iterator<Item = &'a str>) -> &'a str {
    resources.min_by_key(|resource| (!is_device(resource), *resource != CPU)).unwrap_or(CPU)
}

/// A bar for each resource of `total` that `shown` accepts. What is `free` is said where it is known.
pub(crate) fn usage(used: &Quantities, total: &Quantities, free: &Quantities, shown: impl Fn(&str) -> bool) -> Markup {
    let rows = total.keys().map(|resource| (resource, of(used, resource), of(total, resource)));
    html! {
        @for (resource, used, total) in rows.filter(|(resource, used, total)| shown(resource) && (*used > 0 || *total > 0)) {
            div.usage {
                span { (name(resource)) }
                span.muted {
                    (part_of(resource, used, total)) " requested"
                    @if free.contains_key(resource) { ", " strong { (number(resource, of(free, resource))) " free" } }
                }
                (bar(percent(used, total)))
            }
        }
    }
}

#[test]
fn amounts_are_rounded_and_have_units() {
    let shown = [("memory", "380859375Ki"), ("cpu", "1500m"), ("cpu", "1"), ("amd.com/gpu", "0.5"), ("a.b/fpga", "2")]
        .map(|(resource, quantity)| with_unit(resource, parse(resource, quantity)));
    assert_eq!(shown, ["363.21 GiB", "1.5 cores", "1 core", "0.5 GPUs", "2"]);
}
