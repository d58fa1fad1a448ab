//! One cluster's state machine.

mod admit;
mod attempt;
mod backlog;
mod check;
mod estimate;
mod group_status;
mod journal;
mod queries;
mod remove;
mod schedule;
mod transaction;

use backlog::Backlog;
use foldhash::HashMap;
use journal::Journal;
use transaction::Transaction;

use crate::model::Model;
use crate::pipeline::Cache;
use crate::{Changes, Command, Config, Context, Effects, Error, GroupStatus, Hold, HoldChange, Key, Kind, Time};

/// One cluster's state. The same state, command and context always give the same effects.
#[derive(Default)]
pub struct Cluster {
    model: Model,
    statuses: HashMap<Key, GroupStatus>,
    hold: Option<Hold>,
    backlog: Backlog,
    cache: Cache,
    refusals: attempt::RecentRefusals,
}

impl Cluster {
    /// The most pods that may wait in one cluster.
    pub const QUEUE_LIMIT: usize = 1_000_000;
    /// The most resource names that a cluster's nodes may offer between them. Each takes a column.
    pub const RESOURCE_LIMIT: usize = 512;

    /// Applies stored changes, or part of a snapshot.
    pub fn restore(&mut self, changes: Changes) {
        let mut journal = Journal::default();
        for reference in changes.removed {
            match reference.kind {
                Kind::Pod => journal.put_pod(self, reference.key, None),
                _ => journal.put_object(self, reference, None),
            }
        }
        changes.objects.into_iter().for_each(|object| journal.put_object(self, object.reference(), Some(object)));
        changes.pods.into_iter().for_each(|record| journal.put_pod(self, record.pod.key.clone(), Some(record)));
        changes.statuses.into_iter().for_each(|(group, status)| journal.put_status(self, group, Some(status)));
        match changes.hold {
            Some(HoldChange::Set(hold)) => journal.put_hold(self, Some(hold)),
            Some(HoldChange::Cleared) => journal.put_hold(self, None),
            None => {}
        }
        self.update_backlog(&journal.into_originals());
        self.model.tidy();
    }

    /// The whole durable state, sorted, so that equal states give equal snapshots.
    pub fn snapshot(&self) -> Changes {
        let mut pods: Vec<_> = self.pods().collect();
        pods.sort_unstable_by_key(|record| &record.pod.key);
        let mut statuses: Vec<_> = self.statuses.clone().into_iter().collect();
        statuses.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Changes {
            objects: self.model.catalog.iter().cloned().collect(),
            pods: pods.into_iter().cloned().collect(),
            statuses,
            removed: Vec::new(),
            hold: self.hold.clone().map(HoldChange::Set),
        }
    }

    /// The number of records that a snapshot would hold.
    pub fn record_count(&self) -> usize {
        let objects: usize = Kind::ALL.iter().map(|kind| self.model.catalog.count(*kind)).sum();
        objects + self.model.pods.iter().len() + self.statuses.len() + self.hold.iter().len()
    }

    /// Runs a command. On an error nothing has changed.
    pub fn execute(&mut self, command: &Command, context: &Context) -> Result<Effects, Error> {
        let mut transaction = Transaction::new(self, context);
        transaction.run(command)?;
        Ok(transaction.commit())
    }

    /// Gives the decisions and answers that a command would, and leaves the state as it was.
    pub fn preview(&mut self, command: &Command, context: &Context) -> Result<Effects, Error> {
        let mut transaction = Transaction::new(self, context);
        transaction.run(command)?;
        Ok(transaction.abandon())
    }

    /// The next piece of the cluster's own work: a retry or an expiry. Execute it, and ask again.
    pub fn next_due(&mut self, config: &Config, now: Time) -> Option<Command> {
        self.backlog.next_due(&self.model, config.queue().order, now)
    }

    /// When [`Self::next_due`] will next have something, if no command comes first.
    pub fn next_wake(&self) -> Option<Time> {
        self.backlog.next_wake()
    }

    /// Has every waiting job tried again, as after a change of configuration.
    pub fn wake(&mut self) {
        self.backlog.wake_all();
    }
}
