use multiversion::multiversion;

use crate::FitStrategy::{self, LeastAllocated, MostAllocated, RequestedToCapacityRatio};
use crate::model::{BLOCK, NodeId, NodeSet, saturate};
use crate::pipeline::{AbsoluteScorer, Reads, Score, Scoring, Subject};
use crate::plugins::scored_resources::ScoredResource;

/// More than a percentage can lose by being multiplied out, so that one which is whole does not fall below that.
const ROUNDING_ERROR: f64 = 1.0 / (1_u64 << 45) as f64;

pub(crate) fn score<'a>(pod: &Subject<'a>, _: &NodeSet) -> Scoring<'a> {
    let args = &pod.profile.args().fit;
    let requests = &pod.template.demand.when_incoming;
    let weighted = |(name, weight): &'a (_, i64)| Some((ScoredResource::new(pod, name, requests)?, *weight));
    let resources = args.resources.iter().filter_map(weighted).collect();
    Scoring::Absolute(Box::new(Fullness { strategy: &args.strategy, resources }))
}

struct Fullness<'a> {
    strategy: &'a FitStrategy,
    resources: Vec<(ScoredResource<'a>, i64)>,
}

impl AbsoluteScorer for Fullness<'_> {
    fn reads(&self) -> Reads {
        let resources: Vec<_> = self.resources.iter().map(|(it, weight)| (it.name, it.request, weight)).collect();
        Reads::load((self.strategy, resources))
    }

    fn score(&self, node: NodeId) -> Score {
        let (mut sum, mut weights) = (0, 0);
        for (resource, weight) in &self.resources {
            let Some(allocatable) = resource.allocatable(node) else { continue };
            let used = saturate(resource.column.assumed[node] + i128::from(resource.request)).min(allocatable);
            let score = match self.strategy {
                LeastAllocated => Score::percent(allocatable - used, allocatable).get().into(),
                MostAllocated => Score::percent(used, allocatable).get().into(),
                RequestedToCapacityRatio(shape) => match along(shape, Score::percent(used, allocatable).get()) {
                    0 => continue,
                    score => score,
                },
            };
            sum += score * weight;
            weights += weight;
        }
        // Only the ratio strategy rounds to the nearest.
        let half = if matches!(self.strategy, RequestedToCapacityRatio(_)) { weights } else { 0 };
        Score::new((2 * sum + half).checked_div(2 * weights).unwrap_or(0))
    }

    fn score_all(&self, scores: &mut [Score]) {
        match (self.strategy, &self.resources[..]) {
            (LeastAllocated, [a, b]) => pair_kernel::<true>(a, b, scores),
            (MostAllocated, [a, b]) => pair_kernel::<false>(a, b, scores),
            (LeastAllocated | MostAllocated, _) => kernel(self, &[0.0; 128], scores),
            (RequestedToCapacityRatio(shape), _) => {
                kernel(self, &std::array::from_fn(|utilization| along(shape, utilization as u8) as f64), scores);
            }
        }
        self.resources.iter().for_each(|(resource, _)| resource.rescore_huge(self, scores));
    }
}

/// The score, from 0 to 100, on the line through the shape's points.
fn along(shape: &[(u8, u8)], utilization: u8) -> i64 {
    let point = |index: usize| shape.get(index).map_or((0, 0), |(x, y)| (i64::from(*x), i64::from(*y) * 10));
    match shape.iter().position(|(x, _)| utilization <= *x) {
        Some(0) => point(0).1,
        Some(next) => {
            let ((x0, y0), (x1, y1)) = (point(next - 1), point(next));
            y0 + (y1 - y0) * (i64::from(utilization) - x0) / (x1 - x0)
        }
        None => point(shape.len().saturating_sub(1)).1,
    }
}

/// The usual case of two resources, in one pass that stays in registers.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn pair_kernel<const LEAST: bool>(a: &(ScoredResource, i64), b: &(ScoredResource, i64), scores: &mut [Score]) {
    let ((a, weight_a), (b, weight_b)) = ((&a.0, a.1 as f64), (&b.0, b.1 as f64));
    let (request_a, request_b, reciprocal) = (a.request as f64, b.request as f64, 1.0 / (weight_a + weight_b));
    let column_a = a.column.assumed_f64.iter().zip(&a.column.allocatable_f64).zip(&a.column.percent_of_one);
    let column_b = b.column.assumed_f64.iter().zip(&b.column.allocatable_f64).zip(&b.column.percent_of_one);
    let rate = |request: f64, ((assumed, all), percent_of_one): ((&f64, &f64), &f64)| {
        let used = if assumed + request < *all { assumed + request } else { *all };
        ((if LEAST { all - used } else { used }) * percent_of_one + ROUNDING_ERROR).floor()
    };
    for ((score, a), b) in scores.iter_mut().zip(column_a).zip(column_b) {
        let (rate_a, rate_b) = (rate(request_a, a), rate(request_b, b));
        // Where the node lacks a resource, the other stands in for it. With neither, it scores 0.
        let (rate_a, rate_b) = (if *a.1 > 0.0 { rate_a } else { rate_b }, if *b.1 > 0.0 { rate_b } else { rate_a });
        // Half added to a whole sum outweighs the reciprocal's error.
        *score = Score::from_f64(((rate_a * weight_a + rate_b * weight_b + 0.5) * reciprocal).floor());
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn kernel(fullness: &Fullness, curve: &[f64; 128], scores: &mut [Score]) {
    let rounding = if matches!(fullness.strategy, RequestedToCapacityRatio(_)) { 0.5 } else { 0.0 };
    for (block, scores) in scores.as_chunks_mut::<BLOCK>().0.iter_mut().enumerate() {
        let mut means = WeightedMeans { sums: [0.0; BLOCK], weights: [0.0; BLOCK] };
        for (resource, weight) in &fullness.resources {
            let weight = *weight as f64;
            match fullness.strategy {
                LeastAllocated => {
                    means.add(resource, block, |used, all| (((all - used) * 100.0 / all).floor(), weight))
                }
                MostAllocated => means.add(resource, block, |used, all| ((used * 100.0 / all).floor(), weight)),
                RequestedToCapacityRatio(_) => means.add(resource, block, |used, all| {
                    let score = curve[usize::from(Score::from_f64((used * 100.0 / all).floor()).get()) % 128];
                    (score, if score > 0.0 { weight } else { 0.0 })
                }),
            }
        }
        for ((score, sum), weight) in scores.iter_mut().zip(&means.sums).zip(&means.weights) {
            // With no weight this is NaN, which scores 0.
            *score = Score::from_f64((sum / weight + rounding).floor());
        }
    }
}

struct WeightedMeans {
    sums: [f64; BLOCK],
    weights: [f64; BLOCK],
}

impl WeightedMeans {
    /// `rate` takes the amount used, with the pod, and the amount allocatable. It gives a score and its weight.
    #[inline(always)]
    fn add(&mut self, resource: &ScoredResource, block: usize, rate: impl Fn(f64, f64) -> (f64, f64)) {
        let allocatable = &resource.column.allocatable_f64.as_chunks::<BLOCK>().0[block];
        let assumed = &resource.column.assumed_f64.as_chunks::<BLOCK>().0[block];
        let request = resource.request as f64;
        for lane in 0..BLOCK {
            let (all, used) = (allocatable[lane], assumed[lane] + request);
            let (score, weight) = rate(if used < all { used } else { all }, all);
            self.sums[lane] += if all > 0.0 { score * weight } else { 0.0 };
            self.weights[lane] += if all > 0.0 { weight } else { 0.0 };
        }
    }
}
