//! What a replica that stands by may give to owners of stored format 1, which know nothing of queues or devices.

use std::sync::Arc;

use berth_engine::{Input, Object, PodSpec, QueueRef, SortedMap};
use berth_store::Replica;

use crate::error::{Error, Result};

/// Refuses queues, reservations, the kinds for devices, and jobs that ask for either. Drops the other markers, as the owner's own reader
/// would.
pub(crate) fn adapt(input: &mut Input, older: &Replica) -> Result<()> {
    let refuse = |what: String| Err(Error::UpgradeUnfinished { what, older: older.address.clone() });
    for object in &mut input.objects {
        match object {
            Object::Queue(_)
            | Object::LocalQueue(_)
            | Object::ResourceFlavor(_)
            | Object::Reservation(_)
            | Object::DeviceClass(_)
            | Object::ResourceSlice(_)
            | Object::ResourceClaim(_)
            | Object::ResourceClaimTemplate(_) => {
                return refuse(object.reference().to_string());
            }
            Object::PodGroup(group) => {
                if let Some(QueueRef::Berth(queue)) = &group.queue {
                    return refuse(format!("the queue {queue} of PodGroup {}", group.key));
                }
                if !group.sub_group_policies.is_empty() || group.preemption_policy.is_some() {
                    return refuse(format!("the sub-groups or preemption policy of PodGroup {}", group.key));
                }
                (group.queue, group.preemptible) = (None, None);
            }
            Object::Node(node) => node.features.clear(),
            Object::CSINode(node) => node.other_drivers.clear(),
            Object::CSIDriver(driver) => driver.must_be_installed = false,
            _ => {}
        }
    }
    // Pods of one spec come together, and go on sharing it.
    let mut last: Option<(Arc<PodSpec>, Arc<PodSpec>)> = None;
    for pod in &mut input.pods {
        let PodSpec { queue, preemptible, checkpoint_seconds, claims, gpu_fraction, stays_on_lost_node, .. } =
            &*pod.spec;
        if let Some(array) = pod.array() {
            return refuse(format!("the array {array}"));
        }
        // Only a pending pod is refused. One that has a node uses room there, so the owner must hear of it.
        if let (Some(QueueRef::Berth(queue)), true) = (queue, pod.is_pending()) {
            return refuse(format!("the queue {queue} of Pod {}", pod.key));
        }
        let has_devices = !claims.is_empty() || gpu_fraction.is_some();
        if has_devices && pod.is_pending() {
            return refuse(format!("the devices of Pod {}", pod.key));
        }
        let has_new_constraints = !pod.spec.sub_groups.is_empty() || !pod.spec.node_features.is_empty();
        if has_new_constraints && pod.is_pending() {
            return refuse(format!("the sub-groups or node features of Pod {}", pod.key));
        }
        pod.generated_claims = SortedMap::new();
        if queue.is_some()
            || preemptible.is_some()
            || checkpoint_seconds.is_some()
            || has_devices
            || has_new_constraints
            || *stays_on_lost_node
        {
            last.take_if(|(marked, _)| !Arc::ptr_eq(marked, &pod.spec));
            let (_, plain) = last.get_or_insert_with(|| {
                let plain = PodSpec {
                    queue: None,
                    preemptible: None,
                    checkpoint_seconds: None,
                    claims: Vec::new(),
                    gpu_fraction: None,
                    stays_on_lost_node: false,
                    sub_groups: Vec::new(),
                    node_features: Vec::new(),
                    ..(*pod.spec).clone()
                };
                (pod.spec.clone(), Arc::new(plain))
            });
            pod.spec = plain.clone();
        }
    }
    Ok(())
}
