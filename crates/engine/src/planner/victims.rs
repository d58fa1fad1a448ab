//! Chooses victims: as kube-scheduler does on each node, and then so that no gang is left below its minimum.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::quota::{self, Breach, Limit};
use crate::model::{Model, NodeId, NodeSet, PodId, Totals};
use crate::pipeline::{Cache, Filters, Reads, Subject, Without};
use crate::{DisruptionBudget, Key, Name, PodState, Time};

/// The grounds for evicting.
pub(super) enum Right {
    /// Pods below this priority, other than those under another namespace's quota.
    Outrank(i32),
    /// Pods of any priority, in namespaces that use more than their min of one of these resources.
    Reclaim(Vec<Name>),
}

/// What a set of victims costs. Fields are in the order that kube-scheduler compares nodes by, and less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    budget_violations: u32,
    top_priority: i32,
    /// Shifted to be positive, so that two victims never cost less than one of them.
    priority_sum: i64,
    count: u32,
    /// Of the victims with the top priority. Later is better, since less work is lost.
    first_start: Reverse<Time>,
}

impl Cost {
    /// Pods that are already evicted are free.
    fn new(model: &Model, victims: &[PodId], budget_violations: usize) -> Self {
        let paid = || victims.iter().map(|pod| &model.pods[*pod]).filter(|pod| !pod.record.evicted);
        let top = paid().map(|pod| (pod.record.priority, Reverse(pod.start()))).max();
        let (top_priority, first_start) = top.unwrap_or((i32::MIN, Reverse(Time::default())));
        Self {
            budget_violations: budget_violations as u32,
            top_priority,
            priority_sum: paid().map(|pod| i64::from(pod.record.priority) - i64::from(i32::MIN)).sum(),
            count: paid().count() as u32,
            first_start,
        }
    }

    pub(super) fn of_all(model: &Model, victims: Vec<PodId>) -> Self {
        let violations = Budgets::new(model, &[]).violators(model, &victims).len();
        Self::new(model, &victims, violations)
    }
}

/// Disruption budgets, with how many more evictions each allows.
struct Budgets<'a>(Vec<(&'a DisruptionBudget, i32)>);

impl<'a> Budgets<'a> {
    fn new(model: &'a Model, spent_on: &[PodId]) -> Self {
        let left = |budget: &DisruptionBudget| {
            budget
                .disruptions_allowed
                .saturating_sub(spent_on.iter().filter(|pod| covers(model, budget, **pod)).count() as i32)
        };
        Self(model.catalog.budgets().map(|budget| (budget, left(budget))).collect())
    }

    /// Those of `pods` whose eviction, in this order, would overdraw a budget.
    fn violators(&self, model: &Model, pods: &[PodId]) -> Vec<PodId> {
        let overdrawing = self.0.iter().flat_map(|(budget, left)| {
            pods.iter().copied().filter(|pod| covers(model, budget, *pod)).skip((*left).max(0) as usize)
        });
        let mut violators: Vec<_> = overdrawing.collect();
        violators.sort_unstable();
        violators.dedup();
        violators
    }
}

/// As upstream's scheduler has it, an empty selector covers nobody, and nothing covers a pod without labels.
fn covers(model: &Model, budget: &DisruptionBudget, pod: PodId) -> bool {
    let record = &model.pods[pod].record;
    let labels = &record.pod.spec.labels;
    budget.key.namespace == record.pod.key.namespace
        && !record.evicted
        && !labels.is_empty()
        && budget.selector.as_ref().is_some_and(|selector| !selector.is_empty() && selector.matches(labels))
        && !budget.disrupted_pods.contains(&record.pod.key.name)
}

/// What evicting from a gang entails.
struct Standing {
    spares: usize,
    /// Its members on nodes, if the preemptor may evict them all.
    whole: Option<Vec<PodId>>,
}

/// Each node's cost for one kind of preemptor, kept between pods.
#[derive(Default)]
struct Costs {
    by_node: Vec<Option<Cost>>,
    /// Nodes whose cost is not known. One whose cost can change while it does not, as with a gang member, stays so.
    unknown: NodeSet,
}

pub(super) struct Selection<'a> {
    model: &'a Model,
    preemptor: &'a Subject<'a>,
    right: &'a Right,
    /// Of the command that is running.
    revision: u64,
    budgets: Budgets<'a>,
    /// Under [`Right::Reclaim`], how far each other namespace with a quota is above its min.
    borrowed: HashMap<&'a Name, Totals>,
    gangs: HashMap<Key, Standing>,
}

