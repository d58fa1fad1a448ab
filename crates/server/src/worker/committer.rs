//! Group commit: stores every round that waits in one transaction, and then lets their callers go on.
//!
//! It runs as a task of its own, so a cancelled call never cancels a commit.

use std::sync::Arc;
use std::time::Instant;

use berth_engine::{Changes, DecisionId};
use berth_store::{Batch, Checkpoint, Claim, Cursor, Entry, Error, Head, Lease};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tonic::Status;

use super::{Done, Worker};
use crate::access::Caller;
use crate::app::{App, blocking, lock};
use crate::requests::Ticket;
use crate::status;
use crate::telemetry::{self, LeaseChange, Stage};

/// A batch takes no more rounds once it holds this many records and decisions.
const FULL_BATCH: usize = 50_000;
/// Up to this many, encoding a batch costs less than moving it to another thread.
const LIGHT_BATCH: usize = 256;

/// Work that the engine has finished, and the callers who wait for it to be durable.
#[derive(Default)]
pub(super) struct Round {
    pub(super) entries: Vec<Entry>,
    pub(super) claims: Vec<Claim>,
    pub(super) sync_id: Option<String>,
    /// How many records and decisions the entries hold.
    pub(super) weight: usize,
    /// Keep repeats of these requests waiting until the commit has ended.
    pub(super) tickets: Vec<Ticket>,
    pub(super) waiters: Vec<Waiter>,
    /// The state at the round's end.
    pub(super) snapshot: Option<Snapshot>,
}

pub(super) struct Waiter {
    pub(super) caller: Caller,
    /// The last revision that it saw.
    pub(super) revision: u64,
    /// It made a claim that it would only lose again if it were run again.
    pub(super) staked: bool,
    pub(super) done: Done,
}

pub(super) struct Snapshot {
    pub(super) records: Changes,
    pub(super) permit: OwnedSemaphorePermit,
}

impl Round {
    pub(super) fn is_empty(&self) -> bool {
        !self.writes() && self.waiters.is_empty() && self.snapshot.is_none()
    }

    fn writes(&self) -> bool {
        !self.entries.is_empty() || !self.claims.is_empty() || self.sync_id.is_some()
    }

    fn append(&mut self, later: Self) {
        self.entries.extend(later.entries);
        self.claims.extend(later.claims);
        self.sync_id = later.sync_id.or(self.sync_id.take());
        self.weight += later.weight;
        self.tickets.extend(later.tickets);
        self.waiters.extend(later.waiters);
        self.snapshot = later.snapshot;
    }
}

pub(super) struct Committer {
    app: Arc<App>,
    worker: Arc<Worker>,
    lease: Lease,
    head: Head,
    rounds: mpsc::Receiver<Round>,
}

impl Committer {
    pub(super) fn new(
        app: Arc<App>,
        worker: Arc<Worker>,
        lease: Lease,
        head: Head,
        rounds: mpsc::Receiver<Round>,
    ) -> Self {
        Self { app, worker, lease, head, rounds }
    }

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

    async fn commit(&mut self, batch: &mut Round) -> Result<(), Status> {
        let started = Instant::now();
        let is_light = batch.weight <= LIGHT_BATCH;
        let (cluster, sync_id) = (self.worker.cluster.clone(), batch.sync_id.take());
        let (entries, claims) = (std::mem::take(&mut batch.entries), std::mem::take(&mut batch.claims));
        let encode = move || (Batch::encode(&cluster, &entries, &claims, sync_id.as_deref()), entries);
        let (encoded, entries) = if is_light { encode() } else { blocking(encode).await? };

        let committed = self.app.store.commit(&self.lease, &self.head, &encoded).await;
        telemetry::stage(Stage::Commit, started, batch.waiters.iter().map(|waiter| waiter.caller.trace()));
        if matches!(committed, Err(Error::ClaimsLost(_))) {
            for waiter in batch.waiters.extract_if(.., |waiter| waiter.staked) {
                drop(waiter.done.send(Err(Status::aborted("another call took the job first; nothing was stored"))));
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

    fn refusal(&self, error: Error) -> Status {
        tracing::warn!(cluster = self.worker.cluster(), %error, "a commit failed; dropping the model");
        telemetry::metrics().commit_failed();
        match error {
            Error::Fenced => {
                telemetry::metrics().lease(LeaseChange::Lost);
                status::not_done()
            }
            Error::Diverged | Error::ClaimsLost(_) => status::not_done(),
            error => status::from_store(error),
        }
    }

    /// Reads touch no row, so nothing else would stop a deposed holder from answering with an old picture.
    async fn confirm_lease(&self) -> Result<(), Status> {
        let now = Instant::now();
        if now < *lock(&self.worker.leased_until) {
            return Ok(());
        }
        let (me, duration) = (self.app.replicas.me(), self.app.replicas.lease_duration());
        let held = self.app.store.renew(me, duration, std::slice::from_ref(&self.lease)).await;
        if held.map_err(status::from_store)?.is_empty() {
            return Err(status::not_done());
        }
        self.worker.extend_lease(now + duration);
        Ok(())
    }

    /// A failure costs only a longer load until the next checkpoint.
    fn save_checkpoint(&self, Snapshot { records, permit }: Snapshot) {
        let (store, cluster, head) = (self.app.store.clone(), self.worker.cluster.clone(), self.head);
        tokio::spawn(async move {
            let started = Instant::now();
            let saved = async {
                let checkpoint = blocking(move || Checkpoint::encode(records)).await?;
                store.save_checkpoint(&cluster, &head, &checkpoint).await.map_err(status::from_store)
            };
            match saved.await {
                Ok(_) => telemetry::stage(Stage::Checkpoint, started, []),
                Err(error) => tracing::warn!(%cluster, error = error.message(), "could not save a checkpoint"),
            }
            drop(permit);
        });
    }
}
