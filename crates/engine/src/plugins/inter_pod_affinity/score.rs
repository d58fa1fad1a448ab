use super::DomainSums;
use crate::model::{CarriedTerm, NodeId, NodeSet, TermRole};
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
            DomainSums::within(&mut pulls, model, &topology_key).add(&model.count_matching(&[clause]), weight.into());
        }
    }
    model.terms_selecting(pod.template_id, |term, carriers| {
        let weight = match term.role {
            TermRole::Preferred(weight) => weight,
            TermRole::RequiredAffinity => args.pod_affinity.hard_weight,
            TermRole::RequiredAntiAffinity => return,
        };
        DomainSums::within(&mut pulls, model, &term.topology_key).add(carriers, weight.into());
    });
    pulls.retain(|pull| pull.sums.iter().any(|sum| *sum != 0));
    if pulls.is_empty() { Scoring::Skip } else { Scoring::Relative(Box::new(Attraction(pulls))) }
}

struct Attraction(Vec<DomainSums>);

impl RelativeScorer for Attraction {
    fn reads(&self) -> Reads {
        Reads::Cluster
    }

    fn raw(&self, node: NodeId) -> i64 {
        self.0.iter().map(|pull| pull.at(node)).sum()
    }

    fn normalize(&self, raw: i64, Range { lowest, highest }: Range) -> Score {
        // In floats and in this order, as upstream: 29 of 100 then scores 28. With no spread, NaN scores 0.
        Score::from_f64((100.0 * ((raw - lowest) as f64 / (highest - lowest) as f64)).floor())
    }
}
