//! A pod's allocations, as the devices that they give it.

use berth_engine::{AllocatedDevice, Allocation, ClaimBinding, Key, PodClaim, Quantity, SharedGpus};
use berth_proto::v1;

/// A whole GPU, in the unit of a fraction's share.
const WHOLE: u16 = 1000;

pub(crate) fn devices(pod: &Key, node: &str, allocations: &[Allocation]) -> Vec<v1::Device> {
    let claimed = allocations.iter().filter_map(Allocation::claim).flat_map(|binding| of_claim(pod, binding));
    let shared = allocations.iter().filter_map(Allocation::gpus).flat_map(|gpus| of_fraction(node, gpus));
    claimed.chain(shared).collect()
}

/// What an allocation takes of its device, for people to read. Empty if it is all of it.
pub fn device_part(device: &v1::Device) -> String {
    let amounts = device.consumed_capacity.iter().map(|(name, amount)| format!("{name}={amount}"));
    match (device.admin_access, device.shared) {
        (true, _) => "admin".into(),
        (false, true) if device.consumed_capacity.is_empty() => "shared".into(),
        (false, true) => amounts.collect::<Vec<_>>().join(","),
        (false, false) => String::new(),
    }
}

fn of_claim(pod: &Key, ClaimBinding { entry, claim, allocation }: &ClaimBinding) -> impl Iterator<Item = v1::Device> {
    let entry = if entry == PodClaim::EXTENDED_RESOURCES { "" } else { entry.as_str() };
    allocation.devices.iter().map(move |AllocatedDevice { request, driver, pool, device, admin_access, share }| {
        let consumed = share.iter().flat_map(|share| share.iter());
        v1::Device {
            claim: [&pod.namespace, "/", claim].concat(),
            request: request.as_str().into(),
            driver: driver.as_str().into(),
            pool: pool.as_str().into(),
            device: device.as_str().into(),
            claim_entry: entry.into(),
            shared: share.is_some(),
            consumed_capacity: consumed.map(|(name, amount)| (name.as_str().into(), amount.to_string())).collect(),
            admin_access: *admin_access,
        }
    })
}

fn of_fraction(node: &str, SharedGpus { resource, share, gpus }: &SharedGpus) -> impl Iterator<Item = v1::Device> {
    let amount = Quantity::from_nanos(Quantity::whole((*share).into()).nanos() / i128::from(WHOLE));
    gpus.iter().map(move |number| v1::Device {
        request: resource.as_str().into(),
        pool: node.into(),
        device: format!("gpu-{number}"),
        shared: *share < WHOLE,
        consumed_capacity: [(resource.as_str().into(), amount.to_string())].into(),
        ..v1::Device::default()
    })
}

#[cfg(test)]
mod tests {
    use berth_engine::{DeviceAllocation, Quantities};

    use super::*;

    fn shown(allocation: Allocation) -> Vec<v1::Device> {
        devices(&Key::new("team", "web"), "n1", &[allocation])
    }

    fn claim(entry: &str, share: Option<Quantities>) -> Allocation {
        let [request, driver, pool, device] = ["r0", "gpu.example.com", "p", "gpu-2"].map(Into::into);
        let devices = vec![AllocatedDevice { request, driver, pool, device, admin_access: false, share }];
        let allocation = DeviceAllocation { devices, nodes: None }.into();
        Allocation::Claim(ClaimBinding { entry: entry.into(), claim: "web-gpu".into(), allocation })
    }

    fn device(names: [&str; 5]) -> v1::Device {
        let [claim, request, driver, pool, device] = names.map(Into::into);
        v1::Device { claim, request, driver, pool, device, ..v1::Device::default() }
    }

    const CLAIMED: [&str; 5] = ["team/web-gpu", "r0", "gpu.example.com", "p", "gpu-2"];

    #[test]
    fn a_share_of_a_claimed_device_says_what_it_consumes() {
        let share = Quantities::from_iter([("memory", Quantity::whole(10 << 30))]);
        let consumed_capacity = [("memory".into(), "10Gi".into())].into();
        let expected = v1::Device { claim_entry: "gpu".into(), shared: true, consumed_capacity, ..device(CLAIMED) };
        assert_eq!(shown(claim("gpu", Some(share))), [expected]);
    }

    #[test]
    fn a_device_for_an_extended_resource_has_no_entry() {
        assert_eq!(shown(claim(PodClaim::EXTENDED_RESOURCES, None)), [device(CLAIMED)]);
    }

    #[test]
    fn a_fraction_names_the_node_and_the_number_of_its_gpu() {
        let gpus = SharedGpus { resource: "nvidia.com/gpu".into(), share: 250, gpus: vec![3] };
        let consumed_capacity = [("nvidia.com/gpu".into(), "250m".into())].into();
        let expected =
            v1::Device { shared: true, consumed_capacity, ..device(["", "nvidia.com/gpu", "", "n1", "gpu-3"]) };
        assert_eq!(shown(Allocation::Gpus(gpus)), [expected]);
    }
}
