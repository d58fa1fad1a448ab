use berth_engine::Outcome::{Nominated, Placed, Released, Unschedulable};
use berth_engine::*;

use crate::harness::*;
use crate::sharing::*;

fn two_victims_and_a_nominee() -> World {
    let mut world = cluster(nodes(2));
    world.apply(pod("stuck", 8).priority(1).on("n0"));
    world.apply(pod("other", 8).priority(5).on("n1"));
    assert_eq!(world.submit(pod("urgent", 8).priority(100))[0].victims, [key("stuck")]);
    world
}

#[test]
fn a_nominee_whose_node_turns_unfit_preempts_elsewhere() {
    let not_ready =
        Taint { key: "node.kubernetes.io/not-ready".into(), value: "".into(), effect: TaintEffect::NoExecute };
    let Object::Node(healthy) = node("n0", 8) else { unreachable!() };
    let tainted = Node { taints: vec![not_ready], ..healthy.clone() };
    for unfit in [Object::Node(tainted), Object::Node(Node { unschedulable: true, ..healthy }), node("n0", 4)] {
        let mut world = two_victims_and_a_nominee();
        world.add([unfit]);
        world.delete(&["other"]);
        assert_eq!((world.node_of("urgent"), world.ever_evicted()), (Some("n1"), vec!["other", "stuck"]));
    }
}

#[test]
fn a_nomination_times_out_and_nobody_waits_for_that_victim_again() {
    let mut world = two_victims_and_a_nominee();
    world.wait(599);
    world.restart();
    assert_eq!(world.evicted(), ["stuck"]);
    world.wait(1);
    assert_eq!(world.said("urgent", Released), "The nomination was cancelled: default/stuck had not left after 600 s.");
    world.delete(&["other"]);
    assert_eq!(world.node_of("urgent"), Some("n1"));
    assert_eq!(outcomes(&world.submit(pod("next", 8).priority(50))), [Unschedulable]);
}

#[test]
fn a_nominee_moves_to_better_room_even_after_one_of_its_victims_has_left() {
    let mut world = cluster(nodes(1));
    world.apply(pods("low", 2, 4).on("n0"));
    world.submit(pod("urgent", 8).priority(100));
    world.delete(&["low-0"]);
    world.add([node("new", 8)]);
    assert_eq!(world.node_of("urgent"), Some("new"));
}

#[test]
fn a_higher_priority_takes_room_that_was_nominated_to_a_lower() {
    for middling in [pod("middling-0", 8).into_input(), gang("middling", &[4, 4])] {
        let mut world = cluster(nodes(1));
        world.apply(pod("low", 8).on("n0"));
        world.submit(middling.priority(100));
        world.submit(pod("urgent", 8).priority(1000));
        world.delete(&["low"]);
        assert_eq!((world.placed(), world.ever_evicted()), (vec!["urgent"], vec!["low"]));
        assert_eq!(world.outcomes_of("middling-0"), [Nominated, Released, Unschedulable]);
    }
}

#[test]
fn a_higher_priority_starts_at_once_in_free_room_that_a_nominee_was_keeping() {
    let mut world = cluster(nodes(2));
    world.apply(pod("low", 8).on("n0"));
    world.submit(gang("middling", &[8, 8]).priority(100));
    world.add([node("n0", 8)]);
    let on_n1 = NodeTerm { name: vec![Operator::In(vec!["n1".into()])], ..NodeTerm::default() };
    let urgent = pod("urgent", 8).priority(1000).spec(|spec| spec.node_affinity.required = Some(vec![on_n1.clone()]));
    assert_eq!(outcomes(&world.submit(urgent)), [Placed]);
}
