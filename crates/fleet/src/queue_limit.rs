//! Bounds the fleet queue without counting it for every request.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use berth_runtime::lock;
use berth_store::Store;

use crate::error::{Error, Result};

/// The most requests that may wait.
const LIMIT: usize = 10_000;
/// A count lets a replica fill one in this many of the free places, which leaves the rest to other replicas.
const SHARES: usize = 16;
const COUNT_LIFETIME: Duration = Duration::from_secs(1);

/// When the queue was counted, and how many more requests may join on that count.
#[derive(Default)]
pub(crate) struct QueueLimit(Mutex<Option<(Instant, usize)>>);

impl QueueLimit {
    pub(crate) async fn admit(&self, store: &Store) -> Result<()> {
        if let Some((counted, places @ 1..)) = &mut *lock(&self.0)
            && counted.elapsed() < COUNT_LIFETIME
        {
            *places -= 1;
            return Ok(());
        }
        let counted = Instant::now();
        let free = LIMIT.saturating_sub(store.queue_length().await?);
        *lock(&self.0) = Some((counted, free / SHARES));
        if free == 0 { Err(Error::QueueFull { limit: LIMIT }) } else { Ok(()) }
    }
}
