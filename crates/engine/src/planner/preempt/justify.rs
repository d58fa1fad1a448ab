//! Checks the victims of a whole job against its rights. The searches judge one node or one limit at a time, and what the
//! job lacks is known only once every member has its node.

use foldhash::HashMap;

use super::cost::Unit;
use super::rights::{Ground, Memo, short_on};
use super::search::{Found, Request};
use crate::Resources;
use crate::model::{Dimensions, Ledger, NodeId, PodId, QueueId};
use crate::planner::Planner;
use crate::sharing::headroom;

impl Planner<'_> {
    /// Gives each victim its final ground, and adds the leaving pods whose quota the members wait for. `None` if the job
    /// has no right to them all, or needs none. The trial must be as before the search.
    pub(super) fn justify(&mut self, mut found: Found, request: &Request, memo: &mut Memo) -> Option<Found> {
        memo.reset(self.model, std::iter::empty());
        let reclaims = found.victims.iter().any(|(unit, _)| matches!(unit.ground, Ground::Reclaim(_)));
        // The rest of minResources has no nodes yet, so what it lacks cannot be told.
        if reclaims && request.gang.group.min_resources.is_empty() {
            let owed = self.owed_for(&found, request, memo);
            let mut selection = self.selection(request.rights, memo);
            for (unit, _) in &mut found.victims {
                unit.ground = selection.ground_for(unit, owed)?;
            }
            selection.are_borrowed(found.victims.iter().map(|(unit, _)| unit)).then_some(())?;
        }
        if found.victim_pods().all(|pod| self.model.pods[pod].is_nominated()) {
            found.victims.extend(self.leaving_with_quota(&found));
        }
        (!found.victims.is_empty()).then_some(found)
    }

    /// The dimensions in which the job may reclaim, given the room and quota that the members lack where they are.
    fn owed_for(&self, found: &Found, request: &Request, memo: &mut Memo) -> Dimensions {
        let (model, tree, mut asked) = (&*self.model, &self.model.tree, HashMap::<NodeId, Resources>::default());
        for (pod, fit) in &found.assumed {
            asked.entry(fit.node).or_default().add(&model.template(*pod).demand.requests);
        }
        let limits = self.exceeded_limits(found, Ledger::Lasting).into_iter();
        let limits = limits.fold(Dimensions::NONE, |all, (index, _)| all | tree.dimensions[index].siblings);
        let selection = self.selection(request.rights, memo);
        let (mut on_nodes, mut short) = (Dimensions::NONE, Dimensions::NONE);
        for (node, asked) in asked {
            let (here, short_here) = (tree.on_node(node), short_on(model, node, &asked, tree.shared));
            if selection.owed_if_short_of(short_here, here).is_empty() && !short_here.is_empty() {
                return Dimensions::NONE;
            }
            (on_nodes, short) = (on_nodes | here, short | short_here | (limits & here));
        }
        selection.owed_if_short_of(short, on_nodes)
    }

    /// The dimensions in which the members would exceed a limit, each with the queue that has it.
    fn exceeded_limits(&self, found: &Found, ledger: Ledger) -> Vec<(usize, QueueId)> {
        let member = found.assumed[0].0;
        let queue = self.model.pods[member].membership.queue;
        let exceeded = |(index, charge): (usize, i128)| {
            let limit = headroom(self.model, queue, index, ledger, 0, self.holds_in_force(member))?;
            (limit.room < charge).then_some((index, limit.limiter))
        };
        self.charges(&found.assumed)
            .into_iter()
            .enumerate()
            .filter(|(_, charge)| *charge > 0)
            .filter_map(exceeded)
            .collect()
    }

    /// The pods that are leaving, and until then use quota that the members need.
    fn leaving_with_quota(&self, found: &Found) -> Vec<(Unit, PodId)> {
        let (model, exceeded) = (&*self.model, self.exceeded_limits(found, Ledger::Present));
        let counts = |id: &PodId| {
            let (tree, pod) = (&model.tree, &model.pods[*id]);
            !pod.record.stuck
                && exceeded.iter().any(|&(index, limiter)| {
                    pod.node.is_some_and(|node| tree.on_node(node).contains(index))
                        && tree.amount(&model.template(*id).demand.requests, index) > 0
                        && tree.is_within(pod.membership.queue, limiter)
                })
        };
        let mut leaving: Vec<_> = model.pods.evicted().filter(counts).collect();
        leaving.sort_unstable_by_key(|pod| model.pods[*pod].key());
        leaving.into_iter().map(|pod| (Unit::alone(pod, Ground::Leaving), found.assumed[0].0)).collect()
    }
}
