//! NodeResourcesFit: a node must have room for the pod, and is scored by how full it would be.

mod filter;
mod score;

pub(super) use filter::filter;
pub(super) use score::score;

use crate::{CPU, MEMORY, Name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FitArgs {
    pub strategy: FitStrategy,
    /// With weights from 1 to 100.
    pub resources: Vec<(Name, i64)>,
    pub ignored_resources: Vec<Name>,
    pub ignored_resource_groups: Vec<Name>,
}

impl Default for FitArgs {
    fn default() -> Self {
        Self {
            strategy: FitStrategy::LeastAllocated,
            resources: vec![(CPU.into(), 1), (MEMORY.into(), 1)],
            ignored_resources: Vec::new(),
            ignored_resource_groups: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FitStrategy {
    LeastAllocated,
    MostAllocated,
    /// Points of rising utilisation (0 to 100), each with its score (0 to 10).
    RequestedToCapacityRatio(Vec<(u8, u8)>),
}
