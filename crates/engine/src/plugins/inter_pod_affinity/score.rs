use std::sync::Arc;

use crate::Name;
use crate::model::{CarriedTerm, LabelColumn, Model, NodeCounts, NodeId, NodeSet, TermRole};
use crate::pipeline::{Range, Reads, RelativeScorer, Score, Scoring, Subject};

pub(crate) fn score<'a>(pod: &Subject<'a>, _: &NodeSet) -> Scoring<'a> {
    let (model, args) = (pod.model, pod.profile.args());
    let has_preferences = !(pod.spec.affinity.preferred.is_empty() && pod.spec.anti_affinity.preferred.is_empty());
    if args.pod_affinity.ignore_preferred_terms_of_existing_pods && !has_preferences {
        return Scoring::Skip;
    }
    let mut pulls = Vec::new();
    if has_preferences {
        for CarriedTerm { role, topology_key, clause } in CarriedTerm::all_of(pod.template) {
            let TermRole::Preferred(weight) = role else { continue };
            add_pull(&mut pulls, model, &topology_key, &model.count_matching(&[clause]), weight);
        }
    }
    model.terms_selecting(pod.template_id, |term, carriers| {
        let weight = match term.role {
            TermRole::Preferred(weight) => weight,
            TermRole::RequiredAffinity => args.pod_affinity.hard_weight,
            TermRole::RequiredAntiAffinity => return,
        };
        add_pull(&mut pulls, model, &term.topology_key, carriers, weight);
    });
    pulls.retain(|pull| pull.sums.iter().any(|sum| *sum != 0));
    if pulls.is_empty() { Scoring::Skip } else { Scoring::Relative(Box::new(Attraction(pulls))) }
}

/// The weights of the pods in each domain of one label, added up.
struct Pull {
    label: Arc<LabelColumn>,
    sums: Vec<i64>,
}

fn add_pull(pulls: &mut Vec<Pull>, model: &Model, key: &Name, pods: &NodeCounts, weight: i32) {
    let label = model.nodes.label(key);
    let counts = pods.by_domain(&label);
    let pull = match pulls.iter().position(|pull| Arc::ptr_eq(&pull.label, &label)) {
        Some(index) => &mut pulls[index],
        None => pulls.push_mut(Pull { sums: label.per_domain(0), label }),
    };
    counts.iter().for_each(|(domain, count)| pull.sums[domain] += i64::from(count.all) * i64::from(weight));
}

struct Attraction(Vec<Pull>);

impl RelativeScorer for Attraction {
    fn reads(&self) -> Reads {
        Reads::Cluster
    }

    fn raw(&self, node: NodeId) -> i64 {
        self.0.iter().map(|pull| pull.sums[pull.label.domain(node)]).sum()
    }

    fn normalize(&self, raw: i64, Range { lowest, highest }: Range) -> Score {
        // In floats and in this order, as upstream: 29 of 100 then scores 28. With no spread, NaN scores 0.
        Score::from_f64((100.0 * ((raw - lowest) as f64 / (highest - lowest) as f64)).floor())
    }
}
