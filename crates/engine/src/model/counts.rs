//! Running counts for spreading and affinity: pods that match a selector, and pods that carry a term, by node.
//!
//! A selector is counted from the first time that a pod asks about it. Each template remembers which selectors and
//! terms it matches, so that placing a pod compares no labels.

use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Catalog, NodeId, Template, TemplateId, Templates};
use crate::{Name, Operator, PodTerm, Selector};

/// Selectors and terms outlive their pods, so all are dropped once they outnumber templates by this much.
const SLACK: usize = 4096;

#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub(crate) all: i32,
    /// Those that are not terminating.
    pub(crate) live: i32,
}

#[derive(Default)]
pub(crate) struct NodeCounts(HashMap<u32, Count>);

impl NodeCounts {
    pub(super) fn add(&mut self, node: NodeId, terminating: bool, sign: i32) {
        self.add_count(node as u32, Count { all: sign, live: if terminating { 0 } else { sign } });
    }

    fn add_count(&mut self, node: u32, more: Count) {
        let count = self.0.entry(node).or_default();
        *count = Count { all: count.all + more.all, live: count.live + more.live };
        if count.all == 0 {
            self.0.remove(&node);
        }
    }

    fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|(node, count)| self.add_count(*node, *count));
    }

    /// In no particular order, and only nodes with pods.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (NodeId, Count)> {
        self.0.iter().map(|(node, count)| (*node as NodeId, *count))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Selects pods by labels and namespace.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PodClause {
    selector: Option<Selector>,
    namespaces: Vec<Name>,
    namespace_selector: Option<Selector>,
}

impl PodClause {
    pub(crate) fn in_namespace(namespace: &Name, selector: Option<Selector>) -> Self {
        Self { selector, namespaces: vec![namespace.clone()], namespace_selector: None }
    }

    pub(crate) fn of_term(term: &PodTerm, own_namespace: &Name) -> Self {
        let PodTerm { selector, namespaces, namespace_selector, .. } = term.clone();
        if namespaces.is_empty() && namespace_selector.is_none() {
            return Self::in_namespace(own_namespace, selector);
        }
        Self { selector, namespaces, namespace_selector }
    }

    pub(crate) fn matches(&self, catalog: &Catalog, pod: &Template) -> bool {
        let selects_namespace = |selector| catalog.namespace_matches(&pod.namespace, selector);
        self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.spec.labels))
            && (self.namespaces.contains(&pod.namespace) || self.namespace_selector.iter().any(selects_namespace))
    }

    /// Bits that the labels of every matching pod have.
    fn required_bits(&self) -> u64 {
        let requirements = self.selector.iter().flat_map(|selector| &selector.0);
        label_bits(requirements.filter_map(|requirement| match &requirement.operator {
            Operator::In(values) if values.len() == 1 => Some((&requirement.key, &values[0])),
            _ => None,
        }))
    }
}

/// A one-word Bloom filter, which rules out most pairs of selector and template without comparing text.
pub(super) fn label_bits<'a>(labels: impl Iterator<Item = (&'a Name, &'a Name)>) -> u64 {
    labels.fold(0, |bits, (key, value)| {
        let hash = xxh3_64_with_seed(value.as_bytes(), xxh3_64(key.as_bytes()));
        bits | 1 << (hash & 63) | 1 << (hash >> 6 & 63)
    })
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum TermRole {
    RequiredAffinity,
    RequiredAntiAffinity,
    /// Negative for anti-affinity.
    Preferred(i32),
}

/// An affinity term of some pod, with its namespaces spelt out.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct CarriedTerm {
    pub(crate) role: TermRole,
    pub(crate) topology_key: Name,
    pub(crate) clause: PodClause,
}

impl CarriedTerm {
    pub(crate) fn all_of(pod: &Template) -> impl Iterator<Item = Self> {
        let (affinity, anti) = (&pod.spec.affinity, &pod.spec.anti_affinity);
        (affinity.required.iter().map(|term| (TermRole::RequiredAffinity, term)))
            .chain(anti.required.iter().map(|term| (TermRole::RequiredAntiAffinity, term)))
            .chain(affinity.preferred.iter().map(|it| (TermRole::Preferred(it.weight), &it.term)))
            .chain(anti.preferred.iter().map(|it| (TermRole::Preferred(it.weight.saturating_neg()), &it.term)))
            .map(|(role, term)| Self {
                role,
                topology_key: term.topology_key.clone(),
                clause: PodClause::of_term(term, &pod.namespace),
            })
    }
}

/// Things that select pods, each with counts by node. Append-only, so an index stays valid.
struct Table<T> {
    rows: Vec<(T, NodeCounts)>,
    required_bits: Vec<u64>,
    ids: HashMap<T, usize>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), required_bits: Vec::new(), ids: HashMap::default() }
    }
}

