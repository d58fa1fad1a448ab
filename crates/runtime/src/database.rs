//! The store, and whether Postgres can be reached.

use berth_store::{ClusterRow, Store};
use tokio::sync::watch;

use crate::error::{Error, Result};

pub struct Database {
    pub store: Store,
    /// Whether Postgres answered the last renewal of this replica's leases, if only to say that it cannot be written.
    connected: watch::Sender<bool>,
}

impl Database {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, connected: watch::Sender::new(true) }
    }

    /// Every cluster, by name.
    pub async fn clusters(&self) -> Result<Vec<ClusterRow>> {
        self.query(self.store.clusters()).await
    }

    pub async fn cluster(&self, name: &str) -> Result<ClusterRow> {
        self.query(self.store.cluster(name)).await?.ok_or_else(|| Error::ClusterNotFound(name.into()))
    }

    /// Runs a call to the store, [while connected](Self::while_connected).
    pub async fn query<T>(&self, call: impl Future<Output = berth_store::Result<T>>) -> Result<T> {
        self.while_connected(async { Ok(call.await?) }).await
    }

    /// Gives up on `work` as soon as Postgres is known to be out of reach, which a hung connection would not show.
    pub async fn while_connected<T, E: From<Error>>(&self, work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let disconnected = async { drop(self.connected.subscribe().wait_for(|connected| !connected).await) };
        tokio::select! {
            biased;
            () = disconnected => Err(Error::DatabaseDisconnected.into()),
            result = work => result,
        }
    }

    /// Returns whether that is a change.
    pub(crate) fn set_connected(&self, connected: bool) -> bool {
        self.connected.send_if_modified(|was| std::mem::replace(was, connected) != connected)
    }
}
