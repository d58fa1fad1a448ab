//! A sorted set that can say where an item stands, and start reading from any position.

/// A chunk that grows past this is cut in two.
const LONGEST_CHUNK: usize = 256;

pub(super) struct IndexedSet<T> {
    /// In order, and none is empty.
    chunks: Vec<Vec<T>>,
}

impl<T> Default for IndexedSet<T> {
    fn default() -> Self {
        Self { chunks: Vec::new() }
    }
}

impl<T: Ord> IndexedSet<T> {
    /// The chunk in which the item belongs, and where it is or would go there. `None` if the set is empty.
    fn find(&self, item: &T) -> Option<(usize, Result<usize, usize>)> {
        let index = self.chunks.split_last()?.1.partition_point(|chunk| chunk.last() < Some(item));
        Some((index, self.chunks[index].binary_search(item)))
    }

    pub(super) fn insert(&mut self, item: T) {
        match self.find(&item) {
            None => self.chunks.push(vec![item]),
            Some((_, Ok(_))) => {}
            Some((index, Err(offset))) => {
                let chunk = &mut self.chunks[index];
                chunk.insert(offset, item);
                if chunk.len() > LONGEST_CHUNK {
                    let later = chunk.split_off(LONGEST_CHUNK / 2);
                    chunk.shrink_to_fit();
                    self.chunks.insert(index + 1, later);
                }
            }
        }
    }

    pub(super) fn remove(&mut self, item: &T) {
        let Some((index, Ok(offset))) = self.find(item) else { return };
        let chunk = &mut self.chunks[index];
        chunk.remove(offset);
        match chunk.len() {
            0 => drop(self.chunks.remove(index)),
            left if left < chunk.capacity() / 4 => chunk.shrink_to_fit(),
            _ => {}
        }
    }

    /// From 0.
    pub(super) fn position(&self, item: &T) -> Option<usize> {
        let (index, offset) = self.find(item)?;
        Some(self.chunks[..index].iter().map(Vec::len).sum::<usize>() + offset.ok()?)
    }

    /// Skipping goes a chunk at a time.
    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.chunks.iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_set_as_it_fills_and_empties() {
        let (mut set, mut plain, mut random) = (IndexedSet::default(), BTreeSet::new(), fastrand::Rng::with_seed(1));
        for step in 0..30_000 {
            let item = random.u32(..2000);
            if step < 5000 && random.u8(..4) > 0 {
                set.insert(item);
                plain.insert(item);
            } else {
                set.remove(&item);
                plain.remove(&item);
            }
            if step % 100 == 0 {
                assert!(set.iter().eq(&plain));
                assert!(plain.iter().enumerate().all(|(position, item)| set.position(item) == Some(position)));
                assert_eq!(set.position(&item).is_some(), plain.contains(&item));
            }
        }
        assert!(set.chunks.is_empty());
    }
}
