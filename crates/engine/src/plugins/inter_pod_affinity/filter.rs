use std::sync::Arc;

use crate::Name;
use crate::model::{
    CarriedTerm, DomainCounts, LabelColumn, Model, NodeCounts, NodeId, NodeSet, PodClause, Template, TermRole,
};
use crate::pipeline::{Events, Faults, Filter, Filtering, Reads, Subject, Without};

const AFFINITY: usize = 0;
const ANTI_AFFINITY: usize = 1;
const EXISTING_ANTI_AFFINITY: usize = 2;

pub(crate) fn filter<'a>(pod: &Subject<'a>) -> Filtering<'a> {
    let Subject { model, spec, key, .. } = *pod;
    let mut avoiders = Vec::<Neighbours>::new();
    model.terms_selecting(pod.template_id, |term, carriers| {
        if term.role == TermRole::RequiredAntiAffinity {
            match avoiders.iter_mut().find(|known| known.key == term.topology_key) {
                Some(known) => known.counts.push(carriers.by_domain(&known.label)),
                None => avoiders.push(Neighbours::new(model, &term.topology_key, carriers)),
            }
        }
    });
    if avoiders.is_empty() && spec.affinity.required.is_empty() && spec.anti_affinity.required.is_empty() {
        return Filtering::Skip;
    }
    let matching = |key: &Name, clauses: &[PodClause]| Neighbours::new(model, key, &model.count_matching(clauses));
    // As upstream, only a pod that matches every affinity term counts toward any of them.
    let wanted: Vec<_> = spec.affinity.required.iter().map(|term| PodClause::of_term(term, &key.namespace)).collect();
    let near = spec.affinity.required.iter().map(|term| matching(&term.topology_key, &wanted)).collect::<Vec<_>>();
    let avoided = spec.anti_affinity.required.iter().map(|term| {
        let clause = [PodClause::of_term(term, &key.namespace)];
        (matching(&term.topology_key, &clause), clause)
    });
    Filtering::run(Rules {
        pod: *pod,
        wanted_anywhere: near.iter().flat_map(|near| &near.counts).map(|counts| counts.total).sum(),
        avoided: avoided.collect(),
        wanted,
        near,
        avoiders,
    })
}

/// Pods by the domains of one label. A node without the label has none.
struct Neighbours {
    key: Name,
    label: Arc<LabelColumn>,
    /// They add up.
    counts: Vec<Arc<DomainCounts>>,
}

impl Neighbours {
    fn new(model: &Model, key: &Name, pods: &NodeCounts) -> Self {
        let label = model.nodes.label(key);
        Self { key: key.clone(), counts: vec![pods.by_domain(&label)], label }
    }

    fn at(&self, node: NodeId) -> i64 {
        let near = self.counts.iter().filter(|counts| counts.occupied.contains(node));
        near.map(|counts| i64::from(counts.get(self.label.domain(node)).all)).sum()
    }

    fn describe(&self, node: NodeId) -> String {
        format!("{}={}", self.key, self.label.value(node).map_or("", Name::as_str))
    }
}

struct Rules<'a> {
    pod: Subject<'a>,
    wanted: Vec<PodClause>,
    /// For each affinity term, the pods that it wants.
    near: Vec<Neighbours>,
    wanted_anywhere: i64,
    /// For each anti-affinity term, the pods that it avoids.
    avoided: Vec<(Neighbours, [PodClause; 1])>,
    /// For each topology key, the terms of other pods that avoid this one.
    avoiders: Vec<Neighbours>,
}

impl Rules<'_> {
    fn selects(&self, clauses: &[PodClause], pod: &Template) -> bool {
        clauses.iter().all(|clause| clause.matches(&self.pod.model.catalog, pod))
    }

    fn gone(&self, clauses: &[PodClause], without: &Without) -> i64 {
        without.pods().iter().filter(|pod| self.selects(clauses, self.pod.model.template(**pod))).count() as i64
    }

    /// The first pod of a set that wants its own kind could otherwise never be placed.
    fn is_first_of_its_kind(&self, gone: i64) -> bool {
        self.wanted_anywhere == gone * self.near.len() as i64 && self.selects(&self.wanted, self.pod.template)
    }

    fn broken(&self, node: NodeId, without: &Without) -> Option<(usize, &Neighbours)> {
        let unmet = self.near.iter().find(|near| {
            let gone = self.gone(&self.wanted, without);
            !near.label.labelled.contains(node) || (near.at(node) <= gone && !self.is_first_of_its_kind(gone))
        });
        let avoids = || self.avoided.iter().find(|(avoided, clause)| avoided.at(node) > self.gone(clause, without));
        let is_avoided = || self.avoiders.iter().find(|pods| pods.at(node) > self.avoiders_gone(&pods.key, without));
        (unmet.map(|pods| (AFFINITY, pods)))
            .or_else(|| avoids().map(|(pods, _)| (ANTI_AFFINITY, pods)))
            .or_else(|| is_avoided().map(|pods| (EXISTING_ANTI_AFFINITY, pods)))
    }

    fn avoiders_gone(&self, key: &Name, without: &Without) -> i64 {
        let model = self.pod.model;
        let terms = without.pods().iter().flat_map(|pod| CarriedTerm::all_of(model.template(*pod)));
        let objects = |term: &CarriedTerm| {
            term.role == TermRole::RequiredAntiAffinity
                && term.topology_key == *key
                && term.clause.matches(&model.catalog, self.pod.template)
        };
        terms.filter(objects).count() as i64
    }
}

impl Filter for Rules<'_> {
    fn reads(&self) -> Reads {
        Reads::Cluster
    }

    fn check(&self, node: NodeId, without: &Without) -> Faults {
        self.broken(node, without).map_or(Faults::NONE, |(reason, _)| Faults::of(reason))
    }

    fn sweep(&self, nodes: &mut NodeSet) {
        for near in &self.near {
            nodes.intersect(&near.label.labelled);
            if !self.is_first_of_its_kind(0) {
                near.counts.iter().for_each(|counts| nodes.intersect(&counts.occupied));
            }
        }
        let repelling = self.avoided.iter().map(|(avoided, _)| avoided).chain(&self.avoiders);
        repelling.flat_map(|pods| &pods.counts).for_each(|counts| nodes.subtract(&counts.occupied));
    }

    fn wake_on(&self) -> Events {
        if self.wanted.is_empty() { Events::POD_LEFT } else { Events::POD_LEFT | Events::POD_ADDED }
    }

    fn reason(&self, reason: usize) -> Name {
        Name::new_static(match reason {
            AFFINITY => "node(s) didn't match pod affinity rules",
            ANTI_AFFINITY => "node(s) didn't match pod anti-affinity rules",
            _ => "node(s) didn't satisfy existing pods anti-affinity rules",
        })
    }

    fn detail(&self, node: NodeId) -> String {
        self.broken(node, Without::NOBODY).map_or_else(String::new, |(reason, pods)| {
            let (domain, count) = (pods.describe(node), pods.at(node));
            match reason {
                AFFINITY if !pods.label.labelled.contains(node) => format!("has no label {}", pods.key),
                AFFINITY => format!("{domain} has no pod that this one must be near"),
                ANTI_AFFINITY => format!("{domain} has {count} pod(s) that this one must avoid"),
                _ => format!("{domain} has {count} pod(s) that must avoid this one"),
            }
        })
    }

    fn eviction_could_help(&self, faults: Faults) -> bool {
        faults != Faults::of(AFFINITY)
    }
}
