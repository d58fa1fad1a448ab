//! Berth's gRPC services, cluster workers and web page.
//!
//! A call enters by `ports`, where it is admitted and limited. Its handler in `services` passes it to `routing`, which
//! finds the cluster's `worker` on this replica or another. `replicas` decides which replica that is.

mod access;
mod app;
mod audit;
pub mod convert;
mod fleet;
mod karmada;
mod limits;
mod options;
mod ports;
mod profiles;
mod replicas;
mod requests;
mod routing;
mod serve;
mod services;
mod status;
mod telemetry;
mod web;
mod worker;

pub use options::Options;
pub use serve::{ServeError, serve};