impl<'a> Selection<'a> {
    /// `earlier` are the victims already chosen in this preemption.
    pub(super) fn new(preemptor: &'a Subject<'a>, right: &'a Right, earlier: &[PodId], revision: u64) -> Self {
        let model = preemptor.model;
        let mut borrowed = HashMap::default();
        if let Right::Reclaim(resources) = right {
            for quota in model.catalog.quotas().filter(|quota| quota.key.namespace != preemptor.key.namespace) {
                let usage = quota::lasting_usage(model, &quota.key.namespace);
                let excess = |resource: &Name| {
                    (resource.clone(), usage.total(resource) - i128::from(quota.min.amount(resource)))
                };
                borrowed.insert(&quota.key.namespace, resources.iter().map(excess).collect());
            }
        }
        Self {
            model,
            preemptor,
            right,
            revision,
            budgets: Budgets::new(model, earlier),
            borrowed,
            gangs: HashMap::default(),
        }
    }

    /// The node whose victims cost least, and those victims. Ties go to the lower name.
    pub(super) fn cheapest_node(
        &mut self,
        filters: &Filters,
        domain: Option<&NodeSet>,
        cache: &mut Cache,
    ) -> Option<(NodeId, Vec<PodId>)> {
        let (model, nodes) = (self.model, &self.model.nodes);
        let reads = match (self.right, filters.signature()) {
            (Right::Outrank(priority), Some(filters)) => {
                let budgets: Vec<i32> = self.budgets.0.iter().map(|(_, left)| *left).collect();
                Reads::load((priority, filters, budgets, &self.preemptor.key.namespace, model.catalog.version))
            }
            _ => Reads::Cluster,
        };
        let (mut loan, changed) = cache.borrow::<Costs>("victims", reads, nodes);
        let costs = &mut *loan.value;
        match changed {
            Some(changed) => changed.iter().for_each(|node| costs.unknown.set(*node, true)),
            None => *costs = Costs { by_node: vec![None; nodes.slots()], unknown: nodes.present.clone() },
        }
        let scope = domain.unwrap_or(&nodes.present);
        costs.unknown.retain(|node| {
            if !scope.contains(node) {
                return true;
            }
            costs.by_node[node] = self.on_node(filters, node).map(|(cost, _)| cost);
            nodes.pods(node).iter().any(|pod| model.template(*pod).spec.group.is_some() || self.is_unannounced(*pod))
        });
        let priced = nodes.by_name().iter().filter(|node| scope.contains(**node));
        let cheapest =
            priced.filter_map(|node| Some((costs.by_node[*node].as_ref()?, *node))).min_by_key(|(cost, _)| *cost);
        let node = cheapest.map(|(_, node)| node);
        cache.give_back(loan);
        Some((node?, self.on_node(filters, node?)?.1))
    }

    /// Takes away everyone who may go, then gives back as many as still leave room, most important first.
    fn on_node(&mut self, filters: &Filters, node: NodeId) -> Option<(Cost, Vec<PodId>)> {
        let model = self.model;
        let candidates = self.by_importance(model.nodes.pods(node).iter().copied());
        if candidates.is_empty() || !filters.eviction_could_help(node) {
            return None;
        }
        let mut candidates = self.within_borrowings(candidates);
        let mut gone = Without::default();
        candidates.iter().for_each(|pod| gone.add(model, *pod));
        if !filters.passes(node, &gone) {
            return None;
        }
        let violators = self.budgets.violators(model, &candidates);
        candidates.sort_by_key(|pod| !violators.contains(pod));
        candidates.retain(|pod| {
            gone.remove(model, *pod);
            let must_go = !filters.passes(node, &gone);
            if must_go {
                gone.add(model, *pod);
            }
            must_go
        });
        let on_node = candidates.len();
        let victims = self.with_their_gangs(candidates)?;
        let violations = match victims.len() == on_node {
            true => victims.iter().filter(|pod| violators.contains(pod)).count(),
            false => self.budgets.violators(model, &victims).len(),
        };
        Some((Cost::new(model, &victims, violations), victims))
    }

    /// The least important pod anywhere whose leaving brings the preemptor nearer to its quota, with its gang.
    pub(super) fn toward_quota(&mut self, breach: &Breach) -> Option<Vec<PodId>> {
        let model = self.model;
        let counts_against_it = |pod: &PodId| {
            let template = model.template(*pod);
            template.demand.requests.amount(breach.resource) > 0
                && match breach.limit {
                    Limit::Max => template.namespace == breach.quota.key.namespace,
                    Limit::TotalMin => model.catalog.quota(&template.namespace).is_some(),
                }
        };
        let on_nodes = model.pods.iter().filter(|(_, pod)| pod.node.is_some()).map(|(pod, _)| pod);
        let mut candidates = self.by_importance(on_nodes.filter(counts_against_it));
        candidates.reverse();
        candidates.sort_by_cached_key(|pod| self.budgets.violators(model, &[*pod]).len());
        candidates.into_iter().find_map(|pod| self.with_their_gangs(vec![pod]))
    }

