//! Work that spans clusters.
//!
//! A request is an [`Offer`](offer::Offer). Every chosen cluster is probed with a trial of it, [`rank`] orders those
//! that have room, and [`dispatch`] reserves in the best, falling to the next if it has filled meanwhile. Probes reserve
//! nothing. What makes a job land in exactly one cluster is its row in Postgres: it is read before the probes, and the
//! transaction that places or queues the job commits only if the row is still as it was read.

mod choice;
mod dispatch;
mod error;
mod estimate;
mod fleet;
mod offer;
mod payload;
mod queue;
mod rank;
mod reserve;
mod rows;
mod schedule;
mod sweep;

use std::convert::identity;

use berth_runtime::Calls;

pub use self::choice::{cluster_verdict, covers, of_terms};
pub use self::error::Error;
pub use self::estimate::{CountCopies, estimate};
pub use self::fleet::Fleet;
pub use self::queue::{cancel, run_queue};
pub use self::schedule::schedule;
pub use self::sweep::run_sweep;

/// Lets other replicas forward the fleet's calls to this one.
pub fn register<E: From<Error> + From<berth_runtime::Error> + Send + 'static>(fleet: &Fleet, calls: &mut Calls<E>) {
    let rows = fleet.rows.clone();
    calls.register(move |request| reserve::ReserveCall { rows: rows.clone(), request });
    calls.register::<offer::Probe>(identity);
    calls.register::<sweep::FindJobs>(identity);
    calls.register::<CountCopies>(identity);
}
