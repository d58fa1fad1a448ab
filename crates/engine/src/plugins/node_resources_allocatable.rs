//! NodeResourcesAllocatable, from scheduler-plugins: prefers the smallest nodes, or the largest.

use crate::model::{NodeId, NodeSet, Nodes, saturate};
use crate::pipeline::{Range, Reads, RelativeScorer, Score, Scoring, Subject};
use crate::{CPU, MEMORY, Name, split_amount};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AllocatableArgs {
    pub mode: AllocatableMode,
    /// With positive weights.
    pub resources: Vec<(Name, i64)>,
}

impl Default for AllocatableArgs {
    fn default() -> Self {
        Self { mode: AllocatableMode::Least, resources: vec![(CPU.into(), 1 << 20), (MEMORY.into(), 1)] }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AllocatableMode {
    Least,
    Most,
}

pub(super) fn score<'a>(pod: &Subject<'a>, _: &NodeSet) -> Scoring<'a> {
    Scoring::Relative(Box::new(Size { nodes: &pod.model.nodes, args: &pod.profile.args().allocatable }))
}

struct Size<'a> {
    nodes: &'a Nodes,
    args: &'a AllocatableArgs,
}

impl RelativeScorer for Size<'_> {
    fn reads(&self) -> Reads {
        Reads::node(self.args)
    }

    fn raw(&self, node: NodeId) -> i64 {
        let (mut sum, mut weights) = (0_i128, 0);
        for (resource, weight) in &self.args.resources {
            // The weights are meant for whole devices, as upstream counts them.
            let (amount, _) = split_amount(resource, self.nodes[node].allocatable.amount(resource));
            sum = sum.saturating_add(i128::from(amount) * i128::from(*weight));
            weights += i128::from(*weight);
        }
        let mean = saturate(sum.checked_div(weights).unwrap_or(0));
        if self.args.mode == AllocatableMode::Least { -mean } else { mean }
    }

    fn normalize(&self, raw: i64, Range { lowest, highest }: Range) -> Score {
        Score::percent(raw - lowest, highest - lowest)
    }
}
