//! Pauses between attempts.

use std::time::Duration;

/// Doubles from a quarter of a second up to a limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    next: Duration,
    limit: Duration,
}

impl Backoff {
    pub(crate) const fn up_to(limit: Duration) -> Self {
        Self { next: Duration::from_millis(250), limit }
    }

    pub(crate) fn reset(&mut self) {
        *self = Self::up_to(self.limit);
    }

    pub(crate) fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.limit);
        pause
    }
}
