//! Work that spans clusters.
//!
//! A request is an [`Offer`](offer::Offer). Every chosen cluster is probed with a trial of it, [`rank`] orders those
//! that have room, and [`dispatch`] reserves in the best, falling to the next if it has filled meanwhile. Probes reserve
//! nothing. What makes a job land in exactly one cluster is its row in Postgres: it is read before the probes, and the
//! transaction that places or queues the job commits only if the row is still as it was read.

mod choice;
mod control;
mod dispatch;
mod error;
mod estimate;
mod fleet;
mod hold;
mod limits;
mod offer;
mod order;
mod payload;
mod queue;
mod queue_limit;
mod rank;
mod recall;
mod reserve;
mod rows;
mod schedule;
mod set_aside;
mod start;
mod survey;
mod sweep;

use std::convert::identity;

use berth_runtime::Calls;

pub use self::choice::{cluster_verdict, covers, of_terms};
pub use self::control::{Action, JobCall, JobReply, act_on_job, cancel};
pub use self::error::Error;
pub use self::estimate::{CountCopies, estimate};
pub use self::fleet::Fleet;
pub use self::queue::{diagnose_queued, run_queue};
pub use self::recall::run_recall;
pub use self::schedule::schedule;
pub use self::start::{estimate_queued, estimate_request};
pub use self::sweep::run_sweep;

/// Lets other replicas forward the fleet's calls to this one.
pub fn register<E: From<Error> + From<berth_runtime::Error> + Send + 'static>(fleet: &Fleet, calls: &mut Calls<E>) {
    let rows = fleet.rows.clone();
    calls.register(move |request| reserve::ReserveCall { rows: rows.clone(), request });
    let rows = fleet.rows.clone();
    calls.register(move |request| recall::RecallCall { rows: rows.clone(), request });
    let rows = fleet.rows.clone();
    calls.register(move |request| control::ControlCall { rows: rows.clone(), request });
    calls.register::<offer::Probe>(identity);
    calls.register::<limits::ReadCommitted>(identity);
    calls.register::<order::ReadShares>(identity);
    calls.register::<start::ForecastRequest>(identity);
    calls.register::<survey::Survey>(identity);
    calls.register::<sweep::FindJobs>(identity);
    calls.register::<CountCopies>(identity);
}
