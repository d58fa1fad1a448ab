//! This replica's workers, and the life of each: take the lease, load the model, run, and pass the lease on.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use berth_memory::Budget;
use berth_store::AsOf;
use berth_telemetry::Stage;
use tokio::sync::{Semaphore, mpsc};

use super::checkpoints::Checkpoints;
use super::committer::Committer;
use super::environment::Environment;
use super::handle::{Task, Worker};
use super::runner::Runner;
use super::setbacks::{SHORTEST_PAUSE, Setbacks};
use crate::database::Database;
use crate::error::{Error, Result};
use crate::leases::Leases;
use crate::threads::lock;

/// Loading is bound by the CPU, and each load takes a connection.
const CONCURRENT_LOADS: usize = 4;
/// Building one takes a copy of its cluster's records.
const CONCURRENT_CHECKPOINTS: usize = 1;
/// How far the engine may run ahead of Postgres.
const UNCOMMITTED_ROUNDS: usize = 128;

pub struct Workers {
    database: Arc<Database>,
    leases: Arc<Leases>,
    budget: Arc<Budget>,
    by_cluster: Mutex<HashMap<String, Arc<Worker>>>,
    setbacks: Mutex<HashMap<String, Arc<Mutex<Setbacks>>>>,
    pub(super) environment: Environment,
    closed: AtomicBool,
    loads: Semaphore,
    checkpoints: Arc<Semaphore>,
}

/// What a worker may do with its cluster.
enum Access {
    Write,
    /// With the reason why it cannot write.
    Read(Error),
    /// Another replica has the lease.
    None,
}

impl Workers {
    pub(crate) fn new(database: Arc<Database>, leases: Arc<Leases>, budget: Arc<Budget>) -> Self {
        let (by_cluster, setbacks, environment, closed) = Default::default();
        let (loads, checkpoints) = (Semaphore::new(CONCURRENT_LOADS), Semaphore::new(CONCURRENT_CHECKPOINTS).into());
        Self { database, leases, budget, by_cluster, setbacks, environment, closed, loads, checkpoints }
    }

    /// A step of the clock is known only to lie between two readings, so an idle replica must read it too.
    pub(crate) fn read_clock(&self) {
        self.environment.clock.now();
    }

    pub fn get(&self, cluster: &str) -> Option<Arc<Worker>> {
        lock(&self.by_cluster).get(cluster).filter(|worker| !worker.has_ended()).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Worker>> {
        let mut workers = lock(&self.by_cluster);
        workers.retain(|_, worker| !worker.has_ended());
        lock(&self.setbacks).retain(|cluster, setbacks| workers.contains_key(cluster) || !lock(setbacks).is_empty());
        workers.values().cloned().collect()
    }

    /// A new worker takes the lease and loads in the background, while its calls wait. `None` after [`Self::close`].
    pub(crate) fn get_or_start(self: &Arc<Self>, cluster: &str) -> Option<Arc<Worker>> {
        let mut workers = lock(&self.by_cluster);
        if let Some(worker) = workers.get(cluster).filter(|worker| !worker.has_ended()) {
            return Some(worker.clone());
        }
        let setbacks = lock(&self.setbacks).entry(cluster.into()).or_default().clone();
        let (worker, tasks) = (!self.is_closed()).then(|| Worker::new(cluster, setbacks))?;
        tokio::spawn(self.clone().run(worker.clone(), tasks));
        workers.insert(cluster.into(), worker.clone());
        Some(worker)
    }

    /// Starts no more workers.
    pub(crate) fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }

    async fn run(self: Arc<Self>, worker: Arc<Worker>, tasks: mpsc::Receiver<Task>) {
        let _ended = worker.ended.drop_guard_ref();
        let _runner_stops = worker.aborted.drop_guard_ref();
        let mut tasks = Some(tasks);
        let opened = tokio::select! {
            opened = self.open(&worker, &mut tasks) => opened,
            () = worker.aborted.cancelled() => Ok(None),
            () = worker.draining.cancelled() => Ok(None),
        };
        match opened {
            Ok(Some(committer)) if worker.is_read_only() => tokio::select! {
                () = committer.run() => {}
                never = self.end_once_writable(&worker) => match never {},
            },
            Ok(Some(committer)) => committer.run().await,
            Ok(None) => {}
            Err(error) => {
                tracing::warn!(cluster = worker.cluster(), %error, "could not load the cluster");
                worker.failure.get_or_init(|| error);
            }
        }
        if let (Some(lease), Some(successor)) = (worker.lease(), worker.successor.get()) {
            self.leases.pass(lease, successor.as_ref()).await;
        }
    }

