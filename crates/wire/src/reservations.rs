//! Advance reservations, as they are listed.

use berth_engine::{ReservationPhase, ReservationReport};
use berth_proto::v1;

use crate::values::{quantities, timestamp};

pub fn reservation(report: ReservationReport) -> v1::AdvanceReservation {
    let phase = match report.phase {
        ReservationPhase::Upcoming => v1::ReservationPhase::Upcoming,
        ReservationPhase::Draining => v1::ReservationPhase::Draining,
        ReservationPhase::Active => v1::ReservationPhase::Active,
    };
    v1::AdvanceReservation {
        name: report.name.into(),
        phase: phase.into(),
        start_time: Some(timestamp(report.start)),
        end_time: Some(timestamp(report.end)),
        queues: report.queues.into_iter().map(String::from).collect(),
        nodes: report.nodes.into_iter().map(String::from).collect(),
        amount: quantities(&report.amount),
        used: quantities(&report.used),
        problem: report.problem.unwrap_or_default(),
    }
}
