//! Schedule, when it is given several clusters.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_engine::Time;
use berth_proto::v1::{ScheduleRequest, ScheduleResponse};
use berth_store::{JobRow, Loss, Terms};
use tonic::Status;

use super::choice::{Candidate, Choice, covers};
use super::dispatch::{Dispatched, dispatch, probe};
use super::offer::{Fit, Offer};
use super::rank::{Contender, Ranking};
use super::reserve::{Order, Source};
use super::sweep::find_held;
use crate::access::Caller;
use crate::app::{App, blocking};
use crate::status::{self, invalid, precondition};
use crate::{convert, limits, requests};

/// The most requests that may wait in the fleet queue.
const QUEUE_LIMIT: usize = 10_000;
/// How often a call starts again because other calls changed what it had read.
const ROUNDS: usize = 100;

pub(crate) async fn schedule(
    app: &Arc<App>,
    caller: &Caller,
    request: ScheduleRequest,
) -> Result<ScheduleResponse, Status> {
    if !request.cluster.is_empty() {
        return Err(invalid("cluster", "give this or `clusters`, not both"));
    }
    limits::check_text("request_id", &request.request_id)?;
    let given = request.clusters.clone().unwrap_or_default();
    let choice = Choice::parse(&given, caller)?;
    let (request_id, is_dry_run) = (request.request_id.clone(), request.dry_run);
    let (offer, warnings, digest) = blocking(move || -> Result<_, Status> {
        let (schedule, warnings) = convert::read_schedule(&request)?;
        let digest = (!is_dry_run && !request.request_id.is_empty()).then(|| requests::digest("Schedule", &request));
        Ok((Arc::new(Offer::new(schedule)?), warnings, digest))
    })
    .await??;
    let source = if is_dry_run { Source::DryRun } else { Source::Call(digest) };
    let terms = Terms {
        caller: caller.name().into(),
        confined_to: caller.clusters(),
        request_id,
        names: given.names,
        selector: given.selector,
        policy: choice.policy,
        pods: offer.schedule().input.pods.len() as u32,
        ..Terms::default()
    };

    for _ in 0..ROUNDS {
        let first = async {
            let Some(digest) = digest else { return Ok(None) };
            app.requests.lookup(&terms.request_id, digest).await
        };
        let reads = async { tokio::try_join!(first, app.fleet.clusters(), app.fleet.jobs(&offer.jobs)) };
        let (first, clusters, (tokens, found)) = app.while_connected(reads).await?;
        if let Some(first) = first {
            return repeat_to(caller, first);
        }
        let since = waiting_since(app, caller, &offer, &found).await?;
        let candidates = choice.some_candidates(&clusters, caller)?;
        let ranking = match holder(app, caller, &found).await? {
            Some(cluster) => of_holder(cluster, &candidates, &choice),
            None => probe(app, caller, &offer, candidates, choice.policy).await,
        };
        refuse_split(ranking.contenders.iter().filter(|it| matches!(it.fit, Ok(Fit::Holds))).map(|it| &it.cluster))?;
        if offer.queues && since.is_none() && !ranking.contenders.iter().any(Contender::is_viable) {
            check_queue_length(app).await?;
        }
        let order =
            Order { offer: offer.clone(), tokens, terms: terms.clone(), since, source, warnings: warnings.clone() };
        if let Dispatched::Answered(response) = dispatch(app, caller, Arc::new(order), ranking).await? {
            return Ok(response);
        }
    }
    Err(Status::aborted(format!("other calls kept getting in the way of {}; nothing was stored", offer.jobs[0])))
}

/// The cluster that still has some of the jobs. If one that they went to cannot say, they must go nowhere else.
async fn holder(app: &Arc<App>, caller: &Caller, rows: &[JobRow]) -> Result<Option<String>, Status> {
    let mut holders = Vec::new();
    for cluster in rows.iter().filter_map(|row| row.cluster.as_ref()).collect::<BTreeSet<_>>() {
        let Some(job) = find_held(app, cluster, rows).await?.pop() else { continue };
        if !caller.may(cluster) {
            let problem = format!("{job} is in a cluster to which {} has no access", caller.name());
            return Err(precondition("JOB_IS_ELSEWHERE", problem));
        }
        holders.push(cluster);
    }
    refuse_split(holders.iter().copied())?;
    Ok(holders.pop().cloned())
}

fn of_holder(cluster: String, candidates: &[Candidate], choice: &Choice) -> Ranking {
    let chosen = candidates.iter().find(|candidate| candidate.name == cluster);
    // One that was not chosen may answer for the job, like a cordoned one, but gets no more of it.
    let closed = chosen.map_or(Some(Loss::Outranked), |candidate| candidate.closed);
    let contenders = vec![Contender { cluster, closed, fit: Ok(Fit::Holds), filled: false }];
    Ranking { policy: choice.policy, contenders, hurried: false }
}

fn refuse_split<'a>(mut holders: impl Iterator<Item = &'a String>) -> Result<(), Status> {
    let (Some(one), Some(other)) = (holders.next(), holders.next()) else { return Ok(()) };
    let problem = format!("a request goes to one cluster, and both {one} and {other} have pods of this one");
    Err(precondition("JOB_IS_ELSEWHERE", problem))
}

/// The age of the oldest queued request that the offer would replace. It may not replace part of one.
async fn waiting_since(app: &App, caller: &Caller, offer: &Offer, rows: &[JobRow]) -> Result<Option<Time>, Status> {
    let tokens: Vec<_> = rows.iter().filter(|row| row.cluster.is_none()).map(|row| row.token).collect();
    if tokens.is_empty() {
        return Ok(None);
    }
    let replaced = app.store.queued(Some(&tokens)).await.map_err(status::from_store)?;
    let offered: BTreeSet<_> = offer.jobs.iter().map(ToString::to_string).collect();
    for request in &replaced {
        if !covers(caller, &request.terms) {
            let problem = format!("a job of this name waits for clusters to which {} has no access", caller.name());
            return Err(precondition("JOB_IS_QUEUED", problem));
        }
        if let Some(left_out) = request.jobs.iter().find(|job| !offered.contains(*job)) {
            let problem = format!("part of this request waits in the fleet queue with {left_out}; cancel that first");
            return Err(precondition("JOB_IS_QUEUED", problem));
        }
    }
    Ok(replaced.iter().map(|request| request.since).min())
}

async fn check_queue_length(app: &App) -> Result<(), Status> {
    if app.store.queue_tokens().await.map_err(status::from_store)?.len() < QUEUE_LIMIT {
        return Ok(());
    }
    Err(Status::resource_exhausted(format!("the fleet queue is full: at most {QUEUE_LIMIT} requests may wait")))
}

/// Request ids are global, so the first reply may be of a caller with other clusters.
pub(super) fn repeat_to(caller: &Caller, first: ScheduleResponse) -> Result<ScheduleResponse, Status> {
    let named = first.other_clusters.iter().map(|verdict| &verdict.cluster).chain([&first.cluster]);
    if named.filter(|cluster| !cluster.is_empty()).all(|cluster| caller.may(cluster)) {
        return Ok(first);
    }
    Err(Status::permission_denied(format!("request_id: it was used on clusters that {} cannot see", caller.name())))
}
