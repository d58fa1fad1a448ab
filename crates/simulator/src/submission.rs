//! A job as the engine is told of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::{
    Container, Input, Key, Kind, Name, Object, ObjectRef, Pod, PodGroup, PodSpec, Queue, QueueRef, Removal, Time,
    Toleration,
};

use crate::Scenario;
use crate::jobs::Job;

pub(crate) struct Submitter<'a> {
    queues: BTreeMap<&'a Name, &'a Queue>,
    scheduler_name: Name,
}

impl<'a> Submitter<'a> {
    pub(crate) fn new(scenario: &'a Scenario) -> Self {
        let profile = scenario.config.profile("").or(scenario.config.profiles().first());
        Self { queues: scenario.queues(), scheduler_name: profile.map(|it| it.name().clone()).unwrap_or_default() }
    }

    /// A job that names no namespace is in one that may use its queue.
    pub(crate) fn namespace(&self, job: &Job) -> Name {
        let queue = |name: &Option<Name>| self.queues.get(name.as_ref()?).copied();
        let path = std::iter::successors(queue(&job.queue), |child| queue(&child.parent));
        let of_queue = || path.take(Queue::DEEPEST).find_map(|queue| queue.namespaces.first());
        job.namespace.as_ref().or_else(of_queue).cloned().unwrap_or(Name::new_static("default"))
    }

    pub(crate) fn input(&self, job: &Job, created: Time) -> Input {
        let group = self.group(job);
        // As the API server's ExtendedResourceToleration does, which is why GPU nodes have such a taint.
        let extended = job.requests.iter().map(|(resource, _)| resource).filter(|resource| resource.contains('/'));
        let tolerate = |key: &Name| Toleration { key: Some(key.clone()), ..Toleration::default() };
        let spec = Arc::new(PodSpec {
            group: group.as_ref().map(|key| key.name.clone()),
            scheduler_name: self.scheduler_name.clone(),
            priority: job.priority,
            containers: vec![Container { requests: job.requests.clone(), ..Container::default() }],
            node_selector: job.node_selector.clone(),
            tolerations: extended.chain(&job.tolerations).map(tolerate).collect(),
            run_seconds: job.limit.map(|limit| limit as u64),
            queue: job.queue.clone().map(QueueRef::Berth),
            preemptible: job.preemptible,
            checkpoint_seconds: job.checkpoint.map(|checkpoint| checkpoint as u32),
            ..PodSpec::default()
        });
        let pod = |key| Pod { key, spec: spec.clone(), created: Some(created), ..Pod::default() };
        let group = group.map(|key| Object::PodGroup(PodGroup { key, min_member: job.members, ..PodGroup::default() }));
        Input { objects: group.into_iter().collect(), pods: self.pods(job).map(pod).collect() }
    }

    pub(crate) fn pods(&self, job: &Job) -> impl Iterator<Item = Key> {
        let namespace = self.namespace(job);
        // With a hyphen, a member of the gang `train` could take the name of the job `train-1`.
        let name = |index| if job.members == 1 { job.name.clone() } else { format!("{}#{index}", job.name).into() };
        (0..job.members).map(move |index| Key::new(namespace.clone(), name(index)))
    }

    pub(crate) fn group(&self, job: &Job) -> Option<Key> {
        (job.members > 1).then(|| Key::new(self.namespace(job), job.name.clone()))
    }
}

pub(crate) fn removal(kind: Kind, key: Key) -> Removal {
    Removal { object: ObjectRef { kind, key }, uid: Name::default() }
}
