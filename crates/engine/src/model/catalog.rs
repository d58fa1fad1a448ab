//! Every stored object but pods, with typed look-ups.

use std::collections::BTreeMap;
use std::ops::Bound;

use crate::*;

#[derive(Default)]
pub(crate) struct Catalog {
    /// A map for each kind, so that asking after a kind that the cluster lacks costs nothing.
    kinds: [BTreeMap<Key, Object>; Kind::ALL.len()],
    /// Advances when anything but a node or group changes. Cached results that read the catalog include it.
    pub(crate) version: u64,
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
    PriorityClass(PriorityClass): named priority_class all priority_classes;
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
    CSIStorageCapacity(StorageCapacity): all storage_capacities;
    VolumeAttachment(VolumeAttachment): all attachments;
}

impl Catalog {
    pub(super) fn put(&mut self, reference: &ObjectRef, object: Option<Object>) -> Option<Object> {
        self.version += u64::from(!matches!(reference.kind, Kind::Node | Kind::PodGroup));
        let objects = &mut self.kinds[reference.kind as usize];
        match object {
            Some(object) => objects.insert(reference.key.clone(), object),
            None => objects.remove(&reference.key),
        }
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

    pub(crate) fn after(&self, kind: Kind, key: Key) -> impl Iterator<Item = (&Key, &Object)> {
        self.kinds[kind as usize].range((Bound::Excluded(key), Bound::Unbounded))
    }

    pub(crate) fn within(&self, kind: Kind, namespace: &Name) -> impl Iterator<Item = &Object> {
        let objects = self.after(kind, Key::new(namespace.clone(), ""));
        objects.take_while(move |(key, _)| key.namespace == *namespace).map(|(_, object)| object)
    }

    pub(crate) fn budgets(&self, namespace: &Name) -> impl Iterator<Item = &DisruptionBudget> {
        let objects = self.within(Kind::PodDisruptionBudget, namespace);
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
        match &spec.priority_class {
            Some(name) => self.priority_class(name),
            None => self.priority_classes().filter(|class| class.global_default).min_by_key(|class| class.value),
        }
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
