//! Work that spans clusters.
//!
//! A request is an [`Offer`](offer::Offer). Every chosen cluster is probed with a trial of it, [`rank`] orders those
//! that have room, and [`dispatch`] reserves in the best, falling to the next if it has filled meanwhile. Probes hold
//! nothing. What makes a job land in exactly one cluster is its row in Postgres: it is read before the probes, and the
//! transaction that places or queues the job commits only if the row is still as it was read.

mod choice;
mod dispatch;
mod estimate;
mod offer;
mod queue;
mod rank;
mod reserve;
mod rows;
mod schedule;
mod service;
mod sweep;

pub(crate) use self::estimate::{CountCopies, estimate};
pub(crate) use self::offer::Probe;
pub(crate) use self::queue::run_queue;
pub(crate) use self::reserve::Reserve;
pub(crate) use self::rows::Rows;
pub(crate) use self::schedule::schedule;
pub(crate) use self::service::{list_jobs, service};
pub(crate) use self::sweep::{FindHeld, run_sweep};

/// Sends these types between replicas as JSON, since they hold the engine's objects.
macro_rules! wire_as_json {
    ($($type:ty),*) => {$(
        impl crate::routing::Wire for $type {
            fn to_wire(&self) -> Result<bytes::Bytes, tonic::Status> {
                serde_json::to_vec(self).map(Into::into).map_err(|error| tonic::Status::internal(error.to_string()))
            }

            fn from_wire(bytes: bytes::Bytes) -> Result<Self, tonic::Status> {
                serde_json::from_slice(&bytes)
                    .map_err(|error| tonic::Status::internal(format!("another replica sent a bad message: {error}")))
            }
        }
    )*};
}
use wire_as_json;
