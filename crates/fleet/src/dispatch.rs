//! Probes clusters, and reserves in the best.

use std::sync::Arc;
use std::time::Duration;

use berth_proto::v1::ScheduleResponse;
use berth_runtime::Caller;
use berth_store::{Policy, Terms};
use futures::StreamExt;
use tokio::time::{Instant, timeout_at};

use crate::choice::Candidate;
use crate::error::{Error, Result};
use crate::fleet::{Fleet, PROBE_TIMEOUT};
use crate::limits;
use crate::offer::{Fit, Offer, Probe};
use crate::rank::{Contender, Ranking};
use crate::reserve::{Order, Reserve, ReserveCall, Reserved, Source};

/// How long a slow cluster is waited for once another is known to have room.
const PROBE_TIMEOUT_WITH_ROOM: Duration = Duration::from_secs(2);

/// In how many clusters a job of this many pods is tried at once. Each trial takes memory for all of them.
pub(crate) fn trials_at_once(pods: usize) -> usize {
    const PODS_ON_TRIAL: usize = 50_000;
    (PODS_ON_TRIAL / pods.max(1)).max(2)
}

pub(crate) async fn probe(
    fleet: &Fleet,
    caller: &Caller,
    offer: &Arc<Offer>,
    candidates: Vec<Candidate>,
    policy: Policy,
) -> Ranking {
    let call = Arc::new(Probe(offer.clone()));
    let mut contenders: Vec<_> = (candidates.iter())
        .map(|candidate| Contender {
            cluster: candidate.name.clone(),
            closed: candidate.closed,
            fit: Err(Error::ProbeTimedOut),
            filled: false,
        })
        .collect();
    // A closed cluster is asked too, because it may have the job already.
    let probes: Vec<_> = (candidates.iter().enumerate())
        .filter(|(_, candidate)| candidate.exists())
        .map(|(index, candidate)| {
            let call = call.clone();
            async move { (index, fleet.router.call_shared(&candidate.name, caller, call).await) }
        })
        .collect();
    let mut unanswered = probes.len();
    let mut probes = futures::stream::iter(probes).buffer_unordered(trials_at_once(offer.schedule().input.pods.len()));
    let latest = Instant::now() + PROBE_TIMEOUT;
    let mut deadline = latest;
    while let Ok(Some((index, fit))) = timeout_at(deadline, probes.next()).await {
        contenders[index].fit = fit;
        unanswered -= 1;
        // Only free room shortens the wait: a slow cluster may yet make an eviction needless.
        if contenders[index].has_free_room() {
            deadline = deadline.min(Instant::now() + PROBE_TIMEOUT_WITH_ROOM);
        }
    }
    Ranking { hurried: unanswered > 0 && deadline < latest, ..Ranking::new(policy, contenders) }
}

pub(crate) enum Dispatched {
    Answered(ScheduleResponse),
    /// What the ranking rests on has changed. Nothing was stored, and the caller starts again.
    Outdated,
    /// Only for an order from the fleet queue, whose refusal is on record already.
    StillWaiting(Terms),
}

pub(crate) async fn dispatch(
    fleet: &Fleet,
    caller: &Caller,
    order: Arc<Order>,
    mut ranking: Ranking,
) -> Result<Dispatched> {
    let demands = ranking.contenders.iter().filter(|it| it.is_viable()).filter_map(|it| it.fit.as_ref().ok()?.demand());
    let mut limits = limits::check(fleet, demands.flat_map(|demand| demand.limits.clone()).collect()).await?;
    limits.exceeded.take().into_iter().for_each(|why| ranking.close_for_limit(why));
    // A cluster's fit can worsen twice. More changes than that mean that room comes and goes faster than it is asked.
    for _ in 0..2 * ranking.contenders.len() + 8 {
        let Some(index) = ranking.best() else { break };
        let best = &ranking.contenders[index];
        if ranking.hurried && !best.has_free_room() {
            return Ok(Dispatched::Outdated);
        }
        let expected = best.fit.clone()?;
        let refusal = (!best.is_viable()).then(|| {
            let (reason, message) = ranking.summary(index);
            Terms { reason, message, ..order.terms.clone() }
        });
        let refusal = match refusal {
            Some(terms) if order.source == Source::FleetQueue => return Ok(Dispatched::StillWaiting(terms)),
            refusal => refusal,
        };
        let (closed, passed_over) = (best.closed.is_some(), ranking.passed_over(index));
        let limits = limits.tokens.clone();
        let request = Reserve { order: order.clone(), expected, closed, passed_over, refusal, limits, holds: false };
        let call = ReserveCall { rows: fleet.rows.clone(), request };
        let reserved = match fleet.router.call(&best.cluster, caller, call).await {
            Err(Error::Runtime(error)) if error.is_lost_claim() => Reserved::Overtaken,
            // Its queues may have changed since it was probed.
            Err(error) if error.is_objection() && !matches!(best.fit, Ok(Fit::HasJob)) => {
                ranking.contenders[index].fit = Err(error);
                continue;
            }
            reserved => reserved?,
        };
        match reserved {
            Reserved::Done(response) => return Ok(Dispatched::Answered(response)),
            Reserved::Overtaken => return Ok(Dispatched::Outdated),
            Reserved::Closed(loss) => ranking.contenders[index].closed = Some(loss),
            // The job has just ended there, so it may go to any cluster again.
            Reserved::Changed(_) if matches!(best.fit, Ok(Fit::HasJob)) => return Ok(Dispatched::Outdated),
            Reserved::Changed(fit) => {
                let best = &mut ranking.contenders[index];
                best.filled |= matches!(best.fit, Ok(Fit::Room { .. }));
                best.fit = Ok(fit);
            }
        }
    }
    Err(berth_runtime::Error::OwnerChanging.into())
}
