//! FleetService: shows the fleet queue, and takes requests out of it.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use berth_proto::v1::fleet_service_server::{FleetService, FleetServiceServer};
use berth_proto::v1::{
    CancelFleetJobRequest, CancelFleetJobResponse, FleetJob, ListFleetJobsRequest, ListFleetJobsResponse, QueueEntry,
};
use berth_store::Queued;
use tonic::{Request, Response, Status};

use super::choice::{self, covers};
use crate::access::Caller;
use crate::app::App;
use crate::services::Paging;
use crate::{convert, status};

pub(crate) struct Fleet(Arc<App>);

pub(crate) fn service(app: &Arc<App>) -> FleetServiceServer<Fleet> {
    FleetServiceServer::new(Fleet(app.clone()))
}

#[tonic::async_trait]
impl FleetService for Fleet {
    async fn list_fleet_jobs(
        &self,
        request: Request<ListFleetJobsRequest>,
    ) -> Result<Response<ListFleetJobsResponse>, Status> {
        list_jobs(&self.0, &Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn cancel_fleet_job(
        &self,
        request: Request<CancelFleetJobRequest>,
    ) -> Result<Response<CancelFleetJobResponse>, Status> {
        let job = convert::parse_job("job", &request.get_ref().job)?.to_string();
        if cancel(&self.0, &Caller::of(&request)?, &job).await.map_err(status::from_store)? {
            return Ok(Response::new(CancelFleetJobResponse {}));
        }
        Err(Status::not_found(format!("{job} does not wait in the fleet queue")))
    }
}

async fn cancel(app: &App, caller: &Caller, job: &str) -> berth_store::Result<bool> {
    // Starts again when the request is replaced between the read and the write.
    loop {
        let row = app.store.job_rows(&[job]).await?.pop();
        let Some(row) = row.filter(|row| row.cluster.is_none()) else { return Ok(false) };
        match app.store.queued(Some(&[row.token])).await?.pop() {
            Some(request) if !covers(caller, &request.terms) => return Ok(false),
            Some(request) if app.store.dequeue(&request).await? => return Ok(true),
            _ => tokio::task::yield_now().await,
        }
    }
}

pub(crate) async fn list_jobs(
    app: &App,
    caller: &Caller,
    request: ListFleetJobsRequest,
) -> Result<ListFleetJobsResponse, Status> {
    let paging = Paging::new("fleet", request.page_size, &request.page_token)?;
    let after = paging.after_number::<Place>()?;
    let queued = app.store.queued(None).await.map_err(status::from_store)?;
    let is_listed = |request: &Queued| Some(Place::of(request)) > after && covers(caller, &request.terms);
    let listed = queued.into_iter().zip(1..).filter(|(request, _)| is_listed(request));
    let (page, next_page_token) = paging.cut(listed, |(request, _)| Place::of(request));
    Ok(ListFleetJobsResponse { jobs: page.into_iter().map(fleet_job).collect(), next_page_token })
}

/// A request's place in the queue's order, which unlike its position stays the same while others come and go.
#[derive(PartialEq, PartialOrd)]
struct Place(Reverse<i32>, i64, String);

impl Place {
    fn of(request: &Queued) -> Self {
        Self(Reverse(request.priority), request.since.0, request.jobs.first().cloned().unwrap_or_default())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{}", self.0.0, self.1, self.2)
    }
}

impl FromStr for Place {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.splitn(3, ',');
        let mut part = || parts.next().unwrap_or_default();
        Ok(Self(Reverse(part().parse()?), part().parse()?, part().into()))
    }
}

fn fleet_job((Queued { jobs, priority, since, terms, .. }, position): (Queued, u32)) -> FleetJob {
    let clusters = Some(choice::of_terms(&terms));
    let entry = QueueEntry {
        job: jobs.into_iter().next().unwrap_or_default(),
        position,
        priority,
        queue_time: Some(convert::timestamp(since)),
        pods: terms.pods,
        reason: convert::reason(terms.reason).into(),
        message: terms.message,
        holds_room: false,
    };
    FleetJob { entry: Some(entry), clusters, caller: terms.caller }
}
