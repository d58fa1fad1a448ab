//! When the placed pods are expected to end.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_engine::{Cluster, Job, Key, PodRecord, Time};
use foldhash::HashMap;

use crate::{Basis, Likeness, RunTimes};

/// A pod that is past its declared end by less than this is being stopped. After that, its declaration says nothing.
const OVERRUN: Duration = Duration::from_secs(300);
/// Their pods serve until they are replaced, however long others of their size have run.
const SERVICE_CONTROLLERS: [&str; 4] = ["DaemonSet", "ReplicaSet", "ReplicationController", "StatefulSet"];

/// `None` if nothing says when the pod will end, or it has no node.
pub(crate) fn expected_end(
    cluster: &Cluster,
    run_times: &RunTimes,
    record: &PodRecord,
    now: Time,
) -> Option<(Time, Basis)> {
    let (pod, placement) = (&record.pod, record.state.placement().filter(|_| !record.stuck)?);
    if pod.terminating {
        return Some((now, Basis::Declared));
    }
    let start = pod.started.unwrap_or(placement.since);
    let declared = pod.spec.run_seconds.map(|seconds| {
        // A job that resumes from a checkpoint still declares its whole run time.
        let saved = cluster.evictions(&Job::of(pod)).filter(|past| past.latest <= placement.since);
        let left = seconds.checked_sub(saved.map_or(0, |past| past.saved_seconds));
        start + Duration::from_secs(left.unwrap_or(seconds))
    });
    if let Some(end) = declared.filter(|end| *end + OVERRUN >= now) {
        return Some((end.max(now), Basis::Declared));
    }
    if run_times.is_empty() || pod.spec.owners.iter().any(|owner| SERVICE_CONTROLLERS.contains(&owner.kind.as_str())) {
        return None;
    }
    Some((start + run_times.expected(Likeness::of(cluster, &pod.key)?, now.since(start))?, Basis::History))
}

#[derive(Default)]
pub(crate) struct Ends {
    by_time: BTreeSet<(Time, Key)>,
    by_pod: HashMap<Key, (Time, Basis)>,
}

impl Ends {
    pub(crate) fn insert(&mut self, pod: Key, time: Time, basis: Basis) {
        self.remove(&pod);
        self.by_pod.insert(pod.clone(), (time, basis));
        self.by_time.insert((time, pod));
    }

    pub(crate) fn remove(&mut self, pod: &Key) {
        if let Some((time, _)) = self.by_pod.remove(pod) {
            self.by_time.remove(&(time, pod.clone()));
        }
    }

    /// In order.
    pub(crate) fn times(&self) -> impl Iterator<Item = Time> {
        self.by_time.iter().map(|(time, _)| *time)
    }

    pub(crate) fn pop_due(&mut self, now: Time) -> Option<(Key, Basis)> {
        self.by_time.first().filter(|(time, _)| *time <= now)?;
        let (_, pod) = self.by_time.pop_first()?;
        let (_, basis) = self.by_pod.remove(&pod)?;
        Some((pod, basis))
    }
}
