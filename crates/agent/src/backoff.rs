//! Pauses after failures.

use std::convert::Infallible;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
pub(crate) const LONGEST_RESTART_PAUSE: Duration = Duration::from_secs(10);

/// Doubles up to `longest`, and never gives up.
pub(crate) const fn up_to(longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(longest).without_max_times()
}

/// Restarts a task that ends only when it fails. The pause is short again after a run longer than `stable_after`.
pub(crate) async fn keep_running<F: Future<Output = ()>>(stable_after: Duration, task: impl Fn() -> F) -> Infallible {
    let run = || async {
        let started = Instant::now();
        task().await;
        if started.elapsed() > stable_after { Ok(()) } else { Err(()) }
    };
    loop {
        let _ = run.retry(up_to(LONGEST_RESTART_PAUSE)).await;
        sleep(FIRST_PAUSE).await;
    }
}
