//! Every stored object but pods, with typed look-ups.

use std::collections::BTreeMap;
use std::ops::Bound;

use foldhash::HashMap;

use super::label_index::{BySelector, sorted};
use super::{Multimap, Multiset};
use crate::*;

#[derive(Default)]
pub(crate) struct Catalog {
    /// A map for each kind, so that asking after a kind that the cluster lacks costs nothing.
    kinds: [BTreeMap<Key, Object>; Kind::ALL.len()],
    /// Advances when anything but a node, group or resource claim changes. Cached results that read the catalog
    /// include it.
    pub(crate) version: u64,
    /// Services and budgets by namespace, and storage capacities by class.
    by_selector: HashMap<(Kind, Name), BySelector<Key>>,
    volumes_by_claim: Multimap<Option<Key>, Name>,
    /// The global defaults among the priority classes, by value.
    default_classes: Multiset<(i32, Name)>,
}

macro_rules! look_ups {
    ($($kind:ident($body:ty): $(one $one:ident)? $(named $named:ident)? $(all $all:ident)?;)*) => {
        impl Catalog {$(
            $(pub(crate) fn $one(&self, key: &Key) -> Option<&$body> {
                if let Object::$kind(body) = self.get(Kind::$kind, key)? { Some(body) } else { None }
            })?
            $(pub(crate) fn $named(&self, name: &Name) -> Option<&$body> {
                let object = self.get(Kind::$kind, &Key::global(name.clone()))?;
                if let Object::$kind(body) = object { Some(body) } else { None }
            })?
            $(pub(crate) fn $all(&self) -> impl Iterator<Item = &$body> {
                let objects = self.kinds[Kind::$kind as usize].values();
                objects.filter_map(|object| if let Object::$kind(body) = object { Some(body) } else { None })
            })?
        )*}
    };
}

look_ups! {
    Namespace(Namespace): named namespace;
    PriorityClass(PriorityClass): named priority_class;
    RuntimeClass(RuntimeClass): named runtime_class;
    PodGroup(PodGroup): one group;
    ElasticQuota(ElasticQuota): all all_quotas;
    Queue(Queue): named queue all queues;
    LocalQueue(LocalQueue): one local_queue;
    ResourceFlavor(ResourceFlavor): named flavor;
    PersistentVolume(PersistentVolume): named volume all volumes;
    PersistentVolumeClaim(PersistentVolumeClaim): one claim;
    StorageClass(StorageClass): named storage_class all storage_classes;
    CSINode(CsiNode): named csi_node;
    CSIDriver(CsiDriver): named csi_driver;
    VolumeAttachment(VolumeAttachment): all attachments;
    DeviceClass(DeviceClass): all device_classes;
    ResourceClaim(ResourceClaim): one device_claim all device_claims;
    ResourceClaimTemplate(ResourceClaimTemplate): one claim_template;
    Reservation(AdvanceReservation): named reservation all reservations;
}

impl Catalog {
    pub(super) fn put(&mut self, reference: &ObjectRef, object: Option<Object>) -> Option<Object> {
        self.version += u64::from(!matches!(reference.kind, Kind::Node | Kind::PodGroup | Kind::ResourceClaim));
        let previous = self.kinds[reference.kind as usize].remove(&reference.key);
        previous.iter().for_each(|previous| self.index(reference, previous, -1));
        if let Some(object) = object {
            self.index(reference, &object, 1);
            self.kinds[reference.kind as usize].insert(reference.key.clone(), object);
        }
        previous
    }

    /// Adds an object to the indexes, or takes it out when `sign` is -1.
    fn index(&mut self, ObjectRef { kind, key }: &ObjectRef, object: &Object, sign: i32) {
        let (scope, Selector(requirements)) = match object {
            Object::Service(PodSelection { selector, .. })
            | Object::PodDisruptionBudget(DisruptionBudget { selector: Some(selector), .. }) => {
                (&key.namespace, selector)
            }
            Object::CSIStorageCapacity(StorageCapacity { class, node_topology: Some(nodes), .. }) => (class, nodes),
            Object::PersistentVolume(it) => return self.volumes_by_claim.add(it.claim.clone(), it.name.clone(), sign),
            Object::PriorityClass(it) if it.global_default => {
                return self.default_classes.add((it.value, it.name.clone()), sign);
            }
            _ => return,
        };
        let scope = (*kind, scope.clone());
        let index = self.by_selector.entry(scope.clone()).or_default();
        if sign > 0 {
            index.insert(requirements, key.clone());
        } else {
            index.remove(requirements, key);
        }
        if index.is_empty() {
            self.by_selector.remove(&scope);
        }
    }

