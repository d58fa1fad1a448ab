//! Amounts and times as people read them.

use berth_engine::{CPU, DeviceClass, Name, is_device, is_gpu, unit_of};

use crate::Seconds;

pub(crate) const HOUR: Seconds = 3600;
pub(crate) const DAY: Seconds = 24 * HOUR;

/// What a resource is counted in: cores, GiB or devices.
#[derive(Clone, Copy)]
pub(crate) struct Unit<'a> {
    pub(crate) resource: &'a str,
    size: f64,
    /// As in "GPU-hours".
    pub(crate) name: &'a str,
}

impl<'a> Unit<'a> {
    pub(crate) fn of(resource: &'a str) -> Self {
        let (size, name) = match resource.split_once('/') {
            _ if is_gpu(resource) => (unit_of(resource), "GPU"),
            _ if is_device(resource) => (unit_of(resource), "device"),
            Some((_, device)) => (unit_of(resource), device),
            None if resource == CPU => (unit_of(resource), "core"),
            None => (1 << 30, "GiB"),
        };
        Self { resource, size: size as f64, name }
    }

    /// From the engine's unit.
    pub(crate) fn count(self, amount: i64) -> f64 {
        amount as f64 / self.size
    }
}

/// The name under which the engine counts the devices of a DeviceClass.
pub(crate) fn class_resource(class: &Name) -> Name {
    format!("{class}{}", DeviceClass::CHARGED_RESOURCE).into()
}

/// In its two largest units: `45s`, `12m5s`, `3h`, `2d4h`.
pub(crate) fn duration(seconds: Seconds) -> String {
    let (sign, seconds) = (if seconds < 0 { "-" } else { "" }, seconds.abs());
    let units = [(DAY, "d"), (HOUR, "h"), (60, "m"), (1, "s")];
    match units.windows(2).find(|pair| seconds >= pair[0].0) {
        Some(&[(large, name), (small, _)]) if seconds % large < small => format!("{sign}{}{name}", seconds / large),
        Some(&[(large, first), (small, second)]) => {
            format!("{sign}{}{first}{}{second}", seconds / large, seconds % large / small)
        }
        _ => format!("{sign}{seconds}s"),
    }
}

/// Never negative zero, which would print with its sign.
pub(crate) fn rounded(number: f64, decimals: i32) -> f64 {
    let scale = 10f64.powi(decimals);
    (number * scale).round() / scale + 0.0
}

#[test]
fn a_duration_is_cut_to_its_two_largest_units() {
    let shown = [0, 59, 60, 725, 3659, -5400, 2 * DAY + 4 * HOUR + 59].map(duration);
    assert_eq!(shown, ["0s", "59s", "1m", "12m5s", "1h", "-1h30m", "2d4h"]);
}
