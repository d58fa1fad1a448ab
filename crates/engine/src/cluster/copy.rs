//! A copy of a cluster's records that is taken in steps, so that commands can run in between.

use std::collections::BTreeMap;

use super::Cluster;
use crate::{Changes, Key, Kind, Object, ObjectRef, PodFilter, PodRecord};

#[derive(Default)]
pub struct RecordCopy {
    /// A list for each step, so that no step has to move what the earlier ones copied.
    objects: Vec<Vec<Object>>,
    pods: Vec<Vec<PodRecord>>,
    last_object: Option<ObjectRef>,
    last_pod: Key,
    /// The records of other kinds, which the last step takes.
    rest: Option<Changes>,
}

impl RecordCopy {
    /// Copies up to `most` more objects and pods, where `most` is not 0.
    pub fn step(&mut self, cluster: &Cluster, most: usize) {
        let objects: Vec<_> = cluster.model.catalog.iter_after(self.last_object.clone()).take(most).cloned().collect();
        let all = PodFilter::default();
        let pods: Vec<_> = cluster.list_pods(&all, &self.last_pod).take(most - objects.len()).cloned().collect();
        if let Some(last) = objects.last() {
            self.last_object = Some(last.reference());
        }
        if let Some(last) = pods.last() {
            self.last_pod = last.pod.key.clone();
        }
        self.rest = (objects.len() + pods.len() < most).then(|| cluster.other_records());
        self.objects.push(objects);
        self.pods.push(pods);
    }

    pub fn is_complete(&self) -> bool {
        self.rest.is_some()
    }

    /// The records as they were at the last step, given the changes of every command since the first.
    pub fn finish(self, meanwhile: impl IntoIterator<Item = Changes>) -> Changes {
        let (mut objects, mut pods) = (BTreeMap::new(), BTreeMap::new());
        for changes in meanwhile {
            for reference in changes.removed {
                match reference.kind {
                    Kind::Pod => _ = pods.insert(reference.key, None),
                    _ => _ = objects.insert(reference, None),
                }
            }
            objects.extend(changes.objects.into_iter().map(|object| (object.reference(), Some(object))));
            pods.extend(changes.pods.into_iter().map(|record| (record.pod.key.clone(), Some(record))));
        }
        Changes {
            objects: updated(self.objects, objects, Object::reference),
            pods: updated(self.pods, pods, |record| record.pod.key.clone()),
            ..self.rest.unwrap_or_default()
        }
    }
}

/// In `changed`, `None` is a record that was removed.
fn updated<K: Ord, T>(copied: Vec<Vec<T>>, changed: BTreeMap<K, Option<T>>, key: fn(&T) -> K) -> Vec<T> {
    let mut records = Vec::with_capacity(copied.iter().map(Vec::len).sum::<usize>() + changed.len());
    records.extend(copied.into_iter().flatten().filter(|record| !changed.contains_key(&key(record))));
    records.extend(changed.into_values().flatten());
    records
}
