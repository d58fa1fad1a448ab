//! What the layers above implement to run work on a cluster's owner.

use std::ops::RangeInclusive;
use std::sync::Arc;

use berth_engine::{Changes, Pod};
use berth_store::{Cursor, Head};

use crate::caller::Caller;
use crate::database::Database;
use crate::error::{Error, Result};
use crate::payload::Payload;
use crate::profiles;
use crate::requests::Requests;
use crate::worker::{CallContext, CallOrder, Worker};

/// About how many times larger a reply is in memory than encoded.
pub const REPLY_GROWTH: usize = 8;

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
    fn creates_cluster(self: Arc<Self>, _: &Caller) -> impl Future<Output = Result<bool, Self::Error>> + Send {
        async { Ok(false) }
    }

    /// The reply that is stored for its request id. It is asked for before a cluster is created, so that neither a repeat
    /// nor a reused id creates one.
    fn first_reply(
        self: Arc<Self>,
        _: &Caller,
        _: &Requests,
    ) -> impl Future<Output = Result<Option<Self::Reply>, Self::Error>> + Send {
        async { Ok(None) }
    }

    /// The pods that it brings, already read. An owner that it is forwarded to counts them into its footprint.
    fn pods(&self) -> impl Iterator<Item = &Pod> {
        std::iter::empty()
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

    /// The changes of the first commands among these, which the worker has committed, and the last one's revision.
    pub async fn logged_changes(&self, revisions: RangeInclusive<u64>) -> Result<(Vec<Changes>, u64)> {
        let commands = self.database.store.commands(&self.name, revisions).await?;
        // The database has been restored to an earlier state, and the worker is about to reload.
        let last = commands.last().ok_or(Error::OwnerChanging)?.revision;
        Ok((commands.into_iter().map(|logged| logged.changes).collect(), last))
    }

    /// Brings the cluster's usage up to now.
    pub async fn count_usage(&self) -> Result<()> {
        let (revision, now) = self.run(|cx| Ok::<_, Error>((cx.revision(), cx.now()))).await?;
        self.database.query(self.database.store.count_usage(&self.name, revision, now)).await
    }

    /// Deletes the cluster, ends its worker, and gives the last head of its log. With `revision`, the call is run again
    /// if anything has been committed since.
    pub async fn delete(self, revision: Option<u64>) -> Result<Head> {
        // A task of its own, so that a cancelled call leaves neither a worker nor history behind.
        let deleting = tokio::spawn(async move {
            let store = &self.database.store;
            // Its usage outlasts it. A damaged log must not keep it from being deleted.
            if let Err(error) = self.count_usage().await {
                tracing::warn!(cluster = self.name, %error, "could not count the cluster's latest usage");
            }
            let head = match store.delete_cluster(&self.name, revision).await {
                Err(berth_store::Error::Diverged) => return Err(Error::OwnerChanging),
                head => head?,
            };
            let (cluster, caller, hash) = (&self.name, self.caller.name(), blake3::Hash::from(head.hash));
            tracing::info!(cluster, caller, head.revision, %hash, "deleted the cluster");
            self.worker.abort();
            profiles::end_override(store, cluster, caller).await?;
            store.finish_deleting(cluster).await?;
            self.worker.ended().await;
            self.worker.forget_setbacks();
            Ok(head)
        });
        deleting.await.map_err(|_| Error::ShuttingDown)?
    }

    /// As [`Self::run`], with the point in history at which `work` ended.
    pub async fn run_at<R: Send + 'static, E: CallError>(
        &self,
        work: impl FnOnce(&mut CallContext) -> Result<R, E> + Send + 'static,
    ) -> Result<(R, Cursor), E> {
        self.worker.run(&self.caller, CallOrder::Next, work).await
    }
}
