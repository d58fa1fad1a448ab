use std::error::Error as _;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tonic::{ConnectError, Status};

use crate::{Client, Error};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

impl Client {
    pub(crate) fn note_reached(&self) {
        self.fail_fast.store(false, Relaxed);
    }
}

/// The retries of one call. Its allowance runs from the first failure, so a slow call still gets them all.
pub(crate) struct Backoff<'a> {
    client: &'a Client,
    first_failure: Option<Instant>,
    pause: Duration,
}

impl<'a> Backoff<'a> {
    pub(crate) fn new(client: &'a Client) -> Self {
        Self { client, first_failure: None, pause: FIRST_PAUSE }
    }

    /// Waits until the call may be repeated, or gives the error if it may not.
    pub(crate) async fn after(&mut self, status: Status) -> Result<(), Error> {
        if !std::iter::successors(status.source(), |&error| error.source()).any(|error| error.is::<ConnectError>()) {
            self.client.note_reached();
        }
        let error = Error::from_status(&self.client.server, status);
        let left = self.client.retry_for.saturating_sub(self.first_failure.get_or_insert_with(Instant::now).elapsed());
        if left.is_zero() || !error.is_transient() || self.client.fail_fast.load(Relaxed) {
            return Err(error);
        }
        // Jitter keeps the clients of a failed replica from coming back all at once.
        sleep(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0).min(left)).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(())
    }
}
