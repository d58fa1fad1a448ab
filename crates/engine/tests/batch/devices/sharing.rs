//! Devices under queues, holds and preemption.

use super::*;

fn queue(name: &str, resource: &str, deserved: i64, limit: Option<i64>) -> Object {
    let quotas = vec![Quota { resource: resource.into(), deserved, limit, ..Quota::default() }];
    Object::Queue(Queue { name: name.into(), quotas, ..Queue::default() })
}

fn joining<T: Build>(queue: &str, job: T) -> T {
    job.spec(|spec| spec.queue = Some(QueueRef::Berth(queue.into())))
}

#[test]
fn preemption_evicts_the_pod_that_has_the_device_that_is_needed() {
    let mut world = cluster_of([("a", devices(3))]);
    ["x", "y", "z"].into_iter().for_each(|name| drop(world.submit(pod(name, 0).claiming("1"))));
    world.add([template("middle", spec([selecting(1, "index == 1")]))]);
    world.submit(pod("urgent", 0).claiming("middle").priority(10));
    assert_eq!(world.evicted(), ["y"]);
    world.delete(&["y"]);
    assert_eq!(world.devices_of("urgent"), ["a/gpu-1"]);
}

#[test]
fn a_claim_that_others_allocated_is_freed_by_evicting_all_of_its_pods() {
    let mut world = cluster_of([("a", devices(1))]);
    let pods = ["x", "y"].map(|name| pod(name, 0).naming("theirs").on("a")).into();
    world.apply(Input { objects: vec![allocated("theirs", "a", "gpu-0", &["x", "y"])], pods });
    world.submit(pod("urgent", 0).claiming("1").priority(10));
    assert_eq!(world.evicted(), ["x", "y"]);
    world.delete(&["x", "y"]);
    assert_eq!(world.devices_of("urgent"), ["a/gpu-0"]);
}

#[test]
fn nobody_is_evicted_for_a_device_that_would_stay_allocated() {
    for (consumers, urgent) in [(&["x", "unknown"][..], pod("urgent", 0)), (&["x"], pod("urgent", 0).naming("theirs"))]
    {
        let mut world = cluster_of([("a", devices(1))]);
        let pods = vec![pod("x", 0).naming("theirs").on("a")];
        world.apply(Input { objects: vec![allocated("theirs", "a", "gpu-0", consumers)], pods });
        world.submit(urgent.claiming("1").priority(10));
        assert_eq!(world.evicted(), [""; 0]);
    }
}

#[test]
fn a_queue_is_charged_by_class_and_by_share() {
    let mut world = cluster_of([("a", shareable(4))]);
    world.add([queue("team", CHARGED, 0, Some(1500)), template("half", spec([share(50)]))]);
    let reasons =
        ["w", "x", "y", "z"].map(|name| world.submit(joining("team", pod(name, 0).claiming("half")))[0].reason);
    assert_eq!(reasons, [Reason::None, Reason::None, Reason::None, Reason::Quota]);
}

#[test]
fn a_waiting_pod_counts_for_the_most_that_it_could_get_and_a_placed_one_for_what_it_got() {
    let mut world = cluster_of([("a", devices(1))]);
    let alternatives =
        [("r/many", 4), ("r/one", 1)].map(|(name, count)| DeviceRequest { name: name.into(), ..request(count) });
    world.add([template("either", ClaimSpec { requests: vec![alternatives.into()], ..ClaimSpec::default() })]);
    ["placed", "waiting"].into_iter().for_each(|name| drop(world.submit(pod(name, 0).claiming("either"))));
    assert_eq!([world.charged("placed", CHARGED), world.charged("waiting", CHARGED)], [1000, 4000]);
}

