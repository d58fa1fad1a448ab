//! Fractions of the GPUs that nodes offer themselves.

use super::*;

fn with_fractions<const N: usize>(gpus: i64, shares: [(&str, u16); N]) -> World {
    let mut world = cluster([node("a", gpus)]);
    shares.into_iter().for_each(|(name, share)| drop(world.submit(pod(name, 0).fraction(share))));
    world
}

#[test]
fn a_fraction_goes_on_the_fullest_gpu_that_has_room() {
    let world = with_fractions(3, [("x", 500), ("y", 700), ("z", 300)]);
    assert_eq!(["x", "y", "z"].map(|pod| world.devices_of(pod)), [["a/gpu-0"], ["a/gpu-1"], ["a/gpu-1"]]);
}

#[test]
fn parts_of_two_gpus_do_not_add_up() {
    let mut world = with_fractions(2, [("x", 500), ("y", 600)]);
    let message = "0/1 nodes are available: 1 node(s) had their free nvidia.com/gpu in parts that were too small.";
    assert_eq!(world.submit(pod("z", 0).fraction(600))[0].message, message);
}

#[test]
fn a_shared_gpu_is_whole_again_once_its_last_pod_has_left() {
    let mut world = with_fractions(2, [("w", 400), ("x", 600), ("y", 400), ("z", 100)]);
    world.delete(&["x"]);
    world.submit(pod("whole", 1));
    world.delete(&["y"]);
    assert_eq!(world.node_of("whole"), None);
    world.delete(&["z"]);
    assert_eq!(world.node_of("whole"), Some("a"));
}

#[test]
fn a_pod_that_needs_a_whole_gpu_evicts_all_that_share_one() {
    let mut world = with_fractions(2, [("w", 300), ("x", 300), ("y", 900)]);
    world.apply(pod("y", 0).fraction(900).priority(20).on("a"));
    world.submit(pod("whole", 1).priority(10));
    assert_eq!(world.evicted(), ["w", "x"]);
}

#[test]
fn fractions_do_not_keep_a_gpu_from_a_job_that_it_is_held_for() {
    let mut world = with_fractions(2, [("x", 100)]);
    world.submit(pod("long", 1));
    world.submit(pod("whole", 1));
    world.wait(301);
    world.submit(pod("y", 0).fraction(100));
    world.delete(&["x"]);
    assert_eq!(world.placed(), ["long", "whole"]);
}

#[test]
fn a_running_fraction_that_someone_else_placed_takes_its_part() {
    let mut world = with_fractions(1, []);
    world.apply(pod("theirs", 0).fraction(600).on("a"));
    assert_eq!(outcomes(&world.submit(pod("ours", 0).fraction(600))), [Outcome::Unschedulable]);
}

#[test]
fn a_fraction_is_told_that_devices_need_a_claim() {
    let mut world = cluster_of([("a", devices(2))]);
    world.add([Object::DeviceClass(DeviceClass { extended_resource: Some(GPU.into()), ..class("gpu", &[]) })]);
    assert!(world.submit(pod("p", 0).fraction(500))[0].message.contains("a claim must ask for a share"));
}
