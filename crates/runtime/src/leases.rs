//! Takes, renews and passes on this replica's leases.

use std::sync::Arc;
use std::time::Duration;

use berth_store::{Lease, Replica};
use berth_telemetry::{LeaseChange, metrics};

use crate::database::Database;
use crate::error::Result;

pub(crate) struct Leases {
    pub(crate) database: Arc<Database>,
    pub(crate) me: Replica,
    pub(crate) duration: Duration,
}

impl Leases {
    /// `None` if another replica owns the cluster, or this one stands by.
    pub(crate) async fn acquire(&self, cluster: &str) -> Result<Option<Lease>> {
        let lease = self.database.store.acquire(cluster, &self.me, self.duration).await?;
        Ok(lease.inspect(|_| metrics().lease(LeaseChange::Acquired)))
    }

    /// Marks this replica as alive, and gives those of the leases that it still has.
    pub(crate) async fn renew(&self, leases: &[Lease]) -> Result<Vec<Lease>> {
        Ok(self.database.store.renew(&self.me, self.duration, leases).await?)
    }

    /// The lease goes straight to the successor, so that the next call does not take it back for this replica.
    pub(crate) async fn pass(&self, lease: &Lease, successor: Option<&Replica>) {
        let store = &self.database.store;
        let passed = async {
            store.release(lease).await?;
            metrics().lease(LeaseChange::Released);
            if let Some(successor) = successor {
                store.acquire(&lease.cluster, successor, self.duration).await?;
                tracing::info!(cluster = lease.cluster, to = successor.address, "handed the cluster over");
            }
            Ok(())
        };
        if let Err(error) = self.database.query(passed).await {
            tracing::warn!(cluster = lease.cluster, %error, "could not hand over; the lease will lapse");
        }
    }
}
