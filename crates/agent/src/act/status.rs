//! Writes the status of custom resources.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::Value;
use tracing::warn;

use crate::Agent;
use crate::kubernetes::{CONCURRENCY, Failure};
use crate::mirror::{Object, fields};

/// An object, and the fields of its status that Berth owns.
pub(super) type Wanted = (Arc<Object>, Value);

#[derive(Default)]
pub(super) struct StatusWriter {
    /// Whether what another writer has changed is put back. Where that may be a controller with a view of its own, the
    /// two would take turns for ever.
    insists: bool,
    /// By UID, the resourceVersion and status of the last write. A CRD drops the fields that it does not define, so
    /// comparing with the object alone could write for ever.
    written: HashMap<String, (String, Value)>,
}

impl StatusWriter {
    pub(super) fn insisting() -> Self {
        Self { insists: true, ..Self::default() }
    }

    pub(super) async fn write(&mut self, agent: &Agent, all: Vec<Wanted>) {
        let (mut before, mut writes) = (std::mem::take(&mut self.written), Vec::new());
        for (object, wanted) in all {
            let current = object.tree()["status"].take();
            let is_done = |(version, last): &(String, Value)| {
                *last == wanted && (!self.insists || *version == object.resource_version)
            };
            match before.remove(&object.uid).filter(is_done) {
                Some(done) => drop(self.written.insert(object.uid.clone(), done)),
                None if fields(&wanted).all(|(field, value)| current[field] == *value) => {}
                None => writes.push((object, wanted, current)),
            }
        }

        let write = async |(object, wanted, current): (Arc<Object>, Value, Value)| {
            let result = agent.kubernetes.patch_custom_status(&object, replacing(&wanted, &current)).await;
            (object, wanted, result)
        };
        let mut results = stream::iter(writes).map(write).buffer_unordered(CONCURRENCY / 4);
        while let Some((object, wanted, result)) = results.next().await {
            if let Err(error @ (Failure::Refused(_) | Failure::Unknown(_))) = &result {
                warn!(kind = object.resource.kind, object = %object.key, %error, "cannot write its status");
            }
            if matches!(result, Ok(()) | Err(Failure::Refused(_))) {
                self.written.insert(object.uid.clone(), (object.resource_version.clone(), wanted));
            }
        }
    }
}

/// A merge patch keeps the entries of a map that it does not name.
fn replacing(wanted: &Value, current: &Value) -> Value {
    let mut patch = wanted.clone();
    for (field, map) in
        patch.as_object_mut().into_iter().flatten().filter_map(|(field, it)| Some((field, it.as_object_mut()?)))
    {
        fields(&current[field]).for_each(|(key, _)| _ = map.entry(key).or_insert(Value::Null));
    }
    patch
}
