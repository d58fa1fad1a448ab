//! Running counts for spreading and affinity: pods that match a selector, and pods that carry a term, by node.
//!
//! A selector is counted from the first time that a pod asks about it. Each template remembers which selectors and
//! terms it matches, so that placing a pod compares no labels.

use foldhash::HashMap;

use super::label_index::{ByLabel, BySelector, sorted};
use super::{Catalog, NodeCounts, NodeId, Template, TemplateId, Templates};
use crate::{Labels, Name, Operator, PodTerm, Requirement, Selector};

/// Selectors and terms outlive their pods, so all are dropped once they outnumber templates by this much.
const SLACK: usize = 4096;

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

    /// What every matching pod meets, with its namespace counted as a label.
    fn requirements(&self) -> impl Iterator<Item = Requirement> {
        let in_namespaces = || Requirement { key: NAMESPACE, operator: Operator::In(self.namespaces.clone()) };
        let of_labels = self.selector.iter().flat_map(|selector| selector.0.iter().cloned());
        of_labels.chain(self.namespace_selector.is_none().then(in_namespaces))
    }
}

/// No real label has this key. Many namespaces may run the same app, and only this tells their pods apart.
const NAMESPACE: Name = Name::new_static("");

fn labels_and_namespace(pod: &Template) -> Labels {
    let mut labels = pod.spec.labels.clone();
    labels.insert(NAMESPACE, pod.namespace.clone());
    labels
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
    by_selector: BySelector<usize>,
    ids: HashMap<T, usize>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), by_selector: BySelector::default(), ids: HashMap::default() }
    }
}

impl<T: Clone + Eq + std::hash::Hash> Table<T> {
    fn push(&mut self, row: T, requirements: &[Requirement], counts: NodeCounts) -> usize {
        self.ids.insert(row.clone(), self.rows.len());
        self.by_selector.insert(requirements, self.rows.len());
        self.rows.push((row, counts));
        self.rows.len() - 1
    }

    /// Extends `matched` over the rows added since it was last brought up to date.
    fn catch_up(&self, matched: &mut Matched, pod: &Template, selects: impl Fn(&T) -> bool) {
        let seen = std::mem::replace(&mut matched.seen, self.rows.len());
        if seen < self.rows.len() {
            let labels = labels_and_namespace(pod);
            let candidates = sorted(self.by_selector.candidates(&labels).flat_map(|rows| rows.starting_at(seen)));
            matched.rows.extend(candidates.into_iter().filter(|row| selects(&self.rows[**row].0)));
        }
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
    is_indexed: bool,
}

#[derive(Default)]
pub(super) struct Counts {
    selectors: Table<Vec<PodClause>>,
    terms: Table<CarriedTerm>,
    links: HashMap<TemplateId, Links>,
    /// Once any selector is counted, the templates that have had a pod on a node.
    placed: ByLabel,
    /// How many terms the last reset had to keep.
    terms_in_use: usize,
    /// A namespace has changed, and with it what selectors match.
    pub(super) is_stale: bool,
}

impl Counts {
    pub(super) fn counter(&mut self, catalog: &Catalog, templates: &Templates, clauses: &[PodClause]) -> usize {
        if let Some(id) = self.selectors.ids.get(clauses) {
            return *id;
        }
        if self.selectors.rows.is_empty() {
            templates.iter().filter(|(_, pod)| !pod.presence.is_empty()).for_each(|pod| self.index(pod));
        }
        let requirements: Vec<_> = clauses.iter().flat_map(PodClause::requirements).collect();
        let mut counts = NodeCounts::default();
        for pod in self.placed.candidates(&requirements).into_iter().map(|id| &templates[id]) {
            if clauses.iter().all(|clause| clause.matches(catalog, pod)) {
                counts.add_all(&pod.presence);
            }
        }
        self.selectors.push(clauses.to_vec(), &requirements, counts)
    }

    fn index(&mut self, (id, pod): (TemplateId, &Template)) {
        if !std::mem::replace(&mut self.links.entry(id).or_default().is_indexed, true) {
            self.placed.add(&labels_and_namespace(pod), id, 1);
        }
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
            self.index((id, pod));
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
                let requirements: Vec<_> = term.clause.requirements().collect();
                terms.ids.get(&term).copied().unwrap_or_else(|| terms.push(term, &requirements, NodeCounts::default()))
            };
            CarriedTerm::all_of(pod).map(register).collect()
        });
        own.iter().for_each(|row| update(&mut terms.rows[*row].1));
    }

    pub(super) fn forget(&mut self, (id, pod): (TemplateId, &Template)) {
        if self.links.remove(&id).is_some_and(|links| links.is_indexed) {
            self.placed.add(&labels_and_namespace(pod), id, -1);
        }
    }

    /// If it is stale or overgrown, forgets every match, and keeps only the terms of pods that are on nodes.
    pub(super) fn tidy(&mut self, templates: &Templates) {
        let (rows, is_stale) = (self.selectors.rows.len() + self.terms.rows.len(), std::mem::take(&mut self.is_stale));
        if rows == 0 || (!is_stale && rows <= self.terms_in_use + 4 * templates.iter().len() + SLACK) {
            return;
        }
        *self = Self::default();
        for (id, pod) in templates.iter().filter(|(_, pod)| !pod.presence.is_empty()) {
            self.for_own_terms((id, pod), |carriers| carriers.add_all(&pod.presence));
        }
        self.terms_in_use = self.terms.rows.len();
    }
}
