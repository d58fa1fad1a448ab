use super::{HOSTNAME, Rule, fully_labelled, rules};
use crate::WhenUnsatisfiable;
use crate::model::{NodeId, NodeSet};
use crate::pipeline::{Range, Reads, RelativeScorer, Score, Scoring, Subject, UNSCORED};

pub(crate) fn score<'a>(pod: &Subject<'a>, feasible: &NodeSet) -> Scoring<'a> {
    let rules = rules(pod, WhenUnsatisfiable::ScheduleAnyway);
    if rules.is_empty() {
        return Scoring::Skip;
    }
    // The system defaults must work on clusters that have no zones, so they alone score nodes that lack a label.
    let by_system = pod.spec.spread.is_empty() && pod.profile.args().spread.default_constraints.is_none();
    let eligible = if by_system { pod.model.nodes.present.clone() } else { fully_labelled(pod, &rules) };
    let mut scored = feasible.clone();
    scored.intersect(&eligible);

    let mut crowding = vec![0.0; pod.model.nodes.slots()];
    rules.iter().for_each(|rule| add_crowding(pod, rule, &eligible, &scored, &mut crowding));
    Scoring::Relative(Box::new(Crowding { scored, crowding }))
}

fn add_crowding(pod: &Subject, rule: &Rule, eligible: &NodeSet, scored: &NodeSet, crowding: &mut [f64]) {
    // `libm`, because the platform's logarithm may differ in the last bit from one machine to the next.
    let weight = |domains: usize| libm::log((domains + 2) as f64);
    let slack = f64::from(rule.constraint.max_skew - 1);
    let mut labelled = scored.clone();
    labelled.intersect(&rule.label.labelled);
    if rule.constraint.topology_key == HOSTNAME {
        let mut counts = vec![0; crowding.len()];
        rule.counts(pod).iter().flat_map(|it| it.iter()).for_each(|(node, count)| counts[node] = count.live);
        let weight = weight(scored.len());
        labelled.iter().for_each(|node| crowding[node] += f64::from(counts[node]) * weight + slack);
    } else {
        let counts = rule.count_by_domain(pod, &rule.included(pod, eligible.clone()));
        let weight = weight(rule.domains_of(scored).0);
        labelled.iter().for_each(|node| crowding[node] += f64::from(counts[rule.label.domain(node)]) * weight + slack);
    }
}

struct Crowding {
    scored: NodeSet,
    crowding: Vec<f64>,
}

impl RelativeScorer for Crowding {
    fn reads(&self) -> Reads {
        Reads::Cluster
    }

    fn raw(&self, node: NodeId) -> i64 {
        if self.scored.contains(node) { (self.crowding[node] + 0.5) as i64 } else { UNSCORED }
    }

    fn normalize(&self, raw: i64, Range { lowest, highest }: Range) -> Score {
        if highest == 0 { Score::MAX } else { Score::percent(highest + lowest - raw, highest) }
    }
}
