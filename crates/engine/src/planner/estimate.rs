//! Counts how many copies of a job fit.

use std::collections::BTreeMap;

use super::{Planner, Refused};
use crate::model::{Ledger, PodId, Protection};
use crate::pipeline::NoFit;
use crate::sharing::headroom;
use crate::{Estimate, Name, PodGroup, Reason};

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
        let has_sub_groups = self.sub_groups_among(pods.iter().copied()).is_some();
        if has_sub_groups || group.topology.as_ref().is_some_and(|topology| topology.required) {
            return None;
        }
        let pod = class.members[0];
        let (tree, membership) = (&self.model.tree, self.model.pods[pod].membership);
        if tree.has_node_kinds() || (membership.protection != Protection::None && !tree.is_empty()) {
            return None;
        }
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

        let (model, queue) = (&*self.model, membership.queue);
        let requests = model.tree[queue]
            .limited
            .iter()
            .map(|index| (index, model.tree.amount(&model.template(pod).demand.requests, index)));
        let limits = requests.filter(|(_, request)| *request > 0).flat_map(|(index, request)| {
            let rooms = [Ledger::Lasting, Ledger::Present]
                .map(|ledger| headroom(model, queue, index, ledger, 0, self.holds_in_force(pod)));
            rooms.into_iter().flatten().map(move |limit| (limit.room.max(0) / request, request, limit))
        });
        let (copies, refused) =
            match limits.min_by_key(|(copies, ..)| *copies).filter(|(copies, ..)| *copies < on_nodes.into()) {
                Some((copies, request, limit)) => {
                    (copies as u64, Refused::new(Reason::Quota, limit.after(copies * request).describe(model, request)))
                }
                None => (on_nodes, no_fit.into()),
            };
        Some(Estimate::stopped(copies / pods.len() as u64, refused))
    }

    /// Assumes one whole copy, and leaves it assumed.
    pub(crate) fn assume_copy(&mut self, pods: &[PodId], group: &PodGroup) -> Result<(), Refused> {
        if let Some(key) = self.model.pods[pods[0]].record.pod.group() {
            self.count_as_members(key, pods.to_vec());
        }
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
