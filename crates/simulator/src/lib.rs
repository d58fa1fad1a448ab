//! Runs the engine, with its own retry logic, on virtual time.
//!
//! [`Jobs::read`] reads a CSV of jobs, and [`simulate`] plays them through a [`Scenario`]. The [`Run`] that it gives is
//! a log of events, from which [`Results`] and the [`report`] are worked out.

mod error;
mod jobs;
mod report;
mod results;
mod run;
mod scenario;
mod simulation;
mod submission;
mod table;
mod units;
mod usage;

pub use error::Error;
pub use jobs::Jobs;
pub use report::report;
pub use results::Results;
pub use run::Run;
pub use scenario::Scenario;
pub use simulation::simulate;

/// A span of virtual time, or a time counted from the start.
type Seconds = i64;
