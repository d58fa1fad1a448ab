//! Answers questions about the past, from Postgres. Any replica can, and no worker waits for it.

mod comparison;
mod explain;
mod history;
mod replay;
pub(crate) mod retention;
mod verify;
mod what_if;

use std::sync::Arc;

use berth_proto::v1::audit_service_server::{AuditService, AuditServiceServer};
use berth_proto::v1::*;
use futures::stream::BoxStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Request, Response, Status};

pub(crate) use self::explain::explain;
pub(crate) use self::history::{get_decision, list_decisions};
pub(crate) use self::verify::CompareMemory;
use crate::access::Caller;
use crate::app::App;
use crate::routing::DEFAULT_CLUSTER;
use crate::{convert, status};

pub(crate) fn service(app: &Arc<App>) -> AuditServiceServer<Audit> {
    AuditServiceServer::new(Audit(app.clone()))
}

pub(crate) struct Audit(Arc<App>);

#[tonic::async_trait]
impl AuditService for Audit {
    type ReplayStream = BoxStream<'static, Result<ReplayResponse, Status>>;

    async fn list_decisions(
        &self,
        request: Request<ListDecisionsRequest>,
    ) -> Result<Response<ListDecisionsResponse>, Status> {
        list_decisions(&self.0, &Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn get_decision(
        &self,
        request: Request<GetDecisionRequest>,
    ) -> Result<Response<GetDecisionResponse>, Status> {
        get_decision(&self.0, &Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Result<Response<ExplainResponse>, Status> {
        explain(&self.0, &Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn replay(&self, request: Request<ReplayRequest>) -> Result<Response<Self::ReplayStream>, Status> {
        replay::replay(&self.0, &Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn verify(&self, request: Request<VerifyRequest>) -> Result<Response<VerifyResponse>, Status> {
        verify::verify(&self.0, &Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }
}

/// Bounds how many past states are in memory at once. Each kind of work has its own queue, so that a replay of hours
/// keeps nobody from an explanation.
pub(crate) struct Capacity {
    explanations: Slots,
    replays: Slots,
    verifications: Slots,
}

impl Default for Capacity {
    fn default() -> Self {
        let slots = |count| Slots(Arc::new(Semaphore::new(count)));
        Self { explanations: slots(2), replays: slots(2), verifications: slots(1) }
    }
}

struct Slots(Arc<Semaphore>);

impl Slots {
    /// Move the slot into any blocking work, which goes on when its call is cancelled.
    async fn take(&self) -> Result<OwnedSemaphorePermit, Status> {
        self.0.clone().acquire_owned().await.map_err(|_| status::shutting_down())
    }
}

/// Runs a quick call to the store.
async fn stored<T>(app: &App, call: impl Future<Output = berth_store::Result<T>>) -> Result<T, Status> {
    app.while_connected(async { call.await.map_err(status::from_store) }).await
}

/// The cluster that a request names, or every one that the caller may read.
async fn clusters_in_scope(app: &App, caller: &Caller, named: &str) -> Result<Vec<String>, Status> {
    if named.is_empty() {
        return Ok(app.clusters().await?.into_iter().map(|row| row.name).filter(|name| caller.may(name)).collect());
    }
    caller.check(convert::cluster_name(named)?)?;
    match stored(app, app.store.cluster(named)).await? {
        Some(row) => Ok(vec![row.name]),
        None if named == DEFAULT_CLUSTER => Ok(Vec::new()),
        None => Err(status::not_found("cluster", named)),
    }
}
