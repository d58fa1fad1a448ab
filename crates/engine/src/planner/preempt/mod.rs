//! Reclaim and preemption, which are one search: find the cheapest victims whose leaving lets the job's minimum in.
//!
//! Victims are vacated in the trial, and nobody is evicted unless all that is needed then fits.

mod bounds;
mod consolidate;
mod cost;
mod explain;
mod justify;
mod prune;
mod ranking;
mod rights;
mod search;
mod sets;
mod units;
mod victims;

use std::cmp::Reverse;

use cost::Cost;
pub(crate) use cost::covering as covering_budgets;
pub(crate) use explain::Victim;
use foldhash::HashMap;
use rights::{Ground, Memo, Rights};
use search::{Found, Request};

use super::gang::Gang;
use super::{Action, Nomination, Planner, Refused};
use crate::model::{Dimensions, NodeSet, Occupancy, PodId};
use crate::sharing::{Demand, Entitlement, Limits, outranks_any};
use crate::{Effort, Job, Reason};

/// Among this many domains in which a gang could preempt, the one with the cheapest victims is taken.
const DOMAINS_COMPARED: usize = 64;
/// A search for up to this many members is repeated from the nodes of a few gangs that it passed over.
const MOST_MEMBERS_TO_REPEAT: usize = 16;
const REPEATS: usize = 2;
/// Of the ways to make a minimum from unlike members, this many are tried.
const MOST_CHOICES_OF_MEMBERS: usize = 4;

