//! Takes a call to its cluster's worker, on whichever replica that is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use berth_engine::Input;
use berth_store::Replica;
use berth_store::format::FORMAT;

use crate::call::{CallError, ClusterCall, OwnedCluster};
use crate::caller::Caller;
use crate::database::Database;
use crate::error::{Error, Fate, Result};
use crate::in_flight::InFlight;
use crate::older;
use crate::peer::Peers;
use crate::replicas::Replicas;
use crate::requests::Requests;
use crate::worker::{Worker, Workers};

/// It is created on first use, so that it can be read before anything is written to it.
pub const DEFAULT_CLUSTER: &str = "default";
/// How long a call waits for its cluster to get a new owner, beyond the life of the old owner's lease.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(3);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(2))
    .with_max_delay(Duration::from_millis(100))
    .without_max_times();

pub struct Router {
    pub(crate) database: Arc<Database>,
    pub(crate) replicas: Arc<Replicas>,
    pub(crate) workers: Arc<Workers>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) requests: Arc<Requests>,
    pub(crate) lease_duration: Duration,
    pub(crate) in_flight: InFlight,
}

enum Route<Reply> {
    Here(Arc<Worker>),
    There(Replica),
    /// A repeat, whose cluster has been deleted since.
    Answered(Reply),
}

impl Router {
    /// Checks that the caller may use the cluster, and runs the call here or on the replica that owns it.
    pub async fn call<C: ClusterCall>(&self, cluster: &str, caller: &Caller, call: C) -> Result<C::Reply, C::Error> {
        self.call_shared(cluster, caller, Arc::new(call)).await
    }

    /// As [`Self::call`], for a call that goes to several clusters.
    pub async fn call_shared<C: ClusterCall>(
        &self,
        cluster: &str,
        caller: &Caller,
        call: Arc<C>,
    ) -> Result<C::Reply, C::Error> {
        caller.check(cluster)?;
        let _slot = self.in_flight.enter(cluster)?;
        // A forwarded call comes from a replica that may know better than this one's cache, and that does the retrying.
        let (mut trusts_cache, mut deadline) = (!caller.is_forwarded(), None);
        let attempt = || {
            let attempt = self.attempt(cluster, caller, call.clone(), std::mem::take(&mut trusts_cache));
            self.database.while_connected(Box::pin(attempt))
        };
        let should_retry = |error: &C::Error| {
            let is_safe = |error: &Error| error.fate() == Fate::NotStored || call.is_repeatable();
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + self.lease_duration + FAILOVER_TIMEOUT);
            error.as_runtime().is_some_and(|error| error.missed_owner() && is_safe(error))
                && !caller.is_forwarded()
                && Instant::now() <= deadline
        };
        // The first retry is immediate, since the usual cause is an outdated cache.
        attempt.retry(std::iter::once(Duration::ZERO).chain(BACKOFF.build())).when(should_retry).await
    }

    /// Whether replicas of an older stored format own the clusters.
    pub fn stands_by(&self) -> bool {
        self.replicas.older().is_some()
    }

    /// Refuses `what` while this replica stands by.
    pub fn require_upgrade(&self, what: &str) -> Result<()> {
        self.replicas
            .older()
            .map_or(Ok(()), |older| Err(Error::UpgradeUnfinished { what: what.into(), older: older.address }))
    }

    /// While this replica stands by, refuses input that the owners would not honour, and makes the rest readable to them.
    pub fn adapt_to_owners(&self, input: &mut Input) -> Result<()> {
        self.replicas.older().map_or(Ok(()), |older| older::adapt(input, &older))
    }

    async fn attempt<C: ClusterCall>(
        &self,
        cluster: &str,
        caller: &Caller,
        call: Arc<C>,
        trusts_cache: bool,
    ) -> Result<C::Reply, C::Error> {
        match self.route(cluster, caller, &call, trusts_cache).await? {
            Route::Here(worker) => {
                let (database, requests) = (self.database.clone(), self.requests.clone());
                call.run(OwnedCluster { name: cluster.into(), caller: caller.clone(), worker, database, requests })
                    .await
            }
            Route::Answered(first) => Ok(first),
            Route::There(_) if caller.is_forwarded() => Err(Error::OwnerChanging.into()),
            // An older owner knows no limits to queues, so it would not enforce this caller's.
            Route::There(owner) if owner.format < FORMAT && caller.queues().is_some() => {
                let what = format!("the caller {}, which is limited to queues,", caller.name());
                Err(Error::UpgradeUnfinished { what, older: owner.address }.into())
            }
            Route::There(owner) => tokio::select! {
                reply = self.peers.forward(&owner, cluster, caller, &*call) => Ok(reply?),
                () = self.replicas.lost(&owner) => Err(Error::OwnerSilent.into()),
            },
        }
    }

    async fn route<C: ClusterCall>(
        &self,
        cluster: &str,
        caller: &Caller,
        call: &Arc<C>,
        trusts_cache: bool,
    ) -> Result<Route<C::Reply>, C::Error> {
        if let Some(worker) = self.workers.get(cluster) {
            if !worker.is_draining() {
                return Ok(Route::Here(worker));
            }
            worker.ended().await;
        } else if let Some(owner) = self.replicas.owner(cluster).filter(|_| trusts_cache) {
            return Ok(Route::There(owner));
        }
        let store = &self.database.store;
        let found = store.cluster(cluster).await.map_err(Error::from)?;
        let row = match found {
            Some(row) => row,
            // A new cluster has no queue, and so nothing for a caller that is limited to some.
            None if (call.clone().creates_cluster(caller).await? && caller.queues().is_none())
                || cluster == DEFAULT_CLUSTER =>
            {
                if let Some(first) = call.clone().first_reply(caller, &self.requests).await? {
                    return Ok(Route::Answered(first));
                }
                store.ensure_cluster(cluster).await.map_err(Error::from)?
            }
            None => return Err(Error::ClusterNotFound(cluster.into()).into()),
        };
        // An older replica takes a cluster that has no owner when the call reaches it.
        if let Some(owner) = self.replicas.note_owner(&row).or_else(|| self.replicas.older()) {
            return Ok(Route::There(owner));
        }
        match self.workers.get_or_start(cluster) {
            Some(worker) => Ok(Route::Here(worker)),
            None if self.replicas.others().is_empty() => Err(Error::ShuttingDown.into()),
            None => Err(Error::OwnerChanging.into()),
        }
    }
}
