//! What jobs are run through: a cluster and a configuration.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_engine::{Config, DeviceClass, Input, Key, Name, Node, Object, ObjectRef, Pod, Queue, Time};

use crate::Seconds;

/// Not zero, which the engine takes for "at once".
const DEFAULT_START: Time = Time(1_000_000_000_000_000);

#[derive(Clone, Debug)]
pub struct Scenario {
    pub config: Config,
    /// How long a victim runs on before it leaves. Rounded up to whole seconds.
    pub grace_period: Duration,
    /// Whether a job that must wait is given an estimate of its start as it is submitted.
    pub estimates: bool,
    /// The engine's time at second 0.
    pub start: Time,
    objects: BTreeMap<ObjectRef, Object>,
    pods: BTreeMap<Key, Pod>,
}

impl Scenario {
    pub fn new(config: Config, cluster: Input) -> Self {
        let (grace_period, estimates, objects, pods) = Default::default();
        let mut scenario = Self { config, grace_period, estimates, start: DEFAULT_START, objects, pods };
        scenario.apply(cluster);
        scenario
    }

    /// Adds objects and pods, in place of any with the same names.
    pub fn apply(&mut self, input: Input) {
        self.objects.extend(input.objects.into_iter().map(|object| (object.reference(), object)));
        self.pods.extend(input.pods.into_iter().map(|pod| (pod.key.clone(), pod)));
    }

    pub(crate) fn time_at(&self, second: Seconds) -> Time {
        self.start + Duration::from_secs(second.unsigned_abs())
    }

    /// What a simulation leaves out.
    pub fn warnings(&self) -> Vec<String> {
        let mut pending = self.pods.values().filter(|pod| pod.is_pending());
        let warning = pending.next().map(|first| {
            let (key, count) = (&first.key, 1 + pending.count());
            format!("{count} pod(s) without a node, such as {key}, are left out: only the jobs file gives run times")
        });
        warning.into_iter().collect()
    }

    /// The cluster as the engine first sees it. Nothing says when its pods would end, so none ends or can be evicted.
    pub(crate) fn at_start(&self) -> Input {
        let staying = self.pods.values().filter(|pod| pod.node.is_some() && !pod.terminating);
        let pods = staying.cloned().map(|mut pod| {
            let spec = Arc::make_mut(&mut pod.spec);
            (spec.priority, spec.preemptible, spec.run_seconds) = (Some(i32::MAX), Some(false), None);
            Pod { created: None, started: None, ..pod }
        });
        Input { objects: self.objects.values().cloned().collect(), pods: pods.collect() }
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.objects().filter_map(|object| if let Object::Node(node) = object { Some(node) } else { None })
    }

    pub(crate) fn device_classes(&self) -> impl Iterator<Item = &DeviceClass> {
        self.objects().filter_map(|object| if let Object::DeviceClass(it) = object { Some(it) } else { None })
    }

    pub(crate) fn queues(&self) -> BTreeMap<&Name, &Queue> {
        let queues = self.objects().filter_map(|object| if let Object::Queue(it) = object { Some(it) } else { None });
        queues.map(|queue| (&queue.name, queue)).collect()
    }
}
