//! NodeDeclaredFeatures: a pod that uses a new feature of the kubelet needs a node that declares it.

use crate::Name;
use crate::model::{NodeId, Nodes};
use crate::pipeline::{Events, Faults, Filter, Reads, Subject, Without};

pub(crate) const NAME: &str = "NodeDeclaredFeatures";

/// It runs in every profile, since those of Kubernetes 1.34 cannot name it.
pub(crate) fn filter<'a>(pod: &Subject<'a>) -> Option<Box<dyn Filter + 'a>> {
    let needed = Some(&pod.spec.node_features).filter(|needed| !needed.is_empty())?;
    Some(Box::new(Declared { nodes: &pod.model.nodes, needed }))
}

struct Declared<'a> {
    nodes: &'a Nodes,
    needed: &'a [Name],
}

impl Declared<'_> {
    fn missing(&self, node: NodeId) -> Option<&Name> {
        self.needed.iter().find(|feature| !self.nodes[node].features.contains(feature))
    }
}

impl Filter for Declared<'_> {
    fn reads(&self) -> Reads {
        Reads::node((NAME, self.needed))
    }

    fn check(&self, node: NodeId, _: &Without) -> Faults {
        Faults::unless(self.missing(node).is_none())
    }

    fn wake_on(&self) -> Events {
        Events::NODE
    }

    fn reason(&self, _: usize) -> Name {
        Name::new_static("node(s) didn't match Pod's required features")
    }

    fn detail(&self, node: NodeId) -> String {
        self.missing(node).map(|feature| format!("the node does not declare {feature}")).unwrap_or_default()
    }
}
