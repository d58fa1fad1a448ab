//! The weigh and select stages. The best node of each block is kept, so a repeated pod revisits only changed blocks.

use std::ops::{AddAssign, Mul};

use multiversion::multiversion;

use super::score::Scores;
use super::{Cache, Score};
use crate::model::{BLOCK, NodeId, NodeSet, Nodes};

/// A node's total plus one, so that 0 can stand for a node that is not feasible.
trait Total: Copy + Ord + From<u8> + TryFrom<u32> + Into<u64> + AddAssign + Mul<Output = Self> {}

impl Total for u16 {}
impl Total for u64 {}

#[derive(Default)]
struct BlockBests {
    /// The nodes that they were chosen from.
    feasible: NodeSet,
    /// The total and node of each block's best.
    blocks: Vec<(u64, NodeId)>,
}

/// Up to `wanted` feasible nodes, best first: by total, then fewer pods, then name.
pub(super) fn best(
    nodes: &Nodes,
    feasible: &NodeSet,
    scores: &Scores,
    wanted: usize,
    cache: &mut Cache,
) -> Vec<NodeId> {
    // With ordinary weights, sixteen totals fit in a vector register.
    let most: u64 = scores.weighted_columns().map(|(weight, _)| 100 * u64::from(weight)).sum();
    let select = if most < u16::MAX.into() { select::<u16> } else { select::<u64> };
    select(nodes, feasible, scores, wanted, cache)
}

fn select<T: Total>(
    nodes: &Nodes,
    feasible: &NodeSet,
    scores: &Scores,
    wanted: usize,
    cache: &mut Cache,
) -> Vec<NodeId> {
    let narrowed = |(weight, scores)| Some((T::try_from(weight).ok()?, scores));
    let columns: Vec<_> = scores.weighted_columns().filter_map(narrowed).collect();
    let (mut loan, changed) = cache.borrow::<BlockBests>("rank", scores.reads(), nodes);
    let bests = &mut *loan.value;
    let blocks = 0..feasible.words.len();
    let stale: Vec<usize> = if let Some(changed) = changed {
        // Flipping a word marks its block as differing, whatever is feasible in it.
        changed.iter().for_each(|node| bests.feasible.words[node / BLOCK] = !feasible.words[node / BLOCK]);
        blocks.filter(|block| bests.feasible.words[*block] != feasible.words[*block]).collect()
    } else {
        bests.blocks.resize(blocks.len(), (0, 0));
        blocks.collect()
    };
    bests.feasible.words.clone_from(&feasible.words);
    best_per_block(nodes, feasible, &columns, &stale, &mut bests.blocks);

    // The best n nodes lie in the blocks of the best n bests.
    let mut top = TopNodes::new(nodes, wanted);
    bests.blocks.iter().for_each(|(total, node)| top.offer(*total, *node));
    let best_of_blocks = std::mem::replace(&mut top, TopNodes::new(nodes, wanted)).finish();
    for block in best_of_blocks.into_iter().map(|best| best / BLOCK) {
        for (lane, total) in totals(&columns, block, feasible.words[block]).into_iter().enumerate() {
            top.offer(total.into(), block * BLOCK + lane);
        }
    }
    cache.give_back(loan);
    top.finish()
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn best_per_block<T: Total>(
    nodes: &Nodes,
    feasible: &NodeSet,
    columns: &[(T, &[Score])],
    blocks: &[usize],
    bests: &mut [(u64, NodeId)],
) {
    for &block in blocks {
        if feasible.words[block] == 0 {
            bests[block] = (0, 0);
            continue;
        }
        let totals = totals(columns, block, feasible.words[block]);
        // With the length hidden these loops are vectorised. Otherwise each is unrolled into 64 scalar comparisons.
        let totals = std::hint::black_box(&totals[..]);
        let top = totals.iter().fold(T::from(0), |top, total| top.max(*total));
        let keys = totals.iter().zip(&nodes.tie_break[block * BLOCK..]);
        // Signed, since AVX2 compares no others. A node that is not at the top gets the highest key.
        let key = |(total, key): (&T, &u64)| *key as i64 | (i64::from(*total != top) * i64::MAX);
        bests[block] = (top.into(), nodes.with_tie_break(keys.map(key).fold(i64::MAX, i64::min) as u64));
    }
}

#[inline(always)]
fn totals<T: Total>(columns: &[(T, &[Score])], block: usize, feasible: u64) -> [T; BLOCK] {
    let mut totals = [T::from(1); BLOCK];
    for (weight, scores) in columns {
        for (total, score) in totals.iter_mut().zip(&scores.as_chunks::<BLOCK>().0[block]) {
            *total += *weight * T::from(score.get());
        }
    }
    for (part, totals) in totals.as_chunks_mut::<16>().0.iter_mut().enumerate() {
        let bits = (feasible >> (16 * part)) as u16;
        for (lane, total) in totals.iter_mut().enumerate() {
            *total = if bits & (1 << lane) == 0 { T::from(0) } else { *total };
        }
    }
    totals
}

/// Keeps the best few of the nodes offered.
struct TopNodes<'a> {
    tie_break: &'a [u64],
    places: usize,
    entries: Vec<(u64, NodeId)>,
    /// The total and key that a node must beat, once enough have been seen.
    bar: (u64, u64),
}

impl<'a> TopNodes<'a> {
    fn new(nodes: &'a Nodes, places: usize) -> Self {
        Self { tie_break: &nodes.tie_break, places, entries: Vec::with_capacity(8), bar: (1, u64::MAX) }
    }

    #[inline]
    fn offer(&mut self, total: u64, node: NodeId) {
        if total > self.bar.0 || (total == self.bar.0 && self.tie_break[node] < self.bar.1) {
            self.entries.push((total, node));
            if self.entries.len() / 2 >= self.places {
                self.cut();
                self.bar = self.entries.last().map_or(self.bar, |(total, node)| (*total, self.tie_break[*node]));
            }
        }
    }

    fn cut(&mut self) {
        self.entries.sort_unstable_by_key(|(total, node)| (std::cmp::Reverse(*total), self.tie_break[*node]));
        self.entries.truncate(self.places);
    }

    fn finish(mut self) -> Vec<NodeId> {
        self.cut();
        self.entries.into_iter().map(|(_, node)| node).collect()
    }
}
