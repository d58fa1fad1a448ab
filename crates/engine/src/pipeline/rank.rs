//! The weigh and select stages. The best node of each block is kept, so a repeated pod revisits only changed blocks.

use multiversion::multiversion;

use super::score::Scores;
use super::{Cache, Score};
use crate::model::{BLOCK, NodeId, NodeSet, Nodes};

/// Lower than any real total.
const INFEASIBLE: f64 = -1.0;

#[derive(Default)]
struct Leaders {
    /// The nodes that they were chosen from.
    feasible: NodeSet,
    /// The total and node of each block's best.
    blocks: Vec<(f64, NodeId)>,
}

/// Up to `wanted` feasible nodes, best first: by total, then fewer pods, then name.
pub(super) fn best(
    nodes: &Nodes,
    feasible: &NodeSet,
    scores: &Scores,
    wanted: usize,
    cache: &mut Cache,
) -> Vec<NodeId> {
    let columns = scores.weighted_columns();
    let (mut loan, changed) = cache.borrow::<Leaders>("rank", scores.reads(), nodes);
    let leaders = &mut *loan.value;
    let blocks = 0..feasible.words.len();
    let stale: Vec<usize> = if let Some(changed) = changed {
        // Flipping a word marks its block as differing, whatever is feasible in it.
        changed.iter().for_each(|node| leaders.feasible.words[node / BLOCK] = !feasible.words[node / BLOCK]);
        blocks.filter(|block| leaders.feasible.words[*block] != feasible.words[*block]).collect()
    } else {
        leaders.blocks.resize(blocks.len(), (INFEASIBLE, 0));
        blocks.collect()
    };
    leaders.feasible.words.clone_from(&feasible.words);
    elect(nodes, feasible, &columns, &stale, &mut leaders.blocks);

    // The best n nodes lie in the blocks of the best n leaders.
    let mut podium = Podium::new(nodes, wanted);
    leaders.blocks.iter().for_each(|(total, node)| podium.offer(*total, *node));
    let leading = std::mem::replace(&mut podium, Podium::new(nodes, wanted)).finish();
    for block in leading.into_iter().map(|leader| leader / BLOCK) {
        let totals = dispatched_totals(&columns, block, feasible.words[block]);
        totals.iter().enumerate().for_each(|(lane, total)| podium.offer(*total, block * BLOCK + lane));
    }
    cache.give_back(loan);
    podium.finish()
}

#[multiversion(targets("x86_64+avx2"))]
fn elect(
    nodes: &Nodes,
    feasible: &NodeSet,
    columns: &[(f64, &[Score])],
    blocks: &[usize],
    leaders: &mut [(f64, NodeId)],
) {
    for &block in blocks {
        if feasible.words[block] == 0 {
            leaders[block] = (INFEASIBLE, 0);
            continue;
        }
        let totals = totals(columns, block, feasible.words[block]);
        // The bits of floats that are not negative order as the floats do, and integer extremes vectorise.
        let bits = |float: &f64| float.to_bits() as i64;
        let top = totals.iter().map(bits).fold(0, i64::max);
        let keys = &nodes.tie_break.as_chunks::<BLOCK>().0[block];
        let tied = totals.iter().zip(keys).map(|(total, key)| bits(key) | (i64::MAX * i64::from(bits(total) != top)));
        let [top, key] = [top, tied.fold(i64::MAX, i64::min)].map(|bits| f64::from_bits(bits as u64));
        leaders[block] = (top, nodes.with_tie_break(key));
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn dispatched_totals(columns: &[(f64, &[Score])], block: usize, feasible: u64) -> [f64; BLOCK] {
    totals(columns, block, feasible)
}

/// Exact, since every total is a whole number below 2^53.
#[inline(always)]
fn totals(columns: &[(f64, &[Score])], block: usize, feasible: u64) -> [f64; BLOCK] {
    let mut totals = [0.0; BLOCK];
    for (weight, scores) in columns {
        for (total, score) in totals.iter_mut().zip(&scores.as_chunks::<BLOCK>().0[block]) {
            *total += weight * f64::from(score.get());
        }
    }
    if feasible != u64::MAX {
        for (lane, total) in totals.iter_mut().enumerate() {
            *total = if feasible >> lane & 1 == 1 { *total } else { INFEASIBLE };
        }
    }
    totals
}

/// Keeps the best few of the nodes offered.
struct Podium<'a> {
    tie_break: &'a [f64],
    places: usize,
    entries: Vec<(f64, NodeId)>,
    /// The total and key that a node must beat, once enough have been seen.
    bar: (f64, f64),
}

impl<'a> Podium<'a> {
    fn new(nodes: &'a Nodes, places: usize) -> Self {
        Self { tie_break: &nodes.tie_break, places, entries: Vec::with_capacity(8), bar: (0.0, f64::INFINITY) }
    }

    #[inline]
    fn offer(&mut self, total: f64, node: NodeId) {
        if total > self.bar.0 || (total == self.bar.0 && self.tie_break[node] < self.bar.1) {
            self.entries.push((total, node));
            if self.entries.len() / 2 >= self.places {
                self.cut();
                self.bar = self.entries.last().map_or(self.bar, |(total, node)| (*total, self.tie_break[*node]));
            }
        }
    }

    fn cut(&mut self) {
        let key = |node: NodeId| self.tie_break[node];
        self.entries.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(key(a.1).total_cmp(&key(b.1))));
        self.entries.truncate(self.places);
    }

    fn finish(mut self) -> Vec<NodeId> {
        self.cut();
        self.entries.into_iter().map(|(_, node)| node).collect()
    }
}