    /// Those that may be evicted, most important first.
    fn by_importance(&mut self, pods: impl Iterator<Item = PodId>) -> Vec<PodId> {
        let model = self.model;
        let mut ranked = Vec::new();
        for id in pods {
            if self.may_evict(id) {
                let pod = &model.pods[id];
                let breaks_gang = self.standing(id).is_some_and(|(_, gang)| gang.spares == 0);
                ranked.push((
                    pod.record.evicted,
                    Reverse(pod.record.priority),
                    !breaks_gang,
                    pod.start(),
                    pod.key(),
                    id,
                ));
            }
        }
        ranked.sort_unstable();
        ranked.into_iter().map(|(.., id)| id).collect()
    }

    /// Whether this same command placed it. Its caller could not report gone a pod that it never heard was placed.
    fn is_unannounced(&self, pod: PodId) -> bool {
        let record = &self.model.pods[pod].record;
        matches!(record.state, PodState::Reserved(_))
            && !record.evicted
            && record.decision.is_some_and(|id| id.revision == self.revision)
    }

    fn may_evict(&self, id: PodId) -> bool {
        let (pod, preemptor) = (&self.model.pods[id], self.preemptor);
        let namespace = &pod.key().namespace;
        let is_neighbour = *namespace == preemptor.key.namespace;
        if pod.is_nominated()
            || self.is_unannounced(id)
            || (is_neighbour && preemptor.spec.group.is_some() && pod.record.pod.spec.group == preemptor.spec.group)
        {
            return false;
        }
        match self.right {
            Right::Outrank(priority) => {
                pod.record.priority < *priority && (is_neighbour || self.model.catalog.quota(namespace).is_none())
            }
            Right::Reclaim(_) => self
                .borrowed
                .get(namespace)
                .is_some_and(|excess| pod.record.evicted || excess.iter().any(|(_, excess)| *excess > 0)),
        }
    }

    /// Under reclaim, keeps only as many of a namespace's pods, least important first, as take it down to its min.
    fn within_borrowings(&self, mut pods: Vec<PodId>) -> Vec<PodId> {
        if let Right::Reclaim(resources) = self.right {
            let mut taken = HashMap::<&Name, Totals>::default();
            pods.reverse();
            pods.retain(|id| {
                if self.model.pods[*id].record.evicted {
                    return true;
                }
                let pod = self.model.template(*id);
                let (taken, borrowed) = (taken.entry(&pod.namespace).or_default(), self.borrowed.get(&pod.namespace));
                let still_borrows =
                    |resource: &Name| borrowed.is_some_and(|it| it.total(resource) > taken.total(resource));
                let may_go = resources.iter().any(still_borrows);
                taken.add_scaled(&pod.demand.requests, may_go.into());
                may_go
            });
            pods.reverse();
        }
        pods
    }

    /// `None` for a pod that counts toward no gang's minimum.
    fn standing(&mut self, pod: PodId) -> Option<(Key, &Standing)> {
        let model = self.model;
        let key = model.pods[pod].record.pod.group().filter(|_| model.pods[pod].counts_toward_minimum())?;
        if !self.gangs.contains_key(&key) {
            let group = model.catalog.group(&key)?;
            // With minimums by task, a count cannot tell which members are spares.
            let minimum = if group.min_per_task.is_empty() { group.minimum() as usize } else { usize::MAX };
            let counted = || model.pods.members(&key).filter(|pod| model.pods[*pod].counts_toward_minimum());
            let assumed: Vec<_> = counted().filter(|pod| model.pods[*pod].node.is_some()).collect();
            let whole = assumed.iter().all(|pod| self.may_evict(*pod)).then_some(assumed);
            self.gangs.insert(key.clone(), Standing { spares: counted().count().saturating_sub(minimum), whole });
        }
        let standing = self.gangs.get(&key)?;
        Some((key, standing))
    }

    /// Adds all of any gang that would lose more than its spares. `None` if such a gang may not be evicted whole.
    fn with_their_gangs(&mut self, mut victims: Vec<PodId>) -> Option<Vec<PodId>> {
        let (mut losses, mut others) = (HashMap::<Key, usize>::default(), Vec::new());
        for &pod in &victims {
            let Some((key, gang)) = self.standing(pod) else { continue };
            let lost = losses.entry(key).or_default();
            *lost += 1;
            if *lost == gang.spares + 1 {
                others.extend(gang.whole.as_ref()?.iter().filter(|member| !victims.contains(member)));
            }
        }
        victims.append(&mut others);
        Some(victims)
    }
}
