//! The worker that alone owns a cluster's model.
//!
//! A [`Worker`] lives for one epoch of a lease. Its [`runner`] thread runs the engine over the calls that wait, and
//! passes rounds of work to its [`committer`], which stores all the rounds that wait in one transaction and only then
//! lets their callers go on. Any doubt about the model (a failed commit, a lost lease, a panic) ends the worker, and
//! the next one loads from Postgres.

mod committer;
mod runner;
#[cfg(test)]
mod tests;
mod turn;

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use berth_engine::Config;
use berth_store::{ClusterRow, Cursor, Head, Lease, Replica, Store};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use self::committer::Committer;
use self::runner::Runner;
pub(crate) use self::turn::{Turn, wall_clock};
use crate::access::Caller;
use crate::app::{App, lock};
use crate::routing::MAX_CALLS_PER_CLUSTER;
use crate::telemetry::{self, LeaseChange, Stage};
use crate::{profiles, replicas, status};

/// How far the engine may run ahead of Postgres.
const UNCOMMITTED_ROUNDS: usize = 128;

pub(crate) struct Worker {
    cluster: Arc<str>,
    inbox: mpsc::Sender<Task>,
    settings: watch::Sender<Settings>,
    lease: OnceLock<Lease>,
    /// Until then no other replica can take the lease, so memory is current.
    leased_until: Mutex<Instant>,
    /// `None` while the model loads.
    committed: watch::Sender<Option<Head>>,
    /// Set when the worker is asked to hand over, with whom to, if anyone.
    successor: OnceLock<Option<Replica>>,
    /// Why the model could not be loaded.
    failure: OnceLock<Status>,
    draining: CancellationToken,
    aborted: CancellationToken,
    ended: CancellationToken,
}

struct Task {
    caller: Caller,
    sent: Instant,
    work: Box<dyn FnOnce(&mut Turn) + Send>,
    done: Done,
}

/// Tells a caller that all it saw is committed, and where in history that was. Dropping it says that nothing was done.
type Done = oneshot::Sender<Result<Cursor, Status>>;

/// What the worker needs of the cluster's row.
#[derive(Clone, Default)]
struct Settings {
    /// When the row was asked for. Reads can overtake each other.
    read_at: Option<Instant>,
    config: Arc<Config>,
    profile_version: u64,
    cordoned: bool,
    stale: bool,
}

impl Worker {
    /// Takes the lease and loads the model in the background. Calls wait meanwhile.
    pub(crate) fn start(app: &Arc<App>, cluster: &str) -> Arc<Self> {
        let (inbox, tasks) = mpsc::channel(MAX_CALLS_PER_CLUSTER);
        let worker = Arc::new(Self {
            cluster: cluster.into(),
            inbox,
            settings: watch::Sender::default(),
            lease: OnceLock::new(),
            leased_until: Mutex::new(Instant::now()),
            committed: watch::Sender::new(None),
            successor: OnceLock::new(),
            failure: OnceLock::new(),
            draining: CancellationToken::new(),
            aborted: CancellationToken::new(),
            ended: CancellationToken::new(),
        });
        tokio::spawn(worker.clone().live(app.clone(), tasks));
        worker
    }

