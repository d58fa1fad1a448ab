//! Reads and prints durations. It is a crate of its own because the server and the agent share no other private one.

use std::ops::RangeBounds;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// Reads `500ms`, `1h30m`, `90d` or ISO 8601's `PT5M`. `None` if the text is no duration, or not an allowed one.
///
/// A unit is required, so that `--retention 90` cannot prune all but 90 seconds. Months and years have no fixed length,
/// and are refused.
pub fn parse(text: &str, allowed: impl RangeBounds<Duration>) -> Option<Duration> {
    let signed = text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    Duration::try_from(signed).ok().filter(|duration| allowed.contains(duration))
}

/// In its two largest units: `42s`, `7m5s`, `3h20m`, `12d4h`.
pub fn format(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm'), (1, 's')];
    match units.windows(2).find(|pair| seconds >= pair[0].0) {
        Some(&[(large, unit), (small, _)]) if seconds % large < small => format!("{}{unit}", seconds / large),
        Some(&[(large, unit), (small, next)]) => format!("{}{unit}{}{next}", seconds / large, seconds % large / small),
        _ => format!("{seconds}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_released_spelling_keeps_its_value() {
        let cases = [
            ("0s", 0),
            ("200ms", 200),
            ("200000us", 200),
            ("86400000000000ns", 86_400_000),
            ("+3s", 3000),
            ("0.25s", 250),
            ("1,5m", 90_000),
            ("1.5h", 5_400_000),
            ("1h30m", 5_400_000),
            ("1 hour, 30 minutes", 5_400_000),
            ("01:30:00.5", 5_400_500),
            ("PT1.5H", 5_400_000),
            ("pt5m", 300_000),
            ("90d", 7_776_000_000),
            ("P1W", 604_800_000),
        ];
        for (text, millis) in cases {
            assert_eq!(parse(text, ..), Some(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn a_duration_is_not_negative_and_has_units_of_fixed_length() {
        for text in ["", "90", "soon", "-5s", "5s ago", "3 months", "1 year", "99999999999d"] {
            assert_eq!(parse(text, ..), None, "{text}");
        }
    }

    #[test]
    fn a_duration_out_of_range_is_refused() {
        let allowed = Duration::from_secs(1)..=Duration::from_secs(60);
        let accepted = ["999ms", "1s", "1m", "1m1ns"].map(|text| parse(text, allowed.clone()).is_some());
        assert_eq!(accepted, [false, true, true, false]);
    }
}
