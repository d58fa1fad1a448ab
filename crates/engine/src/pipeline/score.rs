//! The score and normalise stages.

use super::cache::Loan;
use super::{Cache, Reads, Signature, Subject};
use crate::model::{NodeId, NodeSet, Nodes};
use crate::{Candidate, Name, NodeVerdict, PluginScore, Point, Verdict};

/// A plugin's final score for a node, before weighting. It cannot leave 0..=100.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Score(u8);

impl Score {
    pub(crate) const MIN: Self = Self(0);
    pub(crate) const MAX: Self = Self(100);

    pub(crate) fn new(score: impl Into<i128>) -> Self {
        Self(score.into().clamp(0, 100) as u8)
    }

    /// `100 * part / whole`, or 0 of nothing. Truncates, as kube-scheduler does; rounding changes the winner.
    pub(crate) fn percent(part: i64, whole: i64) -> Self {
        match part.checked_mul(100) {
            Some(scaled) => Self::new(scaled.checked_div(whole).unwrap_or(0)),
            None => Self::new((i128::from(part) * 100).checked_div(whole.into()).unwrap_or(0)),
        }
    }

    /// Takes a whole number.
    #[inline(always)]
    pub(crate) fn from_f64(score: f64) -> Self {
        let score = if score > 0.0 { score } else { 0.0 };
        let score = if score < 100.0 { score } else { 100.0 };
        // Adding 2^52 leaves the number in the low bits. Unlike a saturating cast, this vectorises.
        Self((score + (1u64 << 52) as f64).to_bits() as u8)
    }

    pub(crate) fn reversed(self) -> Self {
        Self(100 - self.0)
    }

    #[inline(always)]
    pub(crate) fn get(self) -> u8 {
        self.0
    }
}

/// A scorer whose score for a node does not depend on how the other nodes fare.
///
/// It is prepared for one pod once some node has passed the filters. It must give the same score for the same model
/// on every CPU, and for any slot: columns are kept for later pods, so infeasible and absent nodes are scored too.
pub(crate) trait AbsoluteScorer {
    /// What [`Self::score`] depends on. The signature must cover every input but the node and its pods.
    fn reads(&self) -> Reads;

    fn score(&self, node: NodeId) -> Score;

    /// Scores every slot. Override it with a kernel that gives the same results.
    fn score_all(&self, scores: &mut [Score]) {
        scores.iter_mut().enumerate().for_each(|(node, score)| *score = self.score(node));
    }
}

/// A raw score that leaves a node out of the range, and normalises to 0.
pub(crate) const UNSCORED: i64 = i64::MIN;

/// The lowest and highest raw score among the feasible nodes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Range {
    pub(crate) lowest: i64,
    pub(crate) highest: i64,
}

/// A scorer whose raw scores are normalised against those of the other feasible nodes.
///
/// It is prepared for one pod once some node has passed the filters, and must give the same scores for the same model
/// on every CPU.
pub(crate) trait RelativeScorer {
    /// What [`Self::raw`] depends on. Unless that is the whole cluster, infeasible nodes are scored too.
    fn reads(&self) -> Reads;

    /// [`UNSCORED`] leaves the node out.
    fn raw(&self, node: NodeId) -> i64;

    /// Called only with a `raw` inside `range`, once for each distinct value, so it may depend on nothing else.
    fn normalize(&self, raw: i64, range: Range) -> Score;
}

