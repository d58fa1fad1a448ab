use berth_engine::{GroupPhase, Outcome, PodState, Reason};
use berth_proto::v1;

use crate::invalid::Invalid;

pub fn outcome(outcome: Outcome) -> v1::Outcome {
    match outcome {
        Outcome::Placed => v1::Outcome::Placed,
        Outcome::Nominated => v1::Outcome::Nominated,
        Outcome::Unschedulable => v1::Outcome::Unschedulable,
        Outcome::Evicted => v1::Outcome::Evicted,
        Outcome::Released => v1::Outcome::Released,
        Outcome::Expired => v1::Outcome::Expired,
        Outcome::PhaseChanged => v1::Outcome::PhaseChanged,
        Outcome::RoomHeld => v1::Outcome::RoomHeld,
        Outcome::Cancelled => v1::Outcome::Cancelled,
        Outcome::Suspended => v1::Outcome::Suspended,
        Outcome::Resumed => v1::Outcome::Resumed,
        Outcome::Reprioritised => v1::Outcome::Reprioritised,
    }
}

/// Each outcome once, however often it is given.
pub fn parse_outcomes(field: &str, numbers: &[i32]) -> Result<Vec<Outcome>, Invalid> {
    let mut outcomes = Vec::new();
    for &number in numbers {
        let outcome = match v1::Outcome::try_from(number).unwrap_or_default() {
            v1::Outcome::Placed => Outcome::Placed,
            v1::Outcome::Nominated => Outcome::Nominated,
            v1::Outcome::Unschedulable => Outcome::Unschedulable,
            v1::Outcome::Evicted => Outcome::Evicted,
            v1::Outcome::Released => Outcome::Released,
            v1::Outcome::Expired => Outcome::Expired,
            v1::Outcome::PhaseChanged => Outcome::PhaseChanged,
            v1::Outcome::RoomHeld => Outcome::RoomHeld,
            v1::Outcome::Cancelled => Outcome::Cancelled,
            v1::Outcome::Suspended => Outcome::Suspended,
            v1::Outcome::Resumed => Outcome::Resumed,
            v1::Outcome::Reprioritised => Outcome::Reprioritised,
            _ => return Err(Invalid::new(field, format!("{number} is not an outcome"))),
        };
        if !outcomes.contains(&outcome) {
            outcomes.push(outcome);
        }
    }
    Ok(outcomes)
}

pub fn reason(reason: Reason) -> v1::Reason {
    match reason {
        Reason::None => v1::Reason::Unspecified,
        Reason::NoFit => v1::Reason::NoFit,
        Reason::Gated => v1::Reason::Gated,
        Reason::Unsupported => v1::Reason::Unsupported,
        Reason::MissingReference => v1::Reason::MissingReference,
        Reason::NotPending => v1::Reason::NotPending,
        Reason::GroupMissing => v1::Reason::GroupMissing,
        Reason::GroupIncomplete => v1::Reason::GroupIncomplete,
        Reason::MinResources => v1::Reason::MinResources,
        Reason::GangCannotFit => v1::Reason::GangCannotFit,
        Reason::SearchGaveUp => v1::Reason::SearchGaveUp,
        Reason::Quota => v1::Reason::Quota,
        Reason::Withdrawn => v1::Reason::Withdrawn,
        Reason::Preemption => v1::Reason::Preemption,
        Reason::Reclaim => v1::Reason::Reclaim,
        Reason::VictimsGone => v1::Reason::VictimsGone,
        Reason::Backfill => v1::Reason::Backfill,
        Reason::Finished => v1::Reason::Finished,
        Reason::Removed => v1::Reason::Removed,
        Reason::Requested => v1::Reason::Requested,
        Reason::Replaced => v1::Reason::Replaced,
        Reason::Requeued => v1::Reason::Requeued,
        Reason::Timeout => v1::Reason::Timeout,
        Reason::SetAside => v1::Reason::SetAside,
        Reason::Consolidation => v1::Reason::Consolidation,
        Reason::AdvanceReservation => v1::Reason::AdvanceReservation,
        Reason::BudgetSpent => v1::Reason::BudgetSpent,
        Reason::Cancelled => v1::Reason::Cancelled,
        Reason::Suspended => v1::Reason::Suspended,
        Reason::ArrayCap => v1::Reason::ArrayCap,
        Reason::NodeLost => v1::Reason::NodeLost,
        Reason::Recalled => v1::Reason::Recalled,
    }
}

pub fn phase(phase: GroupPhase) -> v1::GroupPhase {
    match phase {
        GroupPhase::Pending => v1::GroupPhase::Pending,
        GroupPhase::Scheduling => v1::GroupPhase::Scheduling,
        GroupPhase::Running => v1::GroupPhase::Running,
        GroupPhase::Finished => v1::GroupPhase::Finished,
        GroupPhase::Failed => v1::GroupPhase::Failed,
    }
}

pub fn pod_state(state: &PodState) -> v1::PodState {
    match state {
        PodState::Observed => v1::PodState::Observed,
        PodState::Queued(_) | PodState::Withheld(..) => v1::PodState::Queued,
        PodState::Nominated(..) => v1::PodState::Nominated,
        PodState::Reserved(_) => v1::PodState::Reserved,
        PodState::Bound(_) => v1::PodState::Bound,
        PodState::Finished => v1::PodState::Finished,
    }
}
