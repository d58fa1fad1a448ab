//! Which failed calls are repeated, and when.

use std::error::Error as _;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use backon::{Backoff, BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;
use tonic::{ConnectError, Status};

use crate::{Client, Error};

/// Jitter, which at most doubles a pause, keeps the clients of a failed replica from coming back all at once.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_millis(500))
    .with_jitter()
    .without_max_times();

/// The pauses of one call. `retry_for` counts from its first failure, so a slow call is still retried.
pub(crate) fn pauses(retry_for: Duration) -> impl Backoff {
    let mut first_failure = None;
    PAUSES.build().map_while(move |pause| {
        let left = retry_for.saturating_sub(first_failure.get_or_insert_with(Instant::now).elapsed());
        (!left.is_zero()).then(|| pause.min(left))
    })
}

impl Client {
    /// Takes the result of one try, and notes whether it reached the server.
    pub(crate) fn observe<T>(&self, result: Result<T, Status>) -> Result<T, Error> {
        if !result.as_ref().is_err_and(failed_to_connect) {
            self.fail_fast.store(false, Relaxed);
        }
        result.map_err(|status| Error::from_status(&self.server, status))
    }

    pub(crate) fn should_retry(&self, error: &Error) -> bool {
        error.is_transient() && !self.fail_fast.load(Relaxed)
    }
}

fn failed_to_connect(status: &Status) -> bool {
    std::iter::successors(status.source(), |&error| error.source()).any(|error| error.is::<ConnectError>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_at_most_a_second() {
        let millis: Vec<_> = pauses(Duration::MAX).take(100).map(|pause| pause.as_millis()).collect();
        assert!((10..=20).contains(&millis[0]), "{millis:?}");
        assert!((500..=1000).contains(&millis[99]), "{millis:?}");
    }

    #[test]
    fn no_pause_goes_past_the_time_allowed() {
        assert_eq!(pauses(Duration::ZERO).next(), None);
        assert!(pauses(Duration::from_millis(3)).take(5).all(|pause| pause <= Duration::from_millis(3)));
    }

    /// Spawning needs futures that are `Send`, which the check of the public API cannot see.
    #[tokio::test]
    async fn a_spawned_call_or_watch_gives_up_on_a_server_that_is_gone() {
        let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let client = Client::builder(closed.to_string()).retry_for(Duration::from_millis(30)).build().unwrap();
        let mut watch = client.watch(Default::default());
        let watched = tokio::spawn(async move { watch.next().await.map(drop) });
        let called = tokio::spawn(async move { client.schedule(Default::default()).await.map(drop) });
        for result in [watched.await.unwrap(), called.await.unwrap()] {
            assert!(matches!(result, Err(Error::Unreachable { .. })), "{result:?}");
        }
    }

    #[test]
    fn no_pause_is_longer_than_the_time_left() {
        assert_eq!(pauses(Duration::ZERO).next(), None);
        assert!(pauses(Duration::from_millis(1)).next() <= Some(Duration::from_millis(1)));
    }
}
