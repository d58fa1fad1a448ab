//! Group commit: stores every round that waits in one transaction, and then lets their callers go on.
//!
//! It runs as a task of its own, so a cancelled call never cancels a commit.

use std::sync::Arc;
use std::time::Instant;

use berth_engine::DecisionId;
use berth_store::{Batch, Checkpoint, Cursor, Error as StoreError, Head, Lease, Store};
use berth_telemetry::{self as telemetry, LeaseChange, Stage};
use tokio::sync::mpsc;

use super::handle::Worker;
use super::round::{Round, Snapshot, Waiter};
use crate::error::{Error, Result};
use crate::leases::Leases;
use crate::threads::{blocking, lock};

/// A batch takes no more rounds once it has this many records and decisions.
const FULL_BATCH: usize = 50_000;
/// Up to this many, encoding a batch costs less than moving it to another thread.
const LIGHT_BATCH: usize = 256;

pub(super) struct Committer {
    pub(super) store: Store,
    pub(super) leases: Arc<Leases>,
    pub(super) worker: Arc<Worker>,
    pub(super) lease: Lease,
    pub(super) head: Head,
    pub(super) rounds: mpsc::Receiver<Round>,
}

impl Committer {
    /// Ends at the first failure. Later rounds build on the one that failed, so they are dropped undone.
    pub(super) async fn run(mut self) {
        while let Some(mut batch) = self.next_batch().await {
            let before = self.head;
            let stored = if batch.writes() { self.commit(&mut batch).await } else { self.confirm_lease().await };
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
            if let Some(snapshot) = batch.snapshot {
                self.save_checkpoint(snapshot);
            }
        }
    }

    async fn next_batch(&mut self) -> Option<Round> {
        let mut batch = tokio::select! {
            biased;
            () = self.worker.aborted.cancelled() => None,
            round = self.rounds.recv() => round,
        }?;
        // A checkpoint belongs at the end of a batch.
        while batch.snapshot.is_none() && batch.weight < FULL_BATCH {
            let Ok(round) = self.rounds.try_recv() else { break };
            batch.append(round);
        }
        Some(batch)
    }

    async fn commit(&mut self, batch: &mut Round) -> Result<()> {
        let started = Instant::now();
        let is_light = batch.weight <= LIGHT_BATCH;
        let (cluster, sync_id) = (self.worker.cluster.clone(), batch.sync_id.take());
        let (entries, claims) = (std::mem::take(&mut batch.entries), std::mem::take(&mut batch.claims));
        let encode = move || (Batch::encode(&cluster, &entries, &claims, sync_id.as_deref()), entries);
        let (encoded, entries) = if is_light { encode() } else { blocking(encode).await? };

        let committed = self.store.commit(&self.lease, &self.head, &encoded).await;
        telemetry::stage(Stage::Commit, started, batch.waiters.iter().map(|waiter| waiter.caller.trace()));
        if matches!(committed, Err(StoreError::ClaimsLost(_))) {
            for waiter in batch.waiters.extract_if(.., |waiter| waiter.claims_job) {
                drop(waiter.done.send(Err(Error::ClaimLost)));
            }
        }
        self.head = committed.map_err(|error| self.refusal(error))?;
        self.worker.committed.send_replace(Some(self.head));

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
            error => error.into(),
        }
    }

    /// A batch of reads commits nothing, so only this stops a former owner from answering from outdated memory.
    async fn confirm_lease(&self) -> Result<()> {
        let now = Instant::now();
        if now < *lock(&self.worker.leased_until) {
            return Ok(());
        }
        if self.leases.renew(std::slice::from_ref(&self.lease)).await?.is_empty() {
            return Err(Error::OwnerChanging);
        }
        self.worker.extend_lease(now + self.leases.duration);
        Ok(())
    }

    /// A failure costs only a longer load until the next checkpoint.
    fn save_checkpoint(&self, Snapshot { records, permit }: Snapshot) {
        let (store, cluster, head) = (self.store.clone(), self.worker.cluster.clone(), self.head);
        tokio::spawn(async move {
            let started = Instant::now();
            let saved = async {
                let checkpoint = blocking(move || Checkpoint::encode(records)).await?;
                store.save_checkpoint(&cluster, &head, &checkpoint).await.map_err(Error::from)
            };
            match saved.await {
                Ok(_) => telemetry::stage(Stage::Checkpoint, started, []),
                Err(error) => tracing::warn!(%cluster, %error, "could not save a checkpoint"),
            }
            drop(permit);
        });
    }
}
