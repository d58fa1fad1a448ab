//! Lists of pods. A spec that several share is written once, and is shared again when it is read.

use std::sync::{Arc, LazyLock};

use berth_engine::{self as engine, Name};
use foldhash::HashMap;
use serde::ser::SerializeStruct;
use serde::{Deserialize, Serializer};

use super::form::{Form, Key, Map, Time, written};
use super::macros::{enums, structs};
use super::specs::PodSpec;

enums! {
    enum PodPhase = Pending { Pending, Running, Succeeded, Failed, Unknown, }
}

structs! {
    /// Only ever stored in a [`PodList`], which has its spec.
    struct Pod {
        key: Key,
        uid: Name = optional,
        node: Option<Name> = optional,
        phase: PodPhase = optional,
        terminating: bool = optional,
        created: Option<Time> = optional,
        started: Option<Time> = optional,
        generated_claims: Map<Name> = optional,
    }
    without { spec: PLACEHOLDER.clone() }
}

static PLACEHOLDER: LazyLock<Arc<engine::PodSpec>> = LazyLock::new(Arc::default);

trait HasSpec {
    fn spec(&self) -> &Arc<engine::PodSpec>;
    fn with_spec(self, spec: Arc<engine::PodSpec>) -> Self;
}

impl HasSpec for engine::Pod {
    fn spec(&self) -> &Arc<engine::PodSpec> {
        &self.spec
    }

    fn with_spec(self, spec: Arc<engine::PodSpec>) -> Self {
        Self { spec, ..self }
    }
}

impl HasSpec for engine::PodRecord {
    fn spec(&self) -> &Arc<engine::PodSpec> {
        &self.pod.spec
    }

    fn with_spec(self, spec: Arc<engine::PodSpec>) -> Self {
        Self { pod: self.pod.with_spec(spec), ..self }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Unchecked<F>")]
pub(super) struct PodList<F>(Unchecked<F>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Unchecked<F> {
    specs: Vec<PodSpec>,
    /// Each with the index of its spec.
    items: Vec<(usize, F)>,
}

impl<F> TryFrom<Unchecked<F>> for PodList<F> {
    type Error = &'static str;

    fn try_from(list: Unchecked<F>) -> Result<Self, Self::Error> {
        if list.items.iter().any(|(index, _)| *index >= list.specs.len()) {
            return Err("a pod refers to a missing spec");
        }
        Ok(Self(list))
    }
}

impl<F> Default for PodList<F> {
    fn default() -> Self {
        Self(Unchecked { specs: Vec::new(), items: Vec::new() })
    }
}

impl<F: Form<E>, E: HasSpec> Form<Vec<E>> for PodList<F> {
    fn write<S: Serializer>(pods: &Vec<E>, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut specs, mut indexes) = (Vec::new(), HashMap::default());
        let mut items = Vec::with_capacity(pods.len());
        for pod in pods {
            let index = *indexes.entry(Arc::as_ptr(pod.spec())).or_insert_with(|| {
                specs.push(written::<PodSpec, engine::PodSpec>(pod.spec()));
                specs.len() - 1
            });
            items.push((index, written::<F, E>(pod)));
        }
        let mut out = serializer.serialize_struct("PodList", 2)?;
        out.serialize_field("specs", &specs)?;
        out.serialize_field("items", &items)?;
        out.end()
    }

    fn into_engine(self) -> Vec<E> {
        let Unchecked { specs, items } = self.0;
        let specs: Vec<_> = specs.into_iter().map(|spec| Arc::new(spec.into_engine())).collect();
        items.into_iter().map(|(index, pod)| pod.into_engine().with_spec(Arc::clone(&specs[index]))).collect()
    }

    fn is_default(pods: &Vec<E>) -> bool {
        pods.is_empty()
    }
}
