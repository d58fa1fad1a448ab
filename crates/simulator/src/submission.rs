//! A job as the engine is told of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_engine::{
    ClaimSource, ClaimSpec, Container, DeviceRequest, Input, Key, Kind, Name, Object, ObjectRef, Pod, PodClaim,
    PodGroup, PodSpec, Queue, QueueRef, Removal, ResourceClaimTemplate, Time, Toleration,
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
    fn namespace(&self, job: &Job) -> Name {
        let queue = |name: &Option<Name>| self.queues.get(name.as_ref()?).copied();
        let path = std::iter::successors(queue(&job.queue), |child| queue(&child.parent));
        let of_queue = || path.take(Queue::DEEPEST).find_map(|queue| queue.namespaces.first());
        job.namespace.as_ref().or_else(of_queue).cloned().unwrap_or(Name::new_static("default"))
    }

    pub(crate) fn input(&self, job: &Job, created: Time) -> Input {
        let group = self.group(job);
        // As the API server's ExtendedResourceToleration does, which is why GPU nodes have such a taint.
        let extended = job.demand().map(|(resource, _)| resource).filter(|resource| resource.contains('/'));
        let tolerate = |key| Toleration { key: Some(key), ..Toleration::default() };
        let claim = |(class, count): &(Name, u32)| PodClaim {
            name: class.clone(),
            source: ClaimSource::Template(template_name(class, *count)),
        };
        let spec = Arc::new(PodSpec {
            group: group.as_ref().map(|key| key.name.clone()),
            scheduler_name: self.scheduler_name.clone(),
            priority: job.priority,
            containers: vec![Container { requests: job.requests.amounts.clone(), ..Container::default() }],
            gpu_fraction: job.requests.gpu_fraction.clone(),
            claims: job.devices.iter().map(claim).collect(),
            unsupported: job.requests.unsupported(),
            node_selector: job.node_selector.clone(),
            tolerations: extended.chain(job.tolerations.iter().cloned()).map(tolerate).collect(),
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

    /// The templates through which these jobs claim devices.
    pub(crate) fn claim_templates(&self, jobs: &[Job]) -> impl Iterator<Item = Object> {
        let wanted = jobs.iter().flat_map(|job| job.devices.iter().map(move |devices| (self.namespace(job), devices)));
        wanted.collect::<BTreeSet<_>>().into_iter().map(|(namespace, (class, count))| {
            let request =
                DeviceRequest { name: "devices".into(), class: class.clone(), count: Some(*count), ..<_>::default() };
            Object::ResourceClaimTemplate(ResourceClaimTemplate {
                key: Key::new(namespace, template_name(class, *count)),
                spec: Arc::new(ClaimSpec { requests: vec![vec![request]], ..ClaimSpec::default() }),
            })
        })
    }

    /// As much of a member as tells its queue.
    pub(crate) fn member(&self, job: &Job) -> Pod {
        let spec = Arc::new(PodSpec { queue: job.queue.clone().map(QueueRef::Berth), ..PodSpec::default() });
        Pod { key: Key::new(self.namespace(job), job.name.clone()), spec, ..Pod::default() }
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

/// No template in the cluster's files can have such a name.
fn template_name(class: &str, count: u32) -> Name {
    format!("{class}#{count}").into()
}

pub(crate) fn removal(kind: Kind, key: Key) -> Removal {
    Removal { object: ObjectRef { kind, key }, uid: Name::default() }
}
