//! Probes clusters, and reserves in the best.

use std::sync::Arc;
use std::time::Duration;

use berth_proto::v1::ScheduleResponse;
use berth_store::{Policy, Terms};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};
use tonic::{Code, Status};

use super::choice::Candidate;
use super::offer::{Fit, Offer, Probe};
use super::rank::{Contender, Ranking};
use super::reserve::{Order, Reserve, Reserved, Source};
use crate::access::Caller;
use crate::app::App;
use crate::status;

/// How long a slow cluster is waited for once another is known to have room.
const PATIENCE_WITH_ROOM: Duration = Duration::from_secs(2);
/// Long enough for a cluster to change hands.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);

pub(super) async fn probe(
    app: &Arc<App>,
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
            fit: Err(Status::unavailable("the cluster did not answer in time")),
            filled: false,
        })
        .collect();
    // A closed cluster is asked too, because it may have the job already.
    let mut probes: FuturesUnordered<_> = (candidates.iter().enumerate())
        .filter(|(_, candidate)| candidate.exists())
        .map(|(index, candidate)| {
            let call = call.clone();
            async move { (index, app.call_shared(&candidate.name, caller, call).await) }
        })
        .collect();
    let latest = Instant::now() + PATIENCE;
    let mut deadline = latest;
    while let Ok(Some((index, fit))) = timeout_at(deadline, probes.next()).await {
        contenders[index].fit = fit;
        // Nobody is evicted for want of waiting.
        if contenders[index].has_free_room() {
            deadline = deadline.min(Instant::now() + PATIENCE_WITH_ROOM);
        }
    }
    Ranking { policy, contenders, hurried: !probes.is_empty() && deadline < latest }
}

pub(super) enum Dispatched {
    Answered(ScheduleResponse),
    /// What the ranking rests on no longer holds. Nothing was stored, and the caller starts again.
    Outdated,
    /// Only for an order from the fleet queue, whose refusal is on record already.
    StillWaiting(Terms),
}

pub(super) async fn dispatch(
    app: &Arc<App>,
    caller: &Caller,
    order: Arc<Order>,
    mut ranking: Ranking,
) -> Result<Dispatched, Status> {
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
        let call = Reserve { order: order.clone(), expected, closed, passed_over, refusal };
        let reserved = match app.call(&best.cluster, caller, call).await {
            Err(lost_claim) if lost_claim.code() == Code::Aborted => Reserved::Overtaken,
            reserved => reserved?,
        };
        match reserved {
            Reserved::Done(response) => return Ok(Dispatched::Answered(response)),
            Reserved::Overtaken => return Ok(Dispatched::Outdated),
            Reserved::Closed(loss) => ranking.contenders[index].closed = Some(loss),
            // The job has just ended there, so every cluster is in the running again.
            Reserved::Changed(_) if matches!(best.fit, Ok(Fit::Holds)) => return Ok(Dispatched::Outdated),
            Reserved::Changed(fit) => {
                let best = &mut ranking.contenders[index];
                best.filled |= matches!(best.fit, Ok(Fit::Room { .. }));
                best.fit = Ok(fit);
            }
        }
    }
    Err(status::not_done())
}
