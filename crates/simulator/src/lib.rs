//! Runs the engine, with its own retry logic, on virtual time.
//!
//! [`Jobs::read`] reads a CSV of jobs, and [`simulate`] plays them through a [`Scenario`].

mod error;
mod jobs;
mod run;
mod scenario;
mod simulation;
mod submission;

pub use error::Error;
pub use jobs::Jobs;
pub use run::Run;
pub use scenario::Scenario;
pub use simulation::simulate;

/// A span of virtual time, or a time counted from the start.
type Seconds = i64;
