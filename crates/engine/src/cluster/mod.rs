//! One cluster's state machine.

mod admit;
mod attempt;
mod backlog;
mod check;
mod estimate;
mod evict;
mod gangs;
mod group_status;
mod holds;
mod journal;
mod nomination;
mod order;
mod past_use;
mod queries;
mod queues;
mod remove;
mod schedule;
mod transaction;

use backlog::Backlog;
use foldhash::HashMap;
use journal::Journal;
use transaction::Transaction;

use crate::model::Model;
use crate::pipeline::Cache;
use crate::{Changes, Command, Config, Context, Effects, Error, GroupStatus, Key, Kind, PastUse, Time};

/// One cluster's state. The same state, command and context always give the same effects.
#[derive(Default)]
pub struct Cluster {
    model: Model,
    statuses: HashMap<Key, GroupStatus>,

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
        if changes.clears_holds {
            let jobs: Vec<_> = self.model.holds.iter().map(|(job, _)| job.clone()).collect();
            jobs.into_iter().for_each(|job| journal.put_hold(self, job, None));
        }
        changes.holds.into_iter().for_each(|(job, hold)| journal.put_hold(self, job, hold));
        changes.evictions.into_iter().for_each(|(job, evictions)| journal.put_evictions(self, job, evictions));
        changes.past_use.into_iter().for_each(|past_use| journal.put_past_use(self, past_use));
        self.model.tidy();
        self.update_backlog(&journal.into_originals());
    }

    /// The whole durable state, sorted, so that equal states give equal snapshots.
    pub fn snapshot(&self) -> Changes {
        let mut pods: Vec<_> = self.pods().collect();
        pods.sort_unstable_by_key(|record| &record.pod.key);
        let mut statuses: Vec<_> = self.statuses.clone().into_iter().collect();
        statuses.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut evictions: Vec<_> =
            self.model.evictions.iter().map(|(job, past)| (job.clone(), Some(past.clone()))).collect();
        evictions.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Changes {
            objects: self.model.catalog.iter().cloned().collect(),
            pods: pods.into_iter().cloned().collect(),
            statuses,
            holds: self.model.holds.iter().map(|(job, hold)| (job.clone(), Some(hold.clone()))).collect(),
            evictions,
            past_use: Some(self.model.past_use().clone()).filter(|it| *it != PastUse::default()),
            ..Changes::default()
        }
    }

    /// The number of records that a snapshot would have.
    pub fn record_count(&self) -> usize {
        let objects: usize = Kind::ALL.iter().map(|kind| self.model.catalog.count(*kind)).sum();
        let (model, past_use) = (&self.model, usize::from(*self.model.past_use() != PastUse::default()));
        objects
            + model.pods.iter().len()
            + self.statuses.len()
            + model.holds.iter().len()
            + model.evictions.len()
            + past_use
    }

    /// Runs a command. On an error nothing has changed.
    pub fn execute(&mut self, command: &Command, context: &Context) -> Result<Effects, Error> {
        self.execute_if(command, context, |_| Ok(()))
    }

    /// As [`Self::execute`], but the command is undone if `check` refuses the state that it leaves.
    pub fn execute_if<E: From<Error>>(
        &mut self,
        command: &Command,
        context: &Context,
        check: impl FnOnce(&Self) -> Result<(), E>,
    ) -> Result<Effects, E> {
        let mut transaction = Transaction::new(self, context);
        transaction.run(command)?;
        check(transaction.cluster)?;
        Ok(transaction.commit())
    }

    /// Gives the decisions and answers that a command would, and leaves the state as it was.
    pub fn preview(&mut self, command: &Command, context: &Context) -> Result<Effects, Error> {
        self.preview_if(command, context, |_| Ok(()))
    }

    /// What [`Self::execute_if`] would give.
    pub fn preview_if<E: From<Error>>(
        &mut self,
        command: &Command,
        context: &Context,
        check: impl FnOnce(&Self) -> Result<(), E>,
    ) -> Result<Effects, E> {
        let mut transaction = Transaction::new(self, context);
        transaction.run(command)?;
        check(transaction.cluster)?;
        Ok(transaction.abandon())
    }

    /// The next piece of the cluster's own work: a retry, an expiry or a hold to plan. Execute it, and ask again.
    pub fn next_due(&mut self, config: &Config, now: Time) -> Option<Command> {
        self.backlog.next_due(&self.model, config, now)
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
