//! Pods in the order of their keys, so that a page of them costs its own length.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::Cluster;
use crate::{Key, Name, PodFilter, PodRecord, StateKind};

/// The names of pods, by state and whether they were evicted, and then by namespace.
#[derive(Default)]
pub(super) struct PodList(BTreeMap<(StateKind, bool), BTreeMap<Name, BTreeSet<Name>>>);

fn section(record: &PodRecord) -> (StateKind, bool) {
    (record.state.kind(), record.evicted)
}

impl PodList {
    pub(super) fn update(&mut self, key: &Key, before: Option<&PodRecord>, after: Option<&PodRecord>) {
        let (before, after) = (before.map(section), after.map(section));
        if before == after {
            return;
        }
        if let Some(namespaces) = before.and_then(|section| self.0.get_mut(&section))
            && namespaces.get_mut(&key.namespace).is_some_and(|names| names.remove(&key.name) && names.is_empty())
        {
            namespaces.remove(&key.namespace);
        }
        if let Some(section) = after {
            self.0.entry(section).or_default().entry(key.namespace.clone()).or_default().insert(key.name.clone());
        }
    }

    /// Merges the sections that the filter accepts.
    fn keys<'a>(&'a self, filter: &PodFilter, after: &'a Key) -> impl Iterator<Item = Key> + use<'a> {
        let keys_of = |namespaces: &'a BTreeMap<Name, BTreeSet<Name>>| {
            let first = filter.namespace.unwrap_or_default().max(&after.namespace);
            let later = namespaces.range::<str, _>((Bound::Included(first), Bound::Unbounded));
            later.flat_map(|(namespace, names)| {
                let start = if *namespace == after.namespace { Bound::Excluded(&after.name) } else { Bound::Unbounded };
                names.range::<Name, _>((start, Bound::Unbounded)).map(move |name| (namespace, name))
            })
        };
        let accepted = self.0.iter().filter(|(section, _)| filter.accepts_section(**section));
        let mut sections: Vec<_> = accepted.map(|(_, namespaces)| keys_of(namespaces).peekable()).collect();
        std::iter::from_fn(move || {
            let (_, first) =
                sections.iter_mut().filter_map(|keys| Some((*keys.peek()?, keys))).min_by_key(|it| it.0)?;
            first.next().map(|(namespace, name)| Key::new(namespace.clone(), name.clone()))
        })
    }
}

impl PodFilter<'_> {
    fn accepts_section(&self, (state, is_evicted): (StateKind, bool)) -> bool {
        self.states.is_empty() || self.states.contains(&state) || (self.or_evicted && is_evicted)
    }

    fn accepts_namespace(&self, record: &PodRecord) -> bool {
        self.namespace.is_none_or(|namespace| record.pod.key.namespace == namespace)
    }

    fn accepts(&self, record: &PodRecord) -> bool {
        self.accepts_namespace(record)
            && self.accepts_section(section(record))
            && self.node.is_none_or(|node| record.state.assignment().is_some_and(|it| it.node == node))
    }
}

impl Cluster {
    /// By key, from the first key after `after`. With a group or a node, it may look at all the pods of that.
    pub fn list_pods<'a>(&'a self, filter: &'a PodFilter, after: &'a Key) -> impl Iterator<Item = &'a PodRecord> {
        let pods = &self.model.pods;
        let candidates: Box<dyn Iterator<Item = &PodRecord>> = match (filter.group, filter.node) {
            (Some(group), _) => Box::new(pods.members_after(group, after).map(|pod| &pods[pod].record)),
            (None, Some(node)) => Box::new(self.pods_on(node).into_iter().skip_while(|it| it.pod.key <= *after)),
            (None, None) => {
                let records = self.pod_list.keys(filter, after).filter_map(|key| pods.get(&key));
                Box::new(records.take_while(|record| filter.accepts_namespace(record)))
            }
        };
        candidates.filter(|record| filter.accepts(record))
    }
}
