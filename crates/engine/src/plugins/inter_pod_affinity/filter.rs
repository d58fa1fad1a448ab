use super::DomainSums;
use crate::Name;
use crate::model::{CarriedTerm, NodeId, NodeSet, PodClause, Template, TermRole};
use crate::pipeline::{Events, Faults, Filter, Filtering, Reads, Subject, Without};

const AFFINITY: usize = 0;
const ANTI_AFFINITY: usize = 1;
const EXISTING_ANTI_AFFINITY: usize = 2;

pub(crate) fn filter<'a>(pod: &Subject<'a>) -> Filtering<'a> {
    let Subject { model, spec, key, .. } = *pod;
    let mut avoiders = Vec::new();
    model.terms_selecting(pod.template_id, |term, carriers| {
        if term.role == TermRole::RequiredAntiAffinity {
            DomainSums::within(&mut avoiders, model, &term.topology_key).add(carriers, 1);
        }
    });
    if avoiders.is_empty() && spec.affinity.required.is_empty() && spec.anti_affinity.required.is_empty() {
        return Filtering::Skip;
    }
    let sums = |key: &Name, clauses: &[PodClause]| {
        let mut sums = DomainSums::new(model, key);
        sums.add(&model.count_matching(clauses), 1);
        sums
    };
    // As upstream, only a pod that matches every affinity term counts toward any of them.
    let wanted: Vec<_> = spec.affinity.required.iter().map(|term| PodClause::of_term(term, &key.namespace)).collect();
    let near = spec.affinity.required.iter().map(|term| sums(&term.topology_key, &wanted)).collect::<Vec<_>>();
    let avoided = spec.anti_affinity.required.iter().map(|term| {
        let clause = [PodClause::of_term(term, &key.namespace)];
        (sums(&term.topology_key, &clause), clause)
    });
    Filtering::run(Rules {
        pod: *pod,
        wanted_anywhere: near.iter().flat_map(|near| &near.sums).sum(),
        avoided: avoided.collect(),
        wanted,
        near,
        avoiders,
    })
}

struct Rules<'a> {
    pod: Subject<'a>,
    wanted: Vec<PodClause>,
    /// For each affinity term, the pods that it wants.
    near: Vec<DomainSums>,
    wanted_anywhere: i64,
    /// For each anti-affinity term, the pods that it avoids.
    avoided: Vec<(DomainSums, [PodClause; 1])>,
    /// For each topology key, the terms of other pods that avoid this one.
    avoiders: Vec<DomainSums>,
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

    fn broken(&self, node: NodeId, without: &Without) -> Option<(usize, &DomainSums)> {
        let unmet = self.near.iter().find(|near| {
            let gone = self.gone(&self.wanted, without);
            !near.label.labelled.contains(node) || (near.at(node) <= gone && !self.is_first_of_its_kind(gone))
        });
        let avoids = || self.avoided.iter().find(|(avoided, clause)| avoided.at(node) > self.gone(clause, without));
        let is_avoided = || self.avoiders.iter().find(|sums| sums.at(node) > self.avoiders_gone(&sums.key, without));
        (unmet.map(|sums| (AFFINITY, sums)))
            .or_else(|| avoids().map(|(sums, _)| (ANTI_AFFINITY, sums)))
            .or_else(|| is_avoided().map(|sums| (EXISTING_ANTI_AFFINITY, sums)))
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
        let retain = |sums: &DomainSums, occupied: bool, nodes: &mut NodeSet| {
            let allowed: Vec<bool> = sums.sums.iter().map(|sum| (*sum > 0) == occupied).collect();
            sums.label.retain_domains(&allowed, nodes);
        };
        for near in &self.near {
            nodes.intersect(&near.label.labelled);
            if !self.is_first_of_its_kind(0) {
                retain(near, true, nodes);
            }
        }
        self.avoided
            .iter()
            .map(|(avoided, _)| avoided)
            .chain(&self.avoiders)
            .for_each(|sums| retain(sums, false, nodes));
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
        self.broken(node, Without::NOBODY).map_or_else(String::new, |(reason, sums)| {
            let (domain, count) = (sums.describe(node), sums.at(node));
            match reason {
                AFFINITY if !sums.label.labelled.contains(node) => format!("has no label {}", sums.key),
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
