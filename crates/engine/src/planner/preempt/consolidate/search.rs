//! The search for moves. It clears the cheapest node for each member, gives back what proves needless, and finds room for
//! the rest. A job that finds none is ruled out, and the search starts over.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::movable::{Candidate, Movable};
use crate::model::{Model, NodeId, NodeSet, Occupancy, PodId};
use crate::pipeline::{Filters, Without};
use crate::planner::Planner;
use crate::planner::filters::Confine;
use crate::planner::gang::Gang;
use crate::planner::preempt::cost::{covering, spent_budgets};
use crate::planner::search::Assumed;
use crate::sharing::{binding_holds, holds_to_avoid};
use crate::{Hold, HoldPurpose, Job, Key};

/// How often the search starts over, in one domain and by one preference.
const MOST_ROUNDS: usize = 16;

pub(super) struct Moves {
    /// The job's minimum.
    pub(super) assumed: Assumed,
    /// Each with where its pods fit again.
    pub(super) moved: Vec<(Candidate, Assumed)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Preference {
    LeastLoss,
    /// For when the moves that lose least are too many.
    FewestPods,
}

/// Fields are in the order that they are compared, and less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// Only under [`Preference::FewestPods`].
    pods: usize,
    is_owed: bool,
    top_priority: i32,
    lost: i64,
}

impl Cost {
    fn of<'a>(candidates: impl Iterator<Item = &'a Candidate>, preference: Preference) -> Self {
        candidates.fold(Self { pods: 0, is_owed: false, top_priority: i32::MIN, lost: 0 }, |cost, it| Self {
            pods: if preference == Preference::FewestPods { cost.pods + it.pods.len() } else { 0 },
            is_owed: cost.is_owed || it.is_owed,
            top_priority: cost.top_priority.max(it.priority),
            lost: cost.lost.saturating_add(it.lost),
        })
    }
}

/// Nodes by what clearing them cost when they were last priced, and then by name.
type Ranking = BTreeSet<(Cost, usize, NodeId)>;

/// One search. Candidates are known by their index.
struct Search<'a> {
    job: &'a Job,
    gang: &'a Gang,
    movable: &'a Movable,
    most_pods: usize,
    /// The pods that are on their way out already, and whose room the job may count on.
    leaving: Vec<PodId>,
    spent: BTreeMap<Key, i32>,
    preference: Preference,
    ruled_out: BTreeSet<usize>,
    taken: Vec<usize>,
    has_met_the_bound: bool,
}

impl Search<'_> {
    fn candidates<'s>(&'s self, indexes: &'s [usize]) -> impl Iterator<Item = &'s Candidate> {
        indexes.iter().map(|index| &self.movable.candidates[*index])
    }

    fn pods<'s>(&'s self, indexes: &'s [usize]) -> impl Iterator<Item = PodId> {
        self.candidates(indexes).flat_map(|it| &it.pods).copied()
    }

    fn cost(&self, indexes: &[usize]) -> Cost {
        Cost::of(self.candidates(indexes), self.preference)
    }

    /// Whether these could go as well as those that are taken.
    fn are_within_budgets(&self, model: &Model, more: &[usize]) -> bool {
        let mut spent = BTreeMap::<&Key, i32>::new();
        self.pods(&self.taken).chain(self.pods(more)).flat_map(|pod| covering(model, &model.pods[pod])).all(|budget| {
            let count = spent.entry(&budget.key).or_insert_with(|| self.spent.get(&budget.key).copied().unwrap_or(0));
            *count += 1;
            *count <= budget.disruptions_allowed
        })
    }

    /// The candidates whose leaving lets a member onto the node: the cheapest until there is room, less the needless.
    fn clearing(&mut self, model: &Model, filters: &Filters, node: NodeId) -> Option<Vec<usize>> {
        let mut here = self.movable.on_node.get(&node).filter(|_| filters.eviction_could_help(node))?.clone();
        here.retain(|index| !self.ruled_out.contains(index) && !self.taken.contains(index));
        here.sort_by_cached_key(|index| {
            let size = if self.preference == Preference::FewestPods { self.movable.candidates[*index].size } else { 0 };
            let cost = self.cost(&[*index]);
            (cost.pods, Reverse(size), cost)
        });
        let in_the_way = |index: usize| {
            self.movable.candidates[index].pods.iter().copied().filter(move |pod| model.pods[*pod].node == Some(node))
        };
        let (mut gone, mut chosen) = (Without::default(), Vec::new());
        let has_room = here.into_iter().any(|index| {
            chosen.push(index);
            if !self.are_within_budgets(model, &chosen) {
                chosen.pop();
                return false;
            }
            in_the_way(index).for_each(|pod| gone.add(model, pod));
            filters.passes(node, &gone)
        });
        has_room.then_some(())?;
        chosen.reverse();
        chosen.retain(|index| {
            in_the_way(*index).for_each(|pod| gone.remove(model, pod));
            let is_needed = !filters.passes(node, &gone);
            in_the_way(*index).filter(|_| is_needed).for_each(|pod| gone.add(model, pod));
            is_needed
        });
        let is_too_many = self.pods(&self.taken).chain(self.pods(&chosen)).count() > self.most_pods;
        self.has_met_the_bound |= is_too_many;
        (!is_too_many).then_some(chosen)
    }
}

