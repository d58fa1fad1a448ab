//! GPUFragmentation.

use super::*;

/// Many pods of one shape, which wait behind a gate and so only make the mix.
fn usual(shape: impl Fn(Pod) -> Pod) -> Input {
    let pods = (0..20).map(|index| shape(pod(&format!("usual-{index}"), 0))).collect();
    Input { objects: Vec::new(), pods }.spec(|spec| spec.gates = vec!["later".into()])
}

#[test]
fn a_fraction_leaves_the_remainder_that_the_usual_pods_can_use() {
    // Best fit would put 200 beside 500, and leave 300 and 700 where 500 and 500 can be had.
    let mut world = cluster([node("a", 2)]).packing();
    world.apply(pod("x", 0).fraction(500).on("a"));
    world.apply(pod("blocker", 0).fraction(500).on("a"));
    world.apply(pod("y", 0).fraction(300).on("a"));
    world.delete(&["blocker"]);
    world.apply(usual(|pod| pod.fraction(500)));
    world.submit(pod("p", 0).fraction(200));
    assert_eq!(world.devices_of("p"), world.devices_of("y"));
}

#[test]
fn a_share_of_a_device_does_too() {
    let mut world = cluster_of([("a", shareable(2))]).packing();
    let on = |index: i64, memory| {
        spec([DeviceRequest { selectors: selecting(1, &format!("index == {index}")).selectors, ..share(memory) }])
    };
    world.allocate("x", on(0, 50)).unwrap();
    world.allocate("y", on(1, 30)).unwrap();
    world.add([template("half", spec([share(50)]))]);
    world.apply(usual(|pod| pod.claiming("half")));
    assert_eq!(world.allocate("p", spec([share(20)])).unwrap(), ["a/gpu-1"]);
}

#[test]
fn a_pod_without_gpus_leaves_idle_gpus_their_cpu() {
    let mut world = cluster([node("idle", 8), node("used", 8)]).packing();
    world.apply(pod("running", 8).on("used"));
    world.apply(usual(|pod| {
        pod.spec(|spec| spec.containers[0].requests = [(CPU, 8000), (GPU, ONE_GPU)].into_iter().collect())
    }));
    world.submit(pod("plain", 0));
    assert_eq!(world.node_of("plain"), Some("used"));
}

#[test]
fn the_mix_outlasts_its_pods_and_fades() {
    let mut world = cluster([node("a", 8)]).packing();
    let shares = |world: &World| -> Vec<_> {
        world.cluster.snapshot().gpu_mix.unwrap().shapes.iter().map(|(shape, weight)| (shape.share, *weight)).collect()
    };
    world.submit(pod("half", 0).fraction(500));
    world.delete(&["half"]);
    world.wait(600);
    world.submit(pod("whole", 1));
    assert_eq!(shares(&world), [(500, 875_000), (1000, 125_000)]);
}

#[test]
fn no_mix_is_stored_for_a_profile_that_does_not_pack() {
    let mut world = cluster([node("a", 8)]);
    world.submit(pod("whole", 1));
    assert_eq!(world.cluster.snapshot().gpu_mix, None);
}
