//! Sets that count their items, for indexes that are kept by adding with a sign of 1 and taking out with -1.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::Hash;

use foldhash::HashMap;

#[derive(PartialEq)]
pub(crate) struct Multiset<T>(BTreeMap<T, u32>);

impl<T> Default for Multiset<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Ord> Multiset<T> {
    /// Taking out an item that is not there does nothing.
    pub(super) fn add(&mut self, item: T, sign: i32) {
        match self.0.entry(item) {
            entry if sign > 0 => *entry.or_default() += 1,
            Entry::Occupied(mut count) if *count.get() > 1 => *count.get_mut() -= 1,
            Entry::Occupied(last) => drop(last.remove()),
            Entry::Vacant(_) => {}
        }
    }

    /// In order, and each once.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.keys()
    }

    pub(super) fn starting_at(&self, first: T) -> impl Iterator<Item = &T> {
        self.0.range(first..).map(|(item, _)| item)
    }
}

/// A multiset for each key.
pub(crate) struct Multimap<K, T>(HashMap<K, Multiset<T>>);

impl<K, T> Default for Multimap<K, T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Eq + Hash, T: Ord> Multimap<K, T> {
    pub(super) fn add(&mut self, key: K, item: T, sign: i32) {
        if sign > 0 {
            self.0.entry(key).or_default().add(item, sign);
        } else if let Some(items) = self.0.get_mut(&key) {
            items.add(item, sign);
            if items.0.is_empty() {
                self.0.remove(&key);
            }
        }
    }

    pub(super) fn set(&self, key: &K) -> Option<&Multiset<T>> {
        self.0.get(key)
    }

    /// In order, and each once.
    pub(crate) fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a T> + use<'a, K, T> {
        self.set(key).into_iter().flat_map(Multiset::iter)
    }

    /// How many distinct items the key has.
    pub(super) fn count(&self, key: &K) -> usize {
        self.set(key).map_or(0, |items| items.0.len())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
