//! Finds nodes for enough of a gang's members: hardest first, then with bounded backtracking.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::filters::{Confine, in_domain};
use super::{Planner, Refused};
use crate::model::{NodeId, NodeSet, PodId, Signature};
use crate::pipeline::Fit;
use crate::plugins::allocations;
use crate::{Name, PodSpec, Reason, WhenUnsatisfiable};

/// How many more times members may be judged once the first pass has failed.
pub(super) const BACKTRACKING_STEPS: usize = 2000;

/// Members that fit exactly where each other would.
pub(super) struct Class {
    pub(super) members: Vec<PodId>,
    /// Whether placing them one by one, anywhere, fits as many as any arrangement could.
    greedy_is_exact: bool,
}

/// A gang's waiting members, hardest first.
pub(super) struct Members {
    pub(super) classes: Vec<Class>,
}

impl Members {
    pub(super) fn len(&self) -> usize {
        self.classes.iter().map(|class| class.members.len()).sum()
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = PodId> {
        self.classes.iter().flat_map(|class| &class.members).copied()
    }
}

/// Members that have been assumed in the trial.
pub(super) type Assumed = Vec<(PodId, Fit)>;

pub(super) struct Shortfall {
    pub(super) fit: usize,
    /// The first member that found no node, and why.
    pub(super) blocker: PodId,
    pub(super) refused: Refused,
    pub(super) gave_up: bool,
}

/// One member's step in the search.
struct Choice {
    position: usize,
    mark: usize,
    /// `None` when it and the rest of its class were left out.
    fit: Option<Fit>,
    /// Nodes that led nowhere, for it and so for the alike members after it.
    refuted: Vec<NodeId>,
}

fn is_greedy_exact(spec: &PodSpec) -> bool {
    let hard = spec.spread.iter().filter(|rule| rule.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule);
    let keys =
        hard.map(|rule| &rule.topology_key).chain(spec.anti_affinity.required.iter().map(|term| &term.topology_key));
    keys.collect::<BTreeSet<_>>().len() <= 1 && spec.affinity.required.is_empty()
}

impl Planner<'_> {
    pub(super) fn classify(&mut self, members: &[PodId]) -> Members {
        let model = &*self.model;
        let labels_matter = members.iter().map(|pod| &model.template(*pod).spec).any(|spec| {
            !(spec.affinity.required.is_empty() && spec.anti_affinity.required.is_empty() && spec.spread.is_empty())
        });
        let mut classes = Vec::<Class>::new();
        let (mut by_template, mut by_signature) = (HashMap::default(), HashMap::default());
        let sub_groups = self.sub_groups_among(members.iter().copied());
        for &pod in members {
            let template = self.model.template(pod);
            let claims = allocations::claims_likeness(self.model, pod);
            let sub_group = sub_groups.as_ref().and_then(|it| it.confining(pod)).map(|(index, _)| index);
            let avoided = self.avoided_nodes(pod).map(Signature::of);
            let own = (claims, sub_group, avoided);
            let identity = (template.serial, allocations::differ_by_pod(&template.spec).then_some(pod), own);
            // Members of an indexed job differ only in their labels, and should still count as alike.
            let class = *by_template.entry(identity).or_insert_with(|| {
                let greedy_is_exact =
                    is_greedy_exact(&self.model.template(pod).spec) && !allocations::bind_others(self.model, pod);
                let alike = self.with_plugin_filters(pod, |subject, filters, _| {
                    let signature = filters
                        .signature()
                        .filter(|_| !labels_matter && !allocations::asks_for_volumes(subject.spec))?;
                    Some(Signature::of((signature, own, subject.template.demand.asked(), subject.spec.run_seconds)))
                });
                *by_signature.entry(alike.ok().flatten().ok_or(identity)).or_insert_with(|| {
                    classes.push(Class { members: Vec::new(), greedy_is_exact });
                    classes.len() - 1
                })
            });
            classes[class].members.push(pod);
        }
        if classes.len() > 1 {
            // A member that must be near others goes after them.
            classes.sort_by_cached_key(|class| {
                let follows = !self.model.template(class.members[0]).spec.affinity.required.is_empty();
                (follows, self.capacity(class.members[0]).iter().fold(0, |sum, (_, copies)| copies.saturating_add(sum)))
            });
        }
        Members { classes }
    }

    /// For each node that could take the pod, at most how many like it.
    pub(super) fn capacity(&mut self, pod: PodId) -> Vec<(NodeId, u64)> {
        let capacity = self.with_plugin_filters(pod, |_, mut filters, cache| {
            filters.keep_node_local();
            filters.feasible(cache).iter().map(|node| (node, filters.copies(node))).collect()
        });
        capacity.unwrap_or_default()
    }

