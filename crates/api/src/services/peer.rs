//! Answers other replicas. Access control admits only calls that a replica vouches for, under their first caller.

use std::sync::Arc;

use berth_runtime::peer::CallName;
use berth_runtime::peer::proto::peer_server::Peer;
use berth_runtime::peer::proto::{self, Envelope};
use berth_runtime::{Calls, Membership};
use tonic::{Request, Response};

use super::handler::{Reply, caller, respond};
use crate::error::Error;

pub(crate) struct PeerApi {
    pub(crate) membership: Arc<Membership>,
    pub(crate) calls: Calls<Error>,
}

#[tonic::async_trait]
impl Peer for PeerApi {
    async fn ping(&self, _: Request<Envelope>) -> Reply<proto::Reply> {
        if self.membership.is_leaving() {
            return Err(Error::shutting_down().into());
        }
        Ok(Response::new(proto::Reply::default()))
    }

    async fn refresh(&self, _: Request<Envelope>) -> Reply<proto::Reply> {
        respond(self.membership.refresh().await.map(|()| proto::Reply::default()))
    }

    async fn forward(&self, mut request: Request<Envelope>) -> Reply<proto::Reply> {
        let name = request.extensions_mut().remove().map(|CallName(name)| name).unwrap_or_default();
        let (caller, Envelope { cluster, body }) = (caller(&request)?, request.into_inner());
        respond(self.calls.answer(&name, cluster, caller, body).await.map(|body| proto::Reply { body }))
    }
}