/// What a plugin makes of a pod before it scores any node.
pub(crate) enum Scoring<'a> {
    /// It has nothing to say about this pod.
    Skip,
    /// Every node has the raw score 0, which normalises to this.
    Uniform(Score),
    Absolute(Box<dyn AbsoluteScorer + 'a>),
    Relative(Box<dyn RelativeScorer + 'a>),
}

#[derive(Default)]
struct Column {
    scores: Vec<Score>,
    /// Empty for an absolute scorer.
    raw: Vec<i64>,
    /// What `scores` were normalised against.
    range: Option<Range>,
}

enum Values {
    Uniform(Score),
    ByNode(Reads, Loan<Column>),
}

struct Scored {
    plugin: &'static str,
    weight: u32,
    values: Values,
}

impl Scored {
    fn at(&self, node: NodeId) -> PluginScore {
        let (raw, score) = match &self.values {
            Values::Uniform(score) => (0, *score),
            Values::ByNode(_, column) => {
                let score = column.value.scores[node];
                (column.value.raw.get(node).copied().unwrap_or(score.get().into()), score)
            }
        };
        PluginScore {
            plugin: self.plugin,
            raw: if raw == UNSCORED { 0 } else { raw },
            normalized: score.get(),
            weight: self.weight,
            weighted: i64::from(score.get()) * i64::from(self.weight),
        }
    }
}

/// Every plugin's scores for one pod.
pub(super) struct Scores(Vec<Scored>);

impl Scores {
    pub(super) fn compute(subject: &Subject, feasible: &NodeSet, cache: &mut Cache) -> Self {
        let nodes = &subject.model.nodes;
        let scored = subject.profile.at(Point::Score).iter().filter_map(|enabled| {
            let plugin = enabled.plugin.name();
            let values = match enabled.plugin.score?(subject, feasible) {
                Scoring::Skip => return None,
                Scoring::Uniform(score) => Values::Uniform(score),
                Scoring::Absolute(scorer) => absolute(plugin, &*scorer, nodes, cache),
                Scoring::Relative(scorer) => relative(plugin, &*scorer, nodes, feasible, cache),
            };
            Some(Scored { plugin, weight: enabled.weight.get(), values })
        });
        Self(scored.collect())
    }

    fn varying(&self) -> impl Iterator<Item = (&Scored, Reads, &Column)> {
        self.0.iter().filter_map(|scored| match &scored.values {
            Values::Uniform(_) => None,
            Values::ByNode(reads, column) => Some((scored, *reads, &*column.value)),
        })
    }

    /// The columns that tell nodes apart, with their weights.
    pub(super) fn weighted_columns(&self) -> impl Iterator<Item = (u32, &[Score])> {
        self.varying().map(|(scored, _, column)| (scored.weight, column.scores.as_slice()))
    }

    /// What a node's total depends on.
    pub(super) fn reads(&self) -> Reads {
        if self.varying().any(|(_, reads, _)| !reads.is_cached()) {
            return Reads::Cluster;
        }
        let parts = self.varying().map(|(scored, reads, column)| (scored.plugin, scored.weight, reads, column.range));
        Reads::Load(Signature::of(parts.collect::<Vec<_>>()))
    }

    pub(super) fn candidate(&self, nodes: &Nodes, node: NodeId) -> Candidate {
        let scores: Vec<_> =
            self.0.iter().map(|scored| (Name::new_static(scored.plugin), scored.at(node).weighted)).collect();
        Candidate { node: nodes[node].name.clone(), total: scores.iter().map(|(_, score)| score).sum(), scores }
    }

    pub(super) fn verdict(&self, nodes: &Nodes, node: NodeId) -> NodeVerdict {
        let scores: Vec<_> = self.0.iter().map(|scored| scored.at(node)).collect();
        let verdict = Verdict::Scored { total: scores.iter().map(|score| score.weighted).sum(), scores };
        NodeVerdict { node: nodes[node].name.clone(), pods: nodes.pods(node).len() as u32, verdict }
    }

    pub(super) fn give_back(self, cache: &mut Cache) {
        for scored in self.0 {
            if let Values::ByNode(_, column) = scored.values {
                cache.give_back(column);
            }
        }
    }
}

fn absolute(plugin: &'static str, scorer: &dyn AbsoluteScorer, nodes: &Nodes, cache: &mut Cache) -> Values {
    let reads = scorer.reads();
    let (mut column, changed) = cache.borrow::<Column>(plugin, reads, nodes);
    let scores = &mut column.value.scores;
    if let Some(changed) = changed {
        changed.iter().for_each(|node| scores[*node] = scorer.score(*node));
    } else {
        scores.resize(nodes.slots(), Score::MIN);
        scorer.score_all(scores);
    }
    Values::ByNode(reads, column)
}

fn relative(
    plugin: &'static str,
    scorer: &dyn RelativeScorer,
    nodes: &Nodes,
    feasible: &NodeSet,
    cache: &mut Cache,
) -> Values {
    let reads = scorer.reads();
    let (mut loan, changed) = cache.borrow_with_all_changes::<Column>(plugin, reads, nodes);
    let Column { scores, raw, range: normalized_for } = &mut *loan.value;
    // A column that is kept must serve later pods, for which other nodes may be feasible.
    let scope = if reads.is_cached() { &nodes.present } else { feasible };
    if let Some(changed) = changed {
        // Pods that are packed change one node many times in a row.
        changed.chunk_by(|a, b| a == b).for_each(|run| raw[run[0]] = scorer.raw(run[0]));
    } else {
        raw.resize(nodes.slots(), UNSCORED);
        scores.resize(nodes.slots(), Score::MIN);
        scope.iter().for_each(|node| raw[node] = scorer.raw(node));
    }

    let mut range = Range { lowest: i64::MAX, highest: i64::MIN };
    feasible.iter().map(|node| raw[node]).filter(|raw| *raw != UNSCORED).for_each(|raw| {
        range = Range { lowest: range.lowest.min(raw), highest: range.highest.max(raw) };
    });

    // Raw scores take few distinct values, and normalising one costs a division.
    let mut known = [(UNSCORED, Score::MIN); 64];
    let normalize = |node: NodeId| {
        let (raw, known) = (raw[node], &mut known[raw[node] as usize % 64]);
        if known.0 != raw {
            let in_range = (range.lowest..=range.highest).contains(&raw);
            *known = (raw, if in_range { scorer.normalize(raw, range) } else { Score::MIN });
        }
        scores[node] = known.1;
    };
    match changed {
        Some(changed) if *normalized_for == Some(range) => changed.iter().copied().for_each(normalize),
        _ => scope.iter().for_each(normalize),
    }
    *normalized_for = Some(range);
    Values::ByNode(reads, loan)
}
