//! NodeResourcesFit: a node must have room for the pod, and is scored by how full it would be.

mod filter;
mod score;

pub(super) use filter::filter;
pub(super) use score::score;
