//! Tells from the refusal of one request that others would be refused too, so that they need not be tried.

use std::hash::Hash;

use foldhash::HashMap;

use crate::model::{Signature, requests_of};
use crate::plugins::allocations;
use crate::{Name, Object, Pod, PodGroup, PodSpec, Schedule};

/// A request apart from its names.
pub struct RequestShape {
    /// Equal for requests that differ only in size and in their pods' labels.
    loose: Signature,
    /// Equal if they have the same labels too.
    exact: Signature,
    /// Each amount that its pods ask for, and their run times. More of any never makes a request easier to place.
    size: Vec<u64>,
}

impl RequestShape {
    /// `terms` is whatever else two requests must share to fare alike.
    pub fn of(request: &Schedule, terms: impl Hash) -> Self {
        let (mut groups, mut objects) = (HashMap::default(), Vec::new());
        for object in &request.input.objects {
            // Objects are not hashable, and their text says everything about them.
            match object {
                Object::PodGroup(group) => {
                    groups.insert(group.key.clone(), objects.len());
                    let (key, uid, schedule_start_time) = Default::default();
                    objects.push(format!("{:?}", PodGroup { key, uid, schedule_start_time, ..group.clone() }));
                }
                // They bear only on scores.
                Object::ReplicaSet(_) | Object::StatefulSet(_) => {}
                other => objects.push(format!("{other:?}")),
            }
        }

        let (mut sets, mut labels, mut size) = (Vec::new(), Vec::new(), Vec::new());
        let are_alike = |a: &Pod, b: &Pod| a.spec == b.spec && a.key.namespace == b.key.namespace;
        for set in request.input.pods.chunk_by(are_alike) {
            let (pod, asked) = (&set[0], requests_of(&set[0].spec));
            size.extend(asked.iter().map(|(_, amount)| amount.unsigned_abs()));
            size.push(pod.spec.run_seconds.unwrap_or(u64::MAX));
            labels.push(&pod.spec.labels);

            // A group that does not come with the request is known only by its name.
            let group = pod.group().map(|key| groups.get(&key).ok_or(key));
            let resources: Vec<&Name> = asked.iter().map(|(resource, _)| resource).collect();
            let own_name = allocations::differ_by_pod(&pod.spec).then_some(&pod.key.name);
            sets.push(Signature::of((set.len(), &pod.key.namespace, own_name, group, resources, rules(&pod.spec))));
        }
        let loose = Signature::of((terms, request.forbid_preemption, objects, sets));
        Self { loose, exact: Signature::of((loose, labels)), size }
    }
}

fn rules(spec: &PodSpec) -> PodSpec {
    let (labels, group, owners, containers, requests, overhead, run_seconds, checkpoint_seconds) = Default::default();
    PodSpec { labels, group, owners, containers, requests, overhead, run_seconds, checkpoint_seconds, ..spec.clone() }
}

/// The smallest sizes in which each shape has been refused. They hold until the clusters that refused them change.
#[derive(Default)]
pub struct RefusedShapes(HashMap<Signature, Vec<Vec<u64>>>);

impl RefusedShapes {
    /// `is_particular` is as in the refusal's [`Effects`](crate::Effects).
    pub fn insert(&mut self, shape: &RequestShape, is_particular: bool) {
        let smallest = self.0.entry(if is_particular { shape.exact } else { shape.loose }).or_default();
        smallest.retain(|size| !is_within(&shape.size, size));
        smallest.push(shape.size.clone());
    }

    /// Whether a request of this shape, and no larger, has been refused.
    pub fn covers(&self, shape: &RequestShape) -> bool {
        let mut sizes = [shape.loose, shape.exact].into_iter().filter_map(|key| self.0.get(&key)).flatten();
        sizes.any(|size| is_within(size, &shape.size))
    }
}

fn is_within(size: &[u64], other: &[u64]) -> bool {
    size.iter().zip(other).all(|(amount, other)| amount <= other)
}
