//! A private Postgres under a data directory, run from installed binaries.
//!
//! It listens on a Unix socket in a directory that only its own user may enter, and nowhere else. If it stops, it
//! is started again.

mod account;
mod binaries;
mod directory;
mod error;
mod leftovers;
mod log;
mod postmaster;
mod reader;
mod supervisor;

pub use binaries::postgres_bin_dir;
pub use error::EmbeddedError;
pub use reader::Reader;
pub use supervisor::Embedded;
