//! One cluster's state machine.

mod admit;
mod attempt;
mod backlog;
mod budgets;
mod check;
mod clock;
mod control;
mod copy;
mod devices;
mod drain;
mod estimate;
mod evict;
mod facts;
mod gangs;
mod gpu_mix;
mod group_status;
mod holds;
mod indexed_set;
mod journal;
mod look_ahead;
mod lost_nodes;
mod moves;
mod nomination;
mod offer;
mod order;
mod overview;
mod past_use;
mod pod_list;
mod positions;
mod progress;
mod queries;
mod queues;
mod recall;
mod remove;
mod reservations;
mod runs;
mod schedule;
mod set_aside;
mod transaction;
mod withhold;

use std::cell::RefCell;
use std::mem::take;
use std::sync::Arc;

use backlog::Backlog;
pub use copy::RecordCopy;
pub use facts::{Facts, Subject};
use foldhash::HashMap;
use journal::Journal;
use transaction::Transaction;

use crate::model::Model;
use crate::pipeline::Cache;
use crate::{
    Changes, Command, Config, Context, Effects, Error, GpuMix, GroupStatus, Key, Kind, PastUse, PodRecord, Time,
};

/// One cluster's state. The same state, command and context always give the same effects.
#[derive(Default)]
pub struct Cluster {
    model: Model,
    statuses: HashMap<Key, GroupStatus>,

    backlog: Backlog,
    pod_list: pod_list::PodList,
    shared_order: RefCell<Option<Arc<positions::SharedOrder>>>,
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
        changes.spending.into_iter().for_each(|(queue, spending)| journal.put_spending(self, queue, spending));
        changes.past_use.into_iter().for_each(|past_use| journal.put_past_use(self, past_use));
        changes.gpu_mix.into_iter().for_each(|mix| journal.put_gpu_mix(self, mix));
        self.catch_up(&journal.into_originals(self));
    }

    /// Updates what follows only from committed records, once these have changed.
    fn catch_up(&mut self, originals: &Journal) {
        self.model.tidy();
        self.update_backlog(originals);
        for (key, before) in &originals.pods {
            self.pod_list.update(key, before.as_deref(), self.model.pods.get(key));
        }
        self.shared_order.get_mut().take_if(|_| !originals.is_empty());
    }

    /// A copy of a cluster from its [records](Self::records). Unlike one that is restored, it takes the refusals to
    /// stand, and so tries only the first waiting job of each shape again. `pause` is as [`Context::pause`].
    pub fn resume(mut records: Changes, mut pause: impl FnMut()) -> Self {
        let (mut objects, mut pods) = (take(&mut records.objects).into_iter(), take(&mut records.pods).into_iter());
        let mut cluster = Self::default();
        while objects.len() + pods.len() > 0 {
            let objects: Vec<_> = objects.by_ref().take(Context::STEPS_BETWEEN_PAUSES).collect();
            let pods = pods.by_ref().take(Context::STEPS_BETWEEN_PAUSES - objects.len()).collect();
            cluster.restore(Changes { objects, pods, ..Changes::default() });
            pause();
        }
        cluster.restore(records);
        cluster.backlog.leave_only_first_of_each_shape_woken();
        cluster
    }

    /// The whole durable state, sorted, so that equal states give equal snapshots.
    pub fn snapshot(&self) -> Changes {
        let mut pods: Vec<_> = self.pods().collect();
        pods.sort_unstable_by_key(|record| &record.pod.key);
        self.records_with(pods)
    }

    /// As [`Self::snapshot`], but with the pods in no particular order, which takes a fraction of the time.
    pub fn records(&self) -> Changes {
        self.records_with(self.pods().collect())
    }

    fn records_with(&self, pods: Vec<&PodRecord>) -> Changes {
        let objects = self.model.catalog.iter().cloned().collect();
        Changes { objects, pods: pods.into_iter().cloned().collect(), ..self.other_records() }
    }

    /// All but the objects and the pods.
    fn other_records(&self) -> Changes {
        let mut statuses: Vec<_> = self.statuses.clone().into_iter().collect();
        statuses.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut evictions: Vec<_> =
            self.model.evictions.iter().map(|(job, past)| (job.clone(), Some(past.clone()))).collect();
        evictions.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Changes {
            statuses,
            holds: self.model.holds.iter().map(|(job, hold)| (job.clone(), Some(hold.clone()))).collect(),
            evictions,
            spending: self.model.spending.iter().map(|(queue, it)| (queue.clone(), Some(it.clone()))).collect(),
            past_use: Some(self.model.past_use().clone()).filter(|it| *it != PastUse::default()),
            gpu_mix: Some(self.model.gpu_mix().clone()).filter(|it| *it != GpuMix::default()),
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
            + model.spending.iter().len()
            + past_use
            + usize::from(*model.gpu_mix() != GpuMix::default())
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
        self.next_deadline_due(now).or_else(|| self.backlog.next_due(&self.model, config, now))
    }

    /// The part of [`Self::next_due`] that places nothing, and so goes on in a cluster that takes no new work.
    pub fn next_deadline_due(&mut self, now: Time) -> Option<Command> {
        let timed = self.timed_work().find(|(due, _)| *due <= now);
        timed.map(|(_, command)| command).or_else(|| self.backlog.pop_deadline(now).map(Command::Expire))
    }

    /// When [`Self::next_deadline_due`] will next have something, if no command comes first.
    pub fn next_deadline(&self) -> Option<Time> {
        self.timed_work().map(|(due, _)| due).chain(self.backlog.next_deadline()).min()
    }

    /// The work that is due at a time on record, and concerns no one job.
    fn timed_work(&self) -> impl Iterator<Item = (Time, Command)> {
        let reservations = self.model.bookings.next_due.map(|due| (due, Command::KeepReservations));
        let budgets = self.model.spending.due().next().map(|(due, _)| (*due, Command::SettleBudgets));
        reservations.into_iter().chain(budgets).filter(|(_, command)| !self.backlog.left_out.contains(command))
    }

    /// When [`Self::next_due`] will next have something, if no command comes first.
    pub fn next_wake(&self) -> Option<Time> {
        self.next_deadline().into_iter().chain(self.backlog.next_wake()).min()
    }

    /// Has every waiting job tried again, as after a change of configuration.
    pub fn wake(&mut self) {
        self.backlog.wake_all();
    }

    /// For a forecast. While this is set, a change to one job's pods or hold has other shapes tried only by the next sweep.
    pub fn wait_for_sweep(&mut self, waits: bool) {
        self.backlog.waits_for_sweep = waits;
    }

    /// From now on, [`Self::next_due`] gives none of these commands, which concern no one job.
    pub fn leave_out(&mut self, commands: Vec<Command>) {
        self.backlog.left_out = commands;
    }
}
