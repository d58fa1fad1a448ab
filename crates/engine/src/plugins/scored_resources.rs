//! The resources that a resource scorer looks at, for one pod.

use crate::model::{NodeId, ResourceColumn};
use crate::pipeline::{AbsoluteScorer, Score, Subject};
use crate::{CPU, EPHEMERAL_STORAGE, MEMORY, Name, PODS, Resources};

pub(super) struct ScoredResource<'a> {
    pub(super) name: &'a Name,
    pub(super) column: &'a ResourceColumn,
    pub(super) request: i64,
}

impl<'a> ScoredResource<'a> {
    /// `None` if it plays no part. A GPU that the pod does not ask for neither attracts nor repels it.
    pub(super) fn new(pod: &Subject<'a>, name: &'a Name, requests: &Resources) -> Option<Self> {
        let request = requests.amount(name);
        let counts = [CPU, MEMORY, EPHEMERAL_STORAGE].contains(&name.as_str()) || (request > 0 && name != PODS);
        Some(Self { name, column: pod.model.nodes.resource(name).filter(|_| counts)?, request })
    }

    /// `None` on a node that does not offer it.
    pub(super) fn allocatable(&self, node: NodeId) -> Option<i64> {
        Some(self.column.allocatable[node]).filter(|allocatable| *allocatable > 0)
    }

    /// Redoes in integers the nodes that are too large for a float kernel to be exact.
    pub(super) fn rescore_huge(&self, scorer: &impl AbsoluteScorer, scores: &mut [Score]) {
        self.column.huge.iter().for_each(|node| scores[node] = scorer.score(node));
    }
}
