//! Runs calls on clusters: workers, commits, leases, and forwarding a call to its cluster's owner.
//!
//! It knows no RPC. The layers above define each [`ClusterCall`], give it to the [`Router`], and register it in
//! [`Calls`] so that other replicas can forward it here.

mod balance;
mod call;
mod caller;
mod database;
mod error;
mod forecasts;
mod in_flight;
mod leases;
mod membership;
mod older;
mod payload;
pub mod peer;
pub mod profiles;
mod queue_access;
mod readiness;
mod registry;
mod replicas;
pub mod requests;
mod router;
mod threads;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use berth_memory::Budget;
use berth_store::{Replica, Store};

pub use self::call::{CallError, ClusterCall, OwnedCluster, REPLY_GROWTH};
pub use self::caller::{Caller, Identity};
pub use self::database::Database;
pub use self::error::{Closed, Error, Fate, RemoteError, RemoteKind, Result};
use self::leases::Leases;
pub use self::membership::Membership;
pub use self::payload::{Encoded, Payload};
use self::peer::{Credentials, Peers};
pub use self::readiness::Readiness;
pub use self::registry::Calls;
pub use self::replicas::Replicas;
use self::requests::Requests;
pub use self::router::{DEFAULT_CLUSTER, Router};
pub use self::threads::{blocking, lock};
pub use self::worker::{CallContext, CallOrder, Worker, Workers, wall_clock};

/// The parts of one replica's runtime, for the server to hand out. Nothing else takes the whole.
pub struct Runtime {
    pub database: Arc<Database>,
    pub membership: Arc<Membership>,
    pub replicas: Arc<Replicas>,
    pub requests: Arc<Requests>,
    pub router: Arc<Router>,
    pub workers: Arc<Workers>,
}

impl Runtime {
    /// `address` is where other replicas reach this one. Nothing is announced until [`Membership::join`].
    pub fn new(
        store: Store,
        address: String,
        lease_duration: Duration,
        credentials: tokio::sync::watch::Receiver<Credentials>,
        readiness: Readiness,
        budget: Arc<Budget>,
    ) -> Self {
        let me = Replica::new(address);
        let requests = Arc::new(Requests::new(store.clone()));
        let database = Arc::new(Database::new(store));
        let replicas = Arc::new(Replicas::new(me.clone()));
        let peers = Arc::new(Peers::new(credentials));
        let leases = Arc::new(Leases { database: database.clone(), me, duration: lease_duration });
        let workers = Arc::new(Workers::new(database.clone(), leases.clone(), budget));
        let router = Arc::new(Router {
            database: database.clone(),
            replicas: replicas.clone(),
            workers: workers.clone(),
            peers: peers.clone(),
            requests: requests.clone(),
            lease_duration,
            in_flight: Default::default(),
        });
        let membership = Arc::new(Membership {
            database: database.clone(),
            replicas: replicas.clone(),
            workers: workers.clone(),
            leases,
            peers,
            readiness,
        });
        Self { database, membership, replicas, requests, router, workers }
    }
}
