//! What the layers above implement to run work on a cluster's owner.

use std::sync::Arc;

use berth_store::Cursor;
use bytes::Bytes;

use crate::caller::Caller;
use crate::database::Database;
use crate::error::{Error, Result};
use crate::requests::Requests;
use crate::worker::{CallContext, CallOrder, Worker};

/// Work for the replica that owns a cluster. Register each kind in `Calls`.
pub trait ClusterCall: Send + Sync + 'static {
    /// What is sent when the owner is another replica.
    type Request: Payload;
    type Reply: Payload;
    type Error: CallError;
    /// Replicas of other releases know the call by this name, so it must never change.
    const NAME: &'static str;

    fn request(&self) -> &Self::Request;

    /// Runs on the owner. It is run again whenever an attempt missed the owner and stored nothing.
    fn run(self: Arc<Self>, owned: OwnedCluster) -> impl Future<Output = Result<Self::Reply, Self::Error>> + Send;

    /// Whether the call creates its cluster if that is missing. An invalid call must fail here, so that it creates none.
    fn creates_cluster(self: Arc<Self>) -> impl Future<Output = Result<bool, Self::Error>> + Send {
        async { Ok(false) }
    }

    /// Whether it may also be run again after an attempt whose fate is unknown.
    fn is_repeatable(&self) -> bool;
}

/// A call's own errors, together with the runtime's.
pub trait CallError: From<Error> + Send + Sync + 'static {
    /// The runtime's error, if this is one.
    fn as_runtime(&self) -> Option<&Error>;
}

impl CallError for Error {
    fn as_runtime(&self) -> Option<&Error> {
        Some(self)
    }
}

/// How a call or its reply travels between replicas. The encoding must stay readable by the previous release.
pub trait Payload: Sized + Send + Sync + 'static {
    fn to_bytes(&self) -> Result<Bytes>;
    fn from_bytes(bytes: Bytes) -> Result<Self>;
}

impl<M: prost::Message + Default + 'static> Payload for M {
    fn to_bytes(&self) -> Result<Bytes> {
        Ok(self.encode_to_vec().into())
    }

    fn from_bytes(bytes: Bytes) -> Result<Self> {
        M::decode(bytes).map_err(|error| Error::BadPayload(format!("another replica sent a bad message: {error}")))
    }
}

/// A cluster that this replica owns, and the caller that wants something of it.
pub struct OwnedCluster {
    pub name: String,
    pub caller: Caller,
    pub worker: Arc<Worker>,
    pub database: Arc<Database>,
    pub requests: Arc<Requests>,
}

impl OwnedCluster {
    /// Runs `work` on the cluster's worker, and returns once everything that it saw or did is committed.
    pub async fn run<R: Send + 'static, E: CallError>(
        &self,
        work: impl FnOnce(&mut CallContext) -> Result<R, E> + Send + 'static,
    ) -> Result<R, E> {
        self.run_ordered(CallOrder::Next, work).await
    }

    /// As [`Self::run`], but `order` may put the backlog first.
    pub async fn run_ordered<R: Send + 'static, E: CallError>(
        &self,
        order: CallOrder,
        work: impl FnOnce(&mut CallContext) -> Result<R, E> + Send + 'static,
    ) -> Result<R, E> {
        Ok(self.worker.run(&self.caller, order, work).await?.0)
    }

    /// As [`Self::run`], with the point in history at which `work` ended.
    pub async fn run_at<R: Send + 'static, E: CallError>(
        &self,
        work: impl FnOnce(&mut CallContext) -> Result<R, E> + Send + 'static,
    ) -> Result<(R, Cursor), E> {
        self.worker.run(&self.caller, CallOrder::Next, work).await
    }
}
