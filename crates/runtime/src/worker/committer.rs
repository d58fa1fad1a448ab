//! Group commit: stores every round that waits in one transaction, and then lets their callers go on.
//!
//! It runs as a task of its own, so a cancelled call never cancels a commit.

use std::sync::Arc;
use std::time::Instant;

use berth_engine::DecisionId;
use berth_store::{Batch, Cursor, Error as StoreError, Head, Store};
use berth_telemetry::{self as telemetry, LeaseChange, Stage};
use tokio::sync::mpsc;

use super::checkpoints::Checkpoints;
use super::handle::Worker;
use super::round::{Round, Waiter};
use crate::error::{Error, Result};
use crate::threads::{blocking, lock};

/// A batch takes no more rounds once it has this many records and decisions.
const FULL_BATCH: usize = 50_000;
/// Up to this many, encoding a batch costs less than moving it to another thread.
const LIGHT_BATCH: usize = 256;

pub(super) struct Committer {
    pub(super) store: Store,
    pub(super) worker: Arc<Worker>,
    pub(super) head: Head,
    pub(super) rounds: mpsc::Receiver<Round>,
    pub(super) checkpoints: Checkpoints,
}

impl Committer {
    /// Ends at the first failure. Later rounds build on the one that failed, so they are dropped undone.
    pub(super) async fn run(mut self) {
        while let Some(mut batch) = self.next_batch().await {
            let before = self.head;
            let stored = if batch.writes() { self.commit(&mut batch).await } else { self.confirm_current().await };
            drop(batch.tickets);
            if let Err(error) = stored {
                for waiter in batch.waiters {
                    drop(waiter.done.send(Err(error.clone())));
                }
                return;
            }
            for Waiter { revision, done, .. } in batch.waiters {
                let cursor = match revision == before.revision {
                    true => Cursor::at(&before),
                    false => Cursor::after(&self.head, DecisionId { revision, position: u32::MAX }),
                };
                drop(done.send(Ok(cursor)));
            }
        }
    }

    async fn next_batch(&mut self) -> Option<Round> {
        let mut batch = tokio::select! {
            biased;
            () = self.worker.aborted.cancelled() => None,
            round = self.rounds.recv() => round,
        }?;
        while !batch.ends_batch && batch.weight < FULL_BATCH {
            let Ok(round) = self.rounds.try_recv() else { break };
            batch.append(round);
        }
        Some(batch)
    }

    async fn commit(&mut self, batch: &mut Round) -> Result<()> {
        let lease = self.worker.lease().ok_or(Error::OwnerChanging)?;
        let started = Instant::now();
        let is_light = batch.weight <= LIGHT_BATCH;
        let (cluster, sync_id) = (self.worker.cluster.clone(), batch.sync_id.take());
        let (entries, claims) = (std::mem::take(&mut batch.entries), std::mem::take(&mut batch.claims));
        let encode = move || (Batch::encode(&cluster, &entries, &claims, sync_id.as_deref()), entries);
        let (encoded, entries) = if is_light { encode() } else { blocking(encode).await? };

        let committed = self.store.commit(lease, &self.head, &encoded).await;
        telemetry::stage(Stage::Commit, started, batch.waiters.iter().map(|waiter| waiter.caller.trace()));
        if matches!(committed, Err(StoreError::ClaimsLost(_))) {
            for waiter in batch.waiters.extract_if(.., |waiter| waiter.claims_job) {
                drop(waiter.done.send(Err(Error::ClaimLost)));
            }
        }
        self.head = committed.map_err(|error| self.refusal(error))?;
        self.worker.committed.send_replace(Some(self.head));
        lock(&self.worker.setbacks).commits.succeed();
        self.checkpoints.note_commit(encoded.log_size, batch.record_count);

        telemetry::metrics().batch(entries.len());
        for entry in &entries {
            telemetry::metrics().attempts(&entry.effects.decisions);
        }
        if !is_light {
            tokio::task::spawn_blocking(move || drop((entries, encoded)));
        }
        Ok(())
    }

    fn refusal(&self, error: StoreError) -> Error {
        tracing::warn!(cluster = self.worker.cluster(), %error, "a commit failed; dropping the model");
        telemetry::metrics().commit_failed();
        match error {
            StoreError::Fenced => {
                telemetry::metrics().lease(LeaseChange::Lost);
                Error::OwnerChanging
            }
            StoreError::Diverged | StoreError::ClaimsLost(_) => Error::OwnerChanging,
            error => {
                let error = Error::from(error);
                lock(&self.worker.setbacks).commits.fail(error.clone());
                error
            }
        }
    }

    /// A batch of reads commits nothing, so only this stops a former owner from answering from outdated memory.
    /// It writes nothing, so that reads go on when leases cannot be renewed.
    async fn confirm_current(&self) -> Result<()> {
        // One that serves only reads may have loaded before it had the lease.
        let is_leased = !self.worker.is_read_only() && Instant::now() < *lock(&self.worker.leased_until);
        if is_leased || self.store.cluster(self.worker.cluster()).await?.is_some_and(|row| row.head == self.head) {
            return Ok(());
        }
        Err(Error::OwnerChanging)
    }
}
