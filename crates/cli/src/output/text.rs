//! Values of the contract as people read them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;

use berth_client::{Timestamp, v1};
pub(crate) use berth_duration::format as span;
use berth_engine::format_amount;

type Quantities = BTreeMap<String, String>;

/// Escapes what could move the cursor, recolour the terminal or reorder the line.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.chars() {
        if is_unsafe(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe.into()
}

/// `OUTCOME_PHASE_CHANGED` as `phase-changed`. Nothing for an unspecified value.
fn short(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).trim_end_matches("UNSPECIFIED").to_ascii_lowercase().replace('_', "-")
}

pub(crate) fn outcome(outcome: v1::Outcome) -> String {
    short(outcome.as_str_name(), "OUTCOME_")
}

pub(crate) fn reason(reason: v1::Reason) -> String {
    short(reason.as_str_name(), "REASON_")
}

pub(crate) fn pod_state(state: v1::PodState) -> String {
    short(state.as_str_name(), "POD_STATE_")
}

pub(crate) fn cluster_loss(loss: v1::ClusterLoss) -> String {
    short(loss.as_str_name(), "CLUSTER_LOSS_")
}

pub(crate) fn reservation_phase(phase: v1::ReservationPhase) -> String {
    short(phase.as_str_name(), "RESERVATION_PHASE_")
}

/// As Kubernetes spells it: `Running`.
pub(crate) fn phase(phase: v1::GroupPhase) -> String {
    format!("{phase:?}")
}

pub(crate) fn instant(time: Option<Timestamp>) -> Option<jiff::Timestamp> {
    time.and_then(|time| jiff::Timestamp::new(time.seconds, time.nanos).ok())
}

/// To the second, in UTC.
pub(crate) fn time(time: Option<Timestamp>) -> String {
    instant(time).map(|time| format!("{time:.0}")).unwrap_or_default()
}

/// How long ago, in its largest unit: `42s`, `7m`, `3h`, `12d`.
pub(crate) fn age(time: Option<Timestamp>) -> String {
    age_at(time, None)
}

/// As [`age`], but at a time in the past if one is given.
pub(crate) fn age_at(time: Option<Timestamp>, at: Option<Timestamp>) -> String {
    let Some(time) = instant(time) else { return String::new() };
    let seconds = instant(at).unwrap_or_else(jiff::Timestamp::now).duration_since(time).as_secs().max(0);
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}

/// For one cell: `in 3h20m`, `in about 3h20m` if it rests on history, or why there is no time.
pub(crate) fn start(estimate: &v1::StartEstimate) -> String {
    let from_now =
        || instant(estimate.start_time).map_or(0, |start| start.duration_since(jiff::Timestamp::now()).as_secs());
    match estimate.kind() {
        v1::EstimateKind::Declared | v1::EstimateKind::History if from_now() <= 0 => "now".into(),
        v1::EstimateKind::Declared => format!("in {}", span(from_now())),
        v1::EstimateKind::History => format!("in about {}", span(from_now())),
        v1::EstimateKind::UnknownEnd => "unknown".into(),
        v1::EstimateKind::Blocked => "blocked".into(),
        _ => "no estimate".into(),
    }
}

pub(crate) fn plural(count: impl TryInto<u64> + Display + Copy, noun: &str) -> String {
    format!("{count} {noun}{}", if count.try_into().is_ok_and(|count| count == 1) { "" } else { "s" })
}

/// Nothing for zero, so that a table can leave the cell empty.
pub(crate) fn nonzero<T: Default + PartialEq + Display>(number: T) -> String {
    if number == T::default() { String::new() } else { number.to_string() }
}

pub(crate) fn pairs(map: &BTreeMap<String, String>) -> String {
    map.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

pub(crate) fn amount(quantities: &Quantities, resource: &str) -> i64 {
    quantities
        .get(resource)
        .and_then(|text| berth_manifest::parse_fractional_quantity(resource, text).ok())
        .unwrap_or(0)
}

/// An exact quantity, rounded for reading.
pub(crate) fn quantity(resource: &str, text: &str) -> String {
    berth_manifest::parse_fractional_quantity(resource, text)
        .map_or_else(|_| text.into(), |amount| format_amount(resource, amount))
}

/// `used/total` of one resource. Nothing where there is none of it.
pub(crate) fn usage(used: &Quantities, total: &Quantities, resource: &str) -> String {
    match (amount(used, resource), amount(total, resource)) {
        (0, 0) => String::new(),
        (used, total) => format!("{}/{}", format_amount(resource, used), format_amount(resource, total)),
    }
}

/// For one cell: `gpu-0,site/fpga-1(memory=4Gi)`. A pool is named unless it is the node's.
pub(crate) fn devices(devices: &[v1::Device], node: &str) -> String {
    const SHOWN: usize = 4;
    let describe = |device: &v1::Device| {
        let pool = if device.pool == node { String::new() } else { format!("{}/", device.pool) };
        let part = berth_wire::device_part(device);
        format!("{pool}{}{}", device.device, if part.is_empty() { part } else { format!("({part})") })
    };
    let more = (devices.len() > SHOWN).then(|| format!("+{}", devices.len() - SHOWN));
    devices.iter().take(SHOWN).map(describe).chain(more).collect::<Vec<_>>().join(",")
}

/// Whom a decision is about.
pub(crate) fn subject(decision: &v1::Decision) -> String {
    if decision.pod.is_empty() { format!("podgroup/{}", decision.group) } else { decision.pod.clone() }
}

/// What a decision says beyond its outcome and node.
pub(crate) fn detail(decision: &v1::Decision) -> String {
    let mut parts = Vec::new();
    if decision.phase.is_some() {
        parts.push(phase(decision.phase()));
    }
    parts.push(if decision.message.is_empty() { reason(decision.reason()) } else { decision.message.clone() });
    if !decision.victims.is_empty() {
        parts.push(format!("victims: {}", decision.victims.join(", ")));
    }
    if !decision.preemptor.is_empty() && !decision.message.contains(&decision.preemptor) {
        parts.push(format!("for {}", decision.preemptor));
    }
    if decision.expire_time.is_some() {
        parts.push(format!("confirm by {}", time(decision.expire_time)));
    }
    parts.retain(|part| !part.is_empty());
    parts.join("; ").replace(".; ", "; ")
}

#[test]
fn a_cell_of_devices_names_other_pools_and_shares_and_is_cut_short() {
    let device = |pool: &str, name: &str| v1::Device { pool: pool.into(), device: name.into(), ..<_>::default() };
    let consumed_capacity = [("memory".into(), "4Gi".into())].into();
    let share = v1::Device { shared: true, consumed_capacity, ..device("site", "fpga-1") };
    assert_eq!(devices(&[device("a", "gpu-0"), share], "a"), "gpu-0,site/fpga-1(memory=4Gi)");
    assert_eq!(devices(&["0", "1", "2", "3", "4", "5"].map(|name| device("a", name)), "a"), "0,1,2,3,+2");
}
