//! Runs the engine. While it has work, it has a thread to itself, so that a slow cluster delays no other.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::Command;
use berth_memory::Backlog;
use berth_store::{Claim, Entry, Loaded};
use berth_telemetry::{self as telemetry, Stage};
use tokio::sync::{mpsc, watch};

use super::context::{CallContext, Model};
use super::deferred::{DeferredCalls, may_free_room};
use super::environment::Environment;
use super::handle::{CallOrder, Task, Worker};
use super::round::{Round, Waiter};
use super::settings::Settings;
use crate::caller::Caller;
use crate::error::Error;
use crate::threads::{lock, spawn_on_own_thread};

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

pub(super) struct Runner {
    worker: Arc<Worker>,
    model: Model,
    settings: watch::Receiver<Settings>,
    tasks: mpsc::Receiver<Task>,
    deferred: DeferredCalls<Task>,
    finished: mpsc::Sender<Round>,
    system: Caller,
    environment: Environment,
}

/// The engine panicked, so the model may be half changed.
struct Poisoned;

impl Runner {
    pub(super) fn spawn(
        worker: Arc<Worker>,
        loaded: Loaded,
        tasks: mpsc::Receiver<Task>,
        finished: mpsc::Sender<Round>,
        environment: Environment,
        backlog: Backlog,
    ) -> std::io::Result<()> {
        let mut settings = worker.settings.subscribe();
        let read_only = worker.read_only.get().map(|cause| Error::ReadOnly(Box::new(cause.clone())));
        let mut model = Model::new(loaded, settings.borrow_and_update().clone(), read_only, environment.clock.clone());
        model.cluster.leave_out(lock(&worker.setbacks).left_out.clone());
        let (deferred, system) = (DeferredCalls::new(), Caller::system());
        let runner = Self { worker, model, settings, tasks, deferred, finished, system, environment };
        spawn_on_own_thread(Box::pin(runner.run(backlog)))
    }

