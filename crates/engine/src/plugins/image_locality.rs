//! ImageLocality: prefers nodes that already have the pod's images.

use crate::Name;
use crate::model::{NodeId, NodeSet, Nodes};
use crate::pipeline::{AbsoluteScorer, Reads, Score, Scoring, Subject};

const MIB: i64 = 1 << 20;
/// Sums up to this score 0, and from `FULL` per container 100.
const NEGLIGIBLE: i64 = 23 * MIB;
const FULL: i64 = 1000 * MIB;

pub(super) fn score<'a>(pod: &Subject<'a>, _: &NodeSet) -> Scoring<'a> {
    let nodes = &pod.model.nodes;
    if !nodes.any_has_images() {
        return Scoring::Uniform(Score::MIN);
    }
    let images = pod.spec.containers.iter().map(|container| with_tag(&container.image));
    let images: Vec<_> = images.map(|image| (nodes.with_image(&image), image)).collect();
    if images.iter().all(|(count, _)| *count == 0) {
        return Scoring::Uniform(Score::MIN);
    }
    Scoring::Absolute(Box::new(Locality { nodes, node_count: nodes.present.len(), images }))
}

fn with_tag(image: &Name) -> Name {
    if image.rfind(':') <= image.rfind('/') { format!("{image}:latest").into() } else { image.clone() }
}

struct Locality<'a> {
    nodes: &'a Nodes,
    node_count: usize,
    /// Each with the number of nodes that have it.
    images: Vec<(usize, Name)>,
}

impl AbsoluteScorer for Locality<'_> {
    fn reads(&self) -> Reads {
        Reads::node((self.node_count, &self.images))
    }

    fn score(&self, node: NodeId) -> Score {
        // A rare image counts for less, or its few nodes would draw every such pod.
        let worth = |(count, image): &(usize, Name)| {
            (self.nodes[node].images.amount(image) as f64 * (*count as f64 / self.node_count as f64)) as i64
        };
        let sum = self.images.iter().map(worth).fold(0, i64::saturating_add);
        Score::percent(sum.max(NEGLIGIBLE) - NEGLIGIBLE, FULL * self.images.len() as i64 - NEGLIGIBLE)
    }
}
