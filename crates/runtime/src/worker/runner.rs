//! The thread that runs the engine. It has a thread to itself, so that a slow cluster delays no other.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_store::{Checkpoint, Claim, Entry, Loaded};
use berth_telemetry::{self as telemetry, Stage};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc, watch};

use super::context::{CallContext, Model, wall_clock};
use super::deferred::{DeferredCalls, may_free_room};
use super::handle::{CallOrder, Task, Worker};
use super::round::{Round, Snapshot, Waiter};
use super::settings::Settings;
use crate::caller::Caller;
use crate::error::Error;

/// How long a round goes on taking calls, so that the first of them is not kept from its commit.
const CALL_SLICE: Duration = Duration::from_millis(2);
/// How long the cluster's own work may delay calls that did not cause it.
const OWN_WORK_SLICE: Duration = Duration::from_millis(2);
/// How long it may go on placing what a round's calls brought, so that both share a commit.
const CAUSED_WORK_SLICE: Duration = Duration::from_millis(500);
/// The same, when more calls are waiting.
const CONTENDED_WORK_SLICE: Duration = Duration::from_millis(20);
/// Sleep is on the monotonic clock, and deadlines on the wall clock, which may be stepped.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
const REPORT_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Runner {
    worker: Arc<Worker>,
    model: Model,
    settings: watch::Receiver<Settings>,
    tasks: mpsc::Receiver<Task>,
    deferred: DeferredCalls<Task>,
    finished: mpsc::Sender<Round>,
    /// One permit: a checkpoint is not begun while the last is still being written.
    checkpointing: Arc<Semaphore>,
    system: Caller,
}

/// The engine panicked, so the model may be half changed.
struct Poisoned;

impl Runner {
    pub(super) fn spawn(
        worker: Arc<Worker>,
        loaded: Loaded,
        tasks: mpsc::Receiver<Task>,
        finished: mpsc::Sender<Round>,
    ) -> std::io::Result<()> {
        let mut settings = worker.settings.subscribe();
        let model = Model::new(loaded, settings.borrow_and_update().clone());
        let checkpointing = Arc::new(Semaphore::new(1));
        let (deferred, system) = (DeferredCalls::new(), Caller::system());
        let runner = Self { worker, model, settings, tasks, deferred, finished, checkpointing, system };
        let runtime = Handle::current();
        std::thread::Builder::new().name("berth-worker".into()).spawn(move || runtime.block_on(runner.run()))?;
        Ok(())
    }

    async fn run(mut self) {
        let mut gauges = telemetry::metrics().own_cluster();
        let mut report_at = Some(Instant::now());
        let mut first = None;
        loop {
            let mut round = Round::default();
            let ran = self.run_calls(first.take(), &mut round).and_then(|()| self.run_own_work(&mut round));
            if ran.is_ok() {
                round.snapshot = self.snapshot_if_due();
            }
            if !round.entries.is_empty() {
                report_at.get_or_insert_with(|| Instant::now() + REPORT_PERIOD);
            }
            // What came before a panic is sound, and is still committed.
            if !round.is_empty() && self.finished.send(round).await.is_err() {
                return;
            }
            let Ok(more_is_due) = ran else { return };
            if !more_is_due {
                self.deferred.nothing_is_due();
            }
            if report_at.take_if(|at| *at <= Instant::now()).is_some() {
                gauges.set_queue_depth(self.model.cluster.summary().queued_pods as usize);
            }

            if self.worker.is_draining() {
                self.tasks.close();
            }
            let until_report = report_at.map(|at| at.saturating_duration_since(Instant::now()));
            let sleep = self.until_own_work().into_iter().chain(until_report).min();
            tokio::select! {
                biased;
                () = self.worker.aborted.cancelled() => return,
                task = self.tasks.recv() => match task {
                    Some(task) => first = Some(task),
                    None if self.deferred.is_empty() => return,
                    None => {}
                },
                () = std::future::ready(()), if more_is_due || !self.deferred.is_empty() => {}
                () = self.worker.draining.cancelled() => {}
                _ = self.settings.changed() => self.settings.mark_changed(),
                () = tokio::time::sleep(sleep.unwrap_or_default()), if sleep.is_some() => {}
            }
        }
    }

    fn run_calls(&mut self, first: Option<Task>, round: &mut Round) -> Result<(), Poisoned> {
        let started = Instant::now();
        // It has left the inbox, so it must be run or deferred however soon the slice ends.
        if let Some(task) = first {
            self.accept(task, round)?;
        }
        while started.elapsed() <= CALL_SLICE {
            if let Some(task) = self.next_deferred() {
                self.run_call(task, round)?;
            } else if let Ok(task) = self.tasks.try_recv() {
                self.accept(task, round)?;
            } else {
                break;
            }
        }
        Ok(())
    }

    fn accept(&mut self, task: Task, round: &mut Round) -> Result<(), Poisoned> {
        let task = match task.order {
            CallOrder::Next => Some(task),
            CallOrder::AfterBacklog => {
                self.deferred.push(task.sent, task);
                self.next_deferred()
            }
        };
        task.map_or(Ok(()), |task| self.run_call(task, round))
    }

