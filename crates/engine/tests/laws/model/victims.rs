//! Every set of victims that a job may take.

use super::fit::subsets;
use super::{Ask, Ground, Holds, State, Status, View};

/// Pods that go together or not at all: a lone pod, a spare, a whole gang, or a job's nominees.
#[derive(Clone, Debug)]
pub(crate) struct Unit {
    pub(crate) pods: Vec<usize>,
    pub(crate) grounds: Vec<Ground>,
}

impl Unit {
    pub(crate) fn pods_of(units: &[Self]) -> Vec<usize> {
        units.iter().flat_map(|unit| &unit.pods).copied().collect()
    }

    /// Those for which there is no other ground.
    fn reclaimed(units: &[Self]) -> Vec<&Self> {
        units.iter().filter(|unit| unit.grounds.iter().all(|it| matches!(it, Ground::Reclaim(_)))).collect()
    }
}

/// One search: the ways of taking from each other job, and what to do with a set that makes room.
struct Search<'a> {
    ask: &'a Ask,
    offers: Vec<Vec<Vec<Unit>>>,
    most_units: usize,
    /// Returns whether to stop.
    visit: &'a mut dyn FnMut(&[Unit]) -> bool,
}

impl State {
    fn unit(&self, ask: &Ask, pods: Vec<usize>) -> Unit {
        Unit { grounds: self.grounds(ask, &pods), pods }
    }

    /// Groups the pods that a job did evict or displace.
    pub(crate) fn units(&self, ask: &Ask, victims: &[usize]) -> Vec<Unit> {
        let mut units = Vec::<Unit>::new();
        for &victim in victims {
            let mates = self.members(&self.pods[victim].job, self.pods[victim].status);
            let is_spare_nominee =
                self.pods[victim].status == Status::Nominated && self.shortfall(&self.pods[victim]) == 0;
            if is_spare_nominee || !mates.iter().all(|mate| victims.contains(mate)) {
                units.push(self.unit(ask, vec![victim]));
            } else if mates[0] == victim {
                units.push(self.unit(ask, mates));
            }
        }
        units
    }

    /// Reading: each reclaimed unit must find every queue on its branch above what that deserves when it is taken, the
    /// smallest first. Only the dimensions that the job lacks count, and it must be owed all of those that its queue
    /// has any claim to.
    pub(crate) fn may_take(&self, ask: &Ask, units: &[Unit], nodes: &[usize]) -> bool {
        let reclaimed = Unit::reclaimed(units);
        if reclaimed.is_empty() {
            return true;
        }
        let mut lacking = self.lacking(ask, nodes);
        lacking.retain(|index| self.tree.deserves(ask.queue, *index));
        let is_there = |index: usize| nodes.iter().any(|node| self.charge([1; 2], Some(*node), index) > 0);
        lacking.iter().all(|index| ask.claims[*index].is_owed())
            && self.have_an_order(ask, reclaimed, &|index| {
                (lacking.is_empty() && is_there(index)) || lacking.contains(&index)
            })
    }

    /// Reading: a job must find the victims that borrow all that it lacks, wherever its pods then go, if it has a ground
    /// against each pod that is in its way. It may take others.
    pub(super) fn must_find(&self, ask: &Ask, units: &[Unit]) -> bool {
        let is_doubtful = |nodes: &[usize]| {
            let lacking = self.lacking(ask, nodes);
            let borrows_all =
                |unit: &&Unit| lacking.iter().all(|index| unit.grounds.contains(&Ground::Reclaim(*index)));
            let is_only_a_mate = |unit: &Unit| {
                let is_there = |pod: &&usize| self.pods[**pod].node.is_some_and(|node| nodes.contains(&node));
                unit.pods.iter().filter(is_there).any(|pod| self.grounds(ask, &[*pod]).is_empty())
            };
            !self.may_take(ask, units, nodes)
                || units.iter().any(is_only_a_mate)
                || (lacking.len() > 1 && !Unit::reclaimed(units).iter().all(borrows_all))
        };
        !self.fits_where(ask, View::Without(&Unit::pods_of(units)), Holds::Kept, &is_doubtful)
    }

    /// As [`Self::may_take`], whatever the job lacks.
    pub(crate) fn are_borrowed(&self, ask: &Ask, units: &[Unit]) -> bool {
        self.have_an_order(ask, Unit::reclaimed(units), &|_| true)
    }

