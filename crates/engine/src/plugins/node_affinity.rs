//! NodeAffinity: the pod's node selector and affinity, and the profile's added affinity.

use std::collections::BTreeSet;

use crate::model::{NodeId, NodeSet, Nodes};
use crate::pipeline::{
    Events, Faults, Filter, Filtering, Range, Reads, RelativeScorer, Score, Scoring, Subject, Without,
};
use crate::{Name, Node, NodeAffinity, NodeTerm, Operator, PodSpec, Selector};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeAffinityArgs {
    /// Applies to every pod of the profile, beside its own.
    pub added: NodeAffinity,
}

const ENFORCED: usize = 1;

pub(super) fn filter<'a>(pod: &Subject<'a>) -> Filtering<'a> {
    let affinity = Affinity::of(pod);
    if !is_constrained(pod.spec) && affinity.added.required.is_none() {
        return Filtering::Skip;
    }
    match pod.spec.node_affinity.required.as_deref().and_then(named_nodes) {
        None => Filtering::run(affinity),
        Some(names) if names.is_empty() => Filtering::Reject("pod affinity terms conflict".into(), Events::NONE),
        Some(names) => Filtering::Narrow(Box::new(Named { nodes: affinity.nodes, names }), Box::new(affinity)),
    }
}

pub(super) fn score<'a>(pod: &Subject<'a>, _: &NodeSet) -> Scoring<'a> {
    let affinity = Affinity::of(pod);
    if pod.spec.node_affinity.preferred.is_empty() && affinity.added.preferred.is_empty() {
        return Scoring::Skip;
    }
    Scoring::Relative(Box::new(affinity))
}

fn is_constrained(spec: &PodSpec) -> bool {
    !spec.node_selector.is_empty() || spec.node_affinity.required.is_some()
}

/// Keeps the nodes that the pod's own selector and required affinity allow.
pub(super) fn retain_allowed(nodes: &Nodes, spec: &PodSpec, allowed: &mut NodeSet) {
    retain_matching(nodes, &Selector::matching(&spec.node_selector), allowed);
    retain_any(nodes, &spec.node_affinity, allowed);
}

fn retain_matching(nodes: &Nodes, selector: &Selector, allowed: &mut NodeSet) {
    for requirement in &selector.0 {
        nodes.label(&requirement.key).retain_accepted(&requirement.operator, allowed);
    }
}

fn retain_any(nodes: &Nodes, affinity: &NodeAffinity, allowed: &mut NodeSet) {
    let Some(terms) = &affinity.required else { return };
    let candidates = std::mem::replace(allowed, nodes.none());
    for term in terms.iter().filter(|term| **term != NodeTerm::default()) {
        let mut matching = candidates.clone();
        retain_matching(nodes, &term.labels, &mut matching);
        term.name.iter().for_each(|operator| matching.retain(|node| operator.accepts(Some(&nodes[node].name))));
        allowed.unite(&matching);
    }
}

pub(super) fn any_matches(terms: Option<&[NodeTerm]>, node: &Node) -> bool {
    terms.is_none_or(|terms| terms.iter().any(|term| term.matches(&node.name, &node.labels)))
}

/// The only nodes that could match, when every term lists names.
fn named_nodes(terms: &[NodeTerm]) -> Option<BTreeSet<&Name>> {
    let mut names = BTreeSet::new();
    for term in terms {
        let lists = term.name.iter().filter_map(|operator| match operator {
            Operator::In(names) => Some(names.iter().collect::<BTreeSet<_>>()),
            _ => None,
        });
        names.extend(lists.reduce(|a, b| &a & &b)?);
    }
    (!terms.is_empty()).then_some(names)
}

struct Named<'a> {
    nodes: &'a Nodes,
    names: BTreeSet<&'a Name>,
}

