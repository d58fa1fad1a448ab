//! Takes a call to its cluster's worker, on whichever replica that is.

mod in_flight;
mod peer_client;
mod peer_service;

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_store::{Cursor, Replica};
use bytes::Bytes;
use tonic::Status;

pub(crate) use self::in_flight::{InFlight, MAX_CALLS_PER_CLUSTER};
pub(crate) use self::peer_client::Peers;
pub(crate) use self::peer_service::PeerService;
use crate::access::Caller;
use crate::app::App;
use crate::status;
use crate::worker::{Turn, Worker};

/// It can be read before it is written.
pub(crate) const DEFAULT_CLUSTER: &str = "default";
/// How long a call waits for its cluster to change hands, beyond the life of the old holder's lease.
const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// How a call or its reply travels between replicas.
pub(crate) trait Wire: Sized + Send + Sync + 'static {
    fn to_wire(&self) -> Result<Bytes, Status>;
    fn from_wire(bytes: Bytes) -> Result<Self, Status>;
}

impl<M: prost::Message + Default + 'static> Wire for M {
    fn to_wire(&self) -> Result<Bytes, Status> {
        Ok(self.encode_to_vec().into())
    }

    fn from_wire(bytes: Bytes) -> Result<Self, Status> {
        M::decode(bytes).map_err(|error| Status::internal(format!("another replica sent a bad message: {error}")))
    }
}

/// Work for the replica that holds a cluster. List each kind in [`peer_service`].
pub(crate) trait ClusterCall: Wire {
    type Reply: Wire;
    const NAME: &'static str;

    /// It is run again whenever an attempt is known to have stored nothing.
    fn run(self: Arc<Self>, held: Held) -> impl Future<Output = Result<Self::Reply, Status>> + Send;

    /// Whether the call brings a missing cluster into being. A call that would be refused must say so here.
    fn creates_cluster(self: Arc<Self>) -> impl Future<Output = Result<bool, Status>> + Send {
        async { Ok(false) }
    }

    /// Whether it may also be run again after an attempt whose fate is unknown.
    fn is_repeatable(&self) -> bool {
        false
    }
}

/// A cluster that this replica holds, and who wants something of it.
pub(crate) struct Held {
    pub(crate) app: Arc<App>,
    pub(crate) caller: Caller,
    pub(crate) cluster: String,
    pub(crate) worker: Arc<Worker>,
}

impl Held {
    /// Runs `work` on the cluster's worker, and returns once everything that it saw or did is committed.
    pub(crate) async fn run<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Turn) -> Result<R, Status> + Send + 'static,
    ) -> Result<R, Status> {
        Ok(self.run_at(work).await?.0)
    }

    /// As [`Self::run`], with the point in history at which `work` ended.
    pub(crate) async fn run_at<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Turn) -> Result<R, Status> + Send + 'static,
    ) -> Result<(R, Cursor), Status> {
        self.worker.run(&self.caller, work).await
    }
}

enum Route {
    Here(Arc<Worker>),
    There(Replica),
}

impl App {
    /// Checks that the caller may use the cluster, and runs the call here or on the replica that holds it.
    pub(crate) async fn call<C: ClusterCall>(
        self: &Arc<Self>,
        cluster: &str,
        caller: &Caller,
        call: C,
    ) -> Result<C::Reply, Status> {
        self.call_shared(cluster, caller, Arc::new(call)).await
    }

    /// As [`Self::call`], for a call that goes to several clusters.
    pub(crate) async fn call_shared<C: ClusterCall>(
        self: &Arc<Self>,
        cluster: &str,
        caller: &Caller,
        call: Arc<C>,
    ) -> Result<C::Reply, Status> {
        caller.check(cluster)?;
        let _slot = self.in_flight.enter(cluster)?;
        let mut give_up = None;
        let mut pause = Duration::ZERO;
        loop {
            let attempt = Box::pin(self.attempt(cluster, caller, call.clone(), give_up.is_none()));
            let error = match self.while_connected(attempt).await {
                Err(error) if status::is_worth_rerouting(&error) => error,
                result => return result,
            };
            // The replica that the client called does the retrying.
            let give_up = *give_up.get_or_insert_with(|| Instant::now() + self.replicas.lease_duration() + PATIENCE);
            if caller.is_forwarded() || Instant::now() > give_up {
                return Err(error);
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).clamp(Duration::from_millis(2), LONGEST_PAUSE);
        }
    }

    async fn attempt<C: ClusterCall>(
        self: &Arc<Self>,
        cluster: &str,
        caller: &Caller,
        call: Arc<C>,
        is_first: bool,
    ) -> Result<C::Reply, Status> {
        // A forwarded call comes from a replica that may know better than this one's cache.
        match self.route(cluster, &call, is_first && !caller.is_forwarded()).await? {
            Route::Here(worker) => {
                call.run(Held { app: self.clone(), caller: caller.clone(), cluster: cluster.into(), worker }).await
            }
            Route::There(_) if caller.is_forwarded() => Err(status::not_done()),
            Route::There(holder) => {
                let is_repeatable = call.is_repeatable();
                let unknown_fate = |error| if is_repeatable { status::worth_rerouting(error) } else { error };
                let silence =
                    || Status::unavailable("the cluster's holder stopped answering; the call may have committed");
                tokio::select! {
                    reply = self.peers.forward(&holder, cluster, caller, call) => reply.map_err(unknown_fate)?,
                    () = self.replicas.lost(&holder) => Err(unknown_fate(silence())),
                }
            }
        }
    }

    async fn route<C: ClusterCall>(
        self: &Arc<Self>,
        cluster: &str,
        call: &Arc<C>,
        trusts_cache: bool,
    ) -> Result<Route, Status> {
        if let Some(worker) = self.replicas.worker(cluster) {
            if !worker.is_draining() {
                return Ok(Route::Here(worker));
            }
            worker.ended().await;
        } else if let Some(holder) = self.replicas.holder(cluster).filter(|_| trusts_cache) {
            return Ok(Route::There(holder));
        }
        let row = match self.store.cluster(cluster).await.map_err(status::from_store)? {
            Some(row) => row,
            None if call.clone().creates_cluster().await? || cluster == DEFAULT_CLUSTER => {
                self.store.ensure_cluster(cluster).await.map_err(status::from_store)?
            }
            None => return Err(status::not_found("cluster", cluster)),
        };
        match self.replicas.note_holder(&row) {
            Some(holder) => Ok(Route::There(holder)),
            None => self.replicas.take(self, cluster).map(Route::Here).ok_or_else(|| self.refusal_while_leaving()),
        }
    }

    fn refusal_while_leaving(&self) -> Status {
        if self.replicas.others().is_empty() { status::shutting_down() } else { status::not_done() }
    }
}
