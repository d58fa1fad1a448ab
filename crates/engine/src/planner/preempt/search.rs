//! One search for victims: room on nodes for each member, then quota and minResources for all of them.

use std::cmp::Reverse;

use super::cost::{Unit, covering, is_paid};
use super::ranking::{Priced, Ranked, Ranking};
use super::rights::{Memo, Rights, Selection};
use super::victims::Choice;
use crate::model::{Dimensions, Model, NodeId, NodeSet, PodId};
use crate::pipeline::{Fit, Without};
use crate::planner::Planner;
use crate::planner::filters::in_domain;
use crate::planner::gang::Gang;
use crate::planner::search::{Assumed, BACKTRACKING_STEPS};
use crate::sharing::Breach;

/// How many out-of-date costs a search works out again, shared among its members.
const REPRICINGS: usize = 4096;
const FEWEST_REPRICINGS: usize = 4;

/// What a search is for.
pub(super) struct Request<'a> {
    pub(super) gang: &'a Gang,
    pub(super) rights: &'a Rights,
    /// The members that must all get room, hardest first, each with the index of its class.
    pub(super) members: &'a [(PodId, usize)],
    pub(super) domain: Option<&'a NodeSet>,
    /// The nodes among which the first member must choose.
    pub(super) first_among: Option<&'a NodeSet>,
}

/// Members that are assumed in the trial, and victims that are vacated.
#[derive(Default)]
pub(super) struct Found {
    pub(super) assumed: Assumed,
    /// Each with the member for which it was chosen.
    pub(super) victims: Vec<(Unit, PodId)>,
}

impl Found {
    pub(super) fn victim_pods(&self) -> impl Iterator<Item = PodId> {
        self.victims.iter().flat_map(|(unit, _)| &unit.pods).copied()
    }
}

/// Too little of something that any victim in some part of the cluster would free.
pub(super) struct Deficit {
    amount: i128,
    owed: Dimensions,
    freed_by: Box<FreedBy>,
}

/// How much a pod on a node would free.
type FreedBy = dyn Fn(&Model, PodId, NodeId) -> i128;

