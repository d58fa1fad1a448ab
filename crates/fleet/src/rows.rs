//! What a replica keeps so that many fleet calls at once stay cheap: shared reads, and a lock for each job.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use berth_engine::Job;
use berth_runtime::{Error, Result, lock};
use berth_store::{ClusterRow, JobRow, Store, Token};
use tokio::sync::{mpsc, oneshot};

/// The most calls that share a query.
const BATCH: usize = 256;

/// Each job, with its row's token if it has a row.
pub(crate) type Tokens = Vec<(String, Option<Token>)>;

/// What to look up, and where to send the answer.
type Question<Q, A> = (Q, oneshot::Sender<Result<A>>);

/// Calls that wait share the next query, never one that is under way, so no answer is older than its call.
pub(crate) struct Rows {
    clusters: mpsc::Sender<Question<(), Arc<[ClusterRow]>>>,
    jobs: mpsc::Sender<Question<Vec<String>, Vec<JobRow>>>,
    locks: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

impl Rows {
    pub(crate) fn new(store: &Store) -> Self {
        let ((clusters, for_clusters), (jobs, for_jobs)) = (mpsc::channel(BATCH), mpsc::channel(BATCH));
        tokio::spawn(answer_clusters(store.clone(), for_clusters));
        tokio::spawn(answer_jobs(store.clone(), for_jobs));
        Self { clusters, jobs, locks: Mutex::default() }
    }

    /// Every cluster, by name.
    pub(crate) async fn clusters(&self) -> Result<Arc<[ClusterRow]>> {
        ask(&self.clusters, ()).await
    }

    /// The jobs' tokens, and the rows of those that have one.
    pub(crate) async fn jobs(&self, jobs: &[Job]) -> Result<(Tokens, Vec<JobRow>)> {
        let names: Vec<_> = jobs.iter().map(Job::to_string).collect();
        let rows = ask(&self.jobs, names.clone()).await?;
        let found: HashMap<_, _> = rows.iter().map(|row| (&row.job, row.token)).collect();
        let tokens = names.iter().map(|name| (name.clone(), found.get(name).copied())).collect();
        Ok((tokens, rows))
    }

    /// For a job or a queue. It excludes only other calls on this replica.
    pub(crate) async fn lock(&self, name: String) -> tokio::sync::OwnedMutexGuard<()> {
        let shared = {
            let mut locks = lock(&self.locks);
            locks.retain(|_, lock| lock.strong_count() > 0);
            let shared = locks.get(&name).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(name, Arc::downgrade(&shared));
            shared
        };
        shared.lock_owned().await
    }
}

async fn ask<Q, A>(reader: &mpsc::Sender<Question<Q, A>>, question: Q) -> Result<A> {
    let (give, answer) = oneshot::channel();
    reader.send((question, give)).await.map_err(|_| Error::ShuttingDown)?;
    answer.await.map_err(|_| Error::ShuttingDown)?
}

async fn answer_clusters(store: Store, mut waiting: mpsc::Receiver<Question<(), Arc<[ClusterRow]>>>) {
    let mut batch = Vec::new();
    while waiting.recv_many(&mut batch, BATCH).await > 0 {
        let rows = store.clusters().await.map(Arc::from).map_err(Error::from);
        batch.drain(..).for_each(|((), give)| drop(give.send(rows.clone())));
    }
}

async fn answer_jobs(store: Store, mut waiting: mpsc::Receiver<Question<Vec<String>, Vec<JobRow>>>) {
    let mut batch = Vec::new();
    while waiting.recv_many(&mut batch, BATCH).await > 0 {
        let names: Vec<&str> = batch.iter().flat_map(|(names, _)| names).map(String::as_str).collect();
        let rows = store.job_rows(&names).await.map_err(Error::from);
        let by_job = rows.map(|rows| rows.into_iter().map(|row| (row.job.clone(), row)).collect::<HashMap<_, _>>());
        for (names, give) in batch.drain(..) {
            let own = by_job.as_ref().map(|rows| names.iter().filter_map(|name| rows.get(name).cloned()).collect());
            drop(give.send(own.map_err(Error::clone)));
        }
    }
}
