//! Counts a workload's pods that have waited too long, which Karmada's descheduler then moves to other clusters.

use std::time::Duration;

use berth_engine::{Key, Owner, PodFilter, PodRecord, PodSpec, StateKind};
use berth_proto::karmada::{Count, UnschedulableRequest, Workload};
use berth_runtime::CallContext;

use super::replica::namespace;
use crate::calls::read::Read;
use crate::error::{Error, Result};

impl Read for UnschedulableRequest {
    type Reply = Count;
    const NAME: &str = "GetUnschedulableReplicas";

    fn read(&self, cx: &mut CallContext) -> Result<Count> {
        let workload = self.resource.as_ref().ok_or_else(|| Error::invalid("resource", "is required"))?;
        let namespace = namespace("resource.namespace", &workload.namespace)?;
        berth_manifest::validate_name(&workload.name).map_err(|problem| Error::invalid("resource.name", problem))?;
        if workload.kind.is_empty() {
            return Err(Error::invalid("resource.kind", "is required"));
        }
        let threshold = Duration::from_nanos(self.unschedulable_threshold.try_into().unwrap_or(0));
        let is_stuck = |record: &&PodRecord| {
            record.state.waiting().is_some_and(|it| it.refusal.is_some() && cx.now().since(it.since) >= threshold)
        };
        let queued = PodFilter { namespace: Some(namespace), states: &[StateKind::Queued], ..PodFilter::default() };
        let start = Key::default();
        let stuck = cx.cluster().list_pods(&queued, &start).filter(is_stuck);
        let count = stuck.filter(|record| owns(workload, &record.pod.spec)).count();
        Ok(Count { count: count.try_into().unwrap_or(i32::MAX) })
    }
}

fn owns(workload: &Workload, pod: &PodSpec) -> bool {
    let directly = |owner: &Owner| owner.kind == workload.kind && owner.name == workload.name;
    // Berth keeps no Deployments, but one names its ReplicaSets after itself and the hash that labels their pods.
    let through_replica_set = |owner: &Owner| {
        let hash = pod.labels.get("pod-template-hash");
        (workload.kind == "Deployment" && owner.kind == "ReplicaSet")
            && hash.is_some_and(|hash| owner.name == format!("{}-{hash}", workload.name))
    };
    pod.owners.iter().any(|owner| directly(owner) || through_replica_set(owner))
}