    fn next_deferred(&mut self) -> Option<Task> {
        if self.deferred.is_empty() {
            return None;
        }
        self.adopt_settings();
        if self.model.cluster.next_wake().is_none_or(|wake| wake > self.model.advance_clock()) {
            self.deferred.nothing_is_due();
        }
        self.deferred.pop(Instant::now())
    }

    fn note_freed_room(&mut self, entries: &[Entry]) {
        if entries.iter().any(|entry| may_free_room(&entry.effects)) {
            self.deferred.room_was_freed();
        }
    }

    fn run_call(&mut self, Task { caller, sent, work, done, .. }: Task, round: &mut Round) -> Result<(), Poisoned> {
        if done.is_closed() {
            return Ok(());
        }
        telemetry::stage(Stage::Wait, sent, [caller.trace()]);
        let started = Instant::now();
        self.adopt_settings();
        let (entries, claims, sync_id) = (round.entries.len(), round.claims.len(), round.sync_id.clone());
        let mut cx = CallContext::new(&self.worker.cluster, &mut self.model, round, &caller);
        if catch_unwind(AssertUnwindSafe(|| work(&mut cx))).is_err() {
            tracing::error!(cluster = self.worker.cluster(), "a call panicked; reloading the cluster");
            round.entries.truncate(entries);
            round.claims.truncate(claims);
            round.sync_id = sync_id;
            drop(done.send(Err(Error::Panicked)));
            return Err(Poisoned);
        }
        telemetry::stage(Stage::Engine, started, [caller.trace()]);
        self.note_freed_room(&round.entries[entries..]);
        let claims_job = round.claims[claims..].iter().any(|claim| !matches!(claim, Claim::Request(_)));
        round.waiters.push(Waiter { caller, revision: self.model.revision, claims_job, done });
        Ok(())
    }

    /// Runs retries, expiries and the like for a slice of time. Returns whether more may be due.
    fn run_own_work(&mut self, round: &mut Round) -> Result<bool, Poisoned> {
        self.adopt_settings();
        if !self.model.takes_work() {
            return Ok(false);
        }
        let started = Instant::now();
        // Each record that the calls changed can account for about one retry. The rest is a backlog.
        let mut caused: usize = round.entries.iter().map(|entry| entry.effects.changes.len()).sum();
        loop {
            match catch_unwind(AssertUnwindSafe(|| self.run_next_due(round))) {
                Ok(true) => caused = caused.saturating_sub(1),
                Ok(false) => return Ok(false),
                Err(_) => {
                    tracing::error!(cluster = self.worker.cluster(), "a retry panicked; reloading the cluster");
                    return Err(Poisoned);
                }
            }
            let slice = match (caused, self.tasks.is_empty() && self.deferred.is_empty()) {
                // The backlog can as well go on while these calls commit.
                (0, true) if !round.waiters.is_empty() => Duration::ZERO,
                (0, _) => OWN_WORK_SLICE,
                (_, false) => CONTENDED_WORK_SLICE,
                (_, true) => CAUSED_WORK_SLICE,
            };
            if started.elapsed() >= slice {
                return Ok(true);
            }
        }
    }

    fn run_next_due(&mut self, round: &mut Round) -> bool {
        let entries = round.entries.len();
        let mut cx = CallContext::new(&self.worker.cluster, &mut self.model, round, &self.system);
        let Some(command) = cx.ask(|cluster, context| cluster.next_due(context.config, context.now)) else {
            return false;
        };
        if let Err(error) = cx.execute(command) {
            tracing::error!(
                cluster = self.worker.cluster(),
                %error,
                "the engine refused its own work"
            );
            return false;
        }
        self.note_freed_room(&round.entries[entries..]);
        true
    }

    fn until_own_work(&self) -> Option<Duration> {
        let wake = self.model.cluster.next_wake().filter(|_| self.model.takes_work())?;
        Some(wake.since(wall_clock()).clamp(Duration::from_millis(1), LONGEST_SLEEP))
    }

    fn adopt_settings(&mut self) {
        if self.settings.has_changed().unwrap_or(false) {
            let old = std::mem::replace(&mut self.model.settings, self.settings.borrow_and_update().clone());
            // A cluster that takes work again, or has a new profile, may have room for jobs that waited.
            self.deferred.room_was_freed();
            if old.profile_version != self.model.settings.profile_version {
                self.model.cluster.wake();
            }
        }
    }

    fn snapshot_if_due(&mut self) -> Option<Snapshot> {
        if !Checkpoint::is_due(self.model.changed_since_checkpoint, self.model.cluster.record_count()) {
            return None;
        }
        let permit = self.checkpointing.clone().try_acquire_owned().ok()?;
        self.model.changed_since_checkpoint = 0;
        Some(Snapshot { records: self.model.cluster.snapshot(), permit })
    }
}
