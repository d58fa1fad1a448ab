//! What a queue may use in a period.

use std::fmt;
use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::{Name, Time};

const DAY: u32 = 24 * 60 * 60;
const MICROS: i64 = 1_000_000;
/// 1970-01-05, so that weeks begin on a Monday.
const FIRST_MONDAY: i64 = 4 * DAY as i64 * MICROS;

/// So many hours of a resource in each period, for a queue and those below it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageBudget {
    pub resource: Name,
    /// An amount of the resource, for one hour.
    pub hours: i64,
    pub period: Period,
    pub when_spent: WhenSpent,
}

impl UsageBudget {
    /// The most that a queue may have.
    pub const MOST: usize = 16;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenSpent {
    /// Jobs that ask for the resource wait for the next period.
    #[default]
    Wait,
    /// The queue deserves none of the resource until then.
    Borrow,
}

/// Periods follow the calendar in UTC, whenever the budget was set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// Counted from a January.
    Months(u32),
    /// Counted from a Monday's midnight.
    Seconds(u32),
}

impl Period {
    pub const NAMED: [(&str, Self); 5] = [
        ("day", Self::Seconds(DAY)),
        ("week", Self::Seconds(7 * DAY)),
        ("month", Self::Months(1)),
        ("quarter", Self::Months(3)),
        ("year", Self::Months(12)),
    ];

    /// The period that `time` is in.
    pub(crate) fn around(self, time: Time) -> Range<Time> {
        match self {
            Self::Months(months) => months_around(time, months.max(1).into()).unwrap_or(time..Time(i64::MAX)),
            Self::Seconds(seconds) => {
                let length = i64::from(seconds.max(1)) * MICROS;
                let start = time.0.saturating_sub(time.0.saturating_sub(FIRST_MONDAY).rem_euclid(length));
                Time(start)..Time(start.saturating_add(length))
            }
        }
    }
}

/// `None` beyond the year 9999.
fn months_around(time: Time, length: i64) -> Option<Range<Time>> {
    let date = TimeZone::UTC.to_datetime(jiff::Timestamp::from_microsecond(time.0).ok()?);
    let month = i64::from(date.year()) * 12 + i64::from(date.month()) - 1;
    let start_of = |month: i64| {
        let date = Date::new(month.div_euclid(12).try_into().ok()?, month.rem_euclid(12) as i8 + 1, 1).ok()?;
        Some(Time(TimeZone::UTC.to_timestamp(date.into()).ok()?.as_microsecond()))
    };
    let first = month - month.rem_euclid(length);
    Some(start_of(first)?..start_of(first + length)?)
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (Self::NAMED.iter().find(|(_, period)| period == self), *self) {
            (Some((name, _)), _) => f.write_str(name),
            (None, Self::Months(months)) => write!(f, "{months} months"),
            (None, Self::Seconds(seconds)) => {
                let units = [(DAY, 'd'), (3600, 'h'), (60, 'm')];
                let (size, unit) = units.into_iter().find(|(size, _)| seconds % size == 0).unwrap_or((1, 's'));
                write!(f, "{}{unit}", seconds / size)
            }
        }
    }
}

#[test]
fn periods_follow_the_calendar() {
    let time = Time("2028-02-17T13:45:00Z".parse::<jiff::Timestamp>().unwrap().as_microsecond());
    let spans = Period::NAMED.map(|(_, period)| period.around(time)).map(|it| format!("{} {}", it.start, it.end));
    let days = spans.map(|span| span.replace("T00:00:00Z", ""));
    let [day, week, month] = ["2028-02-17 2028-02-18", "2028-02-14 2028-02-21", "2028-02-01 2028-03-01"];
    assert_eq!(days, [day, week, month, "2028-01-01 2028-04-01", "2028-01-01 2029-01-01"]);
}