#[test]
fn a_shared_claim_is_charged_once_for_as_long_as_any_pod_has_it() {
    let mut world = cluster_of([("a", devices(2))]);
    world.add([queue("team", CHARGED, 0, Some(1000)), Object::ResourceClaim(claim("one", spec([request(1)])))]);
    world.submit(joining("team", gang("pair", &[0, 0]).naming("one")));
    world.submit(joining("team", pod("late", 0).naming("one")));
    for leaver in ["late", "pair-0", "pair-1"] {
        assert_eq!(world.node_of(leaver), Some("a"));
        assert_eq!(world.cluster.requested().amount(CHARGED), 1000);
        world.delete(&[leaver]);
    }
    assert_eq!(world.cluster.requested().amount(CHARGED), 0);
}

#[test]
fn a_limit_on_an_extended_resource_covers_claims_on_the_class_that_serves_it() {
    let mut world = cluster_of([("a", devices(4))]);
    let serving = DeviceClass { extended_resource: Some(GPU.into()), ..class("gpu", &[]) };
    world.add([queue("team", GPU, 0, Some(2 * ONE_GPU)), Object::DeviceClass(serving)]);
    world.submit(joining("team", pod("plain", 1)));
    assert_eq!(world.submit(joining("team", pod("claiming", 0).claiming("2")))[0].reason, Reason::Quota);
}

#[test]
fn a_queue_reclaims_the_devices_that_it_deserves() {
    let mut world = cluster_of([("a", devices(4))]);
    world.add(["owner", "borrower"].map(|name| queue(name, CHARGED, 2000, None)));
    for name in ["early", "late"] {
        world.submit(joining("borrower", pod(name, 0).claiming("2")));
        world.wait(60);
    }
    assert_eq!(world.submit(joining("owner", gang("owed", &[0, 0]).claiming("1")))[0].reason, Reason::Reclaim);
    assert_eq!(world.evicted(), ["late"]);
    world.delete(&["late"]);
    assert_eq!(world.placed(), ["early", "owed-0", "owed-1"]);
}

#[test]
fn a_hold_keeps_its_devices_from_any_class_and_no_others() {
    let mut world = cluster_of([("a", devices(3))]);
    world.add([Object::DeviceClass(class("alias", &[])), template("low", spec([selecting(2, "index < 2")]))]);
    world.submit(pod("running", 0).claiming("1"));
    world.submit(pod("large", 0).claiming("low"));
    world.wait(301);
    assert_eq!(world.holders(), ["large"]);
    let by_alias = || spec([DeviceRequest { class: "alias".into(), ..request(1) }]);
    assert_eq!(world.allocate("beside", by_alias()).unwrap(), ["a/gpu-2"]);
    assert!(world.allocate("behind", by_alias()).unwrap_err().contains("held for another job"));
    world.delete(&["running"]);
    assert_eq!(world.placed(), ["beside", "large"]);
}

#[test]
fn a_pod_does_not_join_a_nominees_claim_while_a_victim_has_the_device() {
    let mut world = cluster_of([("a", devices(1))]);
    world.add([Object::ResourceClaim(claim("common", spec([request(1)])))]);
    world.submit(pod("victim", 0).claiming("1"));
    world.submit(pod("urgent", 0).naming("common").priority(10));
    world.submit(pod("joiner", 0).naming("common"));
    assert_eq!(world.placed(), ["victim"]);
    world.delete(&["victim"]);
    assert_eq!(world.placed(), ["joiner", "urgent"]);
}

#[test]
fn each_queue_whose_pods_share_a_claim_is_charged_for_it() {
    let mut world = cluster_of([("a", devices(4))]);
    world.add([queue("full", CHARGED, 0, Some(2000)), queue("none", CHARGED, 0, Some(0))]);
    world.add([Object::ResourceClaim(claim("common", spec([request(2)])))]);
    world.submit(joining("full", pod("z", 0).naming("common")));
    world.submit(joining("none", pod("b", 0).naming("common")));
    world.submit(pod("a", 0).naming("common"));
    world.submit(joining("full", pod("more", 0).claiming("2")));
    assert_eq!(world.placed(), ["a", "z"]);
}
