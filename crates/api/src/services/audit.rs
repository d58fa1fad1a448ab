//! `AuditService`.

use std::sync::Arc;
use std::time::Duration;

use berth_audit::{Audit, Span};
use berth_manifest::Meter;
use berth_proto::v1;
use berth_proto::v1::audit_service_server::AuditService;
use berth_proto::v1::replay_response::Event;
use berth_runtime::{Caller, Database, blocking};
use berth_wire as wire;
use futures::stream::{BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status};

use super::handler::{Reply, caller, respond};
use crate::error::{Error, Result};
use crate::explain::explain;
use crate::history::{clusters_in_scope, get_decision, list_decisions};
use crate::past::list_at_time;

pub(crate) struct AuditApi {
    pub(crate) database: Arc<Database>,
    pub(crate) audit: Arc<Audit>,
    pub(crate) shutdown: CancellationToken,
}

#[tonic::async_trait]
impl AuditService for AuditApi {
    type ListAtTimeStream = BoxStream<'static, Result<v1::ListAtTimeResponse, Status>>;
    type ReplayStream = BoxStream<'static, Result<v1::ReplayResponse, Status>>;

    async fn list_decisions(&self, request: Request<v1::ListDecisionsRequest>) -> Reply<v1::ListDecisionsResponse> {
        respond(list_decisions(&self.database, &caller(&request)?, request.into_inner()).await)
    }

    async fn get_decision(&self, request: Request<v1::GetDecisionRequest>) -> Reply<v1::GetDecisionResponse> {
        respond(get_decision(&self.database, &caller(&request)?, request.into_inner()).await)
    }

    async fn explain(&self, request: Request<v1::ExplainRequest>) -> Reply<v1::ExplainResponse> {
        respond(explain(&self.database, &self.audit, &caller(&request)?, request.into_inner()).await)
    }

    async fn list_at_time(&self, request: Request<v1::ListAtTimeRequest>) -> Reply<Self::ListAtTimeStream> {
        let pages = list_at_time(&self.database, &self.audit, &caller(&request)?, request.into_inner()).await;
        respond(pages.map(|pages| ReceiverStream::new(pages).map(|page| page.map_err(Status::from)).boxed()))
    }

    async fn replay(&self, request: Request<v1::ReplayRequest>) -> Reply<Self::ReplayStream> {
        respond(self.start_replay(&caller(&request)?, request.into_inner()).await)
    }

    async fn verify(&self, request: Request<v1::VerifyRequest>) -> Reply<v1::VerifyResponse> {
        respond(self.verify_each(&caller(&request)?, &request.get_ref().cluster).await)
    }
}

impl AuditApi {
    async fn start_replay(
        &self,
        caller: &Caller,
        request: v1::ReplayRequest,
    ) -> Result<<Self as AuditService>::ReplayStream> {
        /// How long a finished replay waits for a reader that has stopped reading.
        const REPORT_TIMEOUT: Duration = Duration::from_secs(60);

        let cluster = wire::cluster_name(&request.cluster)?.to_owned();
        let time = |field, time: Option<_>| time.map(|time| wire::parse_time(field, &time)).transpose();
        let (since, until) = (time("start_time", request.start_time)?, time("end_time", request.end_time)?);
        let is_empty = clusters_in_scope(&self.database, caller, &cluster).await?.is_empty();
        request.config.iter().try_for_each(|file| Meter::new(caller.footprint()).open(&file.content))?;
        let read = |file: v1::Manifest| berth_manifest::read_config(&file.name, &file.content);
        let other = blocking(move || request.config.map(read).transpose()).await?.map_err(wire::Invalid::from)?;
        let (config, warnings) = other.map_or((None, Vec::new()), |(config, warnings)| (Some(config), warnings));

        let (events, receiver) = mpsc::channel(2);
        let (audit, shutdown) = (self.audit.clone(), self.shutdown.clone());
        tokio::spawn(async move {
            let response = |event| v1::ReplayResponse { event: Some(event) };
            // A reader that lags only misses progress.
            let on_progress = |progress| drop(events.try_send(Ok(response(Event::Progress(progress)))));
            let replay = async {
                if is_empty {
                    return Ok(v1::ReplayReport { warnings, ..Default::default() });
                }
                Ok(berth_audit::replay(&audit, &Span { cluster, since, until }, config, warnings, on_progress).await?)
            };
            let report = tokio::select! {
                report = replay => report,
                () = events.closed() => return,
                () = shutdown.cancelled() => Err(Error::shutting_down()),
            };
            let last = report.map(|report| response(Event::Report(report))).map_err(Status::from);
            let _ = events.send_timeout(last, REPORT_TIMEOUT).await;
        });
        Ok(ReceiverStream::new(receiver).boxed())
    }

    async fn verify_each(&self, caller: &Caller, named: &str) -> Result<v1::VerifyResponse> {
        let mut clusters = Vec::new();
        for cluster in clusters_in_scope(&self.database, caller, named).await? {
            clusters.push(berth_audit::verify(&self.audit, caller, cluster).await?);
        }
        Ok(v1::VerifyResponse { ok: clusters.iter().all(|cluster| cluster.problems.is_empty()), clusters })
    }
}
