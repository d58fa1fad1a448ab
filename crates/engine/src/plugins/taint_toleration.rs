//! TaintToleration: hard taints rule a node out, and soft ones count against it.

use crate::model::{NodeId, NodeSet};
use crate::pipeline::{
    Events, Faults, Filter, Filtering, Range, Reads, RelativeScorer, Score, Scoring, Subject, Without,
};
use crate::{Name, Node, Taint, TaintEffect, Toleration};

pub(super) fn filter<'a>(pod: &Subject<'a>) -> Filtering<'a> {
    if pod.model.nodes.tainted.is_empty() { Filtering::Skip } else { Filtering::run(Taints(*pod)) }
}

pub(super) fn score<'a>(pod: &Subject<'a>, _: &NodeSet) -> Scoring<'a> {
    if pod.model.nodes.tainted.is_empty() {
        Scoring::Uniform(Score::MAX)
    } else {
        Scoring::Relative(Box::new(Taints(*pod)))
    }
}

fn untolerated<'a>(node: &'a Node, tolerations: &[Toleration]) -> impl Iterator<Item = &'a Taint> {
    node.taints.iter().filter(|taint| !tolerations.iter().any(|toleration| toleration.tolerates(taint)))
}

/// The first taint that keeps the pod off the node.
pub(crate) fn first_untolerated<'a>(node: &'a Node, tolerations: &[Toleration]) -> Option<&'a Taint> {
    untolerated(node, tolerations).find(|taint| taint.effect != TaintEffect::PreferNoSchedule)
}

struct Taints<'a>(Subject<'a>);

impl Filter for Taints<'_> {
    fn reads(&self) -> Reads {
        Reads::node(&self.0.spec.tolerations)
    }

    fn check(&self, node: NodeId, _: &Without) -> Faults {
        Faults::unless(first_untolerated(&self.0.model.nodes[node], &self.0.spec.tolerations).is_none())
    }

    fn wake_on(&self) -> Events {
        Events::NODE
    }

    fn reason(&self, _: usize) -> Name {
        Name::new_static("node(s) had untolerated taint(s)")
    }

    fn detail(&self, node: NodeId) -> String {
        let taint = first_untolerated(&self.0.model.nodes[node], &self.0.spec.tolerations);
        taint.map_or_else(String::new, |Taint { key, value, effect }| {
            let equals = if value.is_empty() { "" } else { "=" };
            format!("does not tolerate the taint {key}{equals}{value}:{effect:?}")
        })
    }
}

impl RelativeScorer for Taints<'_> {
    fn reads(&self) -> Reads {
        Filter::reads(self)
    }

    fn raw(&self, node: NodeId) -> i64 {
        let taints = untolerated(&self.0.model.nodes[node], &self.0.spec.tolerations);
        taints.filter(|taint| taint.effect == TaintEffect::PreferNoSchedule).count() as i64
    }

    fn normalize(&self, raw: i64, range: Range) -> Score {
        Score::percent(raw, range.highest).reversed()
    }
}
