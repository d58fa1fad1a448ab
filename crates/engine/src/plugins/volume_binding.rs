//! VolumeBinding: bound volumes must reach the node, and each claim that waits for its first consumer must find a
//! volume there or be able to have one provisioned.

use foldhash::HashSet;

use super::node_affinity::{any_matches, describe_mismatch};
use crate::model::{BySelector, ClassCapacity, Model, NodeId};
use crate::pipeline::{Events, Faults, Filter, Filtering, Reads, Subject, Without};
use crate::{
    Allocation, Key, Name, Node, PersistentVolume, PersistentVolumeClaim, StorageClass, Volume, VolumeBinding,
};

const OUT_OF_REACH: usize = 0;
const NO_VOLUME: usize = 1;
const NO_SPACE: usize = 2;
const VOLUME_MISSING: usize = 3;

pub(super) fn filter<'a>(pod: &Subject<'a>) -> Filtering<'a> {
    let model = pod.model;
    let claims = pod.spec.volumes.iter().filter_map(|volume| Some(usable_claim(pod, volume, &volume.claim(pod.key)?)));
    let mut claims: Vec<_> = match claims.collect() {
        Ok(claims) => claims,
        Err(problem) => return Filtering::Reject(problem, Events::STORAGE),
    };
    if claims.is_empty() {
        return Filtering::Skip;
    }
    let mut seen = HashSet::default();
    claims.retain(|claim| seen.insert(&claim.key));
    let (mut bound, mut unbound) = (Vec::new(), Vec::new());
    for claim in claims {
        match (&claim.volume, model.catalog.class_of(claim)) {
            (Some(volume), _) if claim.bind_completed => bound.push((volume, model.catalog.volume(volume))),
            (None, Some(class)) if class.wait_for_first_consumer => unbound.push((claim, class)),
            _ => return Filtering::Reject("pod has unbound immediate PersistentVolumeClaims".into(), Events::STORAGE),
        }
    }
    // The smallest claim chooses first.
    unbound.sort_by_key(|(claim, _)| claim.request);
    let waiting = unbound.into_iter().map(|(claim, class)| Waiting::new(model, claim, class));
    Filtering::run(Binding { model, bound, waiting: waiting.collect() })
}

fn usable_claim<'a>(pod: &Subject<'a>, volume: &Volume, key: &Key) -> Result<&'a PersistentVolumeClaim, String> {
    let (name, ephemeral) = (&key.name, matches!(volume, Volume::Ephemeral(_)));
    match pod.model.catalog.claim(key) {
        None if ephemeral => {
            Err(format!("waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}"))
        }
        None => Err(format!("persistentvolumeclaim {name:?} not found")),
        Some(claim) if claim.lost => {
            let volume = claim.volume.clone().unwrap_or_default();
            Err(format!("persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}"))
        }
        Some(claim) if claim.terminating => Err(format!("persistentvolumeclaim {name:?} is being deleted")),
        Some(claim) if ephemeral && claim.owner_pod.as_ref() != Some(&pod.key.name) => {
            Err(format!("PVC {key} was not created for pod {} (pod is not owner)", pod.key))
        }
        Some(claim) => Ok(claim),
    }
}

/// The claim that a volume is set aside for, or that an earlier placement chose it for and that is not bound yet.
fn owner<'a>(model: &'a Model, volume: &'a PersistentVolume) -> Option<&'a Key> {
    let is_unbound = |claim: &&Key| model.catalog.claim(claim).is_some_and(|claim| claim.volume.is_none());
    volume.claim.as_ref().or_else(|| model.allocations.claims_of_volume.get(&volume.name).find(is_unbound))
}

/// A claim that waits for its first consumer.
struct Waiting<'a> {
    claim: &'a PersistentVolumeClaim,
    class: &'a StorageClass,
    /// Provisioning has begun for this node.
    selected_node: Option<&'a Name>,
    /// The volumes that it could have, smallest first.
    volumes: Vec<&'a PersistentVolume>,
    /// Their positions in that list, by the nodes that they reach.
    by_affinity: BySelector<usize>,
    /// Those volumes are one that is already set aside for it.
    pre_bound: bool,
    /// `None` if the class's driver does not report any.
    capacity: Option<ClassCapacity<'a>>,
}

