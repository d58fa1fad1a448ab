//! When a cluster gets a checkpoint. The store builds it from the last one and the log, so the worker never pauses.

use std::sync::Arc;
use std::time::Instant;

use berth_store::{LogSize, Store};
use berth_telemetry::{self as telemetry, Stage};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::handle::Worker;

pub(super) struct Checkpoints {
    store: Store,
    worker: Arc<Worker>,
    /// Shared by the replica's clusters.
    slots: Arc<Semaphore>,
    /// Since the last one was begun.
    logged: LogSize,
    last: Option<JoinHandle<()>>,
}

impl Checkpoints {
    pub(super) fn new(store: Store, worker: Arc<Worker>, slots: Arc<Semaphore>, logged: LogSize) -> Self {
        Self { store, worker, slots, logged, last: None }
    }

    /// Called after each commit, with what it added to the log and how many records the cluster then had.
    pub(super) fn note_commit(&mut self, added: LogSize, record_count: usize) {
        self.logged += added;
        if self.logged.calls_for_checkpoint(record_count) && self.last.as_ref().is_none_or(JoinHandle::is_finished) {
            self.logged = LogSize::default();
            self.last = Some(tokio::spawn(save(self.store.clone(), self.worker.clone(), self.slots.clone())));
        }
    }
}

/// A failure costs only a longer load until the next checkpoint.
async fn save(store: Store, worker: Arc<Worker>, slots: Arc<Semaphore>) {
    let _slot = slots.acquire().await;
    let (Some(head), started) = (worker.head(), Instant::now()) else { return };
    match store.checkpoint(worker.cluster(), &head).await {
        Ok(()) => telemetry::stage(Stage::Checkpoint, started, []),
        Err(error) => tracing::warn!(cluster = worker.cluster(), %error, "could not save a checkpoint"),
    }
}
