//! The Rust client for Berth, a scheduling service for pods and gangs.
//!
//! [`Client`] has one method for each call of the contract. It gives every write a request id and repeats a call
//! while the service is unavailable, so a lost reply or a failover never places a job twice.
//!
//! ```no_run
//! use berth_client::{Client, v1};
//!
//! # async fn submit() -> Result<(), berth_client::Error> {
//! let client = Client::new("127.0.0.1:7420")?;
//! let workers = v1::PodSet {
//!     name: "worker".into(),
//!     count: 4,
//!     requests: [("nvidia.com/gpu".into(), "8".into())].into(),
//!     ..Default::default()
//! };
//! let gang = v1::Gang { group: "research/train".into(), pod_sets: vec![workers], ..Default::default() };
//! let reply = client.schedule(v1::ScheduleRequest { gangs: vec![gang], ..Default::default() }).await?;
//! for decision in reply.decisions.iter().filter(|decision| decision.outcome() == v1::Outcome::Placed) {
//!     println!("start {} on {}", decision.pod, decision.node);
//! }
//! # Ok(())
//! # }
//! ```
#![warn(missing_docs)]

mod calls;
mod connect;
mod error;
mod retry;
mod watch;

pub use berth_proto::{Duration, Timestamp, v1};
pub use connect::{Builder, Client, Credentials, Transport};
pub use error::Error;
pub use watch::Watch;

/// Wraps Kubernetes JSON or YAML for a request. Errors and warnings about it will use `name`.
pub fn manifest(name: impl Into<String>, content: impl Into<Vec<u8>>) -> v1::Manifest {
    v1::Manifest { name: name.into(), content: content.into().into() }
}
