//! Stores a list of pods with each distinct spec written once.

use std::sync::Arc;

use foldhash::HashMap;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Pod, PodRecord, PodSpec};

pub(crate) trait HasSpec {
    fn spec(&self) -> &Arc<PodSpec>;
    fn set_spec(&mut self, spec: Arc<PodSpec>);
}

impl HasSpec for Pod {
    fn spec(&self) -> &Arc<PodSpec> {
        &self.spec
    }

    fn set_spec(&mut self, spec: Arc<PodSpec>) {
        self.spec = spec;
    }
}

impl HasSpec for PodRecord {
    fn spec(&self) -> &Arc<PodSpec> {
        &self.pod.spec
    }

    fn set_spec(&mut self, spec: Arc<PodSpec>) {
        self.pod.spec = spec;
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<S, P> {
    specs: Vec<S>,
    /// Each with the index of its spec.
    items: Vec<(usize, P)>,
}

pub(crate) fn serialize<P: HasSpec + Serialize, S: Serializer>(pods: &[P], serializer: S) -> Result<S::Ok, S::Error> {
    let mut specs = Vec::new();
    let mut indexes = HashMap::default();
    let mut items = Vec::with_capacity(pods.len());
    for pod in pods {
        let index = *indexes.entry(Arc::as_ptr(pod.spec())).or_insert_with(|| {
            specs.push(pod.spec());
            specs.len() - 1
        });
        items.push((index, pod));
    }
    Stored { specs, items }.serialize(serializer)
}

pub(crate) fn deserialize<'de, P, D>(deserializer: D) -> Result<Vec<P>, D::Error>
where
    P: HasSpec + Deserialize<'de>,
    D: Deserializer<'de>,
{
    let Stored::<Arc<PodSpec>, P> { specs, items } = Stored::deserialize(deserializer)?;
    let join = |(index, mut pod): (usize, P)| {
        pod.set_spec(specs.get(index).ok_or_else(|| D::Error::custom("a pod refers to a missing spec"))?.clone());
        Ok(pod)
    };
    items.into_iter().map(join).collect()
}