    /// Assumes at least `need` members, or leaves the trial as it was.
    pub(super) fn search(
        &mut self,
        members: &Members,
        need: usize,
        domain: Option<&NodeSet>,
    ) -> Result<Assumed, Shortfall> {
        let mark = self.mark();
        let (assumed, refusals) = self.assume_greedily(members, domain);
        let Some((blocker, refused)) = refusals.into_iter().next().filter(|_| assumed.len() < need) else {
            return Ok(assumed);
        };
        self.undo_to(mark);
        let mut shortfall = Shortfall { fit: assumed.len(), blocker, refused, gave_up: false };
        let settled = matches!(&members.classes[..], [only] if only.greedy_is_exact)
            || (shortfall.refused.reason == Reason::Quota && need == members.len())
            || self.is_hopeless(members, need, domain);
        if settled {
            return Err(shortfall);
        }
        self.backtrack(members, need, domain).map_err(|gave_up| {
            self.undo_to(mark);
            shortfall.gave_up = gave_up;
            shortfall
        })
    }

    /// Assumes each member that has no node yet on the best one for it, if any.
    pub(super) fn assume_greedily(
        &mut self,
        members: &Members,
        domain: Option<&NodeSet>,
    ) -> (Assumed, Vec<(PodId, Refused)>) {
        let (mut assumed, mut refusals) = (Vec::new(), Vec::new());
        for class in &members.classes {
            let mut failure: Option<Refused> = None;
            for &pod in &class.members {
                if self.model.pods[pod].node.is_some() {
                    continue;
                }
                match failure.clone().map_or_else(|| self.try_pod(pod, in_domain(domain).as_slice()), Err) {
                    Ok(fit) => {
                        self.assume(pod, &fit);
                        assumed.push((pod, fit));
                    }
                    Err(refused) => refusals.push((pod, failure.insert(refused).clone())),
                }
            }
        }
        (assumed, refusals)
    }

    /// Whether counting alone shows that no arrangement fits.
    pub(super) fn is_hopeless(&mut self, members: &Members, need: usize, domain: Option<&NodeSet>) -> bool {
        let (mut usable, mut could_fit) = (self.model.nodes.none(), 0);
        for class in &members.classes {
            let mut copies = 0_u64;
            for (node, more) in self.capacity(class.members[0]) {
                if domain.is_none_or(|domain| domain.contains(node)) {
                    usable.set(node, true);
                    copies = copies.saturating_add(more);
                }
            }
            could_fit += copies.min(class.members.len() as u64) as usize;
        }
        if could_fit < need || members.classes.len() == 1 {
            return could_fit < need;
        }
        let all_requests_count = self.context.config.all_requests_count();
        let model = &*self.model;
        let is_short = |resource: &Name| {
            let mut requests: Vec<i64> =
                members.pods().map(|pod| model.template(pod).demand.room().amount(resource)).collect();
            requests.sort_unstable();
            let free: i128 = usable.iter().map(|node| i128::from(model.nodes.free(node, resource).max(0))).sum();
            requests.into_iter().take(need).map(i128::from).sum::<i128>() > free
        };
        all_requests_count && model.nodes.resources().any(|(resource, _)| is_short(resource))
    }

    /// Depth first. The error says whether it gave up, as against having tried everything.
    fn backtrack(&mut self, members: &Members, need: usize, domain: Option<&NodeSet>) -> Result<Assumed, bool> {
        // Each member, with the position at which its class ends.
        let mut order = Vec::new();
        for class in &members.classes {
            let end = order.len() + class.members.len();
            order.extend(class.members.iter().map(|pod| (*pod, end)));
        }
        // Rearranging the last class cannot help when greedy is exact for it.
        let last = members.classes.last().filter(|class| class.greedy_is_exact);
        let worth_revisiting = order.len() - last.map_or(0, |class| class.members.len());
        let limit = self.steps + order.len() + BACKTRACKING_STEPS;

        let mut choices = Vec::<Choice>::new();
        let (mut position, mut assumed, mut refuted) = (0, 0, Vec::new());
        while assumed < need {
            if assumed + order.len() - position < need {
                let choice = choices.pop().ok_or(false)?;
                self.undo_to(choice.mark);
                let revisit = choice.fit.inspect(|_| assumed -= 1).filter(|_| choice.position < worth_revisiting);
                position = revisit.as_ref().map_or(order.len(), |_| choice.position);
                refuted = choice.refuted;
                refuted.extend(revisit.map(|fit| fit.node));
                continue;
            }
            if self.steps >= limit {
                return Err(true);
            }
            let ((pod, class_end), mark) = (order[position], self.mark());
            let mut open = self.model.nodes.present.clone();
            refuted.iter().for_each(|node| open.set(*node, false));
            let untried =
                Confine { nodes: &open, plugin: "GangSearch", reason: "node(s) were needed for other members" };
            let confines: Vec<_> = [untried].into_iter().chain(in_domain(domain)).collect();
            let fit = self.try_pod(pod, &confines).ok().inspect(|fit| self.assume(pod, fit));
            let next = if fit.is_some() { position + 1 } else { class_end };
            assumed += usize::from(fit.is_some());
            choices.push(Choice { position, mark, fit, refuted: refuted.clone() });
            position = next;
            if position == class_end {
                refuted.clear();
            }
        }
        Ok(choices.into_iter().filter_map(|choice| Some((order[choice.position].0, choice.fit?))).collect())
    }
}