    /// Runs `work` on the worker's thread, and returns once everything that it saw or did is committed.
    pub(crate) async fn run<R: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl FnOnce(&mut Turn) -> Result<R, Status> + Send + 'static,
    ) -> Result<(R, Cursor), Status> {
        let (give, mut result) = oneshot::channel();
        let (done, committed) = oneshot::channel();
        let work = Box::new(move |turn: &mut Turn| drop(give.send(work(turn))));
        if let Err(TrySendError::Full(_)) =
            self.inbox.try_send(Task { caller: caller.clone(), sent: Instant::now(), work, done })
        {
            return Err(status::busy(self.cluster()));
        }
        let committed = tokio::select! {
            biased;
            committed = committed => committed.ok(),
            () = self.ended() => None,
        };
        let cursor = committed.ok_or_else(|| self.failure.get().cloned().unwrap_or_else(status::not_done))??;
        Ok((result.try_recv().map_err(|_| status::not_done())??, cursor))
    }

    /// Brings the worker up to date with a row that was asked for at `read_at`.
    pub(crate) async fn configure(&self, store: &Store, row: &ClusterRow, read_at: Instant) -> Result<(), Status> {
        let old = self.settings.borrow().clone();
        let config = match row.profile_version == old.profile_version {
            true => old.config,
            false => profiles::config(store, row.profile_version).await?,
        };
        let &ClusterRow { profile_version, cordoned, stale, .. } = row;
        self.settings.send_if_modified(|settings| {
            if settings.read_at > Some(read_at) {
                return false;
            }
            let before = (settings.profile_version, settings.cordoned, settings.stale);
            *settings = Settings { read_at: Some(read_at), config, profile_version, cordoned, stale };
            before != (profile_version, cordoned, stale)
        });
        Ok(())
    }

    pub(crate) fn cluster(&self) -> &str {
        &self.cluster
    }

    pub(crate) fn lease(&self) -> Option<&Lease> {
        self.lease.get()
    }

    pub(crate) fn extend_lease(&self, until: Instant) {
        let mut leased_until = lock(&self.leased_until);
        *leased_until = until.max(*leased_until);
    }

    pub(crate) fn head(&self) -> Option<Head> {
        *self.committed.borrow()
    }

    /// Follows the head of the cluster's log.
    pub(crate) fn committed(&self) -> watch::Receiver<Option<Head>> {
        self.committed.subscribe()
    }

    /// Finishes the calls that wait, and then gives up the lease.
    pub(crate) fn hand_over(&self, successor: Option<Replica>) {
        self.successor.get_or_init(|| successor);
        self.draining.cancel();
    }

    /// Ends the worker as soon as any commit under way has ended.
    pub(crate) fn abort(&self) {
        self.aborted.cancel();
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub(crate) async fn ended(&self) {
        self.ended.cancelled().await;
    }

    async fn live(self: Arc<Self>, app: Arc<App>, tasks: mpsc::Receiver<Task>) {
        let _ended = self.ended.drop_guard_ref();
        let _runner_stops = self.aborted.drop_guard_ref();
        let mut tasks = Some(tasks);
        let interrupted = async {
            tokio::select! {
                () = self.aborted.cancelled() => {}
                () = self.draining.cancelled() => {}
            }
        };
        let opened = tokio::select! {
            opened = self.open(&app, &mut tasks) => opened,
            () = interrupted => Ok(None),
        };
        match opened {
            Ok(Some(committer)) => committer.run().await,
            Ok(None) => {}
            Err(error) => {
                tracing::warn!(cluster = self.cluster(), error = error.message(), "could not load the cluster");
                self.failure.get_or_init(|| error);
            }
        }
        if let (Some(lease), Some(successor)) = (self.lease(), self.successor.get()) {
            replicas::pass_lease(&app, lease, successor.as_ref()).await;
        }
    }

    /// `None` if another replica holds the lease. The calls in `tasks` are left waiting unless the runner starts.
    async fn open(
        self: &Arc<Self>,
        app: &Arc<App>,
        tasks: &mut Option<mpsc::Receiver<Task>>,
    ) -> Result<Option<Committer>, Status> {
        let (store, replicas, cluster) = (&app.store, &app.replicas, self.cluster());
        let started = Instant::now();
        let lease =
            store.acquire(cluster, replicas.me(), replicas.lease_duration()).await.map_err(status::from_store)?;
        let Some(lease) = lease else { return Ok(None) };
        self.extend_lease(started + replicas.lease_duration());
        self.lease.get_or_init(|| lease.clone());
        telemetry::metrics().lease(LeaseChange::Acquired);

        let _loading = replicas.load_permit().await;
        self.configure(store, &app.cluster(cluster).await?, started).await?;
        let loaded = store.load(cluster, berth_store::AsOf::Now).await.map_err(status::from_store)?;
        telemetry::stage(Stage::Load, started, []);
        tracing::info!(cluster, revision = loaded.head.revision, elapsed = ?started.elapsed(), "holding the cluster");

        let Some(tasks) = tasks.take() else { return Ok(None) };
        let (finished, rounds) = mpsc::channel(UNCOMMITTED_ROUNDS);
        let committer = Committer::new(app.clone(), self.clone(), lease, loaded.head, rounds);
        self.committed.send_replace(Some(loaded.head));
        Runner::spawn(self.clone(), loaded, tasks, finished)
            .map_err(|error| Status::resource_exhausted(format!("could not start the cluster's thread: {error}")))?;
        Ok(Some(committer))
    }
}
