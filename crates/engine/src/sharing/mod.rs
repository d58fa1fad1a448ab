//! The sharing policy: what a job is owed, what limits it, which holds bind it, and where it stands in line.
//!
//! Everything here is a question about the model, and changes nothing.

mod entitlement;
mod holds;
mod limits;
mod moves;
pub(crate) mod reservations;
mod shares;

pub(crate) use entitlement::{Class, Demand, Entitlement, could_be_owed, senior_in};
pub(crate) use holds::{BindingHold, Holders, binding_holds, hold_due, holds_to_avoid, runs_below_minimum};
pub(crate) use limits::{Breach, Limits, NodeKinds, headroom};
pub(crate) use moves::{controller_of, runs_as_owed};
pub(crate) use shares::{Borrowings, above_share, describe_use, divide, levels};

use crate::model::{Model, PodId, QueueId, ROOT};
use crate::{Config, Point, PreemptionPolicy};

/// Whether the pod's profile, class and caller all let it evict.
pub(crate) fn may_preempt(model: &Model, config: &Config, pod: PodId) -> bool {
    let record = &model.pods[pod].record;
    let is_enabled = config.profile(&record.pod.spec.scheduler_name).is_some_and(|profile| {
        ["DefaultPreemption", "CapacityScheduling"].iter().any(|plugin| profile.runs(Point::PostFilter, plugin))
    });
    let placed = || Some(record.state.assignment()?.submission?.forbid_preemption);
    let is_forbidden = record.state.waiting().map(|it| it.forbid_preemption).or_else(placed).unwrap_or(false);
    let of_group = record.pod.group().and_then(|key| model.catalog.group(&key)?.preemption_policy);
    let policies = [Some(model.catalog.preemption_policy(&record.pod.spec)), of_group];
    is_enabled && !is_forbidden && !policies.contains(&Some(PreemptionPolicy::Never))
}

/// Whether a pod of lower priority is within this one's reach, which is its own queue and work in no queue.
pub(crate) fn outranks_any(model: &Model, pod: PodId) -> bool {
    let pod = &model.pods[pod];
    outranks_within(model, pod.membership.queue, pod.record.priority)
}

/// As [`outranks_any`], for any pod of this queue and priority.
pub(crate) fn outranks_within(model: &Model, queue: QueueId, priority: i32) -> bool {
    let lowest = [queue, ROOT].map(|queue| model.tree[queue].lowest_priority());
    lowest.into_iter().flatten().any(|lowest| lowest < priority)
}
