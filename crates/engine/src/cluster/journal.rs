//! The only writer of records. It remembers what each write replaced, which gives both undo and the list of changes.

use foldhash::{HashMap, HashSet};

use super::Cluster;
use crate::model::PodId;
use crate::{
    Changes, Evictions, GpuMix, GroupStatus, Hold, Job, Key, Kind, Name, Object, ObjectRef, PastUse, PodRecord,
    PodState, Spending,
};

/// Earlier values, oldest first.
#[derive(Default)]
pub(super) struct Journal {
    /// Boxed, since half of a large command's entries are empty, and it goes through all of them several times.
    pub(super) pods: Vec<(Key, Option<Box<PodRecord>>)>,
    /// The pods that were new when they were written.
    added: HashSet<PodId>,
    pub(super) objects: Vec<(ObjectRef, Option<Object>)>,
    pub(super) statuses: Vec<(Key, Option<GroupStatus>)>,
    pub(super) holds: Vec<(Job, Option<Hold>)>,
    pub(super) evictions: Vec<(Job, Option<Evictions>)>,
    pub(super) spending: Vec<(Name, Option<Spending>)>,
    pub(super) past_use: Option<PastUse>,
    gpu_mix: Option<GpuMix>,
}

impl Journal {
    pub(super) fn put_pod(&mut self, cluster: &mut Cluster, key: Key, record: Option<PodRecord>) {
        let is_visible = |record: &Option<PodRecord>| {
            record.as_ref().is_some_and(|it| it.state.assignment().is_some() || it.pod.spec.group.is_some())
        };
        let matters = is_visible(&record);
        let previous = cluster.model.put_pod(&key, record);
        if matters || is_visible(&previous) {
            cluster.refusals.clear();
        }
        if previous.is_none() {
            self.added.extend(cluster.model.pods.id(&key));
        }
        self.pods.push((key, previous.map(Box::new)));
    }

    /// Whether the pod is queued and new. Undoing then removes it, so its refusal may be written in place.
    pub(super) fn has_queued(&self, cluster: &Cluster, pod: PodId) -> bool {
        matches!(cluster.model.pods[pod].record.state, PodState::Queued(_)) && self.added.contains(&pod)
    }

    pub(super) fn put_object(&mut self, cluster: &mut Cluster, reference: ObjectRef, object: Option<Object>) {
        if reference.kind == Kind::PodGroup && object.is_none() {
            self.put_status(cluster, reference.key.clone(), None);
        }
        cluster.refusals.clear();
        let previous = cluster.model.put_object(&reference, object);
        self.objects.push((reference, previous));
    }

    pub(super) fn put_status(&mut self, cluster: &mut Cluster, group: Key, status: Option<GroupStatus>) {
        let previous = match status {
            Some(status) => cluster.statuses.insert(group.clone(), status),
            None => cluster.statuses.remove(&group),
        };
        self.statuses.push((group, previous));
    }

    pub(super) fn put_hold(&mut self, cluster: &mut Cluster, job: Job, hold: Option<Hold>) {
        cluster.refusals.clear();
        let previous = cluster.model.holds.put(&job, hold);
        self.holds.push((job, previous));
    }

    pub(super) fn put_evictions(&mut self, cluster: &mut Cluster, job: Job, evictions: Option<Evictions>) {
        let previous = match evictions {
            Some(evictions) => cluster.model.evictions.insert(job.clone(), evictions),
            None => cluster.model.evictions.remove(&job),
        };
        self.evictions.push((job, previous));
    }

    pub(super) fn put_spending(&mut self, cluster: &mut Cluster, queue: Name, spending: Option<Spending>) {
        cluster.refusals.clear();
        let previous = cluster.model.put_spending(&queue, spending);
        self.spending.push((queue, previous));
    }

    pub(super) fn put_past_use(&mut self, cluster: &mut Cluster, past_use: PastUse) {
        let previous = cluster.model.put_past_use(past_use);
        self.past_use.get_or_insert(previous);
    }

    pub(super) fn put_gpu_mix(&mut self, cluster: &mut Cluster, mix: GpuMix) {
        let previous = cluster.model.put_gpu_mix(mix);
        self.gpu_mix.get_or_insert(previous);
    }

    pub(super) fn is_empty(&self) -> bool {
        let Self { pods, objects, statuses, holds, evictions, spending, past_use, gpu_mix, added: _ } = self;
        pods.len() + objects.len() + statuses.len() + holds.len() + evictions.len() + spending.len() == 0
            && past_use.is_none()
            && gpu_mix.is_none()
    }

