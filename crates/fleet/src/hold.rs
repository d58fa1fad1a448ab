//! Has room held for a request that has waited long.
//!
//! Its jobs join the backlog of the cluster where they can start soonest, and so get what any job there gets: a place in
//! the order, a hold and backfill behind it. The request stays in the fleet queue, and is recalled if another cluster has
//! room first.

use std::sync::Arc;

use berth_engine::IfUnplaced;
use berth_proto::v1::EstimateKind;
use berth_runtime::{Caller, wall_clock};

use crate::error::Result;
use crate::fleet::Fleet;
use crate::limits;
use crate::offer::{Fit, waiting_since};
use crate::rank::{Contender, Ranking};
use crate::reserve::{Order, Reserve, ReserveCall, Reserved};
use crate::start::{FleetLimits, soonest_first};

/// How long from now until one of the clusters that refused the order would hold room for it.
pub(crate) fn due_in(order: &Order, ranking: &Ranking) -> Option<std::time::Duration> {
    // In a backlog, the jobs of one request would start one by one.
    if order.offer.jobs.len() > 1 && order.offer.array().is_none() {
        return None;
    }
    let shortest = ranking.contenders.iter().filter_map(hold_after).min()?;
    Some(shortest.saturating_sub(wall_clock().since(order.since?)))
}

fn hold_after(contender: &Contender) -> Option<std::time::Duration> {
    match contender {
        Contender { fit: Ok(Fit::NoRoom { hold_after, .. }), closed: None, .. } => *hold_after,
        _ => None,
    }
}

/// Returns whether a cluster has taken the order. `is_open` says which clusters may.
pub(crate) async fn hold(
    fleet: &Fleet,
    caller: &Caller,
    order: &Arc<Order>,
    ranking: &Ranking,
    is_open: impl Fn(&str) -> bool,
) -> Result<bool> {
    let waited = wall_clock().since(order.since.unwrap_or_default());
    let is_due = |it: &&Contender| hold_after(it).is_some_and(|after| after <= waited) && is_open(&it.cluster);
    let clusters: Vec<_> = ranking.contenders.iter().filter(is_due).map(|it| it.cluster.clone()).collect();
    let schedule = waiting_since(order.offer.with(IfUnplaced::Queue), order.since);
    // The limit is checked below, for the one cluster that is chosen.
    let estimates = soonest_first(fleet, caller, clusters, schedule, FleetLimits::DoNotApply).await;
    let soonest = estimates.first().filter(|estimate| estimate.kind() != EstimateKind::Blocked);
    let Some(index) = soonest.and_then(|it| ranking.contenders.iter().position(|other| other.cluster == it.cluster))
    else {
        return Ok(false);
    };

    let (cluster, expected) = (&ranking.contenders[index].cluster, ranking.contenders[index].fit.clone()?);
    let limits =
        limits::check(fleet, expected.demand().map(|demand| demand.limits.clone()).unwrap_or_default()).await?;
    if limits.exceeded.is_some() {
        return Ok(false);
    }
    let (reason, message) = ranking.summary(index);
    let request = Reserve {
        order: order.clone(),
        expected,
        closed: false,
        passed_over: ranking.passed_over(index),
        refusal: Some(berth_store::Terms { reason, message, ..order.terms.clone() }),
        limits: limits.tokens.clone(),
        holds: true,
    };
    let reserved = fleet.router.call(cluster, caller, ReserveCall { rows: fleet.rows.clone(), request }).await?;
    Ok(matches!(reserved, Reserved::Done(_)))
}
