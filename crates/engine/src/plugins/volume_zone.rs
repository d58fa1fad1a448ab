//! VolumeZone: a volume's zone and region labels must agree with the node's.

use crate::model::{Catalog, NodeId, Nodes};
use crate::pipeline::{Events, Faults, Filter, Filtering, Reads, Subject, Without};
use crate::{Key, Name, PersistentVolume, Volume};

const ZONE: &str = "topology.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";
/// Each label, and the one that stands in for it on a node that lacks it.
const LABELS: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
    (ZONE, ZONE),
    (REGION, REGION),
];

pub(super) fn filter<'a>(pod: &Subject<'a>) -> Filtering<'a> {
    let mut rules = Vec::new();
    for volume in &pod.spec.volumes {
        let Volume::Claim(claim) = volume else { continue };
        match volume_of(&pod.model.catalog, &pod.key.sibling(claim)) {
            Ok(Some(volume)) => rules.extend(LABELS.into_iter().filter_map(|labels| Rule::new(volume, labels))),
            Ok(None) => {}
            Err(problem) => return Filtering::Reject(problem, Events::STORAGE),
        }
    }
    if rules.is_empty() { Filtering::Skip } else { Filtering::run(Zones { nodes: &pod.model.nodes, rules }) }
}

/// `None` for a claim that waits for its first consumer.
fn volume_of<'a>(catalog: &'a Catalog, claim: &Key) -> Result<Option<&'a PersistentVolume>, String> {
    let claim = catalog.claim(claim).ok_or_else(|| format!("persistentvolumeclaim {:?} not found", claim.name))?;
    if let Some(name) = &claim.volume {
        return catalog.volume(name).map(Some).ok_or_else(|| format!("persistentvolume {name:?} not found"));
    }
    let name = catalog.class_name(claim).ok_or("PersistentVolumeClaim had no pv name and storageClass name")?;
    let class = catalog.storage_class(name).ok_or_else(|| format!("storageclass.storage.k8s.io {name:?} not found"))?;
    if class.wait_for_first_consumer { Ok(None) } else { Err("PersistentVolume had no name".into()) }
}

#[derive(Hash)]
struct Rule<'a> {
    volume: &'a Name,
    labels: (&'static str, &'static str),
    values: Vec<&'a str>,
}

impl<'a> Rule<'a> {
    fn new(volume: &'a PersistentVolume, labels: (&'static str, &'static str)) -> Option<Self> {
        let values: Vec<&str> = volume.labels.get(labels.0)?.split("__").collect();
        (!values.contains(&"")).then_some(Self { volume: &volume.name, labels, values })
    }
}

struct Zones<'a> {
    nodes: &'a Nodes,
    rules: Vec<Rule<'a>>,
}

impl Zones<'_> {
    fn broken(&self, node: NodeId) -> Option<&Rule<'_>> {
        let labels = &self.nodes[node].labels;
        // A node with no such labels at all is taken to be in a cluster without zones.
        LABELS.iter().find(|(label, _)| labels.contains(label))?;
        self.rules.iter().find(|rule| {
            let value = labels.get(rule.labels.0).or_else(|| labels.get(rule.labels.1));
            !value.is_some_and(|value| rule.values.contains(&value.as_str()))
        })
    }
}

impl Filter for Zones<'_> {
    fn reads(&self) -> Reads {
        Reads::node(&self.rules)
    }

    fn check(&self, node: NodeId, _: &Without) -> Faults {
        Faults::unless(self.broken(node).is_none())
    }

    fn wake_on(&self) -> Events {
        Events::STORAGE
    }

    fn reason(&self, _: usize) -> Name {
        Name::new_static("node(s) had no available volume zone")
    }

    fn detail(&self, node: NodeId) -> String {
        self.broken(node).map_or_else(String::new, |Rule { volume, labels, values }| {
            format!("volume {volume} needs {} in ({})", labels.0, values.join(", "))
        })
    }
}
