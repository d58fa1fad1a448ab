use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::Error;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The retries of one call. Its allowance runs from the first failure, so a slow call still gets them all.
pub(crate) struct Backoff {
    allowance: Duration,
    first_failure: Option<Instant>,
    pause: Duration,
}

impl Backoff {
    pub(crate) fn new(allowance: Duration) -> Self {
        Self { allowance, first_failure: None, pause: FIRST_PAUSE }
    }

    /// Waits until the call may be repeated, or gives the error back if it may not.
    pub(crate) async fn after(&mut self, error: Error) -> Result<(), Error> {
        let left = self.allowance.saturating_sub(self.first_failure.get_or_insert_with(Instant::now).elapsed());
        if left.is_zero() || !error.is_transient() {
            return Err(error);
        }
        // Jitter keeps the clients of a failed replica from coming back all at once.
        sleep(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0).min(left)).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(())
    }
}
