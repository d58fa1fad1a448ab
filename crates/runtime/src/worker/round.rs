//! What the runner passes to the committer.

use berth_store::{Claim, Cursor, Entry};
use tokio::sync::oneshot;

use crate::caller::Caller;
use crate::error::Result;
use crate::requests::Ticket;

/// Tells a caller that all it saw is committed, and where in history that was. Dropping it says that nothing was done.
pub(super) type Done = oneshot::Sender<Result<Cursor>>;

/// Work that the engine has finished, and the callers who wait for it to be durable.
#[derive(Default)]
pub(super) struct Round {
    pub(super) entries: Vec<Entry>,
    pub(super) claims: Vec<Claim>,
    pub(super) sync_id: Option<String>,
    /// How many records and decisions the entries have.
    pub(super) weight: usize,
    /// Keep repeats of these requests waiting until the commit has ended.
    pub(super) tickets: Vec<Ticket>,
    pub(super) waiters: Vec<Waiter>,
    /// How many records the cluster has at the round's end.
    pub(super) record_count: usize,
    /// No later round may share its commit.
    pub(super) ends_batch: bool,
}

pub(super) struct Waiter {
    pub(super) caller: Caller,
    /// The last revision that it saw.
    pub(super) revision: u64,
    /// It claimed a fleet job. If the claim is lost, running the call again would not help.
    pub(super) claims_job: bool,
    pub(super) done: Done,
}

impl Round {
    pub(super) fn is_empty(&self) -> bool {
        !self.writes() && self.waiters.is_empty()
    }

    pub(super) fn writes(&self) -> bool {
        !self.entries.is_empty() || !self.claims.is_empty() || self.sync_id.is_some()
    }

    pub(super) fn append(&mut self, later: Self) {
        self.entries.extend(later.entries);
        self.claims.extend(later.claims);
        self.sync_id = later.sync_id.or(self.sync_id.take());
        self.weight += later.weight;
        self.tickets.extend(later.tickets);
        self.waiters.extend(later.waiters);
        self.record_count = later.record_count;
        self.ends_batch = later.ends_batch;
    }
}
