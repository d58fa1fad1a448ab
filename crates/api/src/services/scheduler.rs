//! `SchedulerService`.

use std::sync::Arc;

use berth_fleet::Fleet;
use berth_proto::v1;
use berth_proto::v1::scheduler_service_server::SchedulerService;
use berth_runtime::{Caller, Database, Encoded, Payload, Router, Workers};
use futures::stream::BoxStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status};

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
    /// Schedule, with its `ScheduleResponse` encoded.
    pub(crate) async fn schedule_encoded(&self, request: Request<v1::ScheduleRequest>) -> Reply<Encoded> {
        let (caller, request) = (caller(&request)?, request.into_inner());
        match request.with_estimates {
            true => respond(Box::pin(self.decide_and_estimate(&caller, request)).await),
            false => respond(self.decide(&caller, request).await),
        }
    }

    async fn decide(&self, caller: &Caller, request: v1::ScheduleRequest) -> Result<Encoded> {
        if request.clusters.is_some() {
            return encoded(&Box::pin(berth_fleet::schedule(&self.fleet, caller, request)).await?);
        }
        let is_dry_run = request.dry_run;
        let (cluster, call) = prepare(&self.router, caller, request).await?;
        match self.router.call_shared(&cluster, caller, call.clone()).await {
            Err(error) if is_dry_run && error.kind() == ErrorKind::NotFound => {
                encoded(&dry_run_in_new_cluster(&self.database.store, cluster, caller.footprint().clone(), call).await?)
            }
            result => result,
        }
    }

    async fn decide_and_estimate(&self, caller: &Caller, request: v1::ScheduleRequest) -> Result<Encoded> {
        if !request.dry_run {
            return Err(Error::invalid("with_estimates", "needs dry_run; Diagnose estimates a job that waits"));
        }
        let mut response = v1::ScheduleResponse::from_bytes(self.decide(caller, request.clone()).await?.0)?;
        if response.decisions.iter().any(|decision| decision.outcome() == v1::Outcome::Unschedulable) {
            response.estimates = berth_fleet::estimate_request(&self.fleet, caller, request).await?;
        }
        encoded(&response)
    }
}

fn encoded(response: &v1::ScheduleResponse) -> Result<Encoded> {
    Ok(Encoded(response.to_bytes()?))
}

#[tonic::async_trait]
impl SchedulerService for SchedulerApi {
    /// The port goes straight to [`Self::schedule_encoded`].
    async fn schedule(&self, request: Request<v1::ScheduleRequest>) -> Reply<v1::ScheduleResponse> {
        respond(v1::ScheduleResponse::from_bytes(self.schedule_encoded(request).await?.into_inner().0))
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
