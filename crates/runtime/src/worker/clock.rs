//! A replica's wall clock, with the steps that it has made since the replica started, so that nobody is billed for one.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use berth_engine::Time;
use berth_store::CLOCK_TOLERANCE;

use crate::threads::lock;

const STEPS_KEPT: usize = 16;

pub fn wall_clock() -> Time {
    Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(super) struct Clock {
    source: fn() -> Time,
    steps: Mutex<Steps>,
}

impl Clock {
    pub(super) fn new(source: fn() -> Time) -> Self {
        Self { source, steps: Mutex::default() }
    }

    pub(super) fn now(&self) -> Time {
        lock(&self.steps).read(self.source)
    }

    /// The time, and how far the clock has stepped forward since `earlier`.
    pub(super) fn now_and_step_since(&self, earlier: Time) -> (Time, Duration) {
        let mut steps = lock(&self.steps);
        (steps.read(self.source), steps.forward_since(earlier))
    }
}

#[derive(Default)]
struct Steps {
    /// The last reading, and when that was by the monotonic clock.
    reading: Option<(Time, Instant)>,
    /// From when to when, oldest first.
    steps: VecDeque<(Time, Time)>,
}

impl Steps {
    fn read(&mut self, source: fn() -> Time) -> Time {
        let now = source();
        self.note(now, Instant::now());
        now
    }

    fn note(&mut self, now: Time, at: Instant) {
        let Some((last, then)) = self.reading.replace((now, at)) else { return };
        let expected = last + at.duration_since(then);
        if now.since(expected).max(expected.since(now)) > CLOCK_TOLERANCE {
            self.steps.drain(..self.steps.len().saturating_sub(STEPS_KEPT - 1));
            self.steps.push_back((expected, now));
        }
    }

    /// How far the clock has stepped forward, in all, since it agreed with the one that showed `time`. That may be another
    /// replica's, which made no step.
    fn forward_since(&self, time: Time) -> Duration {
        let Some((now, _)) = self.reading else { return Duration::ZERO };
        let mut unstepped = now;
        for &(from, to) in self.steps.iter().rev() {
            if to <= time + CLOCK_TOLERANCE && time <= unstepped + CLOCK_TOLERANCE {
                break;
            }
            unstepped = Time(unstepped.0 - (to.0 - from.0));
        }
        if time <= unstepped + CLOCK_TOLERANCE { now.since(unstepped) } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000_000;

    /// The clock shows these hours, an hour apart by the monotonic clock.
    fn hours_stepped(readings: &[i64], since: i64) -> u64 {
        let (mut steps, start) = (Steps::default(), Instant::now());
        for (hour, passed) in readings.iter().zip(0..) {
            steps.note(Time(hour * HOUR), start + Duration::from_hours(passed));
        }
        steps.forward_since(Time(since * HOUR)).as_secs() / 3_600
    }

    #[test]
    fn only_the_steps_after_a_time_count() {
        assert_eq!(hours_stepped(&[50, 51, 52], 40), 0);
        assert_eq!([40, 62, 200].map(|since| hours_stepped(&[50, 61, 62, 83], since)), [30, 20, 0]);
        // Another replica wrote these after the step.
        assert_eq!([52, 53].map(|since| hours_stepped(&[50, 61, 62, 63], since)), [10, 10]);
        // Back, and then put right.
        assert_eq!([10, 32].map(|since| hours_stepped(&[50, 31, 32, 53], since)), [0, 20]);
    }
}
