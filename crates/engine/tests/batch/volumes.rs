//! Claims, as the pods that use them come and go.

use berth_engine::*;

use crate::harness::*;

fn hosts() -> World {
    let class = StorageClass { wait_for_first_consumer: true, is_default: true, ..StorageClass::default() };
    let class = Object::StorageClass(StorageClass { name: "local".into(), ..class });
    cluster([labelled_node("a", 8, [("host", "a")]), labelled_node("b", 8, [("host", "b")]), class])
}

fn claim(name: &str, mode: AccessMode) -> Object {
    Object::PersistentVolumeClaim(PersistentVolumeClaim { key: key(name), access_modes: vec![mode], ..<_>::default() })
}

fn volume_on(host: &str) -> Object {
    let labels = Selector::matching(&[("host", host.into())].into_iter().collect());
    Object::PersistentVolume(PersistentVolume {
        name: host.into(),
        class: "local".into(),
        access_modes: vec![AccessMode::ReadWriteOnce, AccessMode::ReadWriteOncePod],
        node_affinity: Some(vec![NodeTerm { labels, ..NodeTerm::default() }]),
        ..PersistentVolume::default()
    })
}

fn user(name: &str, claim: &str) -> Pod {
    pod(name, 1).spec(|spec| spec.volumes = vec![Volume::Claim(claim.into())])
}

#[test]
fn a_volume_is_free_again_once_the_last_pod_of_its_claim_has_left() {
    let mut world = hosts();
    world.add([volume_on("b"), claim("shared", AccessMode::ReadWriteOnce), claim("own", AccessMode::ReadWriteOnce)]);
    for (pod, claim) in [("first", "shared"), ("second", "shared"), ("third", "own")] {
        world.apply(user(pod, claim));
    }
    assert_eq!([world.node_of("first"), world.node_of("second")], [Some("b"); 2]);
    world.delete(&["first"]);
    assert_eq!(world.placed(), ["second"]);
    world.delete(&["second"]);
    assert_eq!(world.node_of("third"), Some("b"));
}

#[test]
fn a_claim_for_one_pod_passes_from_replica_to_replica() {
    let mut world = hosts();
    world.add([volume_on("a"), claim("data", AccessMode::ReadWriteOncePod)]);
    world.apply(pod("neighbour", 1).on("a"));
    world.apply(Input { objects: Vec::new(), pods: vec![user("first", "data"), user("second", "data")] });
    assert_eq!(world.placed(), ["first", "neighbour"]);
    world.delete(&["first"]);
    assert_eq!(world.placed(), ["neighbour", "second"]);
}

#[test]
fn a_claim_is_provisioned_once_a_capacity_or_a_nodes_labels_give_it_room() {
    let (name, provisioner): (Name, Name) = ("local".into(), "disk.example.com".into());
    let capacity = |host: &str, largest| {
        let node_topology = Some(Selector::matching(&[("host", host.into())].into_iter().collect()));
        Object::CSIStorageCapacity(StorageCapacity { key: key(host), class: name.clone(), node_topology, largest })
    };
    let sized = |claim, request| {
        Object::PersistentVolumeClaim(PersistentVolumeClaim { key: key(claim), request, ..<_>::default() })
    };
    let class = StorageClass { wait_for_first_consumer: true, is_default: true, ..StorageClass::default() };
    let mut world = hosts();
    world.add([
        Object::StorageClass(StorageClass { name: name.clone(), provisioner: provisioner.clone(), ..class }),
        Object::CSIDriver(CsiDriver { name: provisioner, storage_capacity: true, ..CsiDriver::default() }),
    ]);
    world.add([capacity("a", None), capacity("b", Some(9)), capacity("c", Some(20))]);
    world.add([sized("small", 10), sized("large", 20)]);
    world.apply(Input { objects: Vec::new(), pods: vec![user("first", "small"), user("second", "large")] });
    assert!(world.placed().is_empty());
    world.add([capacity("b", Some(10))]);
    assert_eq!([world.node_of("first"), world.node_of("second")], [Some("b"), None]);
    world.add([labelled_node("a", 8, [("host", "c")])]);
    assert_eq!(world.node_of("second"), Some("a"));
}

#[test]
fn a_driver_that_must_be_installed_keeps_pods_off_the_nodes_that_lack_it() {
    let (mut world, driver) = (hosts(), Name::from("disk.example.com"));
    let class = StorageClass { wait_for_first_consumer: true, is_default: true, ..StorageClass::default() };
    world.add([
        Object::StorageClass(StorageClass { name: "local".into(), provisioner: driver.clone(), ..class }),
        Object::CSIDriver(CsiDriver { name: driver.clone(), must_be_installed: true, ..CsiDriver::default() }),
        claim("data", AccessMode::ReadWriteOnce),
    ]);
    world.apply(user("work", "data"));
    assert!(world.history[0].message.contains("2 disk.example.com CSI driver is not installed on the node"));
    world.add([Object::CSINode(CsiNode { name: "b".into(), other_drivers: vec![driver], ..CsiNode::default() })]);
    assert_eq!(world.node_of("work"), Some("b"));
}
