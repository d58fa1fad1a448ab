//! Wires a replica together from its parts, starts it and stops it.

mod logging;
mod options;
mod serve;

pub use options::Options;
pub use serve::{ServeError, serve};
