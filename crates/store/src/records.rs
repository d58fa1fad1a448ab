//! A cluster's records without the engine's model of them, which would take several times the memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::{
    Changes, Evictions, GpuMix, GroupStatus, Hold, Job, Key, Kind, Name, Object, ObjectRef, PastUse, PodRecord,
    PodSpec, Spending,
};
use foldhash::HashSet;

use crate::loader::State;

const RECORDS_PER_CHUNK: usize = 8192;

#[derive(Default)]
pub(crate) struct Records {
    objects: BTreeMap<ObjectRef, Object>,
    /// Boxed, because the nodes of a map that is filled in order stay half empty.
    pods: BTreeMap<Key, Box<PodRecord>>,
    statuses: BTreeMap<Key, GroupStatus>,
    holds: BTreeMap<Job, Hold>,
    evictions: BTreeMap<Job, Evictions>,
    spending: BTreeMap<Name, Spending>,
    past_use: Option<PastUse>,
    gpu_mix: Option<GpuMix>,
    /// Equal specs are kept, and so written, once.
    specs: HashSet<Arc<PodSpec>>,
}

impl State for Records {
    fn restore(&mut self, changes: Changes) {
        let Changes { objects, pods, statuses, removed, clears_holds, holds, evictions, spending, past_use, gpu_mix } =
            changes;
        for reference in removed {
            match reference.kind {
                Kind::Pod => drop(self.pods.remove(&reference.key)),
                Kind::PodGroup => drop(self.statuses.remove(&reference.key)),
                _ => {}
            }
            self.objects.remove(&reference);
        }
        self.objects.extend(objects.into_iter().map(|object| (object.reference(), object)));
        for mut record in pods {
            match self.specs.get(&record.pod.spec) {
                Some(shared) => record.pod.spec = shared.clone(),
                None => drop(self.specs.insert(record.pod.spec.clone())),
            }
            self.pods.insert(record.pod.key.clone(), Box::new(record));
        }
        self.statuses.extend(statuses);
        if clears_holds {
            self.holds.clear();
        }
        put(&mut self.holds, holds);
        put(&mut self.evictions, evictions);
        put(&mut self.spending, spending);
        self.past_use = past_use.or(self.past_use.take());
        self.gpu_mix = gpu_mix.or(self.gpu_mix.take());
    }
}

impl Records {
    /// Objects come first, since a load then charges each pod to its node and queue only once.
    pub(crate) fn into_chunks(self) -> impl Iterator<Item = Changes> {
        let Self { objects, pods, statuses, holds, evictions, spending, past_use, gpu_mix, .. } = self;
        let spending = spending.into_iter().map(|(queue, spending)| (queue, Some(spending))).collect();
        let holds = holds.into_iter().map(|(job, hold)| (job, Some(hold))).collect();
        let evictions = evictions.into_iter().map(|(job, past)| (job, Some(past)));
        cut(objects.into_values())
            .map(|objects| Changes { objects, ..Changes::default() })
            .chain(cut(pods.into_values().map(|record| *record)).map(|pods| Changes { pods, ..Changes::default() }))
            .chain(cut(statuses.into_iter()).map(|statuses| Changes { statuses, ..Changes::default() }))
            .chain(cut(evictions).map(|evictions| Changes { evictions, ..Changes::default() }))
            .chain([Changes { holds, spending, past_use, gpu_mix, ..Changes::default() }])
    }
}

fn put<K: Ord, V>(records: &mut BTreeMap<K, V>, changes: Vec<(K, Option<V>)>) {
    for (key, value) in changes {
        match value {
            Some(value) => records.insert(key, value),
            None => records.remove(&key),
        };
    }
}

fn cut<T>(mut records: impl ExactSizeIterator<Item = T>) -> impl Iterator<Item = Vec<T>> {
    std::iter::from_fn(move || (records.len() > 0).then(|| records.by_ref().take(RECORDS_PER_CHUNK).collect()))
}

#[cfg(test)]
mod tests {
    use berth_engine::{Cluster, PodGroup};

    use super::*;
    use crate::format::Json;

    #[test]
    fn the_chunks_give_the_state_that_the_changes_give() {
        let golden =
            [include_str!("format/golden/holds_of_format_1.jsonl"), include_str!("format/golden/changes.jsonl")];
        let mut log: Vec<Changes> = Vec::new();
        log.extend(
            golden.iter().flat_map(|file| file.lines()).map(|line| serde_json::from_str::<Json<_>>(line).unwrap().0),
        );
        let group = Object::PodGroup(PodGroup { key: Key::new("team", "ended"), ..PodGroup::default() });
        let statuses = vec![(group.reference().key, GroupStatus::default())];
        log.push(Changes { objects: vec![group.clone()], statuses, ..Changes::default() });
        log.push(Changes { removed: vec![group.reference()], ..Changes::default() });

        for length in 1..=log.len() {
            let (mut from_log, mut records, mut from_chunks) = <(Cluster, Records, Cluster)>::default();
            for changes in &log[..length] {
                from_log.restore(changes.clone());
                records.restore(changes.clone());
            }
            records.into_chunks().for_each(|chunk| from_chunks.restore(chunk));
            assert_eq!(from_chunks.snapshot(), from_log.snapshot(), "after {length} changes");
        }
    }

    #[test]
    fn the_latest_gpu_mix_outlasts_changes_that_have_none() {
        let mix = |pods| Some(GpuMix { pods, ..GpuMix::default() });
        let mut records = Records::default();
        for gpu_mix in [mix(1), mix(2), None] {
            records.restore(Changes { gpu_mix, ..Changes::default() });
        }
        assert_eq!(records.into_chunks().find_map(|chunk| chunk.gpu_mix), mix(2));
    }
}