    /// Keeps, for each record, only the value that it had at the start.
    pub(super) fn into_originals(mut self, cluster: &Cluster) -> Self {
        // Ids come in order as a rule, and a large command would spend much of its time hashing keys.
        let (mut seen, mut gone) = (HashMap::<usize, u64>::default(), HashSet::default());
        self.pods.retain(|(key, _)| match cluster.model.pods.id(key) {
            Some(id) => {
                let (word, bit) = (seen.entry(id / 64).or_default(), 1 << (id % 64));
                std::mem::replace(word, *word | bit) & bit == 0
            }
            None => gone.insert(key.clone()),
        });
        keep_first(&mut self.objects);
        keep_first(&mut self.statuses);
        keep_first(&mut self.holds);
        keep_first(&mut self.evictions);
        keep_first(&mut self.spending);
        self
    }

    pub(super) fn roll_back(self, cluster: &mut Cluster) {
        let (originals, mut ignored) = (self.into_originals(cluster), Self::default());
        originals.pods.into_iter().for_each(|(key, record)| ignored.put_pod(cluster, key, record.map(|it| *it)));
        originals.objects.into_iter().for_each(|(reference, object)| ignored.put_object(cluster, reference, object));
        originals.statuses.into_iter().for_each(|(group, status)| ignored.put_status(cluster, group, status));
        originals.holds.into_iter().for_each(|(job, hold)| ignored.put_hold(cluster, job, hold));
        originals.evictions.into_iter().for_each(|(job, evictions)| ignored.put_evictions(cluster, job, evictions));
        originals.spending.into_iter().for_each(|(queue, spending)| ignored.put_spending(cluster, queue, spending));
        originals.past_use.into_iter().for_each(|past_use| ignored.put_past_use(cluster, past_use));
        originals.gpu_mix.into_iter().for_each(|mix| ignored.put_gpu_mix(cluster, mix));
    }

    /// Takes originals. Drops those whose record ended as it began, and returns the others' new values.
    pub(super) fn reduce_to_changes(&mut self, cluster: &Cluster) -> Changes {
        let mut changes = Changes { pods: Vec::with_capacity(self.pods.len()), ..Changes::default() };
        self.pods.retain(|(key, original)| {
            let current = cluster.pod(key);
            let differs = current != original.as_deref();
            match current {
                Some(record) if differs => changes.pods.push(record.clone()),
                None if differs => changes.removed.push(ObjectRef { kind: Kind::Pod, key: key.clone() }),
                _ => {}
            }
            differs
        });
        self.objects.retain(|(reference, original)| {
            let current = cluster.object(reference);
            let differs = current != original.as_ref();
            match current {
                Some(object) if differs => changes.objects.push(object.clone()),
                None if differs => changes.removed.push(reference.clone()),
                _ => {}
            }
            differs
        });
        self.statuses.retain(|(group, original)| cluster.statuses.get(group) != original.as_ref());
        let status = |(group, _): &(Key, _)| Some((group.clone(), cluster.statuses.get(group)?.clone()));
        changes.statuses = self.statuses.iter().filter_map(status).collect();
        let model = &cluster.model;
        changes.holds = changed(&mut self.holds, |job| model.holds.get(job));
        changes.evictions = changed(&mut self.evictions, |job| model.evictions.get(job));
        changes.spending = changed(&mut self.spending, |queue| model.spending.get(queue));
        self.past_use.take_if(|original| original == model.past_use());
        changes.past_use = self.past_use.as_ref().map(|_| model.past_use().clone());
        self.gpu_mix.take_if(|original| original == model.gpu_mix());
        changes.gpu_mix = self.gpu_mix.as_ref().map(|_| model.gpu_mix().clone());
        changes
    }
}

/// Drops the originals that are still current, and returns the others' new values.
fn changed<'a, K: Clone, V: Clone + PartialEq + 'a>(
    originals: &mut Vec<(K, Option<V>)>,
    current: impl Fn(&K) -> Option<&'a V>,
) -> Vec<(K, Option<V>)> {
    originals.retain(|(key, original)| current(key) != original.as_ref());
    originals.iter().map(|(key, _)| (key.clone(), current(key).cloned())).collect()
}

fn keep_first<K: std::hash::Hash + Eq, V>(entries: &mut Vec<(K, V)>) {
    let mut seen = HashSet::with_capacity_and_hasher(entries.len(), Default::default());
    let mut is_first = entries.iter().map(|(key, _)| seen.insert(key)).collect::<Vec<_>>().into_iter();
    entries.retain(|_| is_first.next() == Some(true));
}
