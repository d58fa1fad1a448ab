//! Devices and their claims.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::*;

use crate::ratio::{Case, timed};
use crate::world::*;

pub(crate) const CASES: &[Case] = &[
    ("nodes with a slice of devices each, stored one by one", 200, slices),
    ("pods that claim a device by a template", 300, templates),
    ("members of a gang with a device claim each", 300, own_claims),
    ("pods that share device claims, 100 to each", 300, shared_claims),
];

const DEVICES: usize = 8;

fn with_devices(index: usize) -> [Object; 2] {
    let device = |device| Device { name: name("gpu", device), ..Device::default() };
    let slice = ResourceSlice {
        name: name("slice", index),
        driver: "gpu.example.com".into(),
        pool: name("node", index),
        slice_count: 1,
        reach: Some(Reach::Node(name("node", index))),
        devices: (0..DEVICES).map(device).collect(),
        ..ResourceSlice::default()
    };
    [Object::Node(node(index, 100 * DEVICES)), Object::ResourceSlice(Arc::new(slice))]
}

fn world(nodes: usize) -> World {
    let selectors = vec!["device.driver == 'gpu.example.com'".into()];
    let class = DeviceClass { name: "gpu".into(), selectors, ..DeviceClass::default() };
    let mut world = World::default();
    world.add((0..nodes).flat_map(with_devices).chain([Object::DeviceClass(class)]));
    world
}

fn one_device() -> Arc<ClaimSpec> {
    let request = DeviceRequest { name: "gpu".into(), class: "gpu".into(), count: Some(1), ..DeviceRequest::default() };
    Arc::new(ClaimSpec { requests: vec![vec![request]], ..ClaimSpec::default() })
}

fn claim(index: usize) -> Object {
    Object::ResourceClaim(ResourceClaim { key: key("claim", index), spec: one_device(), ..ResourceClaim::default() })
}

fn claiming(source: ClaimSource) -> PodSpec {
    PodSpec { claims: vec![PodClaim { name: "gpu".into(), source }], ..spec() }
}

fn slices(nodes: usize) -> Duration {
    let mut world = world(0);
    timed(|| (0..nodes).for_each(|index| world.add(with_devices(index))))
}

fn templates(pods: usize) -> Duration {
    let mut world = world(5 * NODES);
    world.add([Object::ResourceClaimTemplate(ResourceClaimTemplate { key: key("template", 0), spec: one_device() })]);
    world.schedule(replicas(pods, claiming(ClaimSource::Template(name("template", 0)))))
}

fn own_claims(members: usize) -> Duration {
    let mut world = world(5 * NODES);
    let group = PodGroup { key: key("gang", 0), min_member: members as u32, ..PodGroup::default() };
    world.add((0..members).map(claim).chain([Object::PodGroup(group)]));
    let member = |index| PodSpec { group: Some(name("gang", 0)), ..claiming(ClaimSource::Claim(name("claim", index))) };
    world.schedule((0..members).map(|index| pod(index, member(index))).collect())
}

fn shared_claims(pods: usize) -> Duration {
    let mut world = world(NODES);
    world.add((0..pods / 100).map(claim));
    world
        .schedule((0..pods).map(|index| pod(index, claiming(ClaimSource::Claim(name("claim", index / 100))))).collect())
}
