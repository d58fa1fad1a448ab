//! A private Postgres under a data directory, run from installed binaries.
//!
//! It listens on a Unix socket in a directory that only its own user may enter, and nowhere else.

mod account;
mod binaries;
mod error;
mod supervisor;

pub use binaries::postgres_bin_dir;
pub use error::EmbeddedError;
pub use supervisor::Embedded;
