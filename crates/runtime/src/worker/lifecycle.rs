//! This replica's workers, and the life of each: take the lease, load the model, run, and pass the lease on.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use berth_store::AsOf;
use berth_telemetry::Stage;
use tokio::sync::{Semaphore, mpsc};

use super::committer::Committer;
use super::handle::{Task, Worker};
use super::runner::Runner;
use crate::database::Database;
use crate::error::{Error, Result};
use crate::leases::Leases;
use crate::threads::lock;

/// Loading is bound by the CPU, and each load takes a connection.
const CONCURRENT_LOADS: usize = 4;
/// How far the engine may run ahead of Postgres.
const UNCOMMITTED_ROUNDS: usize = 128;

pub struct Workers {
    database: Arc<Database>,
    leases: Arc<Leases>,
    by_cluster: Mutex<HashMap<String, Arc<Worker>>>,
    closed: AtomicBool,
    loads: Semaphore,
}

impl Workers {
    pub(crate) fn new(database: Arc<Database>, leases: Arc<Leases>) -> Self {
        let (by_cluster, closed) = Default::default();
        Self { database, leases, by_cluster, closed, loads: Semaphore::new(CONCURRENT_LOADS) }
    }

    pub fn get(&self, cluster: &str) -> Option<Arc<Worker>> {
        lock(&self.by_cluster).get(cluster).filter(|worker| !worker.has_ended()).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Worker>> {
        let mut workers = lock(&self.by_cluster);
        workers.retain(|_, worker| !worker.has_ended());
        workers.values().cloned().collect()
    }

    /// A new worker takes the lease and loads in the background, while its calls wait. `None` after [`Self::close`].
    pub(crate) fn get_or_start(self: &Arc<Self>, cluster: &str) -> Option<Arc<Worker>> {
        let mut workers = lock(&self.by_cluster);
        if let Some(worker) = workers.get(cluster).filter(|worker| !worker.has_ended()) {
            return Some(worker.clone());
        }
        let (worker, tasks) = (!self.is_closed()).then(|| Worker::new(cluster))?;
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

    /// `None` if another replica has the lease. It takes `tasks` only to start the runner: dropping them sooner would
    /// wake their callers before the cause of a failure is recorded.
    async fn open(&self, worker: &Arc<Worker>, tasks: &mut Option<mpsc::Receiver<Task>>) -> Result<Option<Committer>> {
        let (store, cluster) = (&self.database.store, worker.cluster());
        let started = Instant::now();
        let Some(lease) = self.leases.acquire(cluster).await? else { return Ok(None) };
        worker.extend_lease(started + self.leases.duration);
        worker.lease.get_or_init(|| lease.clone());

        let _loading = self.loads.acquire().await;
        worker.configure(store, &self.database.cluster(cluster).await?, started).await?;
        let loaded = store.load(cluster, AsOf::Now).await?;
        berth_telemetry::stage(Stage::Load, started, []);
        tracing::info!(cluster, revision = loaded.head.revision, elapsed = ?started.elapsed(), "loaded the cluster");

        let Some(tasks) = tasks.take() else { return Ok(None) };
        let (finished, rounds) = mpsc::channel(UNCOMMITTED_ROUNDS);
        let committer = Committer {
            store: store.clone(),
            leases: self.leases.clone(),
            worker: worker.clone(),
            lease,
            head: loaded.head,
            rounds,
        };
        worker.committed.send_replace(Some(loaded.head));
        Runner::spawn(worker.clone(), loaded, tasks, finished).map_err(|error| Error::NoThread(error.to_string()))?;
        Ok(Some(committer))
    }
}
