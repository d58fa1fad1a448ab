//! Resource names, and their amounts in the engine's units.

use berth_engine::{CPU, DeviceClass, EPHEMERAL_STORAGE, MEMORY, PODS, is_device, join_amount};
use berth_quantity::{Quantity, is_whole_number, suffixes};

use crate::error::{quoted, suggestion};
use crate::names::validate_label_key;

/// In billionths.
const ONE: u128 = 1_000_000_000;
const MILLI: u128 = ONE / 1000;

/// A container's or a node's amount, in the engine's [unit](berth_engine::unit_of) for `resource`.
///
/// Rounds up, as Kubernetes does, and saturates at `i64::MAX`. Devices come only in whole numbers.
pub fn parse_quantity(resource: &str, text: &str) -> Result<i64, String> {
    let amount = round_up(text, if resource == CPU { MILLI } else { ONE })?;
    if (resource == PODS || is_extended(resource)) && !is_whole_number(text.trim()) {
        return Err(format!("{} is not a whole number", quoted(text)));
    }
    Ok(join_amount(resource, amount, 0))
}

/// As [`parse_quantity`], where a part of a device has a meaning: in a queue's amounts, or in what pods use.
pub fn parse_fractional_quantity(resource: &str, text: &str) -> Result<i64, String> {
    if is_device(resource) { round_up(text, MILLI) } else { parse_quantity(resource, text) }
}

fn round_up(text: &str, unit: u128) -> Result<i64, String> {
    Ok(i64::try_from(parse_exact(text)?.nanos().unsigned_abs().div_ceil(unit)).unwrap_or(i64::MAX))
}

/// Refuses a negative amount.
pub(crate) fn parse_exact(text: &str) -> Result<Quantity, String> {
    let Ok(quantity) = text.trim().parse::<Quantity>() else {
        let hint = likely_spelling(text).map_or_else(
            || "write a number with an optional suffix, such as 500m, 2 or 1.5Gi".into(),
            |spelling| format!("did you mean {spelling}?"),
        );
        return Err(format!("{} is not a quantity; {hint}", quoted(text)));
    };
    if quantity < Quantity::ZERO {
        return Err(format!("{} is negative; did you mean {}?", quoted(text), quoted(&text.trim()[1..])));
    }
    Ok(quantity)
}

/// A resource that a container may ask for.
pub fn validate_resource_name(name: &str) -> Result<(), String> {
    const STANDARD: [&str; 3] = [CPU, MEMORY, EPHEMERAL_STORAGE];
    if STANDARD.contains(&name) {
        return Ok(());
    }
    validate_label_key(name)?;
    if name.contains('/') || name.starts_with("hugepages-") {
        return Ok(());
    }
    let hint = if name.eq_ignore_ascii_case("gpu") { String::new() } else { suggestion(name, STANDARD) };
    Err(format!("{} is not a standard resource, and has no domain as in nvidia.com/gpu{hint}", quoted(name)))
}

fn is_extended(resource: &str) -> bool {
    (resource.contains('/') && !resource.contains("kubernetes.io/"))
        || resource.starts_with(DeviceClass::IMPLICIT_RESOURCE)
}

fn likely_spelling(text: &str) -> Option<String> {
    let text: String = text.split_whitespace().collect();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let groups_thousands = number.split(',').skip(1).all(|group| group.len() == 3);
    let number = number.replace(',', if groups_thousands { "" } else { "." });
    let spelt = |unit: &str| suffixes().find(|known| known.eq_ignore_ascii_case(unit));
    let bare = unit.strip_suffix(['B', 'b']).unwrap_or(unit);
    let units = match spelt(&format!("{bare}i")) {
        _ if suffixes().any(|known| known == unit) => vec![unit],
        Some(binary) => vec![if binary == "Ki" { "k" } else { &binary[..1] }, binary],
        None => vec![spelt(bare)?],
    };
    let spellings = units.iter().map(|unit| format!("{number}{unit}"));
    let spellings: Option<Vec<_>> =
        spellings.map(|text| text.parse::<Quantity>().ok().map(|_| quoted(&text))).collect();
    Some(spellings?.join(" or "))
}
