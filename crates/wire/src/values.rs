//! Times, spans, labels and amounts.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_engine::{CPU, Labels, Resources, Time, format_amount};
use berth_manifest::limits::{MAX_ENTRIES, MAX_RESOURCES};
use berth_manifest::{parse_fractional_quantity, validate_label_key, validate_label_value};
use berth_proto::Timestamp;

use crate::invalid::{At as _, Invalid};

/// The longest name that Kubernetes allows.
const MAX_TEXT_BYTES: usize = 253;
const MICROS: i64 = 1_000_000;
const NANOS: std::ops::Range<i32> = 0..1_000_000_000;
/// The years 1 to 9999, which is what a protobuf Timestamp and its JSON can express.
const SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;

pub fn timestamp(time: Time) -> Timestamp {
    let seconds = time.0.div_euclid(MICROS).clamp(*SECONDS.start(), *SECONDS.end());
    Timestamp { seconds, nanos: time.0.rem_euclid(MICROS) as i32 * 1000 }
}

pub fn parse_time(field: &str, time: &Timestamp) -> Result<Time, Invalid> {
    if !SECONDS.contains(&time.seconds) || !NANOS.contains(&time.nanos) {
        return Err(Invalid::new(field, "is not a time within the years 1 to 9999"));
    }
    Ok(Time(time.seconds * MICROS + i64::from(time.nanos / 1000)))
}

pub fn duration(span: Duration) -> berth_proto::Duration {
    berth_proto::Duration { seconds: span.as_secs().try_into().unwrap_or(i64::MAX), nanos: span.subsec_nanos() as i32 }
}

pub fn parse_duration(field: &str, span: &berth_proto::Duration) -> Result<Duration, Invalid> {
    if !(0..=i32::MAX.into()).contains(&span.seconds) || !NANOS.contains(&span.nanos) {
        return Err(Invalid::new(field, "must be between zero and 68 years"));
    }
    Ok(Duration::new(span.seconds as u64, span.nanos as u32))
}

/// A time limit in whole seconds, rounded up. Zero is refused, since it would lapse at once.
pub(crate) fn parse_time_limit(field: &str, span: Option<&berth_proto::Duration>) -> Result<Option<u32>, Invalid> {
    let Some(span) = span else { return Ok(None) };
    match parse_seconds(field, span)? {
        0 => Err(Invalid::new(field, "must be positive; omit it for no limit")),
        seconds => Ok(Some(seconds)),
    }
}

/// Rounds up.
pub(crate) fn parse_seconds(field: &str, span: &berth_proto::Duration) -> Result<u32, Invalid> {
    let span = parse_duration(field, span)?;
    Ok(span.as_secs() as u32 + u32::from(span.subsec_nanos() > 0))
}

pub fn labels(labels: &Labels) -> BTreeMap<String, String> {
    labels.iter().map(|(key, value)| (key.as_str().into(), value.as_str().into())).collect()
}

pub fn parse_labels(field: &str, labels: &BTreeMap<String, String>) -> Result<Labels, Invalid> {
    check_length(field, labels.len(), MAX_ENTRIES)?;
    for (key, value) in labels {
        validate_label_key(key).at(field)?;
        validate_label_value(value).at(format_args!("{field}[{key}]"))?;
    }
    Ok(labels.iter().map(|(key, value)| (key.as_str(), value.as_str().into())).collect())
}

pub fn quantities(resources: &Resources) -> BTreeMap<String, String> {
    resources.iter().map(|(name, amount)| (name.as_str().into(), quantity(name, *amount))).collect()
}

/// Exact, unlike [`format_amount`], so that reading it gives the amount back.
pub(crate) fn quantity(resource: &str, amount: i64) -> String {
    let rounded = format_amount(resource, amount);
    if resource == CPU || !rounded.ends_with('i') {
        return rounded;
    }
    let units = [(60, "Ei"), (50, "Pi"), (40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];
    match units.into_iter().find(|(shift, _)| amount.trailing_zeros() >= *shift) {
        Some((shift, unit)) => format!("{}{unit}", amount >> shift),
        None => amount.to_string(),
    }
}

/// A device's amount may have a fraction.
pub(crate) fn parse_quantities(field: &str, quantities: &BTreeMap<String, String>) -> Result<Resources, Invalid> {
    check_length(field, quantities.len(), MAX_RESOURCES)?;
    let parse = |(name, text): (&String, &String)| {
        validate_label_key(name).at(field)?;
        Ok((name.clone(), parse_fractional_quantity(name, text).at(format_args!("{field}[{name}]"))?))
    };
    quantities.iter().map(parse).collect()
}

pub(crate) fn check_length(field: &str, length: usize, limit: usize) -> Result<(), Invalid> {
    if length > limit {
        return Err(Invalid::past_limit(field, format!("has {length} entries; the limit is {limit}")));
    }
    Ok(())
}

/// Refuses a name, id or filter that Postgres could not store or index, before it can share a batch with others.
pub fn check_text(field: &str, text: &str) -> Result<(), Invalid> {
    if text.len() > MAX_TEXT_BYTES {
        Err(Invalid::argument(field, format!("it has {} bytes, and the limit is {MAX_TEXT_BYTES}", text.len())))
    } else if text.contains('\0') {
        Err(Invalid::argument(field, "it holds a NUL byte"))
    } else {
        Ok(())
    }
}
