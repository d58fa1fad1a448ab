use berth_engine::*;

use crate::harness::*;

/// Two half-used nodes, and a gang that needs both whole and has waited long enough.
fn blocked(run_seconds: Option<u64>) -> World {
    let mut world = cluster([node("a", 8), node("b", 8)]);
    for name in ["a", "b"] {
        world.apply(pod(&format!("on-{name}"), 4).spec(|spec| spec.run_seconds = run_seconds).on(name));
    }
    world.apply(gang("large", &[8, 8]));
    world.wait(299);
    assert_eq!(world.holders(), [""; 0]);
    world.wait(1);
    assert_eq!(world.history.last().unwrap().outcome, Outcome::RoomHeld);
    world
}

#[test]
fn freed_room_is_held_for_the_gang_across_a_restart() {
    let mut world = blocked(None);
    world.restart();
    world.delete(&["on-a"]);
    let refusal = world.schedule(pod("small", 1).runs_for(1)).remove(0);
    assert_eq!(refusal.message, "0/2 nodes are available: 2 node(s) were held for PodGroup default/large.");
    world.delete(&["on-b"]);
    assert_eq!((world.placed(), world.holders()), (vec!["large-0", "large-1"], vec![]));
}

#[test]
fn only_a_job_that_ends_before_the_gang_could_start_backfills() {
    let mut world = blocked(Some(1000));
    assert_eq!(world.schedule(pod("short", 1).runs_for(700))[0].reason, Reason::Backfill);
    assert_eq!(world.schedule(pod("long", 1).runs_for(701))[0].reason, Reason::NoFit);
    assert_eq!(world.schedule(pod("open-ended", 1))[0].reason, Reason::NoFit);
}

#[test]
fn a_hold_leaves_alone_higher_priorities_and_room_that_the_gang_will_not_need() {
    let mut world = blocked(None);
    assert_eq!(outcomes(&world.schedule(pod("no-gpus", 0))), [Outcome::Placed]);
    assert_eq!(outcomes(&world.schedule(pod("urgent", 1).priority(1))), [Outcome::Placed]);
}

#[test]
fn deleting_the_gang_frees_the_held_room() {
    let mut world = blocked(None);
    world.apply(pod("small", 1));
    world.run(Command::Release { pods: Vec::new(), groups: vec![key("large")] });
    assert_eq!(world.placed(), ["on-a", "on-b", "small"]);
}

#[test]
fn a_gang_that_would_not_fit_the_empty_cluster_holds_nothing_and_the_next_one_does() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("running", 4));
    world.apply(gang("impossible", &[8, 8]));
    world.wait(400);
    assert_eq!(world.holders(), [""; 0]);
    world.apply(gang("possible", &[8]));
    world.wait(400);
    assert_eq!(world.holders(), ["possible"]);
}
