//! This replica among the others: which clusters it holds, and who holds the rest.
//!
//! Postgres is the only coordinator. What is kept here is a cache of its lease rows, and may be wrong without harm,
//! because every commit checks its lease.

mod balance;
mod keeper;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_store::{ClusterRow, Replica};
use tokio::sync::{Semaphore, SemaphorePermit, watch};

pub(crate) use self::keeper::{join, keep, leave, pass_lease, survey};
use crate::app::{App, lock};
use crate::ports::Readiness;
use crate::worker::Worker;

/// Loading is bound by the CPU, and each load takes a connection.
const CONCURRENT_LOADS: usize = 4;

pub(crate) struct Replicas {
    me: Replica,
    lease_duration: Duration,
    workers: Mutex<HashMap<String, Arc<Worker>>>,
    /// The clusters that other replicas hold.
    holders: Mutex<HashMap<String, Replica>>,
    /// By id.
    live: watch::Sender<Vec<Replica>>,
    connected: watch::Sender<bool>,
    leaving: AtomicBool,
    readiness: Readiness,
    loads: Semaphore,
}

impl Replicas {
    pub(crate) fn new(address: String, lease_duration: Duration, readiness: Readiness) -> Self {
        Self {
            me: Replica::new(address),
            lease_duration,
            workers: Mutex::default(),
            holders: Mutex::default(),
            live: watch::Sender::default(),
            connected: watch::Sender::new(true),
            leaving: AtomicBool::new(false),
            readiness,
            loads: Semaphore::new(CONCURRENT_LOADS),
        }
    }

    pub(crate) fn me(&self) -> &Replica {
        &self.me
    }

    pub(crate) fn lease_duration(&self) -> Duration {
        self.lease_duration
    }

    pub(crate) fn live(&self) -> Vec<Replica> {
        self.live.borrow().clone()
    }

    pub(crate) fn others(&self) -> Vec<Replica> {
        self.live.borrow().iter().filter(|replica| replica.id != self.me.id).cloned().collect()
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.leaving.load(Ordering::SeqCst)
    }

    pub(crate) fn worker(&self, cluster: &str) -> Option<Arc<Worker>> {
        lock(&self.workers).get(cluster).filter(|worker| !worker.has_ended()).cloned()
    }

    fn workers(&self) -> Vec<Arc<Worker>> {
        let mut workers = lock(&self.workers);
        workers.retain(|_, worker| !worker.has_ended());
        workers.values().cloned().collect()
    }

    /// The cluster's worker, started if need be. `None` once this replica is leaving.
    pub(crate) fn take(&self, app: &Arc<App>, cluster: &str) -> Option<Arc<Worker>> {
        let mut workers = lock(&self.workers);
        if let Some(worker) = workers.get(cluster).filter(|worker| !worker.has_ended()) {
            return Some(worker.clone());
        }
        let worker = (!self.is_leaving()).then(|| Worker::start(app, cluster))?;
        workers.insert(cluster.into(), worker.clone());
        Some(worker)
    }

    /// The other replica that held the cluster when it was last looked at.
    pub(crate) fn holder(&self, cluster: &str) -> Option<Replica> {
        lock(&self.holders).get(cluster).cloned()
    }

    /// Gives the row's holder, if that is another replica.
    pub(crate) fn note_holder(&self, row: &ClusterRow) -> Option<Replica> {
        let other = row.holder.clone().filter(|holder| holder.id != self.me.id);
        match other.clone() {
            Some(other) => lock(&self.holders).insert(row.name.clone(), other),
            None => lock(&self.holders).remove(&row.name),
        };
        other
    }

    pub(crate) async fn load_permit(&self) -> Option<SemaphorePermit<'_>> {
        self.loads.acquire().await.ok()
    }

    pub(crate) async fn disconnected(&self) {
        drop(self.connected.subscribe().wait_for(|connected| !connected).await);
    }

    /// Completes when two surveys in a row have not found the replica. One that leaves answers its calls before that.
    pub(crate) async fn lost(&self, replica: &Replica) {
        let mut live = self.live.subscribe();
        let mut missed = 0;
        while missed < 2 && live.changed().await.is_ok() {
            missed = if live.borrow().iter().any(|it| it.id == replica.id) { 0 } else { missed + 1 };
        }
    }
}
