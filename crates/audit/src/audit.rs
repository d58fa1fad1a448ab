use std::sync::Arc;

use berth_runtime::{Database, Error, Result, Router};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// What the audit calls on one replica share.
///
/// Slots bound how many past states are in memory at once. Each kind of work has its own, so that a replay of hours
/// delays no explanation.
pub struct Audit {
    pub(crate) database: Arc<Database>,
    pub(crate) router: Arc<Router>,
    pub(crate) explanations: Slots,
    pub(crate) lists: Slots,
    pub(crate) replays: Slots,
    pub(crate) verifications: Slots,
}

impl Audit {
    pub fn new(database: Arc<Database>, router: Arc<Router>) -> Self {
        let slots = |count| Slots(Arc::new(Semaphore::new(count)));
        Self { database, router, explanations: slots(2), lists: slots(2), replays: slots(2), verifications: slots(1) }
    }
}

#[derive(Clone)]
pub(crate) struct Slots(Arc<Semaphore>);

impl Slots {
    /// Move the slot into any blocking work, which goes on when its call is cancelled.
    pub(crate) async fn take(&self) -> Result<OwnedSemaphorePermit> {
        self.0.clone().acquire_owned().await.map_err(|_| Error::ShuttingDown)
    }
}
