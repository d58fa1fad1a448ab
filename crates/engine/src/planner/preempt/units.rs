//! Which pods must be evicted together, and how many a lender can be made to give up.

use super::cost::Unit;
use super::rights::{Ground, Selection};
use crate::Key;
use crate::model::{Dimensions, PodId, QueueId};
use crate::sharing::senior_in;

/// What has been reclaimed from each queue in one dimension: in all, and the most by one unit.
#[derive(Default)]
pub(super) struct Reclaimed(Vec<((QueueId, usize), (i128, i128))>);

impl Selection<'_> {
    /// The gang that the pod stands or falls with, and how many of its pods could go alone.
    pub(super) fn joined(&mut self, pod: PodId) -> Option<(Key, usize)> {
        let (model, slot) = (self.model, &self.model.pods[pod]);
        if !slot.is_nominated() {
            return self.standing(pod).map(|(key, gang)| (key, gang.spares));
        }
        let lacks_minimum = |key: &Key| model.catalog.group(key).is_none_or(|group| model.shortfall(group) > 0);
        slot.record.pod.group().filter(lacks_minimum).map(|key| (key, 0))
    }

    /// The members of the pod's gang that run or, for a nominee, those that are nominated. `None` if one of them is safe.
    fn mates(&mut self, pod: PodId) -> Option<Vec<PodId>> {
        let pods = &self.model.pods;
        let mut mates: Vec<_> = match pods[pod].is_nominated() {
            true => pods.members(&pods[pod].record.pod.group()?).filter(|mate| pods[*mate].is_nominated()).collect(),
            false => self.standing(pod)?.1.members.as_ref()?.to_vec(),
        };
        mates.retain(|mate| pods[*mate].node.is_some());
        Some(mates)
    }

    /// Whether a ground for evicting the pod reaches its mates.
    fn reaches_mates(&mut self, pod: PodId, ground: Ground) -> bool {
        let (model, rights, policy) = (self.model, self.rights, self.context.config.queue());
        if !model.pods[pod].is_nominated() {
            return self.standing(pod).is_some_and(|(_, gang)| gang.yields_to(ground, rights));
        }
        self.mates(pod).into_iter().flatten().all(|mate| match ground {
            Ground::Priority => model.pods[mate].record.priority < rights.priority,
            Ground::Reclaim(owed) => senior_in(model, policy, mate, owed) != owed && !self.could_displace_in_turn(mate),
            Ground::Leaving | Ground::Lent => true,
        })
    }

    /// The pod with all its mates, wherever they are, if the job has a ground against them.
    pub(super) fn whole(&mut self, pod: PodId) -> Option<Unit> {
        let (pods, is_whole_gang) = (self.mates(pod)?, !self.model.pods[pod].is_nominated());
        let unit = Unit { pods, in_the_way: 0, ground: Ground::Leaving, is_whole_gang };
        Some(Unit { ground: self.ground_for(&unit, Dimensions::ALL)?, ..unit })
    }

    /// Why the whole unit may be evicted, when the job may reclaim in `owed`.
    pub(super) fn ground_for(&mut self, unit: &Unit, owed: Dimensions) -> Option<Ground> {
        let is_alone = unit.pods.len() == 1 && !unit.is_whole_gang;
        unit.pods
            .iter()
            .find_map(|pod| self.ground(*pod, owed).filter(|ground| is_alone || self.reaches_mates(*pod, *ground)))
    }

    /// Groups the candidates on a node so that no gang is left below its minimum. A gang with spares gives those, or with
    /// `break_gangs` all its members. Also says whether that would have offered more.
    pub(super) fn units(&mut self, candidates: &[(PodId, Ground)], break_gangs: bool) -> (Vec<Unit>, bool) {
        let pods = &self.model.pods;
        let (mut units, mut seen, mut could_break_more) = (Vec::new(), Vec::new(), false);
        for &(pod, ground) in candidates {
            let Some((key, spares)) = self.joined(pod) else {
                units.push(Unit::alone(pod, ground));
                continue;
            };
            let kind = (Some(key), pods[pod].is_nominated());
            if seen.contains(&kind) {
                continue;
            }
            let is_mate = |pod: PodId| {
                !pods[pod].is_leaving() && (pods[pod].record.pod.group(), pods[pod].is_nominated()) == kind
            };
            let here: Vec<_> = candidates.iter().copied().filter(|(pod, _)| is_mate(*pod)).collect();
            match (spares < here.len() && self.reaches_mates(pod, ground)).then(|| self.mates(pod)).flatten() {
                Some(mut mates) if spares == 0 || break_gangs => {
                    mates.retain(|mate| here.iter().all(|(pod, _)| pod != mate));
                    mates.splice(..0, here.iter().map(|(pod, _)| *pod));
                    units.push(Unit { pods: mates, in_the_way: here.len(), ground, is_whole_gang: !kind.1 });
                }
                mates => {
                    could_break_more |= mates.is_some();
                    units.extend(here.iter().take(spares).map(|(pod, ground)| Unit::alone(*pod, *ground)));
                    self.memo.has_passed_over |= (1..here.len()).contains(&spares);
                }
            }
            seen.push(kind);
        }
        (units, could_break_more)
    }

    /// Whether the units take from each lender only while it borrows.
    pub(super) fn are_borrowed<'u>(&mut self, mut units: impl Iterator<Item = &'u Unit>) -> bool {
        let mut reclaimed = Reclaimed::default();
        units.all(|unit| self.may_add(unit, &mut reclaimed))
    }

    /// Whether, taken smallest first, each reclaimed unit would still find its queue above what that deserves.
    pub(super) fn may_add(&mut self, unit: &Unit, reclaimed: &mut Reclaimed) -> bool {
        let Ground::Reclaim(dimensions) = unit.ground else { return true };
        let (model, queue) = (self.model, self.model.pods[unit.pods[0]].membership.queue);
        let (tree, ancestor) = (&model.tree, self.lender(queue).ancestor);
        let counts_in =
            |pod: &&PodId, index| model.pods[**pod].node.is_some_and(|node| tree.on_node(node).contains(index));
        let totals = |index: usize| {
            let pods = unit.pods.iter().filter(|pod| counts_in(pod, index));
            let amount: i128 = pods.map(|pod| tree.amount(&model.template(*pod).demand.requests, index)).sum();
            let with_unit = |above: QueueId| {
                let (total, most) =
                    reclaimed.0.iter().rfind(|(key, _)| *key == (above, index)).map_or((0, 0), |it| it.1);
                ((above, index), (total + amount, most.max(amount)))
            };
            tree.path(queue).take_while(|above| *above != ancestor).map(with_unit).collect::<Vec<_>>()
        };
        let totals: Vec<_> = dimensions.iter().map(totals).collect();
        let still_borrows = |((queue, index), (total, most)): &((QueueId, usize), (i128, i128))| {
            total - most < tree[*queue].accounts[*index].borrowed()
        };
        let may_add = totals.iter().any(|on_path| on_path.iter().all(still_borrows));
        self.memo.has_passed_over |= !may_add;
        reclaimed.0.extend(totals.into_iter().flatten().filter(|_| may_add));
        may_add
    }
}
