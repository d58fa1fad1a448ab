//! Estimates when waiting jobs will start, by running a copy of their cluster forward on virtual time.
//!
//! A [`Forecast`] knows nothing of the policy. It plays the platform: it tells the copy when pods end and victims leave,
//! and executes whatever the engine says is due. Like the engine it has no I/O, clock or randomness.

mod arrivals;
mod ends;
mod estimate;
mod forecast;
mod pace;
mod reports;
mod run_times;
mod vacancies;

pub use estimate::{Basis, Estimate, Estimates, Start};
pub use forecast::{Forecast, Snapshot};
pub use run_times::{Likeness, RunTimes};
