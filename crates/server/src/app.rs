//! What the services of one replica share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use berth_store::{ClusterRow, Store};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::replicas::Replicas;
use crate::requests::Requests;
use crate::routing::{InFlight, Peers};
use crate::status;

pub(crate) struct App {
    pub(crate) store: Store,
    pub(crate) replicas: Replicas,
    pub(crate) peers: Peers,
    pub(crate) requests: Requests,
    pub(crate) in_flight: InFlight,
    pub(crate) audit: crate::audit::Capacity,
    pub(crate) fleet: crate::fleet::Rows,
    /// Cancelled once the clusters are handed over. Streams and background work end on it.
    pub(crate) shutdown: CancellationToken,
}

impl App {
    pub(crate) fn new(store: Store, replicas: Replicas, peers: Peers) -> Arc<Self> {
        let requests = Requests::new(store.clone());
        let fleet = crate::fleet::Rows::new(&store);
        let (in_flight, audit, shutdown) = Default::default();
        Arc::new(Self { store, replicas, peers, requests, in_flight, audit, fleet, shutdown })
    }

    /// Every cluster, by name.
    pub(crate) async fn clusters(&self) -> Result<Vec<ClusterRow>, Status> {
        self.while_connected(async { self.store.clusters().await.map_err(status::from_store) }).await
    }

    pub(crate) async fn cluster(&self, name: &str) -> Result<ClusterRow, Status> {
        let row = self.while_connected(async { self.store.cluster(name).await.map_err(status::from_store) }).await?;
        row.ok_or_else(|| status::not_found("cluster", name))
    }

    /// Whether this replica should do the work that only one need do. For a moment, two may think so.
    pub(crate) fn is_first_replica(&self) -> bool {
        self.replicas.live().first().is_some_and(|first| first.id == self.replicas.me().id)
    }

    /// Gives up on `work` as soon as Postgres is known to be out of reach, which a hung connection would not show.
    pub(crate) async fn while_connected<T>(&self, work: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        tokio::select! {
            biased;
            () = self.replicas.disconnected() => Err(Status::unavailable("the database cannot be reached")),
            result = work => result,
        }
    }
}

/// For locks whose holders make one small change, which a panic cannot leave half done.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs long computation off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|error| match error.is_panic() {
        true => status::bug(),
        false => status::shutting_down(),
    })
}