impl Planner<'_> {
    /// Nominates a lone pod or a spare. Returns whether it did.
    pub(super) fn preempt_alone(&mut self, job: &Job, pod: PodId, domain: Option<&NodeSet>, refused: &Refused) -> bool {
        let Some(rights) = Rights::of(self.model, self.context, job, &[pod]) else { return false };
        let gang = self.gang_of_one(pod);
        let request = Request { gang: &gang, rights: &rights, members: &[(pod, 0)], domain, first_among: None };
        self.nominate(&request, refused)
    }

    /// Nominates a gang's minimum. Returns whether it did.
    fn preempt(&mut self, job: &Job, gang: &Gang, refused: &Refused) -> bool {
        let model = &*self.model;
        let has_ground = |pod: PodId| {
            let is_owed =
                || !Entitlement::of(model, self.context.config.queue(), job, Demand::Pods(&[pod])).owed().is_empty();
            outranks_any(model, pod) || is_owed()
        };
        if model.holds.get(job).is_none() && !gang.members.classes.iter().any(|class| has_ground(class.members[0])) {
            return false;
        }
        let members = self.hardest_first(gang);
        // Any members make the minimum, and the easiest need the fewest victims.
        let mut choices: Vec<_> = members.windows(gang.need).rev().collect();
        choices.dedup_by_key(|choice| (choice[0].1, choice[gang.need - 1].1));
        choices.into_iter().take(MOST_CHOICES_OF_MEMBERS).any(|members| {
            let members = earliest_of_their_classes(gang, members);
            let pods: Vec<PodId> = members.iter().map(|(pod, _)| *pod).collect();
            Rights::of(self.model, self.context, job, &pods).is_some_and(|rights| {
                self.nominate(
                    &Request { gang, rights: &rights, members: &members, domain: None, first_among: None },
                    refused,
                )
            })
        })
    }

    /// Tells which pods the job could evict, however many it would need.
    pub(super) fn may_evict<'s>(&'s self, job: &Job, pods: &[PodId]) -> impl FnMut(PodId) -> bool + use<'s> {
        let (model, context, mut memo) = (&*self.model, self.context, Memo::default());
        let rights = Rights::of(model, context, job, pods);
        move |pod| {
            rights.as_ref().is_some_and(|rights| {
                rights::Selection { model, context, rights, memo: &mut memo }.ground(pod, Dimensions::ALL).is_some()
            })
        }
    }

    /// Those with the fewest nodes that could ever take them first, then the largest. Each comes with its class.
    fn hardest_first(&mut self, gang: &Gang) -> Vec<(PodId, usize)> {
        let mut classes = Vec::new();
        for (index, class) in gang.members.classes.iter().enumerate() {
            let nodes = if gang.members.classes.len() > 1 { self.usable_when_empty(class.members[0]).len() } else { 1 };
            let template = self.model.template(class.members[0]);
            let shares = template
                .demand
                .requests
                .iter()
                .map(|(name, amount)| self.model.dominant_share([(name, (*amount).into())].into_iter()));
            let size = (self.model.size_of(template), shares.fold(0, i64::saturating_add));
            classes.extend((nodes > 0).then_some((
                !template.spec.affinity.required.is_empty(),
                nodes,
                Reverse(size),
                index,
            )));
        }
        classes.sort_unstable();
        classes
            .into_iter()
            .flat_map(|(.., index)| gang.members.classes[index].members.iter().map(move |pod| (*pod, index)))
            .collect()
    }

    fn nominate(&mut self, request: &Request, refused: &Refused) -> bool {
        if self.context.effort == Effort::FreeRoomOnly {
            return false;
        }
        let (tree, mut memo) = (&self.model.tree, Memo::default());
        let has_limits_by_kind = !(tree[request.rights.queue].limited - tree.unlabelled).is_empty();
        let passes = has_limits_by_kind.then_some(Limits::OnNodeKinds).into_iter().chain([Limits::Fixed]);
        let options =
            passes.filter_map(|limits| self.under(limits, |planner| planner.cheapest_in_topology(request, &mut memo)));
        let found = options.min_by_key(|(level, cost, _)| (*level, *cost)).map(|(.., found)| found);
        self.plan.is_particular |= memo.is_particular;
        self.plan.alarm = self.plan.alarm.into_iter().chain(memo.alarm.filter(|_| found.is_none())).min();
        found.is_some_and(|found| self.adopt(found, request.rights, refused))
    }

    /// In a domain of the narrowest level at which the gang can get room, with that level.
    fn cheapest_in_topology(&mut self, request: &Request, memo: &mut Memo) -> Option<(usize, Cost, Found)> {
        let Gang { group, members, .. } = request.gang;
        let unconfined = |(cost, found)| (usize::MAX, cost, found);
        let Some(topology) = &group.topology else { return self.cheapest_anywhere(request, memo).map(unconfined) };
        let limit = self.step_limit(members);
        for level in 0..topology.levels.len() {
            let mut options = Vec::new();
            for domain in self.domains(group, topology, level, members).iter().rev() {
                if options.len() == DOMAINS_COMPARED || self.steps > limit {
                    break;
                }
                options.extend(self.priced(&Request { domain: Some(&self.nodes_of(domain)), ..*request }, memo));
            }
            if let Some((cost, found)) = options.into_iter().min_by_key(|(cost, _)| *cost) {
                return Some((level, cost, found));
            }
        }
        if topology.required { None } else { self.cheapest_anywhere(request, memo).map(unconfined) }
    }

    fn cheapest_anywhere(&mut self, request: &Request, memo: &mut Memo) -> Option<(Cost, Found)> {
        (memo.choices, memo.has_passed_over) = (0, false);
        let best = self.cheapest_by_member(request, memo);
        // A single choice for a single pod has compared every node, unless a gang among its victims frees others.
        let is_local = |(_, found): &(Cost, Found)| {
            found.victims.len() == 1 || found.victims.iter().all(|(unit, _)| unit.pods.len() == 1)
        };
        let is_settled = memo.choices == 0
            || (memo.choices == 1 && request.members.len() == 1 && best.as_ref().is_some_and(is_local));
        if (is_settled && !memo.has_passed_over)
            || request.rights.is_plain
            || (self.context.effort != Effort::Full && best.is_some())
            || request.members.len() > MOST_MEMBERS_TO_REPEAT
        {
            return best;
        }
        self.cheapest_set(request, memo, best.as_ref().map(|(cost, _)| *cost)).or(best)
    }

    /// One gang that spans nodes can cost less than the victims that were each cheapest for one member.
    fn cheapest_by_member(&mut self, request: &Request, memo: &mut Memo) -> Option<(Cost, Found)> {
        let mut best = self.priced(request, memo)?;
        if best.1.victims.len() < 2 || !(2..=MOST_MEMBERS_TO_REPEAT).contains(&request.members.len()) {
            return Some(best);
        }
        let taken: Vec<PodId> = best.1.victim_pods().collect();
        let whole = memo
            .gangs
            .iter()
            .filter_map(|(key, gang)| Some(((gang.top_priority, gang.lost, key), gang.members.clone()?)));
        let mut gangs: Vec<_> =
            whole.filter(|(_, members)| members.len() > 1 && !taken.contains(&members[0])).collect();
        gangs.retain(|((priority, lost, _), _)| (*priority, *lost) < (best.0.top_priority, best.0.loss[0]));
        gangs.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for members in gangs.into_iter().take(REPEATS).map(|(_, members)| members).collect::<Vec<_>>() {
            let mut nodes = self.model.nodes.none();
            members.iter().filter_map(|pod| self.model.pods[*pod].node).for_each(|node| nodes.set(node, true));
            let other = self.priced(&Request { first_among: Some(&nodes), ..*request }, memo);
            best = other.filter(|(cost, _)| *cost < best.0).unwrap_or(best);
        }
        Some(best)
    }

    /// Searches, and leaves the trial as it was.
    fn priced(&mut self, request: &Request, memo: &mut Memo) -> Option<(Cost, Found)> {
        let mark = self.mark();
        let found = self.search_victims(request, memo);
        self.undo_to(mark);
        let found = self.justify(found?, request, memo)?;
        Some((self.selection(request.rights, memo).cost(found.victims.iter().map(|(unit, _)| unit)), found))
    }

    /// Makes it the plan, and part of the trial. Returns false if it turns out not to work.
    fn adopt(&mut self, found: Found, rights: &Rights, refused: &Refused) -> bool {
        let (model, mark) = (&*self.model, self.mark());
        let (displaced, awaited): (Vec<PodId>, Vec<PodId>) =
            found.victim_pods().partition(|pod| model.pods[*pod].is_nominated());
        if awaited.is_empty() {
            self.vacate(&displaced);
            let Ok(assumed) = self.assume_on(found.assumed.iter().map(|(pod, fit)| (*pod, fit.node)).collect()) else {
                self.undo_to(mark);
                return false;
            };
            self.place(assumed, &[]);
        } else {
            let first_on: HashMap<_, _> = found.assumed.iter().rev().map(|(pod, fit)| (fit.node, *pod)).collect();
            let mut victims = HashMap::<PodId, Vec<Victim>>::default();
            for (unit, chooser) in found.victims.iter().filter(|(unit, _)| !model.pods[unit.pods[0]].is_nominated()) {
                let member_on = |pod: &PodId| first_on.get(&model.pods[*pod].node?).copied();
                let nearest = unit.pods.iter().find_map(member_on).unwrap_or(*chooser);
                for &pod in &unit.pods {
                    let member = member_on(&pod).unwrap_or(nearest);
                    victims.entry(member).or_default().push(explain::victim(
                        model,
                        rights,
                        unit,
                        pod,
                        member_on(&pod).is_some(),
                        member,
                    ));
                }
            }
            let reclaims = found.victims.iter().any(|(unit, _)| match unit.ground {
                Ground::Leaving => !rights.entitlement.owed().is_empty(),
                ground => ground != Ground::Priority,
            });
            let reason = if reclaims { Reason::Reclaim } else { Reason::Preemption };
            self.vacate(&displaced);
            for (pod, fit) in found.assumed {
                self.occupy(pod, Occupancy { node: fit.node, allocations: fit.allocations.clone(), is_ahead: true });
                let victims = victims.remove(&pod).unwrap_or_default();
                self.plan
                    .actions
                    .push((pod, Action::Nominate(Nomination { fit, victims, reason, refused: refused.clone() })));
            }
        }
        self.plan.displaced.extend(displaced);
        true
    }
}

/// As many members of each class as `chosen` has, but the first of it, since those may be owed where later ones are not.
fn earliest_of_their_classes(gang: &Gang, chosen: &[(PodId, usize)]) -> Vec<(PodId, usize)> {
    let earliest = |alike: &[(PodId, usize)]| {
        let class = alike[0].1;
        gang.members.classes[class].members.iter().take(alike.len()).map(move |pod| (*pod, class)).collect::<Vec<_>>()
    };
    chosen.chunk_by(|a, b| a.1 == b.1).flat_map(earliest).collect()
}
