//! NodeResourcesBalancedAllocation: prefers nodes whose resources would be evenly used.

use multiversion::multiversion;

use super::scored_resources::ScoredResource;
use crate::model::{BLOCK, NodeId, NodeSet, saturate};
use crate::pipeline::{AbsoluteScorer, Reads, Score, Scoring, Subject};
use crate::{CPU, MEMORY, Name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BalancedArgs {
    pub resources: Vec<Name>,
}

impl Default for BalancedArgs {
    fn default() -> Self {
        Self { resources: vec![CPU.into(), MEMORY.into()] }
    }
}

pub(super) fn score<'a>(pod: &Subject<'a>, _: &NodeSet) -> Scoring<'a> {
    let (names, requests) = (&pod.profile.args().balanced.resources, &pod.template.demand.requests);
    // Pods that ask for nothing would all go to the most even node, and never change it.
    if names.iter().all(|name| requests.amount(name) == 0) {
        return Scoring::Skip;
    }
    Scoring::Absolute(Box::new(Balance(
        names.iter().filter_map(|name| ScoredResource::new(pod, name, requests)).collect(),
    )))
}

struct Balance<'a>(Vec<ScoredResource<'a>>);

impl AbsoluteScorer for Balance<'_> {
    fn reads(&self) -> Reads {
        Reads::load(self.0.iter().map(|resource| (resource.name, resource.request)).collect::<Vec<_>>())
    }

    fn score(&self, node: NodeId) -> Score {
        let mut shares = self.0.iter().filter_map(|resource| {
            let used = saturate(resource.column.requested[node] + i128::from(resource.request));
            Some(share(used as f64, resource.allocatable(node)? as f64))
        });
        let (count, sum) = shares.clone().fold((0.0, 0.0), |(count, sum), share| (count + 1.0, sum + share));
        let deviation = if count > 2.0 {
            let mean = sum / count;
            (shares.map(|share| (share - mean) * (share - mean)).sum::<f64>() / count).sqrt()
        } else {
            shares.next().zip(shares.next()).map_or(0.0, |(a, b)| deviation_of_two(a, b))
        };
        evenness(deviation)
    }

    fn score_all(&self, scores: &mut [Score]) {
        if let [a, b] = &self.0[..] {
            kernel(a, b, scores);
            self.0.iter().for_each(|resource| resource.rescore_huge(self, scores));
        } else {
            scores.iter_mut().enumerate().for_each(|(node, score)| *score = self.score(node));
        }
    }
}

#[inline(always)]
fn share(used: f64, allocatable: f64) -> f64 {
    let share = used / allocatable;
    if share < 1.0 { share } else { 1.0 }
}

#[inline(always)]
fn deviation_of_two(a: f64, b: f64) -> f64 {
    ((a - b) / 2.0).abs()
}

#[inline(always)]
fn evenness(deviation: f64) -> Score {
    Score::from_f64(((1.0 - deviation) * 100.0).floor())
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn kernel(a: &ScoredResource, b: &ScoredResource, scores: &mut [Score]) {
    for (block, scores) in scores.as_chunks_mut::<BLOCK>().0.iter_mut().enumerate() {
        if !score_by_multiplying(a, b, block, scores) {
            score_by_dividing(a, b, block, scores);
        }
    }
}

/// Returns false if a score is so nearly whole that upstream's rounding decides it.
#[inline(always)]
fn score_by_multiplying(a: &ScoredResource, b: &ScoredResource, block: usize, scores: &mut [Score; BLOCK]) -> bool {
    const DOUBT: f64 = 1e-9;
    let (used_a, per_a) = (lanes(&a.column.requested_f64, block), lanes(&a.column.percent_of_one, block));
    let (used_b, per_b) = (lanes(&b.column.requested_f64, block), lanes(&b.column.percent_of_one, block));
    let (request_a, request_b, mut doubts) = (a.request as f64, b.request as f64, 0_u64);
    let at_most_100 = |percent: f64| if percent < 100.0 { percent } else { 100.0 };
    for lane in 0..BLOCK {
        let percent_a = at_most_100((used_a[lane] + request_a) * per_a[lane]);
        let percent_b = at_most_100((used_b[lane] + request_b) * per_b[lane]);
        let has_both = (per_a[lane] > 0.0) & (per_b[lane] > 0.0);
        let evenness = if has_both { 100.0 + DOUBT - deviation_of_two(percent_a, percent_b) } else { 100.5 };
        doubts += u64::from(evenness - evenness.floor() < 2.0 * DOUBT);
        scores[lane] = Score::from_f64(evenness.floor());
    }
    doubts == 0
}

#[inline(always)]
fn score_by_dividing(a: &ScoredResource, b: &ScoredResource, block: usize, scores: &mut [Score; BLOCK]) {
    let (used_a, all_a) = (lanes(&a.column.requested_f64, block), lanes(&a.column.allocatable_f64, block));
    let (used_b, all_b) = (lanes(&b.column.requested_f64, block), lanes(&b.column.allocatable_f64, block));
    let (request_a, request_b) = (a.request as f64, b.request as f64);
    for lane in 0..BLOCK {
        let (all_a, all_b) = (all_a[lane], all_b[lane]);
        let deviation =
            deviation_of_two(share(used_a[lane] + request_a, all_a), share(used_b[lane] + request_b, all_b));
        scores[lane] = evenness(if (all_a > 0.0) & (all_b > 0.0) { deviation } else { 0.0 });
    }
}

#[inline(always)]
fn lanes(column: &[f64], block: usize) -> &[f64; BLOCK] {
    &column.as_chunks().0[block]
}
