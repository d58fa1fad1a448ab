//! The worker that alone has a cluster's model.
//!
//! A worker lives for one epoch of a lease. Calls enter by its [`handle`]. Its [`runner`] thread runs the engine over
//! them, and passes each [`round`] of work to its [`committer`], which stores all the rounds that wait in one
//! transaction and only then lets their callers go on. Any doubt about the model (a failed commit, a lost lease, a
//! panic) ends the worker, and the next one loads from Postgres. It knows of those [`setbacks`], and so does not repeat them.

mod checkpoints;
mod clock;
mod committer;
mod context;
mod deferred;
mod environment;
#[cfg(test)]
mod fault_tests;
mod handle;
mod lifecycle;
mod round;
mod runner;
mod setbacks;
mod settings;
#[cfg(test)]
mod tests;

pub(crate) use self::handle::LastForecast;
pub use clock::wall_clock;
pub use context::CallContext;
pub use handle::{CallOrder, Worker};
pub use lifecycle::Workers;