    async fn run(mut self, mut backlog: Backlog) {
        let mut gauges = telemetry::metrics().own_cluster();
        let mut first = None;
        if self.clock_was_put_back() {
            let Ok(round) = self.set_clock_back() else { return };
            drop(self.finished.send(round).await);
        }
        loop {
            if self.clock_was_put_back() {
                tracing::warn!(cluster = self.worker.cluster(), "the clock has been put back; reloading the cluster");
                return;
            }
            let mut round = Round::default();
            let ran = self.run_calls(first.take(), &mut round).and_then(|()| self.run_own_work(&mut round));
            round.record_count = self.model.cluster.record_count();
            let waiting = self.model.cluster.queued_pods();
            gauges.set_queue_depth(waiting);
            backlog.set_pods(waiting);
            // What came before a panic is sound, and is still committed.
            if !round.is_empty() && self.finished.send(round).await.is_err() {
                return;
            }
            let Ok(more_is_due) = ran else { return };
            if !more_is_due {
                self.deferred.nothing_is_due();
            }

            if self.worker.is_draining() {
                self.tasks.close();
            }
            let sleep = self.until_own_work();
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

    fn clock_was_put_back(&self) -> bool {
        self.model.is_ahead_of(self.settings.borrow().database_clock()) && self.own_work_pause() == Some(Duration::ZERO)
    }

    /// Only a new worker does this, so that no timer in memory is left ahead, and the command has a batch to itself.
    fn set_clock_back(&mut self) -> Result<Round, Poisoned> {
        tracing::warn!(cluster = self.worker.cluster(), "the log's time is in the future; bringing stored times back");
        let mut round = Round { ends_batch: true, record_count: self.model.cluster.record_count(), ..Round::default() };
        self.model.set_clock_back();
        self.run_own(Command::SetClockBack, &mut round)?;
        Ok(round)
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
        if self.model.next_wake().is_none_or(|wake| wake > self.model.advance_clock()) {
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
        let call = || work(&mut CallContext::new(&self.worker.cluster, &mut self.model, round, &caller));
        if catch_unwind(AssertUnwindSafe(call)).is_err() {
            tracing::error!(cluster = self.worker.cluster(), "a call panicked; reloading the cluster");
            telemetry::metrics().engine_panics.inc();
            round.entries.truncate(entries);
            round.claims.truncate(claims);
            round.sync_id = sync_id;
            drop(done.send(Err(Error::Panicked)));
            return Err(Poisoned);
        }
        telemetry::stage(Stage::Engine, started, [caller.trace()]);
        // Commands are refused before they run, so this can only be a claim.
        if let Some(refusal) = self.model.read_only.clone().filter(|_| round.writes()) {
            round.claims.clear();
            drop(done.send(Err(refusal)));
            return Ok(());
        }
        let changed = round.entries[entries..].iter().flat_map(|entry| &entry.effects.changes.pods);
        lock(&self.worker.setbacks).bring_back(changed);
        self.note_freed_room(&round.entries[entries..]);
        let claims_job = round.claims[claims..].iter().any(|claim| !matches!(claim, Claim::Request(_)));
        round.waiters.push(Waiter { caller, revision: self.model.revision, claims_job, done });
        Ok(())
    }

    /// Runs retries, expiries and the like for a slice of time. Returns whether more may be due.
    fn run_own_work(&mut self, round: &mut Round) -> Result<bool, Poisoned> {
        self.adopt_settings();
        if self.own_work_pause() != Some(Duration::ZERO) {
            return Ok(false);
        }
        let started = Instant::now();
        // Each record that the calls changed can account for about one retry. The rest is a backlog.
        let mut caused: usize = round.entries.iter().map(|entry| entry.effects.changes.len()).sum();
        loop {
            if !self.run_next_due(round)? {
                return Ok(false);
            }
            caused = caused.saturating_sub(1);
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

    /// Returns whether there was anything.
    fn run_next_due(&mut self, round: &mut Round) -> Result<bool, Poisoned> {
        let next_due = |cx: &mut CallContext| {
            cx.ask(|cluster, context| match context.is_closed {
                true => cluster.next_deadline_due(context.now),
                false => cluster.next_due(context.config, context.now),
            })
        };
        let Some(due) = self.as_own_work(None, round, next_due)? else { return Ok(false) };
        let command = lock(&self.worker.setbacks).safe_form_of(due);
        command.map_or(Ok(true), |command| self.run_own(command, round))
    }

    /// Returns whether the engine took the command.
    fn run_own(&mut self, command: Command, round: &mut Round) -> Result<bool, Poisoned> {
        let (entries, run) = (round.entries.len(), self.environment.run_own);
        if let Err(error) = self.as_own_work(Some(&command), round, |cx| run(cx, command.clone()))? {
            tracing::error!(cluster = self.worker.cluster(), %error, "the engine refused its own work");
            return Ok(false);
        }
        self.note_freed_room(&round.entries[entries..]);
        Ok(true)
    }

    /// Blames a panic on `command`, which the next worker then leaves out.
    fn as_own_work<R>(
        &mut self,
        command: Option<&Command>,
        round: &mut Round,
        work: impl FnOnce(&mut CallContext) -> R,
    ) -> Result<R, Poisoned> {
        let mut cx = CallContext::new(&self.worker.cluster, &mut self.model, round, &self.system);
        catch_unwind(AssertUnwindSafe(|| work(&mut cx))).map_err(|_| {
            tracing::error!(cluster = self.worker.cluster(), ?command, "the cluster's own work panicked; reloading");
            telemetry::metrics().engine_panics.inc();
            lock(&self.worker.setbacks).own_work_panicked(command);
            Poisoned
        })
    }

    /// How long until it may do work of its own. `None` if it serves only reads.
    fn own_work_pause(&self) -> Option<Duration> {
        let pause = || lock(&self.worker.setbacks).panics.pause().map_or(Duration::ZERO, |(left, _)| left);
        self.model.read_only.is_none().then(pause)
    }

    fn until_own_work(&self) -> Option<Duration> {
        let wake = self.model.next_wake()?;
        let wait = wake.since(self.model.clock.now()).max(self.own_work_pause()?);
        Some(wait.clamp(Duration::from_millis(1), LONGEST_SLEEP))
    }

    fn adopt_settings(&mut self) {
        if self.settings.has_changed().unwrap_or(false) {
            let old = std::mem::replace(&mut self.model.settings, self.settings.borrow_and_update().clone());
            // A cluster that takes work again, or has a new profile, may have room for jobs that waited.
            self.deferred.room_was_freed();
            let has_opened = (old.cordoned || old.stale) && self.model.takes_work();
            if has_opened || old.profile_version != self.model.settings.profile_version {
                self.model.cluster.wake();
            }
        }
    }
}
