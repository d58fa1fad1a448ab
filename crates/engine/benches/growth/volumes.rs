//! Claims and volumes.

use std::time::Duration;

use berth_engine::*;

use crate::ratio::{Case, timed};
use crate::world::*;

pub(crate) const CASES: &[Case] = &[
    ("replicas and their shared claims, stored twice and reloaded", 2000, shared_claims),
    ("replicas that share a claim yet to be provisioned", 1000, shared_unbound_claim),
    ("claims to be provisioned, beside as many bound volumes", 500, own_claims),
    ("nodes with a local volume each, for 100 claims", 500, local_volumes),
    ("nodes with a storage capacity each, for 100 claims", 500, capacities),
];

fn class(provisioner: &str) -> Object {
    let class = StorageClass { wait_for_first_consumer: true, is_default: true, ..StorageClass::default() };
    Object::StorageClass(StorageClass { name: "fast".into(), provisioner: provisioner.into(), ..class })
}

fn claim(index: usize) -> Object {
    Object::PersistentVolumeClaim(PersistentVolumeClaim { key: key("data", index), request: 1, ..Default::default() })
}

fn volume(index: usize) -> PersistentVolume {
    PersistentVolume { name: name("volume", index), class: "fast".into(), capacity: 1, ..PersistentVolume::default() }
}

fn mounting(claims: std::ops::Range<usize>) -> PodSpec {
    PodSpec { volumes: claims.map(|index| Volume::Claim(name("data", index))).collect(), ..spec() }
}

fn on_node(index: usize) -> Selector {
    Selector::matching(&label(HOST, name("node", index)))
}

fn place_claims(world: &mut World, count: usize) -> Duration {
    world.add((0..count).map(claim));
    world.schedule((0..count).map(|index| pod(index, mounting(index..index + 1))).collect())
}

fn shared_claims(count: usize) -> Duration {
    let mut world = World::with_room_for(count);
    let deployments = [(); 2].map(|()| running(replicas(count, mounting(0..count / 20)), 1));
    timed(|| {
        deployments.into_iter().for_each(|pods| world.apply(pods));
        Cluster::default().restore(world.cluster.snapshot());
    })
}

fn shared_unbound_claim(count: usize) -> Duration {
    let mut world = World::with_room_for(NODES * count);
    world.add([class("disk.example.com"), claim(0)]);
    world.schedule(replicas(count, mounting(0..1)))
}

fn own_claims(count: usize) -> Duration {
    let bound = |index| PersistentVolume { claim: Some(key("old", index)), taken: true, ..volume(index) };
    let mut world = World::with_room_for(count);
    world.add((0..count).map(bound).map(Object::PersistentVolume).chain([class("disk.example.com")]));
    place_claims(&mut world, count)
}

fn local_volumes(nodes: usize) -> Duration {
    let local = |index| {
        let node_affinity = Some(vec![NodeTerm { labels: on_node(index), ..NodeTerm::default() }]);
        [Object::Node(node(index, 1)), Object::PersistentVolume(PersistentVolume { node_affinity, ..volume(index) })]
    };
    let mut world = World::default();
    world.add((0..nodes).flat_map(local).chain([class("kubernetes.io/no-provisioner")]));
    place_claims(&mut world, 100)
}

fn capacities(nodes: usize) -> Duration {
    let local = |index| {
        let (key, node_topology) = (key("capacity", index), Some(on_node(index)));
        let capacity = StorageCapacity { key, class: "fast".into(), node_topology, largest: Some(1) };
        [Object::Node(node(index, 1)), Object::CSIStorageCapacity(capacity)]
    };
    let driver = Object::CSIDriver(CsiDriver {
        name: "disk.example.com".into(),
        storage_capacity: true,
        ..CsiDriver::default()
    });
    let mut world = World::default();
    world.add((0..nodes).flat_map(local).chain([class("disk.example.com"), driver]));
    place_claims(&mut world, 100)
}
