use berth_engine::Outcome::{Evicted, Nominated, Placed, Released, Unschedulable};
use berth_engine::*;

use crate::harness::*;

const NOBODY: [&str; 0] = [];

#[test]
fn victims_keep_their_room_until_they_are_gone_and_never_get_it_back() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("low", 8));
    let answers = world.schedule(pod("high", 8).priority(10));
    assert_eq!((answers[0].outcome, &answers[0].victims), (Nominated, &vec![key("low")]));
    assert_eq!(world.placed(), ["low"]);
    world.apply(pod("low-again", 8));
    world.restart();
    assert_eq!(outcomes(&world.delete(&["low"]).decisions), [Released, Placed]);
    assert_eq!((world.placed(), world.outcomes_of("low")), (vec!["high"], vec![Placed, Evicted, Released]));
}

#[test]
fn a_preemption_that_would_not_make_the_gang_fit_evicts_nobody() {
    let mut world = cluster([node("a", 8), node("b", 8)]);
    world.apply(pod("low", 8).on("a"));
    world.apply(pod("higher", 8).priority(20).on("b"));
    assert_eq!(outcomes(&world.schedule(gang("train", &[8, 8]).priority(10))), [Unschedulable; 2]);
    assert_eq!(world.evicted(), NOBODY);
}

#[test]
fn a_gang_is_placed_only_when_its_last_victim_is_gone() {
    let mut world = cluster([node("a", 8), node("b", 8), node("c", 8)]);
    world.apply(pod("x", 8).on("a"));
    world.apply(pod("y", 8).on("b"));
    assert_eq!(outcomes(&world.schedule(gang("train", &[8, 8, 8]).priority(10))), [Nominated; 3]);
    world.delete(&["x"]);
    world.apply(pod("squatter", 8));
    assert_eq!(world.placed(), ["y"]);
    world.delete(&["y"]);
    assert_eq!(world.placed(), ["train-0", "train-1", "train-2"]);
}

#[test]
fn a_victim_gang_loses_its_spares_or_everything() {
    for (wanted, evicted) in [(4, 1), (8, 4)] {
        let mut world = cluster([node("a", 8), node("b", 8)]);
        world.schedule(gang("low", &[4; 4]).minimum(3));
        world.schedule(pod("high", wanted).priority(10));
        assert_eq!(world.evicted().len(), evicted);
    }
}

#[test]
fn a_lone_pod_is_evicted_sooner_than_a_whole_gang() {
    let mut world = cluster([node("a", 8), node("b", 4)]);
    world.apply(pod("lone", 4).on("a"));
    world.wait(10);
    world.schedule(gang("low", &[4, 4]));
    world.schedule(pod("high", 4).priority(10));
    assert_eq!(world.evicted(), ["lone"]);
}

#[test]
fn a_gang_with_a_member_that_outranks_the_preemptor_is_not_broken() {
    let mut world = cluster([node("a", 8), node("b", 8)]);
    let mut victim = gang("mixed", &[8, 8]);
    victim.pods[0] = victim.pods[0].clone().priority(20);
    world.schedule(victim);
    assert_eq!(outcomes(&world.schedule(pod("high", 8).priority(10))), [Unschedulable]);
}

#[test]
fn two_preemptors_share_the_room_of_one_victim() {
    let mut world = cluster([node("a", 8), node("b", 8)]);
    world.apply(pod("x", 8).on("a"));
    world.apply(pod("y", 8).on("b"));
    world.apply(pod("p", 4).priority(10));
    world.apply(pod("q", 4).priority(10));
    assert_eq!(world.evicted(), ["x"]);
    world.delete(&["x"]);
    assert_eq!(world.placed(), ["p", "q", "y"]);
}

#[test]
fn a_nominee_takes_room_that_frees_elsewhere() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("stuck", 8).on("a"));
    world.apply(pod("high", 8).priority(10));
    world.add([node("b", 8)]);
    assert_eq!(world.node_of("high"), Some("b"));
}

#[test]
fn a_nomination_lapses_with_its_node_or_with_a_needed_member() {
    for lost in [removal(Kind::Node, Key::global("a")), removal(Kind::Pod, key("train-1"))] {
        let mut world = cluster([node("a", 8)]);
        world.apply(pod("low", 8).on("a"));
        world.apply(gang("train", &[4, 4]).priority(10));
        world.run(Command::Delete(vec![lost]));
        world.delete(&["low"]);
        assert_eq!(world.outcomes_of("train-0"), [Nominated, Released, Unschedulable]);
    }
}

#[test]
fn a_caller_may_forbid_preemption() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("low", 8).on("a"));
    let input = pod("high", 8).priority(10).into_input();
    assert_eq!(
        outcomes(&world.schedule_with(Schedule { input, forbid_preemption: true, ..Schedule::default() })),
        [Unschedulable]
    );
}

#[test]
fn a_preemptor_waits_for_every_victim_even_those_on_other_nodes() {
    let mut world = cluster([node("a", 8), node("b", 8)]);
    world.schedule(gang("low", &[8, 8]));
    world.schedule(pod("high", 8).priority(10));
    assert_eq!((world.free_gpus("a"), world.free_gpus("b")), (0, 0));
    world.delete(&["low-0"]);
    assert_eq!(world.placed(), ["low-1"]);
    world.delete(&["low-1"]);
    assert_eq!(world.placed(), ["high"]);
}
