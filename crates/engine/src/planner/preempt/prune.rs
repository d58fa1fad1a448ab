//! Gives back the victims that prove needless once every member has room.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::cost::{Unit, is_paid};
use super::rights::Memo;
use super::search::{Found, Request};
use crate::Key;
use crate::model::{NodeId, Occupancy, PodId};
use crate::pipeline::Fit;
use crate::planner::Planner;

/// Where filters compare nodes, giving a victim back means judging every member again. This bounds that work.
const RECHECKS: usize = 20_000;

/// Positions in [`Found::assumed`], by node.
type ByNode = HashMap<NodeId, Vec<usize>>;

/// What follows from where the members are.
struct Layout {
    by_node: ByNode,
    charges: Vec<i128>,
}

impl Planner<'_> {
    /// Returns whether the members do fit. One victim can have been what an earlier member had to be near.
    pub(super) fn prune(&mut self, request: &Request, memo: &mut Memo, found: &mut Found) -> bool {
        // The choice on a node has been pruned already.
        if let ([_], [_] | []) = (&found.assumed[..], &found.victims[..]) {
            return true;
        }
        if request.rights.is_plain && request.gang.group.min_resources.is_empty() {
            return true;
        }
        let kinds = request.members.chunk_by(|a, b| a.1 == b.1).map(|alike| alike[0].0);
        let is_local = kinds
            .collect::<Vec<_>>()
            .into_iter()
            .all(|pod| self.with_plugin_filters(pod, |_, filters, _| filters.are_node_local()).unwrap_or(false));
        if !is_local && self.refit_all(found).is_none() {
            return false;
        }

        self.join_spares_to_their_gangs(found);
        let mut selection = self.selection(request.rights, memo);
        found.victims.sort_by_cached_key(|(unit, _)| Reverse(selection.cost([unit].into_iter())));
        let mut layout = Layout { by_node: ByNode::default(), charges: self.charges(&found.assumed) };
        for (position, (_, fit)) in found.assumed.iter().enumerate() {
            layout.by_node.entry(fit.node).or_default().push(position);
        }
        let limit = self.steps + RECHECKS;
        for (unit, member) in std::mem::take(&mut found.victims) {
            let mark = self.mark();
            let nodes = self.give_back(&unit);
            let moves = match is_local {
                true => self.refit_on(&nodes, &layout.by_node, request, found),
                false => (self.steps < limit).then(|| self.refit_all(found)).flatten(),
            };
            if !moves.is_some_and(|moves| self.move_within_limits(moves, request, found, &mut layout)) {
                self.undo_to(mark);
                found.victims.push((unit, member));
            }
        }
        true
    }

    /// Gives members their new nodes, if quota and minResources suffice there. Returns whether they do.
    fn move_within_limits(
        &self,
        mut moves: Vec<(usize, Fit)>,
        request: &Request,
        found: &mut Found,
        layout: &mut Layout,
    ) -> bool {
        let recounts = self.model.tree.has_node_kinds() && !moves.is_empty();
        let mut swap = |found: &mut Found| {
            moves.iter_mut().for_each(|(position, fit)| std::mem::swap(&mut found.assumed[*position].1, fit))
        };
        swap(found);
        let charges = recounts.then(|| self.charges(&found.assumed));
        if self.deficit(request.gang, charges.as_ref().unwrap_or(&layout.charges), found.assumed[0].0).is_some() {
            swap(found);
            return false;
        }
        charges.into_iter().for_each(|charges| layout.charges = charges);
        for (position, old) in moves {
            layout.by_node.entry(old.node).or_default().retain(|other| *other != position);
            layout.by_node.entry(found.assumed[position].1.node).or_default().push(position);
        }
        true
    }

    /// A spare that was taken before the rest of its gang cannot be given back without it.
    fn join_spares_to_their_gangs(&self, found: &mut Found) {
        let group = |unit: &Unit| Some(&self.model.pods[unit.pods[0]]).filter(|pod| is_paid(pod))?.record.pod.group();
        let whole = found.victims.iter().filter(|(unit, _)| unit.is_whole_gang);
        let mut spares: HashMap<Key, Vec<PodId>> =
            whole.filter_map(|(unit, _)| Some((group(unit)?, Vec::new()))).collect();
        found.victims.retain(|(unit, _)| {
            let joined = group(unit).filter(|_| !unit.is_whole_gang).and_then(|key| spares.get_mut(&key));
            joined.map(|pods| pods.extend(&unit.pods)).is_none()
        });
        for (unit, _) in found.victims.iter_mut().filter(|(unit, _)| unit.is_whole_gang) {
            unit.pods.extend(group(unit).and_then(|key| spares.remove(&key)).unwrap_or_default());
        }
    }

    /// Puts the pods back as their records have them, and returns their nodes.
    fn give_back(&mut self, unit: &Unit) -> Vec<NodeId> {
        let mut nodes = Vec::new();
        for &id in &unit.pods {
            let pod = &self.model.pods[id];
            if let Some((assignment, node)) =
                pod.record.state.assignment().and_then(|it| Some((it, self.model.nodes.id(&it.node)?)))
            {
                self.occupy(
                    id,
                    Occupancy { node, allocations: assignment.allocations.clone(), is_ahead: pod.is_nominated() },
                );
                nodes.push(node);
            }
        }
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// Moves to free room the members that no longer fit on these nodes. `None` if one finds none.
    fn refit_on(
        &mut self,
        nodes: &[NodeId],
        by_node: &ByNode,
        request: &Request,
        found: &Found,
    ) -> Option<Vec<(usize, Fit)>> {
        let mut moves = Vec::new();
        for node in nodes {
            // If one member of a class still fits beside the others, they all do.
            let mut fitting_class = None;
            for &position in by_node.get(node).into_iter().flatten() {
                let (pod, class) = request.members[position];
                if fitting_class == Some(class) {
                    continue;
                }
                self.vacate(&[pod]);
                if self.fit_on(pod, *node).is_some() {
                    self.assume(pod, &found.assumed[position].1);
                    fitting_class = Some(class);
                } else {
                    let fit = self.free_room(pod, request.domain)?;
                    self.assume(pod, &fit);
                    moves.push((position, fit));
                }
            }
        }
        Some(moves)
    }

    /// Judges every member on its node again, in order. None of them moves.
    fn refit_all(&mut self, found: &Found) -> Option<Vec<(usize, Fit)>> {
        self.steps += found.assumed.len();
        self.vacate(&found.assumed.iter().map(|(pod, _)| *pod).collect::<Vec<_>>());
        for (pod, fit) in &found.assumed {
            self.fit_on(*pod, fit.node)?;
            self.assume(*pod, fit);
        }
        Some(Vec::new())
    }
}
