//! Judges one pod against every node: filter, score, normalise, weigh, select.

mod cache;
mod events;
mod filter;
mod rank;
mod score;

use std::sync::Arc;

pub(crate) use cache::{Cache, Reads};
pub(crate) use events::Events;
pub(crate) use filter::{Faults, Filter, Filtering, Filters, Without};
pub(crate) use score::{AbsoluteScorer, Range, RelativeScorer, Score, Scoring, UNSCORED};

use crate::model::{Model, NodeId, PodId, Signature, Template, TemplateId};
use crate::{Allocation, Candidate, Hold, Key, Name, NodeVerdict, Pod, PodSpec, Profile, Verdicts, text};

/// The pod being judged, and everything that a plugin may read.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) model: &'a Model,
    pub(crate) profile: &'a Profile,
    pub(crate) key: &'a Key,
    pub(crate) pod: &'a Pod,
    pub(crate) template_id: TemplateId,
    pub(crate) template: &'a Template,
    pub(crate) spec: &'a PodSpec,
    /// The holds whose room and devices it must leave alone.
    pub(crate) holds: &'a [&'a Hold],
}

impl<'a> Subject<'a> {
    pub(crate) fn new(model: &'a Model, profile: &'a Profile, pod: PodId) -> Self {
        let (slot, template) = (&model.pods[pod], model.template(pod));
        let (pod, spec) = (&slot.record.pod, &template.spec);
        Self { model, profile, key: &pod.key, pod, template_id: slot.template, template, spec, holds: &[] }
    }
}

/// How much to say about a judgement. It never changes which node wins.
#[derive(Clone, Copy)]
pub(crate) struct Detail {
    pub(crate) candidates: usize,
    pub(crate) verdicts: bool,
}

#[derive(Clone)]
pub(crate) struct Fit {
    pub(crate) node: NodeId,
    pub(crate) allocations: Vec<Allocation>,
    pub(crate) feasible: usize,
    pub(crate) candidates: Vec<Candidate>,
    pub(crate) verdicts: Option<Arc<Verdicts>>,
}

#[derive(Clone)]
pub(crate) struct NoFit {
    /// As kube-scheduler words it.
    pub(crate) message: Name,
    pub(crate) rejections: Arc<[(Name, u32)]>,
    /// Why the nodes that passed most filters were ruled out. `None` if no node was looked at.
    pub(crate) last_obstacle: Option<Name>,
    /// What the filters that refused say could help.
    pub(crate) wake_on: Events,
    pub(crate) verdicts: Option<Arc<Verdicts>>,
}

impl NoFit {
    /// `rejections` are in the order of the filters.
    pub(crate) fn new(nodes: usize, mut rejections: Vec<(Name, u32)>) -> Self {
        let last_obstacle = rejections.last().map(|(reason, _)| reason.clone());
        // Leaves room in the message for the counts, and for what a gang or queue adds.
        let dropped = text::keep_commonest(&mut rejections, text::LONGEST * 3 / 4);
        // Sorted as text, so "10 ..." comes before "2 ...", as upstream has it.
        let mut counted: Vec<String> = rejections.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        counted.sort();
        counted.extend((dropped > 0).then(|| format!("and {dropped} more reason(s)")));
        Self { rejections: rejections.into(), last_obstacle, ..Self::because(nodes, &counted.join(", ")) }
    }

    fn because(nodes: usize, reasons: &str) -> Self {
        let message = match nodes {
            0 => "no nodes available to schedule pods".into(),
            _ => text::abbreviate(format!("0/{nodes} nodes are available: {reasons}."), text::LONGEST).into(),
        };
        Self { message, rejections: Arc::default(), last_obstacle: None, wake_on: Events::NODE, verdicts: None }
    }
}

/// Picks the best of the nodes that pass `filters`.
pub(crate) fn judge(subject: &Subject, filters: &Filters, cache: &mut Cache, detail: Detail) -> Result<Fit, NoFit> {
    let nodes = &subject.model.nodes;
    let feasible = filters.feasible(cache);
    let verdicts = |mut scored: Vec<NodeVerdict>| {
        let rejected = nodes.by_name().iter().filter(|node| !feasible.contains(**node));
        scored.extend(rejected.filter_map(|node| filters.verdict(*node)));
        Arc::new(Verdicts { pod: subject.key.clone(), nodes: scored })
    };
    if feasible.is_empty() {
        return Err(NoFit { verdicts: detail.verdicts.then(|| verdicts(Vec::new())), ..filters.no_fit(cache) });
    }
    let scores = score::Scores::compute(subject, &feasible, cache);
    let wanted = if detail.verdicts { usize::MAX } else { detail.candidates.max(1) };
    let best = rank::best(nodes, &feasible, &scores, wanted, cache);
    let fit = Fit {
        node: best[0],
        allocations: filters.allocations(best[0]),
        feasible: feasible.len(),
        candidates: best.iter().take(detail.candidates).map(|node| scores.candidate(nodes, *node)).collect(),
        verdicts: detail.verdicts.then(|| verdicts(best.iter().map(|node| scores.verdict(nodes, *node)).collect())),
    };
    scores.give_back(cache);
    Ok(fit)
}