impl<'a> Waiting<'a> {
    fn new(model: &'a Model, claim: &'a PersistentVolumeClaim, class: &'a StorageClass) -> Self {
        let suitable = |claimed_by| {
            model.catalog.volumes_of(claimed_by).filter(|volume| {
                volume.class == class.name
                    && volume.capacity >= claim.request
                    && (volume.mode, &volume.attributes_class) == (claim.mode, &claim.attributes_class)
                    && !volume.terminating
            })
        };
        let is_own = |volume: &&'a PersistentVolume| {
            owner(model, volume) == Some(&claim.key) && (volume.claim_uid.is_empty() || volume.claim_uid == claim.uid)
        };
        let pre_bound = suitable(Some(&claim.key)).chain(suitable(None)).filter(is_own).min_by_key(|it| &it.name);
        let available = suitable(None).filter(|volume| {
            owner(model, volume).is_none()
                && !volume.taken
                && claim.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
                && claim.access_modes.iter().all(|mode| volume.access_modes.contains(mode))
        });
        let mut volumes: Vec<_> = pre_bound.map_or_else(|| available.collect(), |volume| vec![volume]);
        volumes.sort_by_key(|volume| volume.capacity);
        let mut by_affinity = BySelector::default();
        for (position, volume) in volumes.iter().enumerate() {
            match &volume.node_affinity {
                Some(terms) => terms.iter().for_each(|term| by_affinity.insert(&term.labels.0, position)),
                None => by_affinity.insert(&[], position),
            }
        }
        let chosen_node =
            || model.allocations.nodes_of_claim.get(&claim.key).map(|node| &model.nodes[*node].name).min();
        let selected_node = claim.selected_node.as_ref().or_else(chosen_node);
        let driver = model.catalog.csi_driver(&class.provisioner);
        let capacity = driver.filter(|driver| driver.storage_capacity).map(|_| model.capacity_of(&class.name));
        Self { claim, class, selected_node, volumes, by_affinity, pre_bound: pre_bound.is_some(), capacity }
    }

    /// The smallest that reaches the node, and that none of the pod's other claims has.
    fn volume_on(&self, node: &Node, others: &[VolumeBinding]) -> Option<&'a Name> {
        let is_usable = |position: &&usize| {
            let volume = self.volumes[**position];
            any_matches(volume.node_affinity.as_deref(), node)
                && !others.iter().any(|binding| binding.volume.as_ref() == Some(&volume.name))
        };
        let first = self.by_affinity.candidates(&node.labels).filter_map(|set| set.iter().find(is_usable)).min();
        first.filter(|_| self.selected_node.is_none()).map(|position| &self.volumes[*position].name)
    }

    fn obstacle_to_provisioning(&self, id: NodeId, node: &Node) -> Option<usize> {
        let StorageClass { provisioner, allowed_topologies, .. } = self.class;
        let allowed = allowed_topologies.is_empty() || allowed_topologies.iter().any(|it| it.matches(&node.labels));
        if self.pre_bound || provisioner.is_empty() || provisioner == "kubernetes.io/no-provisioner" || !allowed {
            return Some(NO_VOLUME);
        }
        self.capacity.as_ref().is_some_and(|it| it.largest(id) < Some(self.claim.request)).then_some(NO_SPACE)
    }
}

struct Binding<'a> {
    model: &'a Model,
    bound: Vec<(&'a Name, Option<&'a PersistentVolume>)>,
    waiting: Vec<Waiting<'a>>,
}

impl<'a> Binding<'a> {
    fn unreachable(&self, node: &Node) -> Option<(&'a Name, Option<&'a PersistentVolume>)> {
        let reaches = |volume: &PersistentVolume| any_matches(volume.node_affinity.as_deref(), node);
        self.bound.iter().copied().find(|(_, volume)| !volume.is_some_and(reaches))
    }

    /// A binding for every waiting claim, or the reason and claim that prevent one.
    fn bind(&self, id: NodeId) -> Result<Vec<VolumeBinding>, (usize, &'a Key)> {
        let node = &self.model.nodes[id];
        if let Some(elsewhere) = self.waiting.iter().find(|it| it.selected_node.is_some_and(|name| *name != node.name))
        {
            return Err((NO_VOLUME, &elsewhere.claim.key));
        }
        let mut bindings = Vec::<VolumeBinding>::new();
        for waiting in &self.waiting {
            let volume = waiting.volume_on(node, &bindings).cloned();
            if volume.is_none()
                && let Some(reason) = waiting.obstacle_to_provisioning(id, node)
            {
                return Err((reason, &waiting.claim.key));
            }
            bindings.push(VolumeBinding { claim: waiting.claim.key.name.clone(), volume });
        }
        Ok(bindings)
    }
}

impl Filter for Binding<'_> {
    fn reads(&self) -> Reads {
        if !self.waiting.is_empty() {
            return Reads::Cluster;
        }
        Reads::node(self.bound.iter().map(|(_, volume)| volume.map(|it| &it.node_affinity)).collect::<Vec<_>>())
    }

    fn check(&self, id: NodeId, _: &Without) -> Faults {
        let node = &self.model.nodes[id];
        let bound = self.unreachable(node).map(|(_, volume)| volume.map_or(VOLUME_MISSING, |_| OUT_OF_REACH));
        bound.into_iter().chain(self.bind(id).err().map(|(reason, _)| reason)).collect()
    }

    fn wake_on(&self) -> Events {
        // A pod that leaves gives back the volume that it was allocated.
        Events::STORAGE | Events::POD_LEFT
    }

    fn reason(&self, reason: usize) -> Name {
        Name::new_static(match reason {
            OUT_OF_REACH => "node(s) didn't match PersistentVolume's node affinity",
            NO_VOLUME => "node(s) didn't find available persistent volumes to bind",
            NO_SPACE => "node(s) did not have enough free storage",
            _ => "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)",
        })
    }

    fn detail(&self, id: NodeId) -> String {
        let node = &self.model.nodes[id];
        let bound = self.unreachable(node).map(|(name, volume)| match volume {
            Some(volume) => {
                let terms = volume.node_affinity.iter().flatten().map(|term| describe_mismatch(term, node));
                format!("volume {name} {}", terms.collect::<Vec<_>>().join("; or "))
            }
            None => format!("volume {name} does not exist"),
        });
        let waiting = self.bind(id).err().map(|(reason, claim)| match reason {
            NO_SPACE => format!("no storage within reach has room for claim {claim}"),
            _ => format!("claim {claim} has no volume here, and none can be provisioned"),
        });
        bound.into_iter().chain(waiting).collect::<Vec<_>>().join("; ")
    }

    fn allocations(&self, node: NodeId) -> Vec<Allocation> {
        self.bind(node).unwrap_or_default().into_iter().map(Allocation::Volume).collect()
    }
}
