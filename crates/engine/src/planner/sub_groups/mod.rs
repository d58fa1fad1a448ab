//! The parts of a gang that have a minimum or a topology of their own.

mod arrange;
mod minimum;

use std::rc::Rc;

use foldhash::HashMap;

use super::Planner;
use crate::model::{Model, NodeId, PodId};
use crate::pipeline::{Events, Faults, Filter, Reads, Without};
use crate::{Key, Name, PodGroup, PodPhase, SubGroup};

/// Each costs a pass over the nodes, and one that is a spare an attempt of its own.
pub(super) const MOST_SUB_GROUPS: usize = 4096;

/// Those of one gang, in the order of their first members.
#[derive(Default)]
pub(super) struct SubGroups {
    parts: Vec<Part>,
    /// Outermost first.
    of_pod: HashMap<PodId, Vec<usize>>,
}

struct Part {
    terms: SubGroup,
    /// The index of the group's policy that made it.
    policy: Option<usize>,
    members: Vec<PodId>,
}

impl SubGroups {
    fn new(model: &Model, group: &PodGroup, mut members: Vec<PodId>) -> Self {
        members.retain(|pod| !model.pods[*pod].is_leaving() && model.pods[*pod].record.pod.phase != PodPhase::Failed);
        members.sort_by_key(|pod| (model.pods[*pod].rank(), model.pods[*pod].key()));
        let (mut all, mut indexes) = (Self::default(), HashMap::default());
        for pod in members {
            let spec = &model.template(pod).spec;
            let by_policy = group.sub_group_policies.iter().enumerate().find_map(|(index, policy)| {
                let values = policy.label_keys.iter().map(|key| spec.labels.get(key).filter(|it| !it.is_empty()));
                let values: Vec<&Name> = values.collect::<Option<_>>()?;
                policy.selector.matches(&spec.labels).then_some((Some(index), &policy.each, values))
            });
            let own = spec.sub_groups.iter().map(|terms| (None, terms, Vec::new()));
            for (policy, terms, values) in by_policy.into_iter().chain(own) {
                let index = *indexes.entry((policy, &terms.name, values)).or_insert_with_key(|(.., values)| {
                    let name = values.iter().fold(terms.name.clone(), |name, value| format!("{name}-{value}").into());
                    all.parts.push(Part { terms: SubGroup { name, ..terms.clone() }, policy, members: Vec::new() });
                    all.parts.len() - 1
                });
                all.parts[index].members.push(pod);
                all.of_pod.entry(pod).or_default().push(index);
            }
        }
        all
    }

    pub(super) fn len(&self) -> usize {
        self.parts.len()
    }

    fn containing(&self, pod: PodId) -> impl DoubleEndedIterator<Item = (usize, &Part)> {
        self.of_pod.get(&pod).into_iter().flatten().map(|index| (*index, &self.parts[*index]))
    }

    /// The pod's innermost sub-group that must stay within a domain, with the node label that marks those domains.
    pub(super) fn confining(&self, pod: PodId) -> Option<(usize, &Name)> {
        self.containing(pod).rev().find_map(|(index, part)| Some((index, part.required_level()?)))
    }

    /// They keep the pod beside the members that have a node already, however it comes to be placed.
    pub(super) fn filters<'a>(&'a self, model: &'a Model, pod: PodId) -> impl Iterator<Item = Box<dyn Filter + 'a>> {
        self.containing(pod).filter_map(move |(_, part)| {
            let level = part.required_level()?;
            let mut nodes = part.nodes(model, Some(pod));
            let domain = nodes.find_map(|node| model.nodes[node].labels.get(level));
            Some(Box::new(WithinDomain { model, sub_group: &part.terms.name, level, domain }) as Box<dyn Filter>)
        })
    }
}

impl Part {
    fn required_level(&self) -> Option<&Name> {
        self.terms.topology.as_ref().filter(|topology| topology.required)?.levels.last()
    }

    /// Where its members are in the trial.
    fn nodes(&self, model: &Model, except: Option<PodId>) -> impl Iterator<Item = NodeId> {
        let others = self.members.iter().filter(move |pod| Some(**pod) != except);
        others.filter_map(|pod| model.pods[*pod].node).filter(|node| model.nodes.present.contains(*node))
    }
}

impl Planner<'_> {
    /// Those of the pod's gang. `None` if the pod can be in none.
    pub(super) fn sub_groups_of(&mut self, pod: PodId) -> Option<Rc<SubGroups>> {
        let (model, key) = (&*self.model, self.model.pods[pod].record.pod.group()?);
        let group = model.catalog.group(&key)?;
        if group.sub_group_policies.is_empty() && model.template(pod).spec.sub_groups.is_empty() {
            return None;
        }
        let known = self.sub_groups.iter().find(|(other, _)| *other == key).map(|(_, known)| known.clone());
        known.or_else(|| self.count_as_members(key.clone(), self.model.pods.members(&key).collect()))
    }

    pub(super) fn sub_groups_among(&mut self, pods: impl IntoIterator<Item = PodId>) -> Option<Rc<SubGroups>> {
        let mut last = None;
        // Members come in runs of one template, and a large gang has no sub-groups as a rule.
        pods.into_iter().find_map(|pod| {
            let template = Some(self.model.pods[pod].template);
            (std::mem::replace(&mut last, template) != template).then(|| self.sub_groups_of(pod))?
        })
    }

    /// For the rest of the trial, the group's sub-groups are made of these pods alone.
    pub(super) fn count_as_members(&mut self, key: Key, members: Vec<PodId>) -> Option<Rc<SubGroups>> {
        let made = Rc::new(SubGroups::new(self.model, self.model.catalog.group(&key)?, members));
        self.sub_groups.insert(0, (key, made.clone()));
        Some(made)
    }

    /// The nodes of the domain that the pod has taken its sub-group to. `None` if that is free to go anywhere.
    pub(super) fn domain_chosen_by(&mut self, pod: PodId, node: NodeId) -> Option<Vec<NodeId>> {
        let sub_groups = self.sub_groups_of(pod)?;
        let ((_, level), nodes) = (sub_groups.confining(pod)?, &self.model.nodes);
        let labels = nodes.label(level);
        Some(nodes.present.iter().filter(|other| labels.domain(*other) == labels.domain(node)).collect())
    }
}

struct WithinDomain<'a> {
    model: &'a Model,
    sub_group: &'a Name,
    level: &'a Name,
    /// `None` while any will do.
    domain: Option<&'a Name>,
}

impl Filter for WithinDomain<'_> {
    fn reads(&self) -> Reads {
        Reads::node(("sub-group", self.level, self.domain))
    }

    fn check(&self, node: NodeId, _: &Without) -> Faults {
        let own = self.model.nodes[node].labels.get(self.level);
        Faults::unless(own.is_some() && self.domain.is_none_or(|domain| own == Some(domain)))
    }

    fn wake_on(&self) -> Events {
        Events::POD_LEFT
    }

    fn reason(&self, _: usize) -> Name {
        match self.domain {
            Some(_) => format!("node(s) were outside the sub-group's {}", self.level).into(),
            None => format!("node(s) lacked the sub-group's topology label {}", self.level).into(),
        }
    }

    fn detail(&self, _: NodeId) -> String {
        let Self { sub_group, level, .. } = self;
        match self.domain {
            Some(domain) => format!("the sub-group {sub_group} is where {level} is {domain}"),
            None => format!("the sub-group {sub_group} needs a node with the label {level}"),
        }
    }
}
