//! Sets of nodes, one bit each.

use super::NodeId;

/// Nodes per word. Every column is padded to a whole number of blocks, so kernels have no tail to handle.
pub(crate) const BLOCK: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeSet {
    pub(crate) words: Vec<u64>,
}

impl NodeSet {
    pub(crate) fn none(slots: usize) -> Self {
        Self { words: vec![0; slots / BLOCK] }
    }

    pub(crate) fn grow(&mut self, slots: usize) {
        self.words.resize(slots / BLOCK, 0);
    }

    pub(crate) fn contains(&self, node: NodeId) -> bool {
        self.words[node / BLOCK] >> (node % BLOCK) & 1 == 1
    }

    pub(crate) fn set(&mut self, node: NodeId, member: bool) {
        let (word, bit) = (&mut self.words[node / BLOCK], node % BLOCK);
        *word = *word & !(1 << bit) | u64::from(member) << bit;
    }

    pub(crate) fn len(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.words.iter().all(|word| *word == 0)
    }

    pub(crate) fn count_within(&self, other: &Self) -> usize {
        self.words.iter().zip(&other.words).map(|(word, other)| (word & other).count_ones() as usize).sum()
    }

    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.words.iter().zip(&other.words).all(|(word, other)| word & !other == 0)
    }

    pub(crate) fn intersect(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= other);
    }

    pub(crate) fn unite(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word |= other);
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= !other);
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(NodeId) -> bool) {
        for (block, word) in self.words.iter_mut().enumerate() {
            *word = ones(*word).fold(0, |kept, bit| kept | u64::from(keep(block * BLOCK + bit)) << bit);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = NodeId> {
        (0..self.words.len()).flat_map(|block| self.in_block(block))
    }

    pub(crate) fn in_block(&self, block: usize) -> impl Iterator<Item = NodeId> + use<> {
        ones(self.words[block]).map(move |bit| block * BLOCK + bit)
    }
}

/// The positions of a word's set bits, lowest first.
pub(crate) fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(bit)
    })
}
