//! Estimates of when jobs start.

use berth_forecast::{Basis, Estimate, Start};
use berth_proto::v1::{self, EstimateKind};

use crate::values::timestamp;

/// `None` stands for a job that no forecast has reached.
pub fn start_estimate(cluster: &str, estimate: Option<&Estimate>) -> v1::StartEstimate {
    let (kind, start) = match estimate.map(|estimate| estimate.start) {
        Some(Start::At(time, Basis::Declared)) => (EstimateKind::Declared, Some(time)),
        Some(Start::At(time, Basis::History)) => (EstimateKind::History, Some(time)),
        Some(Start::AfterUnknownEnd) => (EstimateKind::UnknownEnd, None),
        Some(Start::Blocked) => (EstimateKind::Blocked, None),
        Some(Start::NotReached) | None => (EstimateKind::Unavailable, None),
    };
    v1::StartEstimate {
        kind: kind.into(),
        start_time: start.map(timestamp),
        waits_for: estimate.iter().flat_map(|estimate| &estimate.waits_for).map(ToString::to_string).collect(),
        cluster: cluster.into(),
    }
}

/// Orders estimates: those with a time by that, and then the others by how likely a start is.
pub fn lateness(estimate: &v1::StartEstimate) -> impl Ord + use<> {
    (estimate.start_time.map_or((i64::MAX, 0), |time| (time.seconds, time.nanos)), estimate.kind)
}

/// What an estimate rests on, or why there is none.
pub fn estimate_basis(estimate: &v1::StartEstimate) -> &'static str {
    match estimate.kind() {
        EstimateKind::Declared => "by declared run times",
        EstimateKind::History => "by how long like jobs took",
        EstimateKind::UnknownEnd => "a job in the way declares no run time, and no like job has ended",
        EstimateKind::Blocked => "it would wait even if every other job ended",
        _ => "the job is new, withheld or past a fleet limit, or the cluster is cordoned, stale, silent or too large",
    }
}
