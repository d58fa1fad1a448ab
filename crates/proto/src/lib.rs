//! Berth's gRPC contract, generated from `proto/`: messages, clients and servers, with proto3 JSON through serde.
//!
//! Messages gain fields between releases, so build them with `..Default::default()`. Services gain calls, so the
//! server traits are for Berth's own use.

/// The package `berth.v1`.
#[allow(clippy::all, unreachable_pub)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/berth.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/berth.v1.serde.rs"));
}

/// Karmada's estimator protocol, for the server. It follows Karmada, so it is not part of this crate's API.
#[doc(hidden)]
#[allow(clippy::all, unreachable_pub)]
pub mod karmada {
    include!(concat!(env!("OUT_DIR"), "/github.com.karmada_io.karmada.pkg.estimator.service.rs"));
}

pub use pbjson_types::{Duration, Timestamp};

/// The contract as an encoded `FileDescriptorSet`, for server reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.binpb"));
