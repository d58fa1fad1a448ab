//! Berth's gRPC services, cluster workers and web page.


pub mod convert;