impl Planner<'_> {
    /// Leaves the trial as it was.
    pub(super) fn search_moves(&mut self, job: &Job, gang: &Gang, movable: &Movable) -> Option<Moves> {
        if movable.candidates.is_empty() {
            return None;
        }
        let (model, mark) = (&*self.model, self.mark());
        let leaving = model.pods.iter().filter(|(_, pod)| pod.node.is_some() && pod.is_leaving() && !pod.record.stuck);
        let mut search = Search {
            job,
            gang,
            movable,
            most_pods: self.context.config.queue().max_moved_pods as usize,
            leaving: leaving.map(|(pod, _)| pod).collect(),
            spent: spent_budgets(model, std::iter::empty()),
            preference: Preference::LeastLoss,
            ruled_out: BTreeSet::new(),
            taken: Vec::new(),
            has_met_the_bound: false,
        };
        if !search.leaving.is_empty() && self.minimum_without(&search, &[]).is_some() {
            return None;
        }

        // A narrower level, or one that is only preferred, is not worth a move.
        let required = gang.group.topology.as_ref().filter(|it| it.required && !it.levels.is_empty());
        let domains = required.map(|it| self.domains(&gang.group, it, it.levels.len() - 1, &gang.members));
        let limit = self.step_limit(&gang.members);
        let mut in_domain = |planner: &mut Self, nodes: &NodeSet| {
            (search.preference, search.has_met_the_bound) = (Preference::LeastLoss, false);
            let moves = planner.moves_in(nodes, &mut search, limit).or_else(|| {
                search.preference = Preference::FewestPods;
                search.has_met_the_bound.then(|| planner.moves_in(nodes, &mut search, limit))?
            });
            planner.undo_to(mark);
            moves
        };
        let Some(domains) = domains else { return in_domain(self, &self.model.nodes.present.clone()) };
        let options = domains.iter().rev().filter_map(|domain| {
            let nodes = (self.steps <= limit).then(|| self.nodes_of(domain))?;
            in_domain(self, &nodes)
        });
        options.min_by_key(|moves| Cost::of(moves.moved.iter().map(|(it, _)| it), Preference::LeastLoss))
    }

    fn moves_in(&mut self, domain: &NodeSet, search: &mut Search, limit: usize) -> Option<Moves> {
        let (mark, mut rankings) = (self.mark(), BTreeMap::new());
        search.ruled_out.clear();
        for _ in 0..MOST_ROUNDS {
            (self.steps <= limit).then_some(())?;
            search.taken.clear();
            let has_room = self.clear_for_members(domain, search, &mut rankings);
            self.undo_to(mark);
            has_room?;
            let assumed = self.give_back_needless(search)?;
            let moved = self.destinations(search, &assumed);
            self.undo_to(mark);
            match moved {
                Ok(moved) => return Some(Moves { assumed, moved }),
                Err(stranded) => search.ruled_out.insert(stranded),
            };
        }
        None
    }

    /// Takes candidates until the easiest members that make the minimum have room. `rankings` are by class.
    fn clear_for_members(
        &mut self,
        domain: &NodeSet,
        search: &mut Search,
        rankings: &mut BTreeMap<usize, Ranking>,
    ) -> Option<()> {
        self.vacate(&search.leaving);
        let mut spares = search.gang.members.len() - search.gang.need;
        for (index, class) in search.gang.members.classes.iter().enumerate() {
            let (left_out, mut ranking) = (spares.min(class.members.len()), None);
            spares -= left_out;
            for &pod in &class.members[left_out..] {
                let fit = match self.free_room(pod, Some(domain)) {
                    Some(fit) => fit,
                    None => {
                        let ranking = ranking.get_or_insert_with(|| {
                            rankings.entry(index).or_insert_with(|| self.rank_nodes(pod, domain, search)).clone()
                        });
                        let (node, chosen) = self.cheapest_clearing(pod, search, ranking)?;
                        self.vacate(&search.pods(&chosen).collect::<Vec<_>>());
                        search.taken.extend(chosen);
                        self.fit_on(pod, node)?
                    }
                };
                self.assume(pod, &fit);
            }
        }
        Some(())
    }

    /// By their cheapest candidate, which no clearing costs less than.
    fn rank_nodes(&mut self, pod: PodId, domain: &NodeSet, search: &Search) -> Ranking {
        let mut nodes = self.usable_when_empty(pod);
        nodes.intersect(domain);
        let bound = |node: NodeId| {
            let least = search.movable.on_node.get(&node)?.iter().map(|index| search.cost(&[*index])).min()?;
            Some((least, self.model.nodes.name_rank(node), node))
        };
        nodes.iter().filter_map(bound).collect()
    }

    /// Prices nodes, lowest first, until no other could be cheaper.
    fn cheapest_clearing(
        &mut self,
        pod: PodId,
        search: &mut Search,
        ranking: &mut Ranking,
    ) -> Option<(NodeId, Vec<usize>)> {
        let mut priced = 0;
        let cheapest = self.with_filters(pod, &[], |subject, filters, _| {
            loop {
                let (bound, rank, node) = ranking.pop_first()?;
                priced += 1;
                let Some(chosen) = search.clearing(subject.model, &filters, node) else { continue };
                let cost = search.cost(&chosen);
                ranking.insert((cost, rank, node));
                if cost <= bound {
                    return Some((node, chosen));
                }
            }
        });
        self.steps += 1 + priced / 4;
        cheapest.ok()?
    }

    /// Where the job's minimum goes once these candidates have left. Leaves the trial as it was.
    fn minimum_without(&mut self, search: &Search, gone: &[usize]) -> Option<Assumed> {
        let (mark, Gang { members, need, .. }) = (self.mark(), search.gang);
        self.vacate(&search.leaving);
        self.vacate(&search.pods(gone).collect::<Vec<_>>());
        self.steps += 1;
        let arrangement = (!self.is_hopeless(members, *need, None)).then(|| self.assume_minimum(search.gang).ok());
        self.undo_to(mark);
        Some(arrangement??.assumed.into_iter().take(*need).collect())
    }

    /// Keeps only the candidates without whose leaving the minimum fits nowhere, and returns where it then goes.
    fn give_back_needless(&mut self, search: &mut Search) -> Option<Assumed> {
        let mut taken = std::mem::take(&mut search.taken);
        let mut assumed = self.minimum_without(search, &taken)?;
        taken.sort_by_key(|index| Reverse(search.cost(&[*index])));
        for index in taken.clone() {
            let others: Vec<usize> = taken.iter().copied().filter(|other| *other != index).collect();
            if let Some(without) = self.minimum_without(search, &others) {
                (assumed, taken) = (without, others);
            }
        }
        search.taken = taken;
        (!search.taken.is_empty()).then_some(assumed)
    }

    /// Finds room for each candidate that is taken, the largest first, beside the job. The error is one that has none.
    fn destinations(&mut self, search: &Search, assumed: &Assumed) -> Result<Vec<(Candidate, Assumed)>, usize> {
        let (candidates, mut taken) = (&search.movable.candidates, search.taken.clone());
        taken.sort_by_key(|index| (Reverse(candidates[*index].size / candidates[*index].pods.len() as i64), *index));
        self.vacate(&search.pods(&taken).collect::<Vec<_>>());
        for (pod, fit) in assumed {
            self.occupy(*pod, Occupancy { node: fit.node, allocations: fit.allocations.clone(), is_ahead: true });
        }
        let destination = |index: usize| {
            let candidate = &candidates[index];
            Ok((candidate.clone(), self.assume_elsewhere(candidate, search.job).ok_or(index)?))
        };
        taken.into_iter().map(destination).collect()
    }

    /// Outside all held room but the mover's, whose hold ends. Quota that is held for a waiting job does not count, since
    /// the candidate only keeps what it has.
    fn assume_elsewhere(&mut self, Candidate { job, pods, .. }: &Candidate, mover: &Job) -> Option<Assumed> {
        let mut holds = binding_holds(self.model, self.context.config, job, pods);
        holds.retain(|it| it.hold.purpose != HoldPurpose::Waiting);
        holds.extend(holds_to_avoid(self.model, job, &holds));
        holds.retain(|it| it.job != *mover);
        // It starts later, so it cannot be known to end in time.
        holds.iter_mut().for_each(|it| it.hold = Arc::new(Hold { start: None, ..Hold::clone(&it.hold) }));
        let usual = std::mem::replace(&mut self.holds, holds);
        let assumed = match job {
            Job::Gang(key) => self.gang(key, pods).and_then(|gang| self.assume_minimum(&gang)).map(|it| it.assumed),
            Job::Pod(_) => {
                let (pod, mut others) = (pods[0], self.model.nodes.present.clone());
                let own = self.model.pods[pod].record.state.placement().and_then(|it| self.model.nodes.id(&it.node));
                own.into_iter().for_each(|node| others.set(node, false));
                let elsewhere = Confine { nodes: &others, plugin: "BatchQueue", reason: "node(s) were its own" };
                self.try_pod(pod, &[elsewhere]).inspect(|fit| self.assume(pod, fit)).map(|fit| vec![(pod, fit)])
            }
        };
        self.holds = usual;
        assumed.ok()
    }
}
