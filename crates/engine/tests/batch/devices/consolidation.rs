//! Moves free devices, and hold others.

use super::*;

fn one_node() -> World {
    cluster_of([("a", devices(2))]).policy(|policy| policy.max_moved_pods = 1)
}

fn ask_for_all_of_it_beside_a_spare_device(world: &mut World) {
    world.add([node("b", 0), offer(slice("b", devices(1)))]);
    world.submit(pod("large", 0).claiming("2"));
}

#[test]
fn a_moved_pod_frees_its_device_and_another_is_held_for_it() {
    let mut world = one_node();
    world.submit(pod("small", 0).claiming("1"));
    ask_for_all_of_it_beside_a_spare_device(&mut world);
    assert_eq!(world.evicted(), ["small"]);
    world.let_victims_leave();
    assert_eq!(world.submit(pod("later", 0).claiming("1"))[0].outcome, Outcome::Unschedulable);
    world.submit(pod("small", 0).claiming("1"));
    assert_eq!([world.devices_of("large"), world.devices_of("small")], [&["a/gpu-0", "a/gpu-1"][..], &["b/gpu-0"]]);
}

#[test]
fn a_pod_stays_with_the_devices_in_its_claims_status() {
    let mut world = one_node();
    let pods = vec![pod("small", 0).naming("theirs").on("a")];
    world.apply(Input { objects: vec![allocated("theirs", "a", "gpu-0", &["small"])], pods });
    ask_for_all_of_it_beside_a_spare_device(&mut world);
    assert_eq!(world.evicted(), [""; 0]);
}
