//! NodeUnschedulable: keeps pods off cordoned nodes.

use crate::model::{NodeId, NodeSet};
use crate::pipeline::{Events, Faults, Filter, Filtering, Reads, Subject, Without};
use crate::{Name, Taint, TaintEffect};

static CORDON: Taint = Taint {
    key: Name::new_static("node.kubernetes.io/unschedulable"),
    value: Name::new_static(""),
    effect: TaintEffect::NoSchedule,
};

pub(super) fn filter<'a>(pod: &Subject<'a>) -> Filtering<'a> {
    let cordoned = &pod.model.nodes.cordoned;
    if cordoned.is_empty() || pod.spec.tolerations.iter().any(|toleration| toleration.tolerates(&CORDON)) {
        return Filtering::Skip;
    }
    Filtering::run(Cordoned(cordoned))
}

struct Cordoned<'a>(&'a NodeSet);

impl Filter for Cordoned<'_> {
    fn reads(&self) -> Reads {
        Reads::node(())
    }

    fn check(&self, node: NodeId, _: &Without) -> Faults {
        Faults::unless(!self.0.contains(node))
    }

    fn wake_on(&self) -> Events {
        Events::NODE
    }

    fn reason(&self, _: usize) -> Name {
        Name::new_static("node(s) were unschedulable")
    }

    fn detail(&self, _: NodeId) -> String {
        "the node is cordoned".into()
    }
}
