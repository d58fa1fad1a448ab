//! Reads the values of flags and arguments. A mistake here is wrong usage.

use std::time::Duration;

use berth_client::{Timestamp, v1};
use berth_engine::{Job, Kind, ObjectRef, Target, Time};
use berth_wire as wire;
use jiff::tz::TimeZone;

type Result<T> = std::result::Result<T, String>;

pub(crate) fn name(text: &str) -> Result<String> {
    berth_manifest::validate_name(text).map(|()| text.into())
}

/// `NAMESPACE/NAME`, with the namespace filled in.
pub(crate) fn key(text: &str) -> Result<String> {
    wire::parse_key("NAMESPACE/NAME", text).map(|key| key.to_string()).map_err(|invalid| invalid.to_string())
}

/// As [`key`], but a bare name stays one, for the server to put in a namespace that another flag gives.
pub(crate) fn key_as_given(text: &str) -> Result<String> {
    key(text).map(|_| text.into())
}

/// `KIND/NAME` or `KIND/NAMESPACE/NAME`. As in kubectl, the kind may be plural.
pub(crate) fn object(text: &str) -> Result<ObjectRef> {
    let (kind, rest) = text.split_once('/').ok_or("expected KIND/NAMESPACE/NAME, or KIND/NAME as in node/gpu-1")?;
    let singular = berth_manifest::kind_named(kind.trim_end_matches('s')).map_or(kind, |kind| kind.name());
    let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
    let reference =
        v1::ObjectReference { kind: singular.into(), namespace: namespace.into(), name: name.into(), uid: "".into() };
    wire::parse_removal("object", &reference).map(|removal| removal.object).map_err(|invalid| invalid.to_string())
}

pub(crate) fn job(text: &str) -> Result<Job> {
    let has_kind = text.split_once('/').is_some_and(|(kind, _)| !kind.eq_ignore_ascii_case("array"));
    match has_kind.then(|| object(text)).transpose()? {
        Some(ObjectRef { kind: Kind::Pod, key }) => Ok(Job::Pod(key)),
        Some(ObjectRef { kind: Kind::PodGroup, key }) => Ok(Job::Gang(key)),
        _ => Err("expected pod/NAMESPACE/NAME or podgroup/NAMESPACE/NAME".into()),
    }
}

/// A job, or `array/NAMESPACE/NAME`.
pub(crate) fn target(text: &str) -> Result<Target> {
    let array = || wire::parse_target("JOB", text).ok();
    let target = job(text).ok().map(Target::Job).or_else(array);
    target.ok_or_else(|| "expected pod/NAMESPACE/NAME, podgroup/NAMESPACE/NAME or array/NAMESPACE/NAME".into())
}

/// The `namespace/name` in `podgroup/NAMESPACE/NAME`.
pub(crate) fn group(text: &str) -> Result<String> {
    match job(text) {
        Ok(Job::Gang(key)) => Ok(key.to_string()),
        _ => Err("expected podgroup/NAMESPACE/NAME".into()),
    }
}

pub(crate) fn label(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    berth_manifest::validate_label_key(key)?;
    berth_manifest::validate_label_value(value)?;
    Ok((key.into(), value.into()))
}

/// A number, or `all`, which is `usize::MAX`.
pub(crate) fn count(text: &str) -> Result<usize> {
    if text == "all" { Ok(usize::MAX) } else { text.parse().map_err(|_| "expected a number, or all".into()) }
}

/// `500ms`, `30s`, `1h30m`, `7d`, or a bare number of seconds.
pub(crate) fn duration(text: &str) -> Result<Duration> {
    let bare = text.parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into()));
    bare.or_else(|| berth_duration::parse(text, ..))
        .ok_or_else(|| "expected a duration such as 30s, 5m or 1h30m".into())
}

/// An RFC 3339 time, a date or time in UTC, or a duration before now.
pub(crate) fn time(text: &str) -> Result<Timestamp> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse().ok()?).ok();
    let ago = || jiff::Timestamp::now().checked_sub(duration(text).ok()?).ok();
    let time = text.parse().ok().or_else(in_utc).or_else(ago);
    let time = time.ok_or("expected a time such as 2026-01-31T09:00:00Z or 2026-01-31, or a duration such as 2h")?;
    Ok(wire::timestamp(Time(time.as_microsecond())))
}

pub(crate) fn outcome(text: &str) -> Result<i32> {
    enum_value("OUTCOME_", text, |number| Some(v1::Outcome::try_from(number).ok()?.as_str_name()))
}

pub(crate) fn pod_state(text: &str) -> Result<i32> {
    enum_value("POD_STATE_", text, |number| Some(v1::PodState::try_from(number).ok()?.as_str_name()))
}

pub(crate) fn cluster_policy(text: &str) -> Result<i32> {
    enum_value("CLUSTER_POLICY_", text, |number| Some(v1::ClusterPolicy::try_from(number).ok()?.as_str_name()))
}

pub(crate) fn every_outcome() -> Vec<i32> {
    (1..).take_while(|&number| v1::Outcome::try_from(number).is_ok()).collect()
}

/// Takes a value of the contract as tables show it (`phase-changed`) or as JSON does (`OUTCOME_PHASE_CHANGED`).
fn enum_value(prefix: &str, text: &str, name_of: fn(i32) -> Option<&'static str>) -> Result<i32> {
    let values = || (1..).map_while(|number| Some((number, name_of(number)?)));
    let short = |name: &str| name.trim_start_matches(prefix).to_ascii_lowercase().replace('_', "-");
    values().find(|(_, name)| short(name) == short(text)).map(|(number, _)| number).ok_or_else(|| {
        format!("expected one of {}", values().map(|(_, name)| short(name)).collect::<Vec<_>>().join(", "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        for (text, millis) in [("0", 0), ("90", 90_000), ("500ms", 500), ("1h30m", 5_400_000), ("2d", 172_800_000)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-5s", "soon", "1 year"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_without_an_offset_is_in_utc() {
        for text in ["2026-01-31", "2026-01-31T00:00:00Z", "2026-01-31T02:00:00+02:00", "2026-01-31 00:00:00"] {
            assert_eq!(time(text), Ok(Timestamp { seconds: 1_769_817_600, nanos: 0 }), "{text}");
        }
    }

    #[test]
    fn objects_are_named_as_in_kubectl() {
        let cases =
            [("pods/ml/a", "Pod ml/a"), ("pod/a", "Pod default/a"), ("priorityclass/high", "PriorityClass high")];
        for (text, expected) in cases {
            assert_eq!(object(text).unwrap().to_string(), expected);
        }
        for text in ["a", "node/ml/a", "gadget/a", "pod/a/b/c", "pod/"] {
            assert!(object(text).is_err(), "{text}");
        }
    }
}
