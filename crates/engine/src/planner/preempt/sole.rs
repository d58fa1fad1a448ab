//! Looks for one victim that makes room for the whole job. Choosing for one member at a time can miss it, and can use
//! up with small victims all that a lender borrows.

use foldhash::HashSet;

use super::cost::{Cost, Unit, is_paid};
use super::rights::Memo;
use super::search::{Found, Request};
use crate::model::{Dimensions, PodId};
use crate::planner::Planner;
use crate::sharing::Limits;
use crate::{Name, Resources};

/// Of the victims that are large enough, this many of the cheapest are tried.
const MOST_TRIED: usize = 32;

impl Planner<'_> {
    /// The cheapest lone pod, spare or whole gang that suffices, if it costs less than `bound`.
    pub(super) fn sole_victim(
        &mut self,
        request: &Request,
        memo: &mut Memo,
        bound: Option<Cost>,
    ) -> Option<(Cost, Found)> {
        memo.reset(self.model, std::iter::empty());
        let unpaid: Vec<PodId> = self.model.pods.evicted().chain(self.model.pods.nominated()).collect();
        let mut selection = self.selection(request.rights, memo);
        let unpaid: Vec<_> =
            unpaid.into_iter().filter(|pod| selection.ground(*pod, Dimensions::ALL).is_some()).collect();
        let mut candidates = self.large_victims(request, memo, &self.lacking(request, &unpaid));
        candidates.retain(|(cost, _)| bound.is_none_or(|bound| *cost < bound));
        candidates.sort_unstable_by_key(|(cost, pods)| (*cost, self.model.pods[pods[0]].key(), pods.len()));

        candidates.into_iter().take(MOST_TRIED).find_map(|(_, pods)| {
            let (mark, gang) = (self.mark(), request.gang);
            self.vacate(&unpaid);
            self.vacate(&pods);
            let arrangement = (!self.is_hopeless(&gang.members, gang.need, None))
                .then(|| self.under(Limits::All, |planner| planner.assume_minimum(gang).ok()));
            self.undo_to(mark);
            let mut nodes = self.model.nodes.none();
            arrangement??.assumed.iter().for_each(|(_, fit)| nodes.set(fit.node, true));
            // The usual search decides whether the job has the right to this victim on those nodes.
            memo.only = Some(pods);
            let found = self.priced(&Request { domain: Some(&nodes), ..*request }, memo);
            memo.only = None;
            found.filter(|(cost, _)| bound.is_none_or(|bound| *cost < bound))
        })
    }

    /// What the members ask for beyond all that is free once `gone` have left.
    fn lacking(&self, request: &Request, gone: &[PodId]) -> Vec<(Name, i128)> {
        let (model, mut asked) = (&*self.model, Resources::new());
        request.members.iter().for_each(|(pod, _)| asked.add(&model.template(*pod).demand.requests));
        let lack = |(resource, amount): (&Name, &i64)| {
            let free: i128 = model.nodes.resource(resource)?.free.iter().map(|free| i128::from(*free.max(&0))).sum();
            Some((resource.clone(), i128::from(*amount) - free - self.requested(gone, resource)))
        };
        asked.iter().filter_map(lack).filter(|(_, lack)| *lack > 0).collect()
    }

    fn requested(&self, pods: &[PodId], resource: &str) -> i128 {
        pods.iter().map(|pod| i128::from(self.model.template(*pod).demand.requests.amount(resource))).sum()
    }

    /// The units that the job may evict and that would free all that is `lacking`, each with its cost.
    fn large_victims(&self, request: &Request, memo: &mut Memo, lacking: &[(Name, i128)]) -> Vec<(Cost, Vec<PodId>)> {
        let is_large = |pods: &[PodId]| lacking.iter().all(|(resource, lack)| self.requested(pods, resource) >= *lack);
        let (mut selection, mut seen, mut found) =
            (self.selection(request.rights, memo), HashSet::default(), Vec::new());
        for (id, pod) in self.model.pods.iter().filter(|(_, pod)| pod.node.is_some() && is_paid(pod)) {
            let is_worth_asking = pod.record.pod.spec.group.is_some() || is_large(&[id]);
            let Some(ground) = is_worth_asking.then(|| selection.ground(id, Dimensions::ALL)).flatten() else {
                continue;
            };
            let (is_spare, whole) = selection.standing(id).map_or((true, None), |(key, gang)| {
                let is_new = gang.yields_to(ground, request.rights) && seen.insert(key);
                (gang.spares > 0, gang.members.clone().filter(|_| is_new))
            });
            for pods in is_spare.then_some(&[id][..]).into_iter().chain(whole.as_deref()).filter(|pods| is_large(pods))
            {
                let unit = Unit { pods: pods.to_vec(), in_the_way: 0, ground, is_whole_gang: pods.len() > 1 };
                found.push((selection.cost([&unit].into_iter()), unit.pods));
            }
        }
        found
    }
}
