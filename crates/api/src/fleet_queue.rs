//! ListFleetJobs.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use berth_fleet::{covers, of_terms};
use berth_proto::v1::{FleetJob, ListFleetJobsRequest, ListFleetJobsResponse, QueueEntry};
use berth_runtime::Caller;
use berth_store::{Queued, Store};
use berth_wire as wire;

use crate::error::Result;
use crate::paging::Paging;

pub(crate) async fn list_jobs(
    store: &Store,
    caller: &Caller,
    request: ListFleetJobsRequest,
) -> Result<ListFleetJobsResponse> {
    let paging = Paging::new("fleet", request.page_size, &request.page_token)?;
    let after = paging.after_number::<Place>()?;
    let queued = store.queued(None).await?;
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
    let clusters = Some(of_terms(&terms));
    let entry = QueueEntry {
        job: jobs.into_iter().next().unwrap_or_default(),
        position,
        priority,
        queue_time: Some(wire::timestamp(since)),
        pods: terms.pods,
        reason: wire::reason(terms.reason).into(),
        message: terms.message,
        ..QueueEntry::default()
    };
    FleetJob { entry: Some(entry), clusters, caller: terms.caller }
}
