//! `SchedulerService`.

use std::sync::Arc;

use berth_fleet::Fleet;
use berth_proto::v1;
use berth_proto::v1::scheduler_service_server::SchedulerService;
use berth_runtime::{Caller, Database, Router, Workers};
use futures::stream::BoxStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::handler::{Reply, caller, prepare, respond, route, write};
use super::watch::watch;
use crate::calls::schedule::dry_run_in_new_cluster;
use crate::error::{Error, ErrorKind, Result};

pub(crate) struct SchedulerApi {
    pub(crate) database: Arc<Database>,
    pub(crate) router: Arc<Router>,
    pub(crate) workers: Arc<Workers>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) shutdown: CancellationToken,
}

impl SchedulerApi {
    async fn decide(&self, caller: &Caller, request: v1::ScheduleRequest) -> Result<v1::ScheduleResponse> {
        if request.clusters.is_some() {
            return Ok(Box::pin(berth_fleet::schedule(&self.fleet, caller, request)).await?);
        }
        let is_dry_run = request.dry_run;
        let (cluster, call) = prepare(&self.router, caller, request).await?;
        match self.router.call_shared(&cluster, caller, call.clone()).await {
            Err(error) if is_dry_run && error.kind() == ErrorKind::NotFound => {
                dry_run_in_new_cluster(&self.database.store, cluster, caller.footprint().clone(), call).await
            }
            result => result,
        }
    }
}

#[tonic::async_trait]
impl SchedulerService for SchedulerApi {
    async fn schedule(&self, request: Request<v1::ScheduleRequest>) -> Reply<v1::ScheduleResponse> {
        let (caller, request) = (caller(&request)?, request.into_inner());
        if request.with_estimates && !request.dry_run {
            return Err(Error::invalid("with_estimates", "needs dry_run; Diagnose estimates a job that waits").into());
        }
        let to_estimate = request.with_estimates.then(|| request.clone());
        let mut response = self.decide(&caller, request).await?;
        let waits = || response.decisions.iter().any(|decision| decision.outcome() == v1::Outcome::Unschedulable);
        if let Some(request) = to_estimate.filter(|_| waits()) {
            let estimates = Box::pin(berth_fleet::estimate_request(&self.fleet, &caller, request)).await;
            response.estimates = estimates.map_err(Error::from)?;
        }
        Ok(Response::new(response))
    }

    async fn reconcile(&self, request: Request<v1::ReconcileRequest>) -> Reply<v1::ReconcileResponse> {
        write(&self.router, request).await
    }

    async fn release(&self, request: Request<v1::ReleaseRequest>) -> Reply<v1::ReleaseResponse> {
        write(&self.router, request).await
    }

    async fn estimate(&self, request: Request<v1::EstimateRequest>) -> Reply<v1::EstimateResponse> {
        respond(berth_fleet::estimate(&self.fleet, &caller(&request)?, request.into_inner()).await)
    }

    async fn diagnose(&self, request: Request<v1::DiagnoseRequest>) -> Reply<v1::DiagnoseResponse> {
        route(&self.router, request, |request| &request.cluster).await
    }

    type WatchPlacementsStream = BoxStream<'static, Result<v1::WatchPlacementsResponse, Status>>;

    async fn watch_placements(
        &self,
        request: Request<v1::WatchPlacementsRequest>,
    ) -> Reply<Self::WatchPlacementsStream> {
        let Self { database, workers, shutdown, .. } = self;
        respond(watch(database, workers, shutdown, &caller(&request)?, request.into_inner()).await)
    }
}
