//! How long pods have run before, as a guide to those that declare no run time.

use std::time::Duration;

use berth_engine::{Cluster, Key, Name, PODS, Resources, is_device};
use foldhash::HashMap;

/// What pods are compared by.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Likeness {
    pub namespace: Name,
    pub queue: Option<Name>,
    pub requests: Resources,
}

/// Pods that are alike in some way.
#[derive(PartialEq, Eq, Hash)]
enum Class {
    InNamespace(Name, Option<Name>, Resources),
    InQueue(Name, Resources),
    InCluster(Resources),
    WithDevices(Name, Option<Name>, Resources),
}

impl Likeness {
    pub fn of(cluster: &Cluster, pod: &Key) -> Option<Self> {
        let queue = cluster.queue_for(&cluster.pod(pod)?.pod, None).cloned();
        Some(Self { namespace: pod.namespace.clone(), queue, requests: cluster.requests(pod)?.clone() })
    }

    /// The closest first.
    fn classes(self) -> impl Iterator<Item = Class> {
        let Self { namespace, queue, requests } = self;
        let only = |keep: fn(&str) -> bool| -> Resources {
            let kept = requests.iter().filter(|(resource, amount)| **amount > 0 && keep(resource));
            kept.map(|(resource, amount)| (resource.clone(), *amount)).collect()
        };
        let (requests, devices) = (only(|resource| resource != PODS), only(is_device));
        let classes = [
            Some(Class::InNamespace(namespace.clone(), queue.clone(), requests.clone())),
            queue.clone().map(|queue| Class::InQueue(queue, requests.clone())),
            (!devices.is_empty()).then_some(Class::WithDevices(namespace, queue, devices)),
            Some(Class::InCluster(requests)),
        ];
        classes.into_iter().flatten()
    }
}

/// The run times of pods that ended by themselves.
#[derive(Default)]
pub struct RunTimes(HashMap<Class, Vec<Duration>>);

impl RunTimes {
    pub fn add(&mut self, likeness: Likeness, run_time: Duration) {
        for class in likeness.classes() {
            let sorted = self.0.entry(class).or_default();
            sorted.insert(sorted.partition_point(|other| *other <= run_time), run_time);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a pod that has run for `age`: the median of the most alike pods that ran longer than that.
    pub fn expected(&self, likeness: Likeness, age: Duration) -> Option<Duration> {
        likeness.classes().find_map(|class| {
            let sorted = self.0.get(&class)?;
            let longer = &sorted[sorted.partition_point(|run_time| *run_time <= age)..];
            longer.get(longer.len() / 2).copied()
        })
    }
}

impl FromIterator<(Likeness, Duration)> for RunTimes {
    fn from_iter<I: IntoIterator<Item = (Likeness, Duration)>>(runs: I) -> Self {
        let (mut runs, mut all) = (Vec::from_iter(runs), Self::default());
        // Each is then added at the end of its classes.
        runs.sort_by_key(|(_, run_time)| *run_time);
        runs.into_iter().for_each(|(likeness, run_time)| all.add(likeness, run_time));
        all
    }
}
