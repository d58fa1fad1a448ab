//! What the rest of the replica sees of a worker: its inbox, its lease, and the signals that end it.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use berth_forecast::Estimates;
use berth_store::{ClusterRow, Cursor, Head, Lease, Replica, Store};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::context::CallContext;
use super::round::Done;
use super::setbacks::Setbacks;
use super::settings::Settings;
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::in_flight::{MAX_CALLS_PER_CLUSTER, busy};
use crate::profiles;
use crate::threads::lock;

pub struct Worker {
    pub(super) cluster: Arc<str>,
    inbox: mpsc::Sender<Task>,
    pub(super) settings: watch::Sender<Settings>,
    pub(super) lease: OnceLock<Lease>,
    /// Until then no other replica can take the lease, so memory is current.
    pub(super) leased_until: Mutex<Instant>,
    /// `None` while the model loads.
    pub(super) committed: watch::Sender<Option<Head>>,
    /// Set when the worker is asked to hand over, with whom to, if anyone.
    pub(super) successor: OnceLock<Option<Replica>>,
    /// Why the model could not be loaded.
    pub(super) failure: OnceLock<Error>,
    /// Why it serves only reads, if it does. Once the database can be written, a new worker takes its place.
    pub(super) read_only: OnceLock<Error>,
    pub(super) setbacks: Arc<Mutex<Setbacks>>,
    pub(crate) last_forecast: Mutex<Option<LastForecast>>,
    /// Locked while a forecast runs.
    pub(crate) forecasting: tokio::sync::Mutex<()>,
    pub(super) draining: CancellationToken,
    pub(super) aborted: CancellationToken,
    pub(super) ended: CancellationToken,
}

/// Of the whole backlog.
#[derive(Clone)]
pub(crate) struct LastForecast {
    pub(crate) estimates: Arc<Estimates>,
    /// The revision and the version of the profile.
    pub(crate) of: (u64, u64),
    pub(crate) ended: Instant,
    pub(crate) took: Duration,
}

/// When a call runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallOrder {
    Next,
    /// It may take room, or say that there is some, so waiting jobs are first offered any that was freed.
    AfterBacklog,
}

/// A call in the inbox.
pub(super) struct Task {
    pub(super) order: CallOrder,
    pub(super) caller: Caller,
    pub(super) sent: Instant,
    pub(super) work: Box<dyn FnOnce(&mut CallContext) + Send>,
    pub(super) done: Done,
}

impl Worker {
    /// Also gives the other end of the inbox.
    pub(super) fn new(cluster: &str, setbacks: Arc<Mutex<Setbacks>>) -> (Arc<Self>, mpsc::Receiver<Task>) {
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
            read_only: OnceLock::new(),
            setbacks,
            last_forecast: Default::default(),
            forecasting: Default::default(),
            draining: CancellationToken::new(),
            aborted: CancellationToken::new(),
            ended: CancellationToken::new(),
        });
        (worker, tasks)
    }

    /// Runs `work` on the worker's thread, and returns once everything that it saw or did is committed.
    pub(crate) async fn run<R: Send + 'static, E: From<Error> + Send + 'static>(
        &self,
        caller: &Caller,
        order: CallOrder,
        work: impl FnOnce(&mut CallContext) -> Result<R, E> + Send + 'static,
    ) -> Result<(R, Cursor), E> {
        let (give, mut result) = oneshot::channel();
        let (done, committed) = oneshot::channel();
        let work = Box::new(move |cx: &mut CallContext| drop(give.send(work(cx))));
        if let Err(TrySendError::Full(_)) =
            self.inbox.try_send(Task { order, caller: caller.clone(), sent: Instant::now(), work, done })
        {
            return Err(busy(self.cluster()).into());
        }
        let committed = tokio::select! {
            biased;
            committed = committed => committed.ok(),
            () = self.ended() => None,
        };
        let cursor = committed.ok_or_else(|| self.failure.get().cloned().unwrap_or(Error::OwnerChanging))??;
        Ok((result.try_recv().map_err(|_| Error::OwnerChanging)??, cursor))
    }

    /// Brings the worker up to date with a row that was asked for at `read_at`.
    pub async fn configure(&self, store: &Store, row: &ClusterRow, read_at: Instant) -> Result<()> {
        let old = self.settings.borrow().clone();
        let config = match row.profile_version == old.profile_version {
            true => old.config,
            false => profiles::config(store, row.profile_version).await?,
        };
        let &ClusterRow { profile_version, cordoned, stale, database_time, .. } = row;
        self.settings.send_if_modified(|settings| {
            if settings.read_at > Some(read_at) {
                return false;
            }
            let before = (settings.profile_version, settings.cordoned, settings.stale);
            *settings = Settings { read_at: Some(read_at), database_time, config, profile_version, cordoned, stale };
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
    pub fn committed(&self) -> watch::Receiver<Option<Head>> {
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

    /// So that a new cluster of this name does not inherit them.
    pub(crate) fn forget_setbacks(&self) {
        *lock(&self.setbacks) = Setbacks::default();
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.read_only.get().is_some()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }
}
