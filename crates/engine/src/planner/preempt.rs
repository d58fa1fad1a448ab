//! Preemption. Victims are vacated in the trial, and nobody is evicted unless all that is needed then fits.

use super::gang::Gang;
use super::search::in_domain;
use super::victims::{Cost, Right, Selection};
use super::{Action, Nomination, Planner, Refused, quota};
use crate::model::{NodeSet, PodId};
use crate::pipeline::Fit;
use crate::{Point, PreemptionPolicy, Reason};

/// Among this many domains in which a gang could preempt, the one with the cheapest victims is taken.
const DOMAINS_COMPARED: usize = 8;

/// One pod's share of a preemption.
pub(super) struct Eviction {
    pod: PodId,
    fit: Fit,
    victims: Vec<PodId>,
    reason: Reason,
}

impl Eviction {
    pub(super) fn into_action(self, refused: Refused) -> (PodId, Action) {
        let Self { pod, fit, victims, reason } = self;
        (pod, Action::Nominate(Nomination { fit, victims, reason, refused }))
    }
}

fn victims_of(evictions: &[Eviction]) -> Vec<PodId> {
    evictions.iter().flat_map(|eviction| &eviction.victims).copied().collect()
}

impl Planner<'_> {
    /// On success the nominees are assumed in the trial, and the victims vacated.
    pub(super) fn preempt_for_gang(&mut self, gang: &Gang) -> Option<Vec<Eviction>> {
        let Gang { group, members, need } = gang;
        let pods: Vec<PodId> = members.pods().collect();
        if *need == 0 || self.rights(&pods, *need).is_empty() {
            return None;
        }
        let mark = self.mark();
        let preempt_in = |planner: &mut Self, domain: Option<&NodeSet>| {
            planner.undo_to(mark);
            planner.preempt(&pods, *need, domain).filter(|_| planner.check_min_resources(gang).is_ok())
        };
        let Some(topology) = &group.topology else { return preempt_in(self, None) };
        let limit = self.step_limit(members);
        for level in 0..topology.levels.len() {
            let mut options = Vec::new();
            self.undo_to(mark);
            for domain in self.domains(group, topology, level, members).iter().rev() {
                if options.len() == DOMAINS_COMPARED || self.steps > limit {
                    break;
                }
                let nodes = self.nodes_of(domain);
                if let Some(evictions) = preempt_in(self, Some(&nodes)) {
                    options.push((Cost::of_all(self.model, victims_of(&evictions)), nodes));
                }
            }
            if let Some((_, nodes)) = options.into_iter().min_by_key(|(cost, _)| *cost) {
                return preempt_in(self, Some(&nodes));
            }
        }
        if topology.required { None } else { preempt_in(self, None) }
    }

    /// Makes room for `need` of `pods`, or leaves the trial as it was.
    pub(super) fn preempt(&mut self, pods: &[PodId], need: usize, domain: Option<&NodeSet>) -> Option<Vec<Eviction>> {
        let mark = self.mark();
        self.rights(pods, need).into_iter().find_map(|right| {
            let (mut evictions, mut vacated) = (Vec::new(), Vec::new());
            for (index, &pod) in pods.iter().enumerate() {
                if evictions.len() == need || evictions.len() + pods.len() - index < need {
                    break;
                }
                let before = self.mark();
                match self.make_room(pod, &right, &vacated, domain) {
                    Some(eviction) => {
                        vacated.extend(&eviction.victims);
                        evictions.push(eviction);
                    }
                    None => self.undo_to(before),
                }
            }
            if evictions.len() == need && !vacated.is_empty() {
                return Some(evictions);
            }
            self.undo_to(mark);
            None
        })
    }

    /// The grounds on which these pods may evict, in the order to try them.
    fn rights(&self, pods: &[PodId], need: usize) -> Vec<Right> {
        let model = &*self.model;
        let may_preempt = |pod: &PodId| {
            let record = &model.pods[*pod].record;
            let enabled = self.context.config.profile(&record.pod.spec.scheduler_name).is_some_and(|profile| {
                ["DefaultPreemption", "CapacityScheduling"].iter().any(|plugin| profile.runs(Point::PostFilter, plugin))
            });
            enabled
                && record.state.waiting().is_some_and(|waiting| !waiting.forbid_preemption)
                && model.catalog.preemption_policy(&record.pod.spec) != PreemptionPolicy::Never
        };
        let Some(priority) = pods.iter().map(|pod| model.pods[*pod].record.priority).min() else { return Vec::new() };
        let owed = quota::reclaimable(model, &pods[..need.min(pods.len())]);
        let reclaim = (!owed.is_empty()).then_some(Right::Reclaim(owed));
        let outrank = model.lowest_priority().filter(|lowest| *lowest < priority).map(|_| Right::Outrank(priority));
        reclaim.into_iter().chain(outrank).filter(|_| pods.iter().all(may_preempt)).collect()
    }

    /// Vacates whoever is in the pod's way, on a node and then under the quota, and assumes it.
    fn make_room(
        &mut self,
        pod: PodId,
        right: &Right,
        earlier: &[PodId],
        domain: Option<&NodeSet>,
    ) -> Option<Eviction> {
        let (confine, revision) = (in_domain(domain), self.context.revision);
        self.steps += 1;
        let has_room =
            self.with_filters(pod, confine.as_slice(), |_, filters, cache| !filters.feasible(cache).is_empty());
        let (node, mut victims) = if has_room.ok()? {
            (self.judge(pod, confine.as_slice()).ok()?.node, Vec::new())
        } else {
            let choose = self.with_filters(pod, &[], |subject, filters, cache| {
                Selection::new(subject, right, earlier, revision).cheapest_node(&filters, domain, cache)
            });
            choose.ok()??
        };
        self.vacate(&victims);
        while quota::breach(self.model, pod).is_some() {
            let vacated = [earlier, &victims].concat();
            let choose = self.with_filters(pod, &[], |subject, _, _| {
                Selection::new(subject, right, &vacated, revision).toward_quota(&quota::breach(subject.model, pod)?)
            });
            let more = choose.ok()??;
            self.vacate(&more);
            victims.extend(more);
        }
        let fit = self.try_pod_on(pod, node).ok()?;
        self.assume(pod, &fit);
        let reason = if matches!(right, Right::Reclaim(_)) { Reason::Reclaim } else { Reason::Preemption };
        Some(Eviction { pod, fit, victims, reason })
    }
}
