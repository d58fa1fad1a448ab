//! Tries whole sets of victims. Choosing for one member at a time can miss a victim that makes room for all of them, and
//! can use up with the wrong victims all that a lender borrows.

use foldhash::HashSet;

use super::cost::{Cost, Unit};
use super::rights::{Ground, Memo};
use super::search::{Found, Request};
use crate::model::{Dimensions, PodId};
use crate::planner::Planner;
use crate::planner::gang::Gang;
use crate::planner::search::Assumed;
use crate::sharing::Limits;
use crate::{Key, Name, Resources};

/// Up to this many offers are tried in every combination. Of more, only the cheapest that could suffice alone are tried.
const MOST_COMBINED: usize = 16;
const MOST_TRIED_ALONE: usize = 32;
/// How often one search may look for room for the members.
const MOST_TRIALS: usize = 256;

/// A unit that the job may evict.
struct Offer {
    unit: Unit,
    /// A gang, and how many offers of it can be taken together.
    gang: Option<(Key, usize)>,
}

/// A branch and bound search.
struct Sets<'a> {
    request: &'a Request<'a>,
    /// The requested members alone.
    gang: Gang,
    /// Cheapest first.
    offers: Vec<Offer>,
    are_combined: bool,
    leaving: Vec<PodId>,
    trials: usize,
    bound: Option<Cost>,
    best: Option<Found>,
}

