//! Which queue a pod is in, and whether it may be evicted.

use super::{Origin, QueueId, ROOT, Tree};
use crate::model::Catalog;
use crate::{Key, Name, PodGroup, PodRecord, PodSpec, QueueRef, QueueSource};

/// The priority of `system-cluster-critical`, the lower of Kubernetes' two system classes.
const SYSTEM_PRIORITY: i32 = 2_000_000_000;
const KAI_NON_PREEMPTIBLE_PRIORITY: i32 = 100;

/// A protected pod is never reclaimed, and so runs only within what its queue deserves.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Protection {
    #[default]
    None,
    /// It has a system priority class. A higher priority may still preempt it, as in Kubernetes.
    System,
    NonPreemptible,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Membership {
    pub(crate) queue: QueueId,
    pub(crate) protection: Protection,
    /// [`Tree::resolve`] has an objection.
    pub(crate) is_refused: bool,
}

pub(crate) enum Objection {
    /// The queue does not exist, or the namespace may not use it.
    Invalid(String),
    Paused(String),
}

impl Tree {
    pub(in crate::model) fn membership(&self, catalog: &Catalog, record: &PodRecord) -> Membership {
        let (pod, spec) = (&record.pod, &record.pod.spec);
        let group = pod.group().and_then(|key| catalog.group(&key));
        let (queue, objection) = self.resolve(catalog, &pod.key.namespace, spec, group);
        let is_kai = self[queue].origin == Origin::Queue(QueueSource::Kai);
        let protection = match spec.preemptible.or_else(|| group?.preemptible) {
            Some(false) => Protection::NonPreemptible,
            _ if record.priority >= SYSTEM_PRIORITY => Protection::System,
            None if is_kai && record.priority >= KAI_NON_PREEMPTIBLE_PRIORITY => Protection::NonPreemptible,
            _ => Protection::None,
        };
        Membership { queue, protection, is_refused: objection.is_some() }
    }

    /// The queue that the pod counts in, and why it may not start there, if it may not.
    pub(crate) fn resolve(
        &self,
        catalog: &Catalog,
        namespace: &Name,
        spec: &PodSpec,
        group: Option<&PodGroup>,
    ) -> (QueueId, Option<Objection>) {
        let home = self.by_namespace.get(namespace).copied().unwrap_or(ROOT);
        let invalid = |queue, problem| (queue, Some(Objection::Invalid(problem)));
        let mut pause = None;
        let name = match self.reference(catalog, spec, group) {
            None => return (home, None),
            Some(QueueRef::Berth(name) | QueueRef::Volcano(name) | QueueRef::Kai(name)) => name,
            Some(QueueRef::Local(name)) => {
                let key = Key::new(namespace.clone(), name.clone());
                let Some(local) = catalog.local_queue(&key) else {
                    return invalid(home, format!("LocalQueue {key} does not exist"));
                };
                pause = local.paused.then(|| Objection::Paused(format!("LocalQueue {key} is paused")));
                &local.queue
            }
        };
        let Some((id, queue)) = self.named(name).zip(catalog.queue(name)) else {
            return invalid(home, format!("Queue {name} does not exist"));
        };
        let may_use = (queue.namespaces.is_empty() || queue.namespaces.contains(namespace))
            && queue.namespace_selector.as_ref().is_none_or(|selector| catalog.namespace_matches(namespace, selector));
        if may_use { (id, pause) } else { invalid(id, format!("the namespace {namespace} may not use Queue {name}")) }
    }

    /// The name that counts: Berth's own label first, and a group's before its member's.
    pub(crate) fn reference<'a>(
        &self,
        catalog: &Catalog,
        spec: &'a PodSpec,
        group: Option<&'a PodGroup>,
    ) -> Option<&'a QueueRef> {
        let is_meant = |reference: &&QueueRef| match reference {
            QueueRef::Berth(_) => true,
            QueueRef::Local(_) => self.sources.contains(&QueueSource::ClusterQueue),
            // Volcano makes its default queue itself, so a set of manifests seldom has it.
            QueueRef::Volcano(name) if name == "default" => catalog.queue(name).is_some(),
            QueueRef::Volcano(_) => self.sources.contains(&QueueSource::Volcano),
            QueueRef::Kai(_) => self.sources.contains(&QueueSource::Kai),
        };
        let references = group.and_then(|group| group.queue.as_ref()).into_iter().chain(&spec.queue);
        references.filter(is_meant).min_by_key(|reference| !matches!(reference, QueueRef::Berth(_)))
    }
}