impl Filter for Named<'_> {
    fn reads(&self) -> Reads {
        Reads::node(("names", &self.names))
    }

    fn check(&self, node: NodeId, _: &Without) -> Faults {
        Faults::unless(self.names.contains(&self.nodes[node].name))
    }

    fn wake_on(&self) -> Events {
        Events::NODE
    }

    fn reason(&self, _: usize) -> Name {
        Name::new_static("node(s) didn't satisfy plugin(s) [NodeAffinity]")
    }

    fn detail(&self, _: NodeId) -> String {
        let names: Vec<&str> = self.names.iter().map(|name| name.as_str()).collect();
        format!("the pod's affinity allows only {}", names.join(", "))
    }
}

struct Affinity<'a> {
    nodes: &'a Nodes,
    spec: &'a PodSpec,
    added: &'a NodeAffinity,
}

impl<'a> Affinity<'a> {
    fn of(pod: &Subject<'a>) -> Self {
        Self { nodes: &pod.model.nodes, spec: pod.spec, added: &pod.profile.args().node_affinity.added }
    }
}

impl Filter for Affinity<'_> {
    fn reads(&self) -> Reads {
        Reads::node((&self.spec.node_selector, &self.spec.node_affinity.required, &self.added.required))
    }

    fn check(&self, node: NodeId, _: &Without) -> Faults {
        let node = &self.nodes[node];
        if !any_matches(self.added.required.as_deref(), node) {
            return Faults::of(ENFORCED);
        }
        let selected = self.spec.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value));
        Faults::unless(selected && any_matches(self.spec.node_affinity.required.as_deref(), node))
    }

    fn sweep(&self, nodes: &mut NodeSet) {
        retain_any(self.nodes, self.added, nodes);
        retain_allowed(self.nodes, self.spec, nodes);
    }

    fn wake_on(&self) -> Events {
        Events::NODE
    }

    fn reason(&self, reason: usize) -> Name {
        Name::new_static(match reason {
            ENFORCED => "node(s) didn't match scheduler-enforced node affinity",
            _ => "node(s) didn't match Pod's node affinity/selector",
        })
    }

    fn detail(&self, node: NodeId) -> String {
        let node = &self.nodes[node];
        let selector = [NodeTerm { labels: Selector::matching(&self.spec.node_selector), name: Vec::new() }];
        let selector = Some(&selector[..]).filter(|_| !self.spec.node_selector.is_empty());
        let rules = [self.added.required.as_deref(), selector, self.spec.node_affinity.required.as_deref()];
        let unmet = rules.into_iter().find(|terms| !any_matches(*terms, node)).flatten().unwrap_or_default();
        unmet.iter().map(|term| describe_mismatch(term, node)).collect::<Vec<_>>().join("; or ")
    }
}

pub(super) fn describe_mismatch(term: &NodeTerm, node: &Node) -> String {
    let labels = term.labels.0.iter().map(|it| (it.key.as_str(), &it.operator, node.labels.get(&it.key)));
    let names = term.name.iter().map(|operator| ("metadata.name", operator, Some(&node.name)));
    let Some((key, operator, value)) = labels.chain(names).find(|(_, operator, value)| !operator.accepts(*value))
    else {
        return "an empty term matches no node".into();
    };
    let wanted = match operator {
        Operator::In(values) => format!("{key} in ({})", values.join(", ")),
        Operator::NotIn(values) => format!("{key} not in ({})", values.join(", ")),
        Operator::Exists => format!("the label {key}"),
        Operator::DoesNotExist => format!("no label {key}"),
        Operator::Gt(bound) => format!("{key} > {bound}"),
        Operator::Lt(bound) => format!("{key} < {bound}"),
    };
    match value {
        Some(value) => format!("needs {wanted}, has {value:?}"),
        None => format!("needs {wanted}, has no such label"),
    }
}

impl RelativeScorer for Affinity<'_> {
    fn reads(&self) -> Reads {
        Reads::node((&self.spec.node_affinity.preferred, &self.added.preferred))
    }

    fn raw(&self, node: NodeId) -> i64 {
        let node = &self.nodes[node];
        let preferences = self.spec.node_affinity.preferred.iter().chain(&self.added.preferred);
        preferences.filter(|it| it.term.matches(&node.name, &node.labels)).map(|it| i64::from(it.weight)).sum()
    }

    fn normalize(&self, raw: i64, range: Range) -> Score {
        Score::percent(raw, range.highest)
    }
}
