//! `UsageService`.

use std::sync::Arc;

use berth_audit::Audit;
use berth_proto::v1;
use berth_proto::v1::usage_service_server::UsageService;
use berth_runtime::Database;
use tonic::Request;

use super::handler::{Reply, caller, respond};
use crate::usage::{get_usage, list_runs};

pub(crate) struct UsageApi {
    pub(crate) database: Arc<Database>,
    pub(crate) audit: Arc<Audit>,
}

#[tonic::async_trait]
impl UsageService for UsageApi {
    async fn get_usage(&self, request: Request<v1::GetUsageRequest>) -> Reply<v1::GetUsageResponse> {
        respond(get_usage(&self.database, &self.audit, &caller(&request)?, request.into_inner()).await)
    }

    async fn list_runs(&self, request: Request<v1::ListRunsRequest>) -> Reply<v1::ListRunsResponse> {
        respond(list_runs(&self.database, &self.audit, &caller(&request)?, request.into_inner()).await)
    }
}