impl Planner<'_> {
    /// The cheapest set that it finds which costs less than `bound`.
    pub(super) fn cheapest_set(
        &mut self,
        request: &Request,
        memo: &mut Memo,
        bound: Option<Cost>,
    ) -> Option<(Cost, Found)> {
        memo.reset(self.model, std::iter::empty());
        let pods = &self.model.pods;
        let mut leaving: Vec<_> =
            pods.evicted().filter(|pod| pods[*pod].node.is_some() && !pods[*pod].record.stuck).collect();
        leaving.sort_unstable_by_key(|pod| pods[*pod].key());
        let (offers, are_combined) = self.offers(request, memo, &self.lacking_in_all(request, &leaving));
        if offers.is_empty() {
            return None;
        }
        let members: Vec<PodId> = request.members.iter().map(|(pod, _)| *pod).collect();
        let gang = Gang { group: request.gang.group.clone(), members: self.classify(&members), need: members.len() };
        let mut sets = Sets { request, gang, offers, are_combined, leaving, trials: 0, bound, best: None };
        self.extend_set(&mut sets, memo, &mut Vec::new());
        sets.bound.zip(sets.best)
    }

    /// Adds each later offer in turn to those `chosen`.
    fn extend_set(&mut self, sets: &mut Sets, memo: &mut Memo, chosen: &mut Vec<usize>) {
        for next in chosen.last().map_or(0, |last| last + 1)..sets.offers.len() {
            if sets.trials >= MOST_TRIALS {
                return;
            }
            if !sets.can_join(chosen, next) {
                continue;
            }
            chosen.push(next);
            let units: Vec<Unit> = chosen.iter().map(|offer| sets.offers[*offer].unit.clone()).collect();
            let mut selection = self.selection(sets.request.rights, memo);
            let cost = selection.cost(units.iter());
            // Both only get worse as the set grows.
            if sets.bound.is_none_or(|bound| cost < bound) && selection.are_borrowed(units.iter()) {
                if let Some(found) = self.try_set(sets, memo, units) {
                    (sets.bound, sets.best) = (Some(cost), Some(found));
                } else if sets.are_combined
                    && self.room_without(sets, chosen.iter().copied().chain(next + 1..sets.offers.len())).is_some()
                {
                    self.extend_set(sets, memo, chosen);
                }
            }
            chosen.pop();
        }
    }

    fn try_set(&mut self, sets: &mut Sets, memo: &mut Memo, units: Vec<Unit>) -> Option<Found> {
        let mark = self.mark();
        units.iter().for_each(|unit| _ = self.vacate(&unit.pods));
        let assumed = self.room_without(sets, std::iter::empty());
        self.undo_to(mark);
        let mut assumed = assumed?;
        assumed.sort_by_key(|(pod, _)| sets.request.members.iter().position(|(member, _)| member == pod));
        let is_in_the_way = |pod: &&PodId| assumed.iter().any(|(_, fit)| Some(fit.node) == self.model.pods[**pod].node);
        let leaving = sets.leaving.iter().filter(is_in_the_way).map(|pod| Unit::alone(*pod, Ground::Leaving));
        let victims = leaving.chain(units).map(|unit| (unit, assumed[0].0)).collect();
        let mut found = Found { assumed, victims };

        let victim_pods: Vec<PodId> = found.victim_pods().collect();
        self.vacate(&victim_pods);
        found.assumed.iter().for_each(|(pod, fit)| self.assume(*pod, fit));
        let fits = self.prune(sets.request, memo, &mut found);
        self.undo_to(mark);
        fits.then(|| self.justify(found, sets.request, memo)).flatten()
    }

    /// Where the members would go once these offers, and the pods that are leaving, have left.
    fn room_without(&mut self, sets: &mut Sets, offers: impl Iterator<Item = usize>) -> Option<Assumed> {
        let (mark, gang) = (self.mark(), &sets.gang);
        sets.trials += 1;
        self.vacate(&sets.leaving);
        offers.for_each(|offer| _ = self.vacate(&sets.offers[offer].unit.pods));
        let arrangement = (!self.is_hopeless(&gang.members, gang.need, None))
            .then(|| self.under(Limits::All, |planner| planner.assume_minimum(gang).ok()));
        self.undo_to(mark);
        Some(arrangement??.assumed)
    }

    /// What the members ask for beyond all that is free once `gone` have left.
    fn lacking_in_all(&self, request: &Request, gone: &[PodId]) -> Vec<(Name, i128)> {
        let (model, mut asked) = (&*self.model, Resources::new());
        request.members.iter().for_each(|(pod, _)| asked.add(model.template(*pod).demand.room()));
        let lack = |(resource, amount): (&Name, &i64)| {
            let free: i128 = model.nodes.resource(resource)?.free.iter().map(|free| i128::from(*free.max(&0))).sum();
            Some((resource.clone(), i128::from(*amount) - free - self.requested(gone, resource)))
        };
        asked.iter().filter_map(lack).filter(|(_, lack)| *lack > 0).collect()
    }

    fn requested(&self, pods: &[PodId], resource: &str) -> i128 {
        pods.iter().map(|pod| i128::from(self.model.template(*pod).demand.requests.amount(resource))).sum()
    }

    /// The offers to try, cheapest first, and whether they are all that there are. If not, each frees all that is `lacking`.
    fn offers(&self, request: &Request, memo: &mut Memo, lacking: &[(Name, i128)]) -> (Vec<Offer>, bool) {
        let pods = &self.model.pods;
        let is_large = |unit: &[PodId]| lacking.iter().all(|(resource, lack)| self.requested(unit, resource) >= *lack);
        let (mut selection, mut seen, mut offers) =
            (self.selection(request.rights, memo), HashSet::default(), Vec::new());
        for (id, pod) in pods.iter().filter(|(_, pod)| pod.node.is_some() && !pod.is_leaving()) {
            let is_worth_asking =
                offers.len() <= MOST_COMBINED || pod.record.pod.spec.group.is_some() || is_large(&[id]);
            let Some(ground) = is_worth_asking.then(|| selection.ground(id, Dimensions::ALL)).flatten() else {
                continue;
            };
            let Some((key, spares)) = selection.joined(id) else {
                offers.push(Offer { unit: Unit::alone(id, ground), gang: None });
                continue;
            };
            offers.extend(
                (spares > 0).then(|| Offer { unit: Unit::alone(id, ground), gang: Some((key.clone(), spares)) }),
            );
            if seen.insert((key.clone(), pod.is_nominated())) {
                offers.extend(selection.whole(id).map(|unit| Offer { unit, gang: Some((key, 1)) }));
            }
        }
        let are_all = offers.len() <= MOST_COMBINED;
        offers.retain(|offer| are_all || is_large(&offer.unit.pods));
        // A pod's id depends on the order of loading, so its name must break ties.
        offers.sort_by_cached_key(|Offer { unit, .. }| {
            (selection.cost([unit].into_iter()), pods[unit.pods[0]].key(), unit.pods.len())
        });
        offers.truncate(MOST_TRIED_ALONE);
        (offers, are_all)
    }
}

impl Sets<'_> {
    /// A gang goes whole, or loses no more than its spares.
    fn can_join(&self, chosen: &[usize], next: usize) -> bool {
        let Some((gang, most)) = &self.offers[next].gang else { return true };
        let mates =
            chosen.iter().filter_map(|offer| self.offers[*offer].gang.as_ref()).filter(|(other, _)| other == gang);
        mates.clone().count() < mates.fold(*most, |least, (_, most)| least.min(*most))
    }
}
