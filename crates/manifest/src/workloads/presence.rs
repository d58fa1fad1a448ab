//! Whether an input has a workload's pods already, as a dump of a cluster does.

use berth_engine::{Key, Name, Owner, Pod, PodSpec};
use foldhash::{HashMap, HashSet};

use super::Workload;

/// How a workload is told from what else is in the input.
#[derive(Default, PartialEq)]
pub(super) struct Trace {
    pub(super) owner: Option<Owner>,
    /// Its pods have its name under this label.
    pub(super) name_label: Option<Name>,
    /// It creates nothing, and only describes the pods of its owner.
    pub(super) describes_owner: bool,
    /// Pods that it owns count only if they run its template.
    pub(super) may_be_new_revision: bool,
}

pub(crate) struct Presence<'a> {
    /// By their owner's kind and key.
    pods: HashMap<(&'a str, Key), Vec<&'a PodSpec>>,
    /// By label, and by namespace and value.
    labelled: HashSet<(&'a Name, Key)>,
    /// The workloads that own another.
    parents: HashSet<(&'a str, Key)>,
    /// Every workload and pod.
    given: HashSet<(&'a str, &'a Key)>,
}

impl<'a> Presence<'a> {
    pub(crate) fn of(pods: &'a [Pod], workloads: impl Iterator<Item = &'a Workload> + Clone) -> Self {
        let makers = || workloads.clone().filter(|workload| !workload.trace.describes_owner);
        let mut presence = Self {
            pods: HashMap::default(),
            labelled: HashSet::default(),
            parents: makers().filter_map(Workload::owner).collect(),
            given: makers().map(|workload| (workload.kind.as_str(), &workload.key)).collect(),
        };
        let labels: HashSet<&Name> = workloads.filter_map(|workload| workload.trace.name_label.as_ref()).collect();
        for pod in pods {
            presence.given.insert(("Pod", &pod.key));
            let named = labels.iter().filter_map(|label| Some((*label, pod.key.sibling(pod.spec.labels.get(label)?))));
            presence.labelled.extend(named);
            for owner in &pod.spec.owners {
                let mut add = |kind, name: &str| {
                    presence.pods.entry((kind, pod.key.sibling(&name.into()))).or_default().push(&*pod.spec)
                };
                add(owner.kind.as_str(), &owner.name);
                if owner.kind == "ReplicaSet" {
                    // A Deployment names its ReplicaSets after itself and a hash.
                    add("Deployment", owner.name.rsplit_once('-').map_or(&*owner.name, |(name, _)| name));
                    add("Deployment", &owner.name);
                }
            }
        }
        presence
    }

    pub(crate) fn has_pods_of(&self, workload: &'a Workload) -> bool {
        let (trace, own) = (&workload.trace, (workload.kind.as_str(), workload.key.clone()));
        let is_current =
            |pod: &&PodSpec| !trace.may_be_new_revision || workload.sets.iter().all(|set| runs(pod, &set.template));
        let is_given = |owner: (&str, Key)| self.pods.contains_key(&owner) || self.given.contains(&(owner.0, &owner.1));
        self.parents.contains(&own)
            || self.pods.get(&own).is_some_and(|pods| pods.iter().any(is_current))
            || trace.name_label.as_ref().is_some_and(|label| self.labelled.contains(&(label, workload.key.clone())))
            || (trace.describes_owner && workload.owner().is_some_and(is_given))
    }
}

impl Workload {
    fn owner(&self) -> Option<(&str, Key)> {
        self.trace.owner.as_ref().map(|owner| (owner.kind.as_str(), self.key.sibling(&owner.name)))
    }
}

/// Admission may have added containers and requests, but has changed none.
fn runs(pod: &PodSpec, template: &PodSpec) -> bool {
    template.containers.iter().all(|wanted| {
        let mut alike = pod.containers.iter().filter(|container| container.image == wanted.image);
        alike.any(|container| wanted.requests.iter().all(|(name, amount)| container.requests.amount(name) == *amount))
    })
}
