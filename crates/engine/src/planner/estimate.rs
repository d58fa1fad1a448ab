//! Counts how many copies of a job fit.

use std::collections::BTreeMap;

use super::{Planner, Refused, quota};
use crate::model::PodId;
use crate::pipeline::NoFit;
use crate::{Estimate, Name, PodGroup};

impl Estimate {
    pub(crate) fn stopped(copies: u64, refused: Refused) -> Self {
        Self { copies, at_least: false, reason: refused.reason, limit: refused.message }
    }
}

impl Planner<'_> {
    /// Counts by arithmetic, which works when the members are alike and no copy affects another node.
    pub(crate) fn count_copies(&mut self, pods: &[PodId], group: &PodGroup) -> Option<Estimate> {
        if let Some(refused) = pods.iter().find_map(|pod| self.inadmissible(*pod)) {
            return Some(Estimate::stopped(0, refused));
        }
        let members = self.classify(pods);
        let [class] = &members.classes[..] else { return None };
        if group.topology.as_ref().is_some_and(|topology| topology.required) {
            return None;
        }
        let pod = class.members[0];
        let counted = self.with_filters(pod, &[], |subject, filters, cache| {
            let feasible = filters.feasible(cache);
            if feasible.is_empty() {
                return Some((0, filters.no_fit(cache)));
            }
            let (mut copies, mut limits) = (0_u64, BTreeMap::<Name, u32>::from_iter(filters.rejections(cache).0));
            for node in feasible.iter() {
                if !filters.copies_are_exact(node) {
                    return None;
                }
                copies = copies.saturating_add(filters.copies(node));
                *limits.entry(filters.limit(node)?).or_default() += 1;
            }
            Some((copies, NoFit::new(subject.model.nodes.present.len(), limits.into_iter().collect())))
        });
        let (on_nodes, no_fit) = counted.ok()??;

        let under = |limit: &quota::Breach| (limit.allowed - limit.used).max(0) / limit.requested;
        let tightest = quota::limits(self.model, pod).min_by_key(under).filter(|limit| under(limit) < on_nodes.into());
        let (copies, refused) = match tightest {
            Some(limit) => (
                under(&limit) as u64,
                quota::Breach { used: limit.used + under(&limit) * limit.requested, ..limit }.into(),
            ),
            None => (on_nodes, no_fit.into()),
        };
        Some(Estimate::stopped(copies / pods.len() as u64, refused))
    }

    /// Assumes one whole copy, and leaves it assumed.
    pub(crate) fn assume_copy(&mut self, pods: &[PodId], group: &PodGroup) -> Result<(), Refused> {
        let members = self.classify(pods);
        self.arrange(group, &members, pods.len()).map(drop).map_err(|shortfall| shortfall.refused)
    }

    /// Assumes those of the pods that fit, and leaves them assumed.
    pub(crate) fn assume_some(&mut self, pods: &[PodId]) {
        let members = self.classify(pods);
        self.assume_greedily(&members, None);
    }

    /// Ends the trial with its assumed pods kept, for a caller that will remove those pods.
    pub(crate) fn keep(mut self) {
        self.undo.clear();
    }
}
