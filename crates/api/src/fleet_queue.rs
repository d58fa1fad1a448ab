//! ListFleetJobs and GetFleetJob.

use std::fmt;
use std::str::FromStr;

use berth_engine::Time;
use berth_fleet::{Fleet, covers, of_terms};
use berth_proto::v1::{
    FleetJob, GetFleetJobRequest, GetFleetJobResponse, ListFleetJobsRequest, ListFleetJobsResponse, QueueEntry,
};
use berth_runtime::Caller;
use berth_store::{QueuePlace, Queued, Store};
use berth_wire as wire;

use crate::error::{Error, Result};
use crate::limits::counted;
use crate::paging::Paging;

/// A caller who sees few of the requests makes few queries even for a short page.
const FEWEST_ROWS: usize = 256;

pub(crate) async fn list_jobs(
    store: &Store,
    fleet: &Fleet,
    caller: &Caller,
    request: ListFleetJobsRequest,
) -> Result<ListFleetJobsResponse> {
    let paging = Paging::new("fleet", request.page_size, &request.page_token)?;
    let mut place = paging.after_number()?.map_or(QueuePlace::START, |PageKey(place)| place);
    let mut position = store.queue_length_through(&place).await? as u32;
    let mut listed = Vec::new();
    while listed.len() < paging.wanted() {
        let requests = store.queued_after(&place, paging.wanted().max(FEWEST_ROWS)).await?;
        let Some(last) = requests.last() else { break };
        place = last.place();
        for request in requests {
            position += 1;
            listed.extend(covers(caller, &request.terms).then_some((request, position)));
        }
    }
    let tokens: Vec<_> = listed.iter().map(|(request, _)| request.token).collect();
    let (mut jobs, next_page_token) = paging.cut(listed, |(request, _)| PageKey(request.place()), fleet_job);
    if request.with_estimates {
        let estimates = berth_fleet::estimate_queued(fleet, tokens[..jobs.len()].to_vec()).await;
        jobs.iter_mut().flat_map(|job| &mut job.entry).zip(estimates).for_each(|(entry, it)| entry.estimate = Some(it));
    }
    counted(ListFleetJobsResponse { jobs, next_page_token }, caller.footprint())
}

pub(crate) async fn get_job(
    store: &Store,
    fleet: &Fleet,
    caller: &Caller,
    request: GetFleetJobRequest,
) -> Result<GetFleetJobResponse> {
    let job = wire::parse_job("job", &request.job)?.to_string();
    let Some(queued) = find_job(store, caller, &job).await? else { return Err(Error::not_found("fleet job", job)) };
    let (token, position) = (queued.token, store.queue_length_through(&queued.place()).await? as u32);
    let (mut job, verdicts) = (fleet_job((queued, position)), berth_fleet::diagnose_queued(fleet, token).await?);
    if let Some(entry) = job.entry.as_mut().filter(|_| request.with_estimate) {
        entry.estimate = berth_fleet::estimate_queued(fleet, vec![token]).await.pop();
    }
    counted(GetFleetJobResponse { job: Some(job), verdicts }, caller.footprint())
}

/// `None` unless it waits, and the caller may see it.
pub(crate) async fn find_job(store: &Store, caller: &Caller, job: &str) -> Result<Option<Queued>> {
    let tokens: Vec<_> = store.job_rows(&[job]).await?.into_iter().map(|row| row.token).collect();
    Ok(store.queued(&tokens).await?.pop().filter(|request| covers(caller, &request.terms)))
}

struct PageKey(QueuePlace);

impl fmt::Display for PageKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{}", self.0.priority, self.0.since.0, self.0.job)
    }
}

impl FromStr for PageKey {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let mut parts = text.splitn(3, ',');
        let mut part = || parts.next().unwrap_or_default();
        let (priority, since, job) = (part().parse().map_err(drop)?, part().parse().map_err(drop)?, part());
        wire::parse_job("page_token", job).map_err(drop)?;
        Ok(Self(QueuePlace { priority, since: Time(since), job: job.into() }))
    }
}

fn fleet_job((Queued { jobs, priority, since, terms, cluster, .. }, position): (Queued, u32)) -> FleetJob {
    let clusters = Some(of_terms(&terms));
    let entry = QueueEntry {
        job: jobs.into_iter().next().unwrap_or_default(),
        position,
        priority,
        queue_time: Some(wire::timestamp(since)),
        pods: terms.pods,
        reason: wire::reason(terms.reason).into(),
        message: terms.message,
        holds_room: cluster.is_some(),
        queue: terms.queue,
        estimate: None,
    };
    FleetJob { entry: Some(entry), clusters, caller: terms.caller, held_in: cluster.unwrap_or_default() }
}
