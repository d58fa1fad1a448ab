//! Berth's gRPC API: the ports, access control, limits and handlers.
//!
//! A call enters by [`ports`], where its entry in [`rpcs`] says who may make it. Its handler in [`services`] gives it to
//! the fleet, to audit, or to the runtime's router as one of the [`calls`]. Only this crate turns errors into gRPC
//! statuses, in [`error`].

mod access;
mod calls;
mod encoded_route;
mod error;
mod explain;
mod fleet_queue;
mod history;
mod karmada;
mod limits;
mod paging;
mod past;
mod ports;
mod queries;
mod routes;
mod rpcs;
mod services;
mod usage;
pub mod views;

pub use berth_runtime::Caller;
pub use berth_store::{Period, PeriodUsage};

pub use self::calls::read::Idempotent;
pub use self::error::{Error, ErrorKind};
pub use self::ports::{PortError, PortOptions, Ports};
pub use self::queries::Queries;
pub use self::routes::grpc_routes;
