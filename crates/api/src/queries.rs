//! The API's reads, for the web page. They are the code that answers gRPC clients, so both are authorised alike.

use std::sync::Arc;

use berth_audit::Audit;
use berth_fleet::Fleet;
use berth_proto::v1;
use berth_runtime::{Caller, Database, Router};
use berth_store::Period;

use crate::calls::read::{Idempotent, Repeatable};
use crate::calls::settings;
use crate::error::Result;
use crate::views::{Found, UsageOverTime};
use crate::{explain, fleet_queue, history, views};

pub struct Queries {
    database: Arc<Database>,
    router: Arc<Router>,
    fleet: Arc<Fleet>,
    audit: Arc<Audit>,
}

impl Queries {
    pub fn new(database: Arc<Database>, router: Arc<Router>, fleet: Arc<Fleet>, audit: Arc<Audit>) -> Self {
        Self { database, router, fleet, audit }
    }

    /// Asks one cluster, on whichever replica owns it.
    pub async fn ask<R: Idempotent>(&self, caller: &Caller, cluster: &str, request: R) -> Result<R::Reply> {
        self.router.call(berth_wire::cluster_name(cluster)?, caller, Repeatable::new(request)).await
    }

    pub async fn list_clusters(
        &self,
        caller: &Caller,
        request: v1::ListClustersRequest,
    ) -> Result<v1::ListClustersResponse> {
        settings::list_clusters(&self.database, &self.router, caller, request).await
    }

    pub async fn list_fleet_jobs(
        &self,
        caller: &Caller,
        request: v1::ListFleetJobsRequest,
    ) -> Result<v1::ListFleetJobsResponse> {
        fleet_queue::list_jobs(&self.database.store, &self.fleet, caller, request).await
    }

    pub async fn get_fleet_job(&self, caller: &Caller, job: String) -> Result<v1::GetFleetJobResponse> {
        let request = v1::GetFleetJobRequest { job, with_estimate: false };
        fleet_queue::get_job(&self.database.store, &self.fleet, caller, request).await
    }

    pub async fn waits_in_fleet_queue(&self, caller: &Caller, job: &str) -> Result<bool> {
        Ok(fleet_queue::find_job(&self.database.store, caller, job).await?.is_some())
    }

    pub async fn search(&self, caller: &Caller, text: &str) -> Result<Found> {
        views::search::search(&self.database, &self.router, caller, text).await
    }

    /// For so many of the latest periods.
    pub async fn usage(
        &self,
        caller: &Caller,
        cluster: &str,
        resource: &str,
        span: (Period, usize),
    ) -> Result<UsageOverTime> {
        views::usage::over_time((&self.database, &self.audit), caller, cluster, resource, span).await
    }

    pub async fn list_decisions(
        &self,
        caller: &Caller,
        request: v1::ListDecisionsRequest,
    ) -> Result<v1::ListDecisionsResponse> {
        history::list_decisions(&self.database, caller, request).await
    }

    pub async fn get_decision(
        &self,
        caller: &Caller,
        request: v1::GetDecisionRequest,
    ) -> Result<v1::GetDecisionResponse> {
        history::get_decision(&self.database, caller, request).await
    }

    pub async fn explain(&self, caller: &Caller, request: v1::ExplainRequest) -> Result<v1::ExplainResponse> {
        explain::explain(&self.database, &self.audit, caller, request).await
    }
}
