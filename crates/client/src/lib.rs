//! The Rust client for Berth.
