//! Answers questions about the past, from Postgres. Any replica can, and no worker waits for it.
//!
//! Nothing here changes a cluster. The API layer checks that the caller may read the cluster that it asks about.

mod agreement;
mod audit;
mod comparison;
mod counting;
mod explain;
mod past;
mod replay;
mod retention;
mod tally;
mod verify;
mod what_if;

pub use self::audit::Audit;
pub use self::counting::{count_usage, run_counting};
pub use self::explain::explain;
pub use self::past::{Past, past};
pub use self::replay::{Span, replay};
pub use self::retention::run_retention;
pub use self::verify::{register, verify};
