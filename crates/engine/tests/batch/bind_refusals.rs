//! Pods whose binds the cluster refuses.

use berth_engine::*;

use crate::harness::*;

/// And waits while the pod rests, as every requeued one does.
fn refuse_bind(world: &mut World, pod: &str) -> String {
    let node = world.node_of(pod).unwrap().to_owned();
    let (pods, nodes) = (vec![removal(Kind::Pod, key(pod))], vec![node.as_str().into()]);
    world.run(Command::RequeueAvoiding { pods, cause: "A webhook denied it.".into(), nodes });
    world.wait(2);
    node
}

#[test]
fn a_refused_pod_goes_to_another_node_and_its_twin_does_not() {
    let mut world = cluster([node("a", 8), node("b", 8)]);
    world.apply(pod("first", 8));
    let refusing = refuse_bind(&mut world, "first");
    assert!(world.node_of("first").is_some_and(|node| node != refusing));
    world.apply(pod("second", 8));
    assert_eq!(world.node_of("second"), Some(refusing.as_str()));
}

#[test]
fn the_only_node_is_tried_again_after_a_pause_that_doubles() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("work", 8));
    for pause in [4, 8, 16, 32] {
        refuse_bind(&mut world, "work");
        assert!(world.history.last().unwrap().message.ends_with("A webhook denied it."));
        world.restart();
        world.wait(pause - 3);
        assert_eq!(world.node_of("work"), None, "{pause}");
        world.wait(1);
        assert_eq!(world.node_of("work"), Some("a"), "{pause}");
    }
}

#[test]
fn a_pod_that_never_binds_leaves_its_room_to_others() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("refused", 8).priority(10));
    world.apply(pod("next", 8));
    refuse_bind(&mut world, "refused");
    assert_eq!(world.placed(), ["next"]);
}

#[test]
fn after_three_refusals_a_pod_rests_although_other_nodes_are_free() {
    let mut world = cluster(["a", "b", "c", "d"].map(|name| node(name, 8)));
    world.apply(pod("work", 8));
    let tried = [(); 3].map(|()| refuse_bind(&mut world, "work"));
    assert_eq!((world.node_of("work"), world.history.last().unwrap().reason), (None, Reason::Gated));
    world.wait(6);
    assert!(world.node_of("work").is_some_and(|node| !tried.contains(&node.to_owned())));
}
