//! Requests that can always be run again.

use std::sync::Arc;

use berth_runtime::{CallContext, Caller, ClusterCall, OwnedCluster, Payload};
use prost::Message;

use crate::error::{Error, Result};
use crate::limits::counted;

/// A request that only looks at a cluster's model.
pub trait Read: Payload {
    type Reply: Message + Default + 'static;
    /// See [`ClusterCall::NAME`].
    const NAME: &'static str;

    fn read(&self, cx: &mut CallContext) -> Result<Self::Reply>;
}

/// A request that has the same effect however often it runs.
pub trait Idempotent: Payload {
    type Reply: Payload;
    /// See [`ClusterCall::NAME`].
    const NAME: &'static str;

    fn run(self: Arc<Self>, owned: OwnedCluster) -> impl Future<Output = Result<Self::Reply>> + Send;

    /// See [`ClusterCall::creates_cluster`].
    fn creates_cluster(&self) -> Result<bool> {
        Ok(false)
    }
}

impl<R: Read> Idempotent for R {
    type Reply = R::Reply;
    const NAME: &'static str = R::NAME;

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Self::Reply> {
        owned.run(move |cx| counted(self.read(cx)?, cx.footprint())).await
    }
}

/// An idempotent request as the router takes it.
pub(crate) struct Repeatable<R>(Arc<R>);

impl<R> Repeatable<R> {
    pub(crate) fn new(request: R) -> Self {
        Self(Arc::new(request))
    }
}

impl<R: Idempotent> ClusterCall for Repeatable<R> {
    type Request = R;
    type Reply = R::Reply;
    type Error = Error;
    const NAME: &'static str = R::NAME;

    fn request(&self) -> &R {
        &self.0
    }

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<R::Reply> {
        self.0.clone().run(owned).await
    }

    async fn creates_cluster(self: Arc<Self>, _: &Caller) -> Result<bool> {
        self.0.creates_cluster()
    }

    fn is_repeatable(&self) -> bool {
        true
    }
}
