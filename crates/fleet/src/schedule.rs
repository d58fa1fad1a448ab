//! Schedule, when it is given several clusters.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_engine::Time;
use berth_proto::v1::{ScheduleRequest, ScheduleResponse};
use berth_runtime::requests::Digests;
use berth_runtime::{Caller, blocking};
use berth_store::{JobRow, Loss, Terms};
use berth_wire as wire;

use crate::choice::{Candidate, Choice, check_queues, covers};
use crate::dispatch::{Dispatched, dispatch, probe};
use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::offer::{Fit, Offer};
use crate::rank::{Contender, Ranking};
use crate::reserve::{Order, Source, repeat_to};
use crate::sweep::find_jobs;

/// How often a call starts again because other calls changed what it had read.
const ROUNDS: usize = 100;

pub async fn schedule(fleet: &Fleet, caller: &Caller, request: ScheduleRequest) -> Result<ScheduleResponse> {
    if !request.cluster.is_empty() {
        return Err(Error::invalid("cluster", "give this or `clusters`, not both"));
    }
    wire::check_text("request_id", &request.request_id)?;
    let given = request.clusters.clone().unwrap_or_default();
    let choice = Choice::parse(&given, caller)?;
    if given.move_if_stale {
        fleet.router.require_upgrade("clusters.move_if_stale")?;
    }
    let (request_id, is_dry_run) = (request.request_id.clone(), request.dry_run);
    let (router, footprint) = (fleet.router.clone(), caller.footprint().clone());
    let (offer, warnings, digests) = blocking(move || -> Result<_> {
        let (mut schedule, warnings) = wire::read_schedule(&request, &footprint)?;
        router.adapt_to_owners(&mut schedule.input)?;
        let digests = (!is_dry_run && !request.request_id.is_empty()).then(|| {
            Digests::of("Schedule", &request, |request| request.manifests.iter_mut().for_each(|file| file.name.clear()))
        });
        Ok((Arc::new(Offer::new(schedule)?), warnings, digests))
    })
    .await??;
    let source = if is_dry_run { Source::DryRun } else { Source::Call(digests.map(|it| it.whole)) };
    let digest_without_file_names = digests.map(|it| it.without_file_names);
    let terms = Terms {
        caller: caller.name().into(),
        confined_to: caller.clusters(),
        queues: caller.queues().cloned(),
        request_id,
        names: given.names,
        selector: given.selector,
        policy: choice.policy,
        pods: offer.schedule().input.pods.len() as u32,
        move_if_stale: given.move_if_stale,
        array: offer.array().map(|array| array.to_string()).unwrap_or_default(),
        ..Terms::default()
    };

    for _ in 0..ROUNDS {
        let first = async {
            let Some(digests) = digests else { return Ok(None) };
            fleet.requests.lookup(&terms.request_id, digests).await
        };
        let reads = async { tokio::try_join!(first, fleet.rows.clusters(), fleet.rows.jobs(&offer.jobs)) };
        let (first, clusters, (tokens, found)) = fleet.database.while_connected(reads).await?;
        if let Some(first) = first {
            return repeat_to(caller, first);
        }
        let since = waiting_since(fleet, caller, &offer, &found).await?;
        let candidates = choice.some_candidates(&clusters, caller)?;
        let ranking = match current_cluster(fleet, caller, &found).await? {
            Some(cluster) => ranking_of_one(cluster, &candidates, &choice),
            None => probe(fleet, caller, &offer, candidates, choice.policy).await,
        };
        refuse_split(ranking.contenders.iter().filter(|it| matches!(it.fit, Ok(Fit::HasJob))).map(|it| &it.cluster))?;
        if offer.queues && since.is_none() && !ranking.contenders.iter().any(Contender::is_viable) {
            fleet.queue_limit.admit(&fleet.database.store).await?;
        }
        let order = Order {
            offer: offer.clone(),
            tokens,
            terms: terms.clone(),
            since,
            source,
            digest_without_file_names,
            warnings: warnings.clone(),
        };
        if let Dispatched::Answered(response) = dispatch(fleet, caller, Arc::new(order), ranking).await? {
            return Ok(response);
        }
    }
    Err(Error::Contended(offer.jobs[0].to_string()))
}

/// The cluster that still has some of the jobs. If one that they went to cannot say, they must go nowhere else.
async fn current_cluster(fleet: &Fleet, caller: &Caller, rows: &[JobRow]) -> Result<Option<String>> {
    let mut clusters = Vec::new();
    for cluster in rows.iter().filter_map(|row| row.cluster.as_ref()).collect::<BTreeSet<_>>() {
        // Its own error could name it.
        let hide = |error| {
            if caller.may(cluster) { error } else { Error::HiddenClusterSilent { caller: caller.name().into() } }
        };
        let Some(job) = find_jobs(fleet, cluster, rows).await.map_err(hide)?.pop() else { continue };
        if !caller.may(cluster) {
            let problem = format!("{job} is in a cluster to which {} has no access", caller.name());
            return Err(Error::JobIsElsewhere(problem));
        }
        clusters.push(cluster);
    }
    refuse_split(clusters.iter().copied())?;
    Ok(clusters.pop().cloned())
}

fn ranking_of_one(cluster: String, candidates: &[Candidate], choice: &Choice) -> Ranking {
    let chosen = candidates.iter().find(|candidate| candidate.name == cluster);
    // One that was not chosen may answer for the job, like a cordoned one, but gets no more of it.
    let closed = chosen.map_or(Some(Loss::Outranked), |candidate| candidate.closed);
    let contenders = vec![Contender { cluster, closed, fit: Ok(Fit::HasJob), filled: false }];
    Ranking::new(choice.policy, contenders)
}

fn refuse_split<'a>(mut clusters: impl Iterator<Item = &'a String>) -> Result<()> {
    let (Some(one), Some(other)) = (clusters.next(), clusters.next()) else { return Ok(()) };
    let problem = format!("a request goes to one cluster, and both {one} and {other} have pods of this one");
    Err(Error::JobIsElsewhere(problem))
}

/// The age of the oldest queued request that the offer would replace. It may not replace part of one.
async fn waiting_since(fleet: &Fleet, caller: &Caller, offer: &Offer, rows: &[JobRow]) -> Result<Option<Time>> {
    let tokens: Vec<_> = rows.iter().map(|row| row.token).collect();
    if tokens.is_empty() {
        return Ok(None);
    }
    let replaced = fleet.database.store.queued(&tokens).await?;
    let offered: BTreeSet<_> = offer.jobs.iter().map(ToString::to_string).collect();
    for request in &replaced {
        if !covers(caller, &request.terms) {
            let problem = format!("a job of this name waits for clusters to which {} has no access", caller.name());
            return Err(Error::JobIsQueued(problem));
        }
        check_queues(caller, request)?;
        if let Some(left_out) = request.jobs.iter().find(|job| !offered.contains(*job)) {
            let problem = format!("part of this request waits in the fleet queue with {left_out}; cancel that first");
            return Err(Error::JobIsQueued(problem));
        }
    }
    Ok(replaced.iter().map(|request| request.since).min())
}
