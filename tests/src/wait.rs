//! Waiting for a condition.

use std::time::{Duration, Instant};

/// Far longer than anything should take, so that a busy machine fails no test.
pub const WAIT_LIMIT: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// What a probe returns: a `bool`, or an `Option` of what was waited for.
pub trait Finding {
    type Found;

    fn found(self) -> Option<Self::Found>;
}

impl Finding for bool {
    type Found = ();

    fn found(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Finding for Option<T> {
    type Found = T;

    fn found(self) -> Option<T> {
        self
    }
}

/// Repeats `probe` until it finds something, and panics if that takes longer than [`WAIT_LIMIT`].
pub async fn eventually<F: Finding>(what: &str, mut probe: impl AsyncFnMut() -> F) -> F::Found {
    let started = Instant::now();
    let mut pause = Duration::from_millis(5);
    loop {
        if let Ok(finding) = tokio::time::timeout(WAIT_LIMIT, probe()).await
            && let Some(found) = finding.found()
        {
            return found;
        }
        assert!(started.elapsed() < WAIT_LIMIT, "gave up waiting: {what}");
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