    /// By key, the objects whose selectors may match the labels.
    pub(crate) fn candidates(
        &self,
        kind: Kind,
        scope: &Name,
        labels: &Labels,
    ) -> impl Iterator<Item = &Object> + use<'_> {
        let index = self.by_selector.get(&(kind, scope.clone()));
        let keys = sorted(index.iter().flat_map(|index| index.candidates(labels)).flat_map(Multiset::iter));
        keys.into_iter().filter_map(move |key| self.get(kind, key))
    }

    /// By name, the volumes whose `claimRef` is this claim, or that have none.
    pub(crate) fn volumes_of(&self, claim: Option<&Key>) -> impl Iterator<Item = &PersistentVolume> + use<'_> {
        let claim = claim.cloned();
        // Passing over a few volumes costs less than looking one up.
        let are_common = 8 * self.volumes_by_claim.count(&claim) > self.count(Kind::PersistentVolume);
        let looked_up = (!are_common).then(|| self.volumes_by_claim.get(&claim).filter_map(|name| self.volume(name)));
        let scanned = are_common.then(|| self.volumes().filter(move |volume| volume.claim == claim));
        looked_up.into_iter().flatten().chain(scanned.into_iter().flatten())
    }

    pub(crate) fn get(&self, kind: Kind, key: &Key) -> Option<&Object> {
        self.kinds[kind as usize].get(key)
    }

    pub(crate) fn count(&self, kind: Kind) -> usize {
        self.kinds[kind as usize].len()
    }

    /// By kind, then key.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Object> {
        self.kinds.iter().flat_map(BTreeMap::values)
    }

    /// As [`Self::iter`], from the first object after `last`.
    pub(crate) fn iter_after(&self, last: Option<ObjectRef>) -> impl Iterator<Item = &Object> {
        let later_kinds = &self.kinds[last.as_ref().map_or(0, |last| last.kind as usize + 1)..];
        let of_its_kind = last.into_iter().flat_map(|last| self.after(last.kind, last.key)).map(|(_, object)| object);
        of_its_kind.chain(later_kinds.iter().flat_map(BTreeMap::values))
    }

    pub(crate) fn after(&self, kind: Kind, key: Key) -> impl Iterator<Item = (&Key, &Object)> {
        self.kinds[kind as usize].range((Bound::Excluded(key), Bound::Unbounded))
    }

    pub(crate) fn within(&self, kind: Kind, namespace: &Name) -> impl Iterator<Item = &Object> {
        let objects = self.after(kind, Key::new(namespace.clone(), ""));
        objects.take_while(move |(key, _)| key.namespace == *namespace).map(|(_, object)| object)
    }

    /// Those that may cover a pod with these labels.
    pub(crate) fn budgets(&self, namespace: &Name, labels: &Labels) -> impl Iterator<Item = &DisruptionBudget> {
        let objects = self.candidates(Kind::PodDisruptionBudget, namespace, labels);
        objects.filter_map(|object| if let Object::PodDisruptionBudget(budget) = object { Some(budget) } else { None })
    }

    /// One for each namespace that has any. Only a snapshot can bring a second, and then the first by name counts.
    pub(crate) fn quotas(&self) -> impl Iterator<Item = &ElasticQuota> {
        let mut previous = None;
        self.all_quotas().filter(move |quota| previous.replace(&quota.key.namespace) != Some(&quota.key.namespace))
    }

    /// A pod's priority as the API server would set it. `None` if it names a class that does not exist.
    pub(crate) fn priority(&self, spec: &PodSpec) -> Option<i32> {
        spec.priority.or_else(|| match (self.priority_class_of(spec), spec.priority_class.as_deref()) {
            (Some(class), _) => Some(class.value),
            (None, None) => Some(0),
            (None, Some("system-cluster-critical")) => Some(2_000_000_000),
            (None, Some("system-node-critical")) => Some(2_000_001_000),
            (None, Some(_)) => None,
        })
    }

    pub(crate) fn preemption_policy(&self, spec: &PodSpec) -> PreemptionPolicy {
        spec.preemption_policy.or_else(|| Some(self.priority_class_of(spec)?.preemption_policy)).unwrap_or_default()
    }

    fn priority_class_of(&self, spec: &PodSpec) -> Option<&PriorityClass> {
        let default = || self.default_classes.iter().next().map(|(_, name)| name);
        self.priority_class(spec.priority_class.as_ref().or_else(default)?)
    }

    /// The name of a claim's class, which is the default class where the claim names none.
    pub(crate) fn class_name<'a>(&'a self, claim: &'a PersistentVolumeClaim) -> Option<&'a Name> {
        let default = || self.storage_classes().find(|class| class.is_default).map(|class| &class.name);
        claim.class.as_ref().or_else(default).filter(|name| !name.is_empty())
    }

    pub(crate) fn class_of(&self, claim: &PersistentVolumeClaim) -> Option<&StorageClass> {
        self.storage_class(self.class_name(claim)?)
    }

    pub(crate) fn namespace_matches(&self, namespace: &Name, selector: &Selector) -> bool {
        selector.0.iter().all(|Requirement { key, operator }| match key.as_str() {
            "kubernetes.io/metadata.name" => operator.accepts(Some(namespace)),
            _ => operator.accepts(self.namespace(namespace).and_then(|namespace| namespace.labels.get(key))),
        })
    }
}
