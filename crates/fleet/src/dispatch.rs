//! Probes clusters, and reserves in the best.

use std::sync::Arc;
use std::time::Duration;

use berth_proto::v1::ScheduleResponse;
use berth_runtime::Caller;
use berth_store::{Policy, Terms};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};

use crate::choice::Candidate;
use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::offer::{Fit, Offer, Probe};
use crate::rank::{Contender, Ranking};
use crate::reserve::{Order, Reserve, ReserveCall, Reserved, Source};

/// How long a slow cluster is waited for once another is known to have room.
const PROBE_TIMEOUT_WITH_ROOM: Duration = Duration::from_secs(2);
/// Long enough for a cluster to get a new owner.
pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(15);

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
    let mut probes: FuturesUnordered<_> = (candidates.iter().enumerate())
        .filter(|(_, candidate)| candidate.exists())
        .map(|(index, candidate)| {
            let call = call.clone();
            async move { (index, fleet.router.call_shared(&candidate.name, caller, call).await) }
        })
        .collect();
    let latest = Instant::now() + PROBE_TIMEOUT;
    let mut deadline = latest;
    while let Ok(Some((index, fit))) = timeout_at(deadline, probes.next()).await {
        contenders[index].fit = fit;
        // Only free room shortens the wait: a slow cluster may yet make an eviction needless.
        if contenders[index].has_free_room() {
            deadline = deadline.min(Instant::now() + PROBE_TIMEOUT_WITH_ROOM);
        }
    }
    Ranking { policy, contenders, hurried: !probes.is_empty() && deadline < latest }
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
        let request = Reserve { order: order.clone(), expected, closed, passed_over, refusal };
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
