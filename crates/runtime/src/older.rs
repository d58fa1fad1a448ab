//! What a replica that stands by may give to owners of stored format 1, which know nothing of queues.

use std::sync::Arc;

use berth_engine::{Input, Object, PodSpec, QueueRef};
use berth_store::Replica;

use crate::error::{Error, Result};

/// Refuses queues, and jobs that ask for one. Drops the other markers, as the owner's own reader would.
pub(crate) fn adapt(input: &mut Input, older: &Replica) -> Result<()> {
    let refuse = |what: String| Err(Error::UpgradeUnfinished { what, older: older.address.clone() });
    for object in &mut input.objects {
        match object {
            Object::Queue(_) | Object::LocalQueue(_) | Object::ResourceFlavor(_) => {
                return refuse(object.reference().to_string());
            }
            Object::PodGroup(group) => {
                if let Some(QueueRef::Berth(queue)) = &group.queue {
                    return refuse(format!("the queue {queue} of PodGroup {}", group.key));
                }
                (group.queue, group.preemptible) = (None, None);
            }
            _ => {}
        }
    }
    // Pods of one spec come together, and go on sharing it.
    let mut last: Option<(Arc<PodSpec>, Arc<PodSpec>)> = None;
    for pod in &mut input.pods {
        let PodSpec { queue, preemptible, checkpoint_seconds, .. } = &*pod.spec;
        // Only a pending pod is refused. One that has a node uses room there, so the owner must hear of it.
        if let (Some(QueueRef::Berth(queue)), true) = (queue, pod.is_pending()) {
            return refuse(format!("the queue {queue} of Pod {}", pod.key));
        }
        if queue.is_some() || preemptible.is_some() || checkpoint_seconds.is_some() {
            last.take_if(|(marked, _)| !Arc::ptr_eq(marked, &pod.spec));
            let (_, plain) = last.get_or_insert_with(|| {
                let plain = PodSpec { queue: None, preemptible: None, checkpoint_seconds: None, ..(*pod.spec).clone() };
                (pod.spec.clone(), Arc::new(plain))
            });
            pod.spec = plain.clone();
        }
    }
    Ok(())
}
