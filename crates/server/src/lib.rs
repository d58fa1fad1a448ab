//! Berth's gRPC services, cluster workers and web page.


pub mod convert;
mod access;
mod limits;
mod ports;
mod telemetry;
