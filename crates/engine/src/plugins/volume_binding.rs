//! VolumeBinding: bound volumes must reach the node, and each claim that waits for its first consumer must find a
//! volume there or be able to have one provisioned.

use foldhash::{HashMap, HashSet};

use super::node_affinity::{any_matches, describe_mismatch};
use crate::model::{Catalog, Model, NodeId};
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
    let allocated = if unbound.is_empty() { Allocated::default() } else { Allocated::of(model) };
    let waiting = unbound.into_iter().map(|(claim, class)| Waiting::new(&model.catalog, &allocated, claim, class));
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

/// What earlier placements decided for claims that are not bound yet.
#[derive(Default)]
struct Allocated<'a> {
    claim_of_volume: HashMap<&'a Name, Key>,
    node_of_claim: HashMap<Key, &'a Name>,
}

impl<'a> Allocated<'a> {
    fn of(model: &'a Model) -> Self {
        let mut allocated = Self::default();
        for (pod, binding) in model.allocations().filter_map(|(pod, it)| Some((pod, it.volume()?))) {
            let claim = pod.key().sibling(&binding.claim);
            if model.catalog.claim(&claim).is_none_or(|claim| claim.volume.is_some()) {
                continue;
            }
            if let Some(volume) = &binding.volume {
                allocated.claim_of_volume.insert(volume, claim);
            } else if let Some(node) = pod.node {
                allocated.node_of_claim.insert(claim, &model.nodes[node].name);
            }
        }
        allocated
    }
}

/// A claim that waits for its first consumer.
struct Waiting<'a> {
    claim: &'a PersistentVolumeClaim,
    class: &'a StorageClass,
    /// Provisioning has begun for this node.
    selected_node: Option<&'a Name>,
    /// The volumes that it could have, smallest first.
    volumes: Vec<&'a PersistentVolume>,
    /// Those volumes are one that is already set aside for it.
    pre_bound: bool,
}

impl<'a> Waiting<'a> {
    fn new(
        catalog: &'a Catalog,
        allocated: &Allocated<'a>,
        claim: &'a PersistentVolumeClaim,
        class: &'a StorageClass,
    ) -> Self {
        let owner =
            |volume: &'a PersistentVolume| volume.claim.as_ref().or(allocated.claim_of_volume.get(&volume.name));
        let suitable = || {
            catalog.volumes().filter(|volume| {
                volume.class == class.name
                    && volume.capacity >= claim.request
                    && (volume.mode, &volume.attributes_class) == (claim.mode, &claim.attributes_class)
                    && !volume.terminating
            })
        };
        let pre_bound = suitable().find(|volume| {
            owner(volume) == Some(&claim.key) && (volume.claim_uid.is_empty() || volume.claim_uid == claim.uid)
        });
        let available = suitable().filter(|volume| {
            owner(volume).is_none()
                && !volume.taken
                && claim.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
                && claim.access_modes.iter().all(|mode| volume.access_modes.contains(mode))
        });
        let mut volumes: Vec<_> = pre_bound.map_or_else(|| available.collect(), |volume| vec![volume]);
        volumes.sort_by_key(|volume| volume.capacity);
        let selected_node = claim.selected_node.as_ref().or(allocated.node_of_claim.get(&claim.key).copied());
        Self { claim, class, selected_node, volumes, pre_bound: pre_bound.is_some() }
    }

    fn obstacle_to_provisioning(&self, catalog: &Catalog, node: &Node) -> Option<usize> {
        let StorageClass { name, provisioner, allowed_topologies, .. } = self.class;
        let allowed = allowed_topologies.is_empty() || allowed_topologies.iter().any(|it| it.matches(&node.labels));
        if self.pre_bound || provisioner.is_empty() || provisioner == "kubernetes.io/no-provisioner" || !allowed {
            return Some(NO_VOLUME);
        }
        let tracks_capacity = catalog.csi_driver(provisioner).is_some_and(|driver| driver.storage_capacity);
        let has_space = || {
            catalog.storage_capacities().any(|capacity| {
                capacity.class == *name
                    && capacity.largest.is_some_and(|largest| largest >= self.claim.request)
                    && capacity.node_topology.as_ref().is_some_and(|topology| topology.matches(&node.labels))
            })
        };
        (tracks_capacity && !has_space()).then_some(NO_SPACE)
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
    fn bind(&self, node: &Node) -> Result<Vec<VolumeBinding>, (usize, &'a Key)> {
        if let Some(elsewhere) = self.waiting.iter().find(|it| it.selected_node.is_some_and(|name| *name != node.name))
        {
            return Err((NO_VOLUME, &elsewhere.claim.key));
        }
        let mut bindings = Vec::<VolumeBinding>::new();
        for waiting in &self.waiting {
            let usable = |volume: &&&PersistentVolume| {
                waiting.selected_node.is_none()
                    && any_matches(volume.node_affinity.as_deref(), node)
                    && !bindings.iter().any(|binding| binding.volume.as_ref() == Some(&volume.name))
            };
            let volume = waiting.volumes.iter().find(usable).map(|volume| volume.name.clone());
            if volume.is_none()
                && let Some(reason) = waiting.obstacle_to_provisioning(&self.model.catalog, node)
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

    fn check(&self, node: NodeId, _: &Without) -> Faults {
        let node = &self.model.nodes[node];
        let bound = self.unreachable(node).map(|(_, volume)| volume.map_or(VOLUME_MISSING, |_| OUT_OF_REACH));
        bound.into_iter().chain(self.bind(node).err().map(|(reason, _)| reason)).collect()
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

    fn detail(&self, node: NodeId) -> String {
        let node = &self.model.nodes[node];
        let bound = self.unreachable(node).map(|(name, volume)| match volume {
            Some(volume) => {
                let terms = volume.node_affinity.iter().flatten().map(|term| describe_mismatch(term, node));
                format!("volume {name} {}", terms.collect::<Vec<_>>().join("; or "))
            }
            None => format!("volume {name} does not exist"),
        });
        let waiting = self.bind(node).err().map(|(reason, claim)| match reason {
            NO_SPACE => format!("no storage within reach has room for claim {claim}"),
            _ => format!("claim {claim} has no volume here, and none can be provisioned"),
        });
        bound.into_iter().chain(waiting).collect::<Vec<_>>().join("; ")
    }

    fn allocations(&self, node: NodeId) -> Vec<Allocation> {
        self.bind(&self.model.nodes[node]).unwrap_or_default().into_iter().map(Allocation::Volume).collect()
    }
}
