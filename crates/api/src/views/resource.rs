//! Which resource a view is about.

use berth_engine::{CPU, Cluster, is_device};

/// Where no resource is named: GPUs or other devices if the cluster has any, or else CPUs.
pub(super) fn or_scarcest(resource: &str, cluster: &Cluster) -> String {
    if !resource.is_empty() {
        return resource.into();
    }
    let totals = cluster.allocatable();
    let devices = totals.iter().filter(|(name, amount)| is_device(name) && **amount > 0);
    devices.max_by_key(|(_, amount)| **amount).map_or(CPU, |(name, _)| name).into()
}
