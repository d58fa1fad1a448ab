//! Narrows the search for the selectors that match some labels, or the labels that a selector matches.
//!
//! Both indexes give candidates: every match, and others that depend on the order of additions. The caller checks each.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::{Multimap, Multiset};
use crate::{Labels, Name, Operator, Requirement};

/// The hash of a label. A collision only adds candidates.
type Label = u64;

/// Every set of labels counts as having this one.
const ANY: Label = 0;

fn label(key: &Name, value: &Name) -> Label {
    FixedState::default().hash_one((key, value))
}

fn all_of(labels: &Labels) -> impl Iterator<Item = Label> {
    labels.iter().map(|(key, value)| label(key, value)).chain([ANY])
}

/// Lists of labels, such that whatever meets the requirements has one label of each list.
fn demands(requirements: &[Requirement]) -> impl Iterator<Item = Vec<Label>> {
    requirements.iter().filter_map(|Requirement { key, operator }| match operator {
        Operator::In(values) => Some(values.iter().map(|value| label(key, value)).collect()),
        _ => None,
    })
}

/// The demand under which the index has least. A label that all the apps of a chart share would narrow nothing.
fn rarest<T: Ord>(index: &Multimap<Label, T>, requirements: &[Requirement]) -> Vec<Label> {
    let size = |labels: &Vec<Label>| labels.iter().map(|label| index.count(label)).sum::<usize>();
    demands(requirements).min_by_key(size).unwrap_or_else(|| vec![ANY])
}

/// Things that have selectors, each filed under one of its demands.
pub(crate) struct BySelector<T>(Multimap<Label, T>);

impl<T> Default for BySelector<T> {
    fn default() -> Self {
        Self(Multimap::default())
    }
}

impl<T: Ord + Clone> BySelector<T> {
    pub(crate) fn insert(&mut self, requirements: &[Requirement], item: T) {
        rarest(&self.0, requirements).into_iter().for_each(|label| self.0.add(label, item.clone(), 1));
    }

    pub(super) fn remove(&mut self, requirements: &[Requirement], item: &T) {
        demands(requirements).flatten().chain([ANY]).for_each(|label| self.0.add(label, item.clone(), -1));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In several sets.
    pub(crate) fn candidates(&self, labels: &Labels) -> impl Iterator<Item = &Multiset<T>> {
        (!self.is_empty()).then(|| all_of(labels)).into_iter().flatten().filter_map(|label| self.0.set(&label))
    }
}

/// Ids of things that have labels, each filed under all of them.
#[derive(Default)]
pub(super) struct ByLabel(Multimap<Label, usize>);

impl ByLabel {
    pub(super) fn add(&mut self, labels: &Labels, id: usize, sign: i32) {
        all_of(labels).for_each(|label| self.0.add(label, id, sign));
    }

    pub(super) fn candidates(&self, requirements: &[Requirement]) -> Vec<usize> {
        sorted(rarest(&self.0, requirements).iter().flat_map(|label| self.0.get(label)).copied())
    }
}

/// Each candidate once.
pub(super) fn sorted<T: Ord>(candidates: impl Iterator<Item = T>) -> Vec<T> {
    let mut candidates: Vec<T> = candidates.collect();
    candidates.sort();
    candidates.dedup();
    candidates
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::Selector;

    fn word(random: &mut Rng) -> Name {
        random.char('a'..='d').to_string().into()
    }

    fn requirement(random: &mut Rng) -> Requirement {
        let values: Vec<_> = (0..random.usize(..3)).map(|_| word(random)).collect();
        let operator = if random.u8(..4) > 0 { Operator::In(values) } else { Operator::NotIn(values) };
        Requirement { key: word(random), operator }
    }

    #[test]
    fn every_match_is_a_candidate_until_it_is_removed() {
        let random = &mut Rng::with_seed(1);
        let selectors: Vec<_> =
            (0..200).map(|id| Selector((0..id % 3).map(|_| requirement(random)).collect())).collect();
        let labels: Vec<Labels> =
            (0..200).map(|id| (0..id % 5).map(|_| (word(random), word(random))).collect()).collect();
        let (mut by_selector, mut by_label) = (BySelector::default(), ByLabel::default());
        for id in 0..200 {
            by_selector.insert(&selectors[id].0, id);
            by_label.add(&labels[id], id, 1);
        }
        for id in 0..200 {
            let of_labels = sorted(by_selector.candidates(&labels[id]).flat_map(Multiset::iter).copied());
            let of_selector = by_label.candidates(&selectors[id].0);
            assert!((id..200).all(|other| of_labels.contains(&other) || !selectors[other].matches(&labels[id])));
            assert!((id..200).all(|other| of_selector.contains(&other) || !selectors[id].matches(&labels[other])));
            by_selector.remove(&selectors[id].0, &id);
            by_label.add(&labels[id], id, -1);
        }
        assert!(by_selector.is_empty() && by_label.0.is_empty());
    }
}