    /// `None` if another replica has the lease, or it is too soon after a failed load.
    ///
    /// It takes `tasks` only to start the runner: dropping them sooner would wake their callers before the cause of a
    /// failure is recorded.
    async fn open(&self, worker: &Arc<Worker>, tasks: &mut Option<mpsc::Receiver<Task>>) -> Result<Option<Committer>> {
        let (store, cluster) = (&self.database.store, worker.cluster());
        let started = Instant::now();
        if let Some((_, error)) = lock(&worker.setbacks).loads.pause() {
            worker.failure.get_or_init(|| error);
            return Ok(None);
        }
        match self.prepare_to_write(worker).await? {
            Access::Write => {}
            Access::None => return Ok(None),
            Access::Read(error) => {
                tracing::warn!(cluster, %error, "serving only reads until the database can be written");
                worker.read_only.get_or_init(|| error);
            }
        }

        let _loading = self.loads.acquire().await;
        worker.configure(store, &self.database.cluster(cluster).await?, started).await?;
        let loaded = store.load(cluster, AsOf::Now).await.map_err(Error::from);
        let loaded = loaded.inspect_err(|error| lock(&worker.setbacks).loads.fail(error.clone()))?;
        lock(&worker.setbacks).loads.succeed();
        berth_telemetry::stage(Stage::Load, started, []);
        tracing::info!(cluster, revision = loaded.head.revision, elapsed = ?started.elapsed(), "loaded the cluster");

        let Some(tasks) = tasks.take() else { return Ok(None) };
        let (finished, rounds) = mpsc::channel(UNCOMMITTED_ROUNDS);
        let slots = self.checkpoints.clone();
        let checkpoints = Checkpoints::new(store.clone(), worker.clone(), slots, loaded.log_since_checkpoint);
        let committer =
            Committer { store: store.clone(), worker: worker.clone(), head: loaded.head, rounds, checkpoints };
        worker.committed.send_replace(Some(loaded.head));
        Runner::spawn(worker.clone(), loaded, tasks, finished, self.environment.clone(), self.budget.backlog())
            .map_err(|error| Error::NoThread(error.to_string()))?;
        Ok(Some(committer))
    }

    /// Takes the lease unless the worker has it. If commits have failed, it also tries a write that costs no reload.
    async fn prepare_to_write(&self, worker: &Worker) -> Result<Access> {
        let failed = |error: Error| {
            berth_telemetry::metrics().commit_failed();
            lock(&worker.setbacks).commits.fail(error.clone());
            Access::Read(error)
        };
        if worker.lease().is_none() {
            let until = Instant::now() + self.leases.duration;
            match self.leases.acquire(worker.cluster()).await {
                Ok(Some(lease)) => drop(worker.lease.set(lease)),
                Ok(None) => return Ok(Access::None),
                Err(error) if error.is_unwritable() => return Ok(failed(error)),
                Err(error) => return Err(error),
            }
            worker.extend_lease(until);
        }
        if let Some((_, error)) = lock(&worker.setbacks).commits.pause() {
            return Ok(Access::Read(error));
        }
        if !lock(&worker.setbacks).commits.has_failed() {
            return Ok(Access::Write);
        }
        let written = self.database.query(self.database.store.try_writing(worker.cluster())).await;
        Ok(written.map_or_else(failed, |()| Access::Write))
    }

    /// Has a worker that serves only reads make way for one that writes, here or on the replica that took the lease.
    async fn end_once_writable(&self, worker: &Worker) -> Infallible {
        loop {
            let pause = lock(&worker.setbacks).commits.pause().map(|(left, _)| left);
            tokio::time::sleep(pause.unwrap_or(SHORTEST_PAUSE)).await;
            if let Ok(Access::Write | Access::None) = self.prepare_to_write(worker).await {
                break;
            }
        }
        tracing::info!(cluster = worker.cluster(), "the database can be written again");
        worker.draining.cancel();
        std::future::pending().await
    }
}
