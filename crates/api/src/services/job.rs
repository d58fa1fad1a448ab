//! `JobService`.

use std::sync::Arc;

use berth_engine::Verb;
use berth_fleet::{Action, Fleet, JobCall, JobReply};
use berth_proto::v1;
use berth_proto::v1::job_service_server::JobService;
use berth_runtime::requests::Digests;
use berth_wire as wire;
use tonic::Request;

use super::handler::{Reply, caller, respond};
use crate::error::Error;

pub(crate) struct JobApi {
    pub(crate) fleet: Arc<Fleet>,
}

/// Makes the call that a request stands for. Its name is part of every stored digest, so it must never change.
macro_rules! call {
    ($api:ident, $request:ident, $name:literal, $action:expr) => {{
        let (caller, action, request) = (caller(&$request)?, $action, $request.into_inner());
        if !request.cluster.is_empty() {
            caller.check(wire::cluster_name(&request.cluster).map_err(Error::from)?).map_err(Error::from)?;
        }
        let action = action.map_err(Error::from)?;
        let digest = Digests::of($name, &request, |_| ()).whole;
        let call = JobCall { cluster: request.cluster, request_id: request.request_id, digest, action };
        berth_fleet::act_on_job(&$api.fleet, &caller, call).await
    }};
}

/// The verbs differ only in their messages.
macro_rules! verb {
    ($api:ident, $request:ident, $name:literal, $verb:expr => $response:ident) => {{
        let target = wire::parse_target("job", &$request.get_ref().job);
        let reply = call!($api, $request, $name, target.and_then(|target| Ok(Action::Control(target, $verb))));
        respond(reply.map(|JobReply { cluster, decisions, in_fleet_queue }| v1::$response {
            cluster,
            decisions,
            in_fleet_queue,
        }))
    }};
}

#[tonic::async_trait]
impl JobService for JobApi {
    async fn report_job(&self, request: Request<v1::ReportJobRequest>) -> Reply<v1::ReportJobResponse> {
        let reply = call!(self, request, "ReportJob", wire::parse_progress(request.get_ref()).map(Action::Report));
        respond(reply.map(|JobReply { cluster, decisions, .. }| v1::ReportJobResponse { cluster, decisions }))
    }

    async fn cancel_job(&self, request: Request<v1::CancelJobRequest>) -> Reply<v1::CancelJobResponse> {
        verb!(self, request, "CancelJob", Verb::Cancel => CancelJobResponse)
    }

    async fn suspend_job(&self, request: Request<v1::SuspendJobRequest>) -> Reply<v1::SuspendJobResponse> {
        verb!(self, request, "SuspendJob", Verb::Suspend => SuspendJobResponse)
    }

    async fn resume_job(&self, request: Request<v1::ResumeJobRequest>) -> Reply<v1::ResumeJobResponse> {
        verb!(self, request, "ResumeJob", Verb::Resume => ResumeJobResponse)
    }

    async fn reprioritise_job(
        &self,
        request: Request<v1::ReprioritiseJobRequest>,
    ) -> Reply<v1::ReprioritiseJobResponse> {
        let verb = wire::parse_priority(request.get_ref().priority);
        verb!(self, request, "ReprioritiseJob", verb? => ReprioritiseJobResponse)
    }
}