    /// Finds the order backwards: a unit may go last if its queues still borrow once the others have gone.
    fn have_an_order(&self, ask: &Ask, mut units: Vec<&Unit>, counts: &dyn Fn(usize) -> bool) -> bool {
        let queue_of = |unit: &Unit| self.pods[unit.pods[0]].queue;
        while !units.is_empty() {
            let may_go_last = |last: &&Unit| {
                let still_borrows = |queue: usize, index: usize| {
                    let others = units.iter().filter(|unit| unit.pods != last.pods);
                    let within = others.filter(|unit| self.tree.queues[queue_of(unit)].path.contains(&queue));
                    within.map(|unit| self.charge_of(&unit.pods, index)).sum::<i64>() < self.borrowed(queue, index)
                };
                self.dimensions()
                    .filter(|index| counts(*index) && last.grounds.contains(&Ground::Reclaim(*index)))
                    .any(|index| self.tree.branch(queue_of(last), ask.queue).all(|queue| still_borrows(queue, index)))
            };
            let Some(last) = units.iter().position(may_go_last) else { return false };
            units.remove(last);
        }
        true
    }

    /// Visits the sets of at most `most_units` that make room, until `visit` returns true. A set that has a smaller one
    /// in it may be left out. `allow` limits the grounds. Returns whether it was stopped.
    pub(crate) fn search_victims(
        &self,
        ask: &Ask,
        allow: &dyn Fn(&Unit, Ground) -> bool,
        most_units: usize,
        visit: &mut dyn FnMut(&[Unit]) -> bool,
    ) -> bool {
        if !self.fits(ask, View::Empty, Holds::Kept) {
            return false;
        }
        let unit = |pods: Vec<usize>| {
            let unit = self.unit(ask, pods);
            let grounds: Vec<_> = unit.grounds.iter().copied().filter(|ground| allow(&unit, *ground)).collect();
            (!grounds.is_empty()).then_some(Unit { grounds, ..unit })
        };
        let mut offers = Vec::new();
        for first in [Status::Nominated, Status::Running].into_iter().flat_map(|status| self.jobs(status)) {
            let members = self.members(&first.job, first.status);
            let spares = match first.status {
                Status::Running => members.len().saturating_sub(first.minimum),
                _ if self.shortfall(first) == 0 => members.len(),
                _ => 0,
            };
            let some_spares = (1..=spares).flat_map(|count| subsets(&members, count));
            let ways = some_spares.map(|pods| pods.into_iter().map(|pod| unit(vec![pod])).collect::<Option<Vec<_>>>());
            let ways: Vec<_> = ways.chain([unit(members.clone()).map(|whole| vec![whole])]).flatten().collect();
            offers.extend((!ways.is_empty()).then_some(ways));
        }
        self.extend(&mut Search { ask, offers, most_units, visit }, 0, &mut Vec::new())
    }

    fn extend(&self, search: &mut Search, from: usize, chosen: &mut Vec<Unit>) -> bool {
        let (ask, mut gone) = (search.ask, Unit::pods_of(chosen));
        if self.fits_where(ask, View::Without(&gone), Holds::Kept, &|nodes| self.may_take(ask, chosen, nodes)) {
            return (search.visit)(chosen);
        }
        gone.extend(search.offers[from..].iter().flatten().flat_map(|way| Unit::pods_of(way)));
        if !self.fits(ask, View::Without(&gone), Holds::Kept) {
            return false;
        }
        for job in from..search.offers.len() {
            for way in search.offers[job].clone() {
                let before = chosen.len();
                chosen.extend(way);
                let is_done = chosen.len() <= search.most_units
                    && self.are_borrowed(ask, chosen)
                    && self.extend(search, job + 1, chosen);
                chosen.truncate(before);
                if is_done {
                    return true;
                }
            }
        }
        false
    }

    /// Whether one of these pods is in a set of victims that makes room.
    pub(crate) fn could_evict(&self, ask: &Ask, pods: &[usize]) -> bool {
        let mut takes_one = |units: &[Unit]| Unit::pods_of(units).iter().any(|pod| pods.contains(pod));
        self.search_victims(ask, &|_, _| true, usize::MAX, &mut takes_one)
    }

    /// Some pods whose leaving would let the job in. It is empty if those that are leaving already suffice.
    pub(crate) fn any_victims(&self, ask: &Ask, allow: &dyn Fn(&Unit, Ground) -> bool) -> Option<Vec<usize>> {
        let mut found = None;
        self.search_victims(ask, allow, usize::MAX, &mut |units| {
            self.must_find(ask, units) && found.replace(Unit::pods_of(units)).is_none()
        });
        found
    }
}
