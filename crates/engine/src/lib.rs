//! Berth's scheduling engine: a deterministic state machine with no I/O, clock, async or randomness.
//!
//! A [`Cluster`] takes [`Command`]s and gives [`Effects`]: decisions for the audit record, and [`Changes`] for someone
//! else to store.

mod bind_refusals;
mod cluster;
mod command;
mod config;
mod decision;
mod model;
mod objects;
mod pipeline;
mod planner;
mod plugins;
mod record;
mod report;
mod run;
mod shape;
mod sharing;
mod text;
mod trim;

pub use bind_refusals::BindRefusals;
pub use cluster::{Cluster, Facts, RecordCopy, Subject};
pub use command::*;
pub use config::*;
pub use decision::*;
pub use objects::*;
pub use plugins::*;
pub use record::*;
pub use report::*;
pub use run::*;
pub use shape::{RefusedShapes, RequestShape};

/// Stored with each decision. Raise it whenever the same inputs could give another outcome.
pub const ENGINE_VERSION: u32 = 2;
