//! Estimates when a request would start in each of its clusters.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::{Pod, Schedule};
use berth_proto::v1::{self, EstimateKind, StartEstimate};
use berth_runtime::{Caller, ClusterCall, OwnedCluster, blocking};
use berth_store::{Queued, Standing, Token};
use berth_wire as wire;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::choice::{self, Choice};
use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::limits::{self, Demand, Limit};
use crate::offer::waiting_since;
use crate::payload::json_payload;

/// How long a page of the fleet queue waits for estimates.
const PAGE_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FleetLimits {
    Apply,
    DoNotApply,
}

/// For a dry run. A cluster that objects to the request, as when it lacks its queue, is left out.
pub async fn estimate_request(
    fleet: &Fleet,
    caller: &Caller,
    request: v1::ScheduleRequest,
) -> Result<Vec<StartEstimate>> {
    let (clusters, limits) = match &request.clusters {
        Some(given) => (existing(fleet, caller, given).await?, FleetLimits::Apply),
        None => (vec![wire::cluster_name(&request.cluster)?.to_owned()], FleetLimits::DoNotApply),
    };
    let footprint = caller.footprint().clone();
    let (schedule, _) = blocking(move || wire::read_schedule(&request, &footprint)).await??;
    Ok(soonest_first(fleet, caller, clusters, schedule, limits).await)
}

/// The soonest start of each request of the fleet queue, as if none of the others waited there.
pub async fn estimate_queued(fleet: &Fleet, tokens: Vec<Token>) -> Vec<StartEstimate> {
    let (deadline, mut estimates) = (Instant::now() + PAGE_TIME, Vec::new());
    for token in tokens {
        let soonest = match Instant::now() < deadline {
            true => timeout_at(deadline, soonest_of(fleet, token)).await.ok().and_then(Result::ok).flatten(),
            false => None,
        };
        estimates.push(soonest.unwrap_or_else(|| wire::start_estimate("", None)));
    }
    estimates
}

async fn soonest_of(fleet: &Fleet, token: Token) -> Result<Option<StartEstimate>> {
    let stored = fleet.database.store.queued_schedule(token).await?;
    let waiting = stored.filter(|(queued, _)| queued.standing != Standing::Suspended);
    let Some((Queued { terms, since, cluster, .. }, schedule)) = waiting else { return Ok(None) };
    let caller = choice::caller_of(&terms);
    let clusters = existing(fleet, &caller, &choice::of_terms(&terms)).await?;
    let schedule = waiting_since(schedule, Some(since));
    // One that a cluster holds room for has been counted already.
    let limits = if cluster.is_some() { FleetLimits::DoNotApply } else { FleetLimits::Apply };
    Ok(soonest_first(fleet, &caller, clusters, schedule, limits).await.into_iter().next())
}

async fn existing(fleet: &Fleet, caller: &Caller, given: &v1::ClusterChoice) -> Result<Vec<String>> {
    let candidates = Choice::parse(given, caller)?.candidates(&fleet.rows.clusters().await?, caller);
    Ok(candidates.into_iter().filter(|candidate| candidate.exists()).map(|candidate| candidate.name).collect())
}

/// Clusters that tie stay in their order.
pub(crate) async fn soonest_first(
    fleet: &Fleet,
    caller: &Caller,
    clusters: Vec<String>,
    schedule: Schedule,
    fleet_limits: FleetLimits,
) -> Vec<StartEstimate> {
    let mut estimates = Vec::new();
    // Clusters mostly have the same limits, and each check asks all of them.
    let mut checked = (Vec::new(), None);
    for (cluster, answer) in fleet.ask_each(clusters, caller, ForecastRequest(schedule)).await {
        match answer {
            Err(error) if error.is_objection() => {}
            Err(_) => estimates.push(wire::start_estimate(&cluster, None)),
            Ok(Forecasted { estimate, limits }) => {
                if fleet_limits == FleetLimits::Apply && limits != checked.0 {
                    checked = (limits.clone(), kept_by(fleet, limits).await);
                }
                let kind = checked.1.filter(|_| estimate.kind() != EstimateKind::Blocked);
                estimates.push(kind.map_or(estimate, |kind| StartEstimate {
                    cluster,
                    kind: kind.into(),
                    ..Default::default()
                }));
            }
        }
    }
    estimates.sort_by_key(wire::lateness);
    estimates
}

/// What can be said of a job that a limit across clusters keeps waiting. A forecast sees only one cluster's ends.
async fn kept_by(fleet: &Fleet, limits: Vec<Limit>) -> Option<EstimateKind> {
    if limits.iter().any(Limit::is_below_job) {
        return Some(EstimateKind::Blocked);
    }
    let is_exceeded = limits::check(fleet, limits).await.map_or(true, |checked| checked.exceeded.is_some());
    is_exceeded.then_some(EstimateKind::Unavailable)
}

/// Gives the estimate of the request's last job.
#[derive(Serialize, Deserialize)]
pub(crate) struct ForecastRequest(#[serde(with = "berth_store::format")] Schedule);

#[derive(Serialize, Deserialize)]
pub(crate) struct Forecasted {
    estimate: StartEstimate,
    limits: Vec<Limit>,
}

json_payload!(ForecastRequest, Forecasted);

impl ClusterCall for ForecastRequest {
    type Request = Self;
    type Reply = Forecasted;
    type Error = Error;
    const NAME: &str = "ForecastRequest";

    fn request(&self) -> &Self {
        self
    }

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Forecasted> {
        let estimates = owned.forecast_request(self.0.clone()).await?;
        let each = estimates.values().map(|estimate| wire::start_estimate(&owned.name, Some(estimate)));
        let estimate = each.max_by_key(wire::lateness).unwrap_or_else(|| wire::start_estimate(&owned.name, None));
        let Demand { limits, .. } = owned.run(move |cx| Demand::of(cx, &self.0.input)).await?;
        Ok(Forecasted { estimate, limits })
    }

    fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.0.input.pods.iter()
    }

    fn is_repeatable(&self) -> bool {
        true
    }
}
