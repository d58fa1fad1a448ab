//! Devices: builders, and scenarios by topic.

mod allocation;
mod consolidation;
mod fractions;
mod packing;
mod random;
mod sharing;

use std::sync::Arc;

use berth_engine::*;

use crate::harness::*;

const DRIVER: &str = "gpu.example.com";
const CHARGED: &str = "gpu.deviceclass.resource.k8s.io/devices";

fn class(name: &str, selectors: &[&str]) -> DeviceClass {
    DeviceClass {
        name: name.into(),
        selectors: selectors.iter().map(|it| (*it).into()).collect(),
        ..Default::default()
    }
}

/// `gpu-0`, `gpu-1` and so on, two to a `root`.
fn devices(count: i64) -> Vec<Device> {
    let attributes = |index| {
        [("index", index), ("root", index / 2)].map(|(name, it)| (format!("{DRIVER}/{name}"), Attribute::Int(it)))
    };
    let device = |index| Device {
        name: format!("gpu-{index}").into(),
        attributes: attributes(index).into_iter().collect(),
        ..Device::default()
    };
    (0..count).map(device).collect()
}

/// Each with a `memory` of 100.
fn shareable(count: i64) -> Vec<Device> {
    let capacity =
        || [("memory", Capacity { value: Quantity::whole(100), ..Capacity::default() })].into_iter().collect();
    devices(count).into_iter().map(|device| Device { is_shareable: true, capacity: capacity(), ..device }).collect()
}

fn slice(node: &str, devices: Vec<Device>) -> ResourceSlice {
    let (name, driver, reach) = (Name::from(node), DRIVER.into(), Some(Reach::Node(node.into())));
    ResourceSlice { name: name.clone(), driver, pool: name, slice_count: 1, reach, devices, ..Default::default() }
}

fn offer(slice: ResourceSlice) -> Object {
    Object::ResourceSlice(Arc::new(slice))
}

/// Nodes with these devices and no GPUs of their own, the class `gpu`, and the templates `1` to `4` for so many of it.
fn cluster_of<const N: usize>(nodes: [(&str, Vec<Device>); N]) -> World {
    let nodes = nodes.into_iter().flat_map(|(name, devices)| [node(name, 0), offer(slice(name, devices))]);
    let templates = (1..=4).map(|count| template(&count.to_string(), spec([request(count)])));
    cluster(nodes.chain(templates).chain([Object::DeviceClass(class("gpu", &[]))]))
}

fn request(count: u32) -> DeviceRequest {
    DeviceRequest { name: "r".into(), class: "gpu".into(), count: Some(count), ..DeviceRequest::default() }
}

fn selecting(count: u32, condition: &str) -> DeviceRequest {
    DeviceRequest { selectors: vec![format!("device.attributes['{DRIVER}'].{condition}").into()], ..request(count) }
}

fn share(memory: i64) -> DeviceRequest {
    DeviceRequest { capacity: [("memory", Quantity::whole(memory))].into_iter().collect(), ..request(1) }
}

/// The requests are named `r0`, `r1` and so on.
fn spec<const N: usize>(requests: [DeviceRequest; N]) -> ClaimSpec {
    let named = |(index, request)| vec![DeviceRequest { name: format!("r{index}").into(), ..request }];
    ClaimSpec { requests: requests.into_iter().enumerate().map(named).collect(), ..ClaimSpec::default() }
}

fn template(name: &str, spec: ClaimSpec) -> Object {
    Object::ResourceClaimTemplate(ResourceClaimTemplate { key: key(name), spec: Arc::new(spec) })
}

fn claim(name: &str, spec: ClaimSpec) -> ResourceClaim {
    ResourceClaim { key: key(name), spec: Arc::new(spec), ..ResourceClaim::default() }
}

/// A claim whose status gives it one device, for these pods.
fn allocated(name: &str, node: &str, device: &str, pods: &[&str]) -> Object {
    let (request, driver, pool, device) = ("r0".into(), DRIVER.into(), node.into(), device.into());
    let allocation = DeviceAllocation {
        devices: vec![AllocatedDevice { request, driver, pool, device, ..AllocatedDevice::default() }],
        nodes: Some(vec![NodeTerm { name: vec![Operator::In(vec![node.into()])], ..NodeTerm::default() }]),
    };
    let reserved_for = pods.iter().map(|pod| (*pod).into()).collect();
    Object::ResourceClaim(ResourceClaim {
        allocation: Some(allocation.into()),
        reserved_for,
        ..claim(name, spec([self::request(1)]))
    })
}

trait Claiming: Build {
    fn with(self, source: ClaimSource) -> Self {
        self.spec(|spec| {
            spec.claims.push(PodClaim { name: format!("c{}", spec.claims.len()).into(), source: source.clone() })
        })
    }

    fn claiming(self, template: &str) -> Self {
        self.with(ClaimSource::Template(template.into()))
    }

    fn naming(self, claim: &str) -> Self {
        self.with(ClaimSource::Claim(claim.into()))
    }

    fn fraction(self, share: u16) -> Self {
        self.spec(|spec| {
            spec.containers[0].requests.remove(GPU);
            spec.gpu_fraction = Some(GpuFraction { resource: GPU.into(), share, count: 1 });
        })
    }
}

impl<T: Build> Claiming for T {}

impl World {
    /// A placed pod's devices, as `pool/device`.
    fn devices_of(&self, pod: &str) -> Vec<String> {
        let placement = self.cluster.pod(&key(pod)).and_then(|record| record.state.placement());
        let of = |allocation: &Allocation| match allocation {
            Allocation::Claim(it) => {
                it.allocation.devices.iter().map(|it| format!("{}/{}", it.pool, it.device)).collect()
            }
            Allocation::Gpus(it) => {
                it.gpus.iter().map(|gpu| format!("{}/gpu-{gpu}", placement.unwrap().node)).collect()
            }
            Allocation::Volume(_) => Vec::new(),
        };
        placement.iter().flat_map(|it| &it.allocations).flat_map(of).collect()
    }

    /// Submits a pod with a template of its own, and returns its devices or its refusal.
    fn allocate(&mut self, name: &str, spec: ClaimSpec) -> Result<Vec<String>, Name> {
        self.add([template(name, spec)]);
        let decision = self.submit(pod(name, 0).claiming(name)).remove(0);
        if decision.outcome == Outcome::Placed { Ok(self.devices_of(name)) } else { Err(decision.message) }
    }

    fn charged(&self, pod: &str, resource: &str) -> i64 {
        self.cluster.requests(&key(pod)).unwrap().amount(resource)
    }

    fn packing(mut self) -> Self {
        let (mut profile, weight) =
            (Profile::new(DEFAULT_SCHEDULER_NAME, PluginArgs::default()), 1.try_into().unwrap());
        for plugin in Plugin::defaults() {
            let points = Point::ALL.into_iter().filter(|point| *point != Point::Score && plugin.runs_at(*point));
            points.for_each(|point| profile.enable(point, plugin, weight).unwrap());
        }
        profile.enable(Point::Score, Plugin::named("GPUFragmentation").unwrap(), weight).unwrap();
        self.config = Config::new(vec![profile], self.config.queue().clone());
        self
    }
}