impl Planner<'_> {
    /// On success the trial has the victims vacated and the members assumed. Otherwise the caller undoes it.
    pub(super) fn search_victims(&mut self, request: &Request, memo: &mut Memo) -> Option<Found> {
        memo.reset(self.model, std::iter::empty());
        let mut found = self.clear_nodes(request, memo)?;
        while let Some(deficit) = self.deficit(request.gang, &self.charges(&found.assumed), found.assumed[0].0) {
            memo.choices += 1;
            self.cover(&deficit, request, memo, &mut found)?;
        }
        self.prune(request, memo, &mut found).then_some(found)
    }

    /// Depth first, each member on its cheapest node. Only a member unlike the one that failed is worth moving.
    fn clear_nodes(&mut self, request: &Request, memo: &mut Memo) -> Option<Found> {
        let (members, mut found) = (request.members, Found::default());
        let limit = self.steps + 2 * members.len() + BACKTRACKING_STEPS;
        // For each member that has a node: the trial and the victims before it, and the nodes that led nowhere.
        let mut earlier = Vec::<(usize, usize, Vec<NodeId>)>::new();
        let (mut ranking, mut refuted) = (None, Vec::new());
        while let Some(&(pod, class)) = members.get(found.assumed.len()) {
            let (position, before) = (found.assumed.len(), (self.mark(), found.victims.len()));
            let mut scope = request.domain.cloned();
            if let Some(nodes) = request.first_among.filter(|_| position == 0) {
                scope.get_or_insert_with(|| nodes.clone()).intersect(nodes);
            }
            for node in &refuted {
                scope.get_or_insert_with(|| self.model.nodes.present.clone()).set(*node, false);
            }
            if self.make_room(pod, scope.as_ref(), request, memo, &mut ranking, &mut found).is_some() {
                let is_last_of_class = members.get(position + 1).is_none_or(|(_, next)| *next != class);
                ranking = ranking.filter(|_| !is_last_of_class && (position > 0 || request.first_among.is_none()));
                // A node that led nowhere for one member does so for the alike ones after it.
                earlier.push((
                    before.0,
                    before.1,
                    if is_last_of_class { std::mem::take(&mut refuted) } else { refuted.clone() },
                ));
                continue;
            }

            // The first member of a sub-group has chosen the domain for the rest, so all of that leads nowhere.
            let first = members[..position].iter().position(|(_, other)| *other == class);
            let domain = first.and_then(|first| self.domain_chosen_by(pod, found.assumed[first].1.node));
            let back_to = members[..position].iter().rposition(|(_, other)| *other != class || !refuted.is_empty());
            let back_to = if domain.is_some() { first } else { back_to }.filter(|_| self.steps < limit)?;
            let (mark, victims, tried) = earlier.drain(back_to..).next()?;
            refuted = tried;
            refuted.extend(domain.into_iter().flatten());
            refuted.extend(found.assumed.drain(back_to..).next().map(|(_, fit)| fit.node));
            found.victims.truncate(victims);
            self.undo_to(mark);
            memo.reset(self.model, found.victim_pods());
            ranking = None;
        }
        Some(found)
    }

    /// Assumes the pod in free room, or else where its victims cost least.
    fn make_room(
        &mut self,
        pod: PodId,
        scope: Option<&NodeSet>,
        request: &Request,
        memo: &mut Memo,
        ranking: &mut Option<Ranking>,
        found: &mut Found,
    ) -> Option<()> {
        let fit = match self.free_room(pod, scope) {
            Some(fit) => fit,
            None => {
                // Only starting over finds costs that fell, as when another lender becomes the furthest above its share.
                let was_stale = ranking.as_ref().is_some_and(Ranking::is_stale);
                let mut cheapest =
                    |ranking: &mut Option<Ranking>| self.cheapest_node(pod, scope, request, memo, ranking);
                let (node, choice) = cheapest(ranking).or_else(|| was_stale.then(|| cheapest(&mut None)).flatten())?;
                let pods = choice.units.iter().flat_map(|unit| &unit.pods);
                let mut touched: Vec<NodeId> = pods.filter_map(|pod| self.model.pods[*pod].node).collect();
                self.take(choice, pod, memo, found);
                let fit = self.fit_on(pod, node)?;
                self.assume(pod, &fit);
                found.assumed.push((pod, fit));
                if let Some(ranking) = ranking.as_mut().filter(|_| found.assumed.len() < request.members.len()) {
                    touched.sort_unstable();
                    touched.dedup();
                    touched.retain(|node| {
                        self.model.nodes.present.contains(*node) && scope.is_none_or(|it| it.contains(*node))
                    });
                    let (model, mut selection) = (&*self.model, self.selection(request.rights, memo));
                    let ranked = |site| {
                        Some(Ranked {
                            cost: selection.bound(model.template(pod), site)?,
                            tie_break: model.nodes.name_rank(site),
                            site,
                            is_rough: false,
                        })
                    };
                    ranking.extend(touched.into_iter().filter_map(ranked));
                }
                return Some(());
            }
        };
        self.assume(pod, &fit);
        memo.forget_lenders();
        found.assumed.push((pod, fit));
        Some(())
    }

    fn cheapest_node(
        &mut self,
        pod: PodId,
        scope: Option<&NodeSet>,
        request: &Request,
        memo: &mut Memo,
        ranking: &mut Option<Ranking>,
    ) -> Option<(NodeId, Choice)> {
        let (context, rights) = (self.context, request.rights);
        if ranking.is_none() && !rights.is_plain {
            let mut nodes = self.allowed_nodes(pod);
            scope.inspect(|scope| nodes.intersect(scope));
            self.steps += nodes.len() / 16;
            let bounds = Selection { model: self.model, context, rights, memo }.rough_bounds(
                self.model.template(pod),
                &nodes,
                self.cache,
            );
            ranking.insert(Ranking::default()).extend(bounds.into_iter());
        }
        let most_priced = (REPRICINGS / request.members.len()).max(FEWEST_REPRICINGS);
        let choose = self.with_filters(pod, &[], |subject, filters, cache| {
            let mut selection = Selection { model: subject.model, context, rights, memo };
            match ranking {
                Some(ranking) => ranking.pop(most_priced, |Ranked { site, is_rough, .. }| match is_rough {
                    true => selection.bound(subject.template, site).map(Priced::AtLeast),
                    false => selection.on_node(subject.template, &filters, site).map(Priced::Exactly),
                }),
                None => selection.cheapest_as_upstream(subject.template, &filters, cache),
            }
        });
        choose.ok()?
    }

    pub(super) fn selection<'s>(&'s self, rights: &'s Rights, memo: &'s mut Memo) -> Selection<'s> {
        Selection { model: self.model, context: self.context, rights, memo }
    }

    /// The best node with room, without the cost of saying why there is none.
    pub(super) fn free_room(&mut self, pod: PodId, scope: Option<&NodeSet>) -> Option<Fit> {
        self.steps += 1;
        let confine = in_domain(scope);
        let has_room =
            self.with_filters(pod, confine.as_slice(), |_, filters, cache| !filters.feasible(cache).is_empty());
        has_room.ok()?.then(|| self.try_pod(pod, confine.as_slice()).ok())?
    }

    /// Without scores, which a nomination does not record.
    pub(super) fn fit_on(&mut self, pod: PodId, node: NodeId) -> Option<Fit> {
        let fit = self.with_filters(pod, &[], |_, filters, _| {
            let allocations = filters.passes(node, Without::NOBODY).then(|| filters.allocations(node))?;
            Some(Fit { node, allocations, feasible: 1, candidates: Vec::new(), verdicts: None })
        });
        fit.ok()?
    }

    fn take(&mut self, choice: Choice, member: PodId, memo: &mut Memo, found: &mut Found) {
        memo.choices += 1;
        for unit in choice.units {
            let (model, group) = (&*self.model, self.model.pods[unit.pods[0]].record.pod.group());
            for pod in unit.pods.iter().map(|pod| &model.pods[*pod]).filter(|pod| is_paid(pod)) {
                covering(model, pod).for_each(|budget| *memo.spent.entry(budget.key.clone()).or_default() += 1);
                if let Some(gang) = group.as_ref().and_then(|key| memo.gangs.get_mut(key)) {
                    gang.spares = gang.spares.saturating_sub(1);
                }
            }
            self.vacate(&unit.pods);
            found.victims.push((unit, member));
        }
        memo.forget_lenders();
    }

    /// By dimension, what the assumed members count for in their queue.
    pub(super) fn charges(&self, assumed: &Assumed) -> Vec<i128> {
        let (model, tree) = (&*self.model, &self.model.tree);
        let mut charges = vec![0; tree.dimensions.len()];
        for (pod, fit) in assumed {
            for index in (tree.on_node(fit.node) & tree[model.pods[*pod].membership.queue].limited).iter() {
                charges[index] += tree.amount(&model.template(*pod).demand.requests, index);
            }
        }
        charges
    }

    /// A limit that the members would exceed once the victims have left, or minResources that would not be free.
    pub(super) fn deficit(&self, gang: &Gang, charges: &[i128], member: PodId) -> Option<Deficit> {
        let model = &*self.model;
        if let Some((Breach { dimension: index, limiter, room, .. }, wanted)) =
            self.exceeded_limit(gang, charges, member)
        {
            let amount = wanted - room;
            let freed_by = move |model: &Model, id: PodId, node| {
                let (tree, pod) = (&model.tree, &model.pods[id]);
                let counts = !pod.is_leaving()
                    && tree.on_node(node).contains(index)
                    && tree.is_within(pod.membership.queue, limiter);
                if counts { tree.amount(&model.template(id).demand.requests, index) } else { 0 }
            };
            return Some(Deficit { amount, owed: model.tree.dimensions[index].siblings, freed_by: Box::new(freed_by) });
        }
        let lack = self.lack(gang)?;
        let owed = model.tree.all_dimensions().filter(|index| model.tree.dimensions[index].resource == lack.resource);
        let amount = lack.wanted - lack.available;
        let freed_by = move |model: &Model, id: PodId, node| {
            if lack.nodes.contains(node) { model.template(id).demand.requests.amount(&lack.resource).into() } else { 0 }
        };
        Some(Deficit { amount, owed, freed_by: Box::new(freed_by) })
    }

    /// Takes the cheapest victims that together free the amount.
    fn cover(&mut self, deficit: &Deficit, request: &Request, memo: &mut Memo, found: &mut Found) -> Option<()> {
        let freed_by =
            |model: &Model, pod: PodId| model.pods[pod].node.map_or(0, |node| (deficit.freed_by)(model, pod, node));
        let model = &*self.model;
        let mut selection = self.selection(request.rights, memo);
        let helpful =
            model.pods.iter().filter(|(id, pod)| pod.record.state.assignment().is_some() && freed_by(model, *id) > 0);
        let mut bounds: Vec<_> = helpful
            .filter_map(|(id, pod)| Some((selection.bound_alone(id, deficit.owed)?, Reverse(pod.key()), id)))
            .collect();
        // A pod's id depends on the order of loading, so its name must break ties.
        bounds.sort_unstable();
        let mut ranking = Ranking::default();
        ranking.extend(bounds.into_iter().enumerate().map(|(tie_break, (cost, _, site))| Ranked {
            cost,
            tie_break,
            site,
            is_rough: false,
        }));

        let (mut left, most_priced) = (deficit.amount, (REPRICINGS / request.members.len()).max(FEWEST_REPRICINGS));
        while left > 0 {
            let mut selection = self.selection(request.rights, memo);
            let (_, choice) =
                ranking.pop(most_priced, |pod| selection.anywhere(pod.site, deficit.owed).map(Priced::Exactly))?;
            left -= choice.units.iter().flat_map(|unit| &unit.pods).map(|pod| freed_by(self.model, *pod)).sum::<i128>();
            self.take(choice, found.assumed[0].0, memo, found);
        }
        Some(())
    }
}
