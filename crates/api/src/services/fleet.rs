//! `FleetService`: shows the fleet queue, and takes requests out of it.

use std::sync::Arc;

use berth_fleet::Fleet;
use berth_proto::v1;
use berth_proto::v1::fleet_service_server::FleetService;
use berth_runtime::{Caller, Database};
use tonic::{Request, Status};

use super::handler::{Reply, caller, respond};
use crate::error::Result;
use crate::fleet_queue::{get_job, list_jobs};

pub(crate) struct FleetApi {
    pub(crate) database: Arc<Database>,
    pub(crate) fleet: Arc<Fleet>,
}

#[tonic::async_trait]
impl FleetService for FleetApi {
    async fn list_fleet_jobs(&self, request: Request<v1::ListFleetJobsRequest>) -> Reply<v1::ListFleetJobsResponse> {
        respond(list_jobs(&self.database.store, &self.fleet, &caller(&request)?, request.into_inner()).await)
    }

    async fn get_fleet_job(&self, request: Request<v1::GetFleetJobRequest>) -> Reply<v1::GetFleetJobResponse> {
        respond(get_job(&self.database.store, &self.fleet, &caller(&request)?, request.into_inner()).await)
    }

    async fn cancel_fleet_job(&self, request: Request<v1::CancelFleetJobRequest>) -> Reply<v1::CancelFleetJobResponse> {
        respond(cancel(&self.fleet, &caller(&request)?, &request.get_ref().job).await)
    }
}

async fn cancel(fleet: &Fleet, caller: &Caller, job: &str) -> Result<v1::CancelFleetJobResponse> {
    let job = berth_wire::parse_job("job", job)?.to_string();
    if berth_fleet::cancel(fleet, caller, &job).await? {
        return Ok(v1::CancelFleetJobResponse {});
    }
    Err(Status::not_found(format!("{job} does not wait in the fleet queue")).into())
}