impl<T: Clone + Eq + std::hash::Hash> Table<T> {
    fn push(&mut self, row: T, required_bits: u64, counts: NodeCounts) -> usize {
        self.ids.insert(row.clone(), self.rows.len());
        self.required_bits.push(required_bits);
        self.rows.push((row, counts));
        self.rows.len() - 1
    }

    /// Extends `matched` over the rows added since it was last brought up to date.
    fn catch_up(&self, matched: &mut Matched, pod: &Template, selects: impl Fn(&T) -> bool) {
        let candidates = (matched.seen..self.rows.len()).filter(|row| self.required_bits[*row] & !pod.label_bits == 0);
        matched.rows.extend(candidates.filter(|row| selects(&self.rows[*row].0)));
        matched.seen = self.rows.len();
    }
}

#[derive(Default)]
struct Matched {
    rows: Vec<usize>,
    seen: usize,
}

#[derive(Default)]
struct Links {
    selectors: Matched,
    selecting_terms: Matched,
    own_terms: Option<Vec<usize>>,
}

#[derive(Default)]
pub(super) struct Counts {
    selectors: Table<Vec<PodClause>>,
    terms: Table<CarriedTerm>,
    links: HashMap<TemplateId, Links>,
    /// How many terms the last reset had to keep.
    terms_in_use: usize,
}

impl Counts {
    pub(super) fn counter(&mut self, catalog: &Catalog, templates: &Templates, clauses: &[PodClause]) -> usize {
        if let Some(id) = self.selectors.ids.get(clauses) {
            return *id;
        }
        let bits = clauses.iter().fold(0, |bits, clause| bits | clause.required_bits());
        let mut counts = NodeCounts::default();
        for (_, pod) in templates.iter().filter(|(_, pod)| bits & !pod.label_bits == 0) {
            if clauses.iter().all(|clause| clause.matches(catalog, pod)) {
                counts.add_all(&pod.presence);
            }
        }
        self.selectors.push(clauses.to_vec(), bits, counts)
    }

    pub(super) fn matching(&self, counter: usize) -> &NodeCounts {
        &self.selectors.rows[counter].1
    }

    pub(super) fn terms_selecting(
        &mut self,
        catalog: &Catalog,
        (id, pod): (TemplateId, &Template),
        mut visit: impl FnMut(&CarriedTerm, &NodeCounts),
    ) {
        if self.terms.rows.is_empty() {
            return;
        }
        let matched = &mut self.links.entry(id).or_default().selecting_terms;
        self.terms.catch_up(matched, pod, |term| term.clause.matches(catalog, pod));
        let rows = matched.rows.iter().map(|row| &self.terms.rows[*row]);
        rows.filter(|(_, carriers)| !carriers.is_empty()).for_each(|(term, carriers)| visit(term, carriers));
    }

    pub(super) fn tally(
        &mut self,
        catalog: &Catalog,
        (id, pod): (TemplateId, &Template),
        node: NodeId,
        terminating: bool,
        sign: i32,
    ) {
        if !self.selectors.rows.is_empty() {
            let matched = &mut self.links.entry(id).or_default().selectors;
            self.selectors.catch_up(matched, pod, |clauses| clauses.iter().all(|it| it.matches(catalog, pod)));
            matched.rows.iter().for_each(|row| self.selectors.rows[*row].1.add(node, terminating, sign));
        }
        self.for_own_terms((id, pod), |carriers| carriers.add(node, terminating, sign));
    }

    fn for_own_terms(&mut self, (id, pod): (TemplateId, &Template), mut update: impl FnMut(&mut NodeCounts)) {
        if pod.spec.affinity.is_empty() && pod.spec.anti_affinity.is_empty() {
            return;
        }
        let terms = &mut self.terms;
        let own = self.links.entry(id).or_default().own_terms.get_or_insert_with(|| {
            let register = |term: CarriedTerm| {
                let bits = term.clause.required_bits();
                terms.ids.get(&term).copied().unwrap_or_else(|| terms.push(term, bits, NodeCounts::default()))
            };
            CarriedTerm::all_of(pod).map(register).collect()
        });
        own.iter().for_each(|row| update(&mut terms.rows[*row].1));
    }

    pub(super) fn forget(&mut self, template: TemplateId) {
        self.links.remove(&template);
    }

    /// Forgets every match, and keeps only the terms of pods that are on nodes.
    pub(super) fn reset(&mut self, templates: &Templates) {
        if self.selectors.rows.is_empty() && self.terms.rows.is_empty() {
            return;
        }
        *self = Self::default();
        for (id, pod) in templates.iter().filter(|(_, pod)| !pod.presence.is_empty()) {
            self.for_own_terms((id, pod), |carriers| carriers.add_all(&pod.presence));
        }
        self.terms_in_use = self.terms.rows.len();
    }

    pub(super) fn drop_if_overgrown(&mut self, templates: &Templates) {
        if self.selectors.rows.len() + self.terms.rows.len() > self.terms_in_use + 4 * templates.iter().len() + SLACK {
            self.reset(templates);
        }
    }
}
