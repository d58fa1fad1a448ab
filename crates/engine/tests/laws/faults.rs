//! The smallest cases of faults that the simulation found.

use berth_engine::*;

use crate::broken::team;
use crate::harness::*;
use crate::scenario::sized;

fn with_cpus(mut queue: Object, deserved: i64) -> Object {
    if let Object::Queue(queue) = &mut queue {
        queue.quotas.push(Quota { resource: CPU.into(), deserved: 1000 * deserved, ..Quota::default() });
    }
    queue
}

fn is_nominated(world: &World, pod: &str) -> bool {
    matches!(world.cluster.pod(&key(pod)).unwrap().state, PodState::Nominated(..))
}

#[test]
fn a_hold_within_its_queues_reservation_takes_no_more_from_others() {
    let mut world = cluster([node("a", 8), node("b", 4), team("red", 8, 8, None), team("blue", 0, 4, None)]);
    world.apply(pod("blue/running", 3).on("a"));
    world.apply(pod("red/large", 8));
    world.wait(400);
    world.apply(pod("blue/small", 1));
    assert_eq!((world.holders(), world.node_of("blue/small")), (vec!["large"], Some("b")));
}

#[test]
fn a_gang_takes_one_large_victim_where_a_small_one_would_use_up_what_is_borrowed() {
    let mut world = cluster([node("a", 4), team("red", 0, 3, None), team("blue", 0, 2, None)]);
    world.apply(pod("red/small", 1));
    world.apply(pod("red/large", 3));
    world.apply(gang("blue/pair", &[1, 1]));
    assert_eq!(world.evicted(), ["large"]);
}

#[test]
fn the_spare_that_makes_room_is_evicted_rather_than_its_gang() {
    for members in [[4, 1], [1, 4]] {
        let mut world = cluster([node("a", 5), team("red", 0, 0, None)]);
        world.apply(gang("red/low", &members).minimum(1));
        world.apply(pod("red/high", 4).priority(1));
        assert_eq!(world.evicted(), [if members[0] == 4 { "low-0" } else { "low-1" }]);
    }
}

#[test]
fn a_resource_that_leaving_pods_will_free_is_no_ground_to_reclaim() {
    let teams = [with_cpus(team("red", 0, 8, None), 0), with_cpus(team("blue", 0, 8, None), 64)];
    let mut world = cluster(teams.into_iter().chain([node("a", 8)]));
    world.apply(sized(pod("red/within", 0), 8, 1));
    world.apply(sized(pod("red/leaving", 0), 0, 63).on("a").pods(|pod| pod.terminating = true));
    world.apply(sized(pod("blue/owed", 0), 1, 1));
    assert_eq!(world.evicted(), [""; 0]);
}

#[test]
fn jobs_that_are_each_owed_another_resource_do_not_displace_each_other() {
    let mut world = cluster([node("a", 8), team("red", 0, 8, None), with_cpus(team("blue", 0, 0, None), 64)]);
    for name in ["unqueued", "red/first", "blue/second"] {
        world.apply(sized(pod(name, 0), 8, 64));
    }
    assert_eq!(world.history.iter().filter(|it| it.outcome == Outcome::Nominated).count(), 2);
}

#[test]
fn a_nominee_starts_when_another_pod_than_its_victim_leaves_its_node() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("victim", 4));
    world.apply(pod("other", 4).priority(1));
    world.apply(pod("high", 4).priority(2));
    world.delete(&["other"]);
    assert_eq!(world.placed(), ["high", "victim"]);
}

#[test]
fn the_first_job_of_a_call_gets_room_that_a_later_one_clears() {
    let mut world = cluster([node("a", 8), team("red", 0, 8, None), team("blue", 0, 2, None)]);
    world.apply(pod("red/low", 8));
    let input = Input { objects: Vec::new(), pods: vec![pod("blue/owed", 1), pod("red/high", 4).priority(1)] };
    world.schedule_with(Schedule { input, if_unplaced: IfUnplaced::Queue, ..Schedule::default() });
    assert!(is_nominated(&world, "red/high") && is_nominated(&world, "blue/owed"));
}

#[test]
fn a_spare_that_is_owed_its_room_passes_a_hold_that_binds_a_larger_spare() {
    let mut world = cluster([node("a", 8), team("red", 0, 4, None), team("blue", 0, 2, None)]);
    world.apply(pod("red/running", 4));
    world.apply(pod("red/large", 8));
    world.wait(400);
    world.apply(gang("blue/elastic", &[1]));
    world.apply(gang("blue/elastic", &[1, 2, 1]).minimum(1));
    assert_eq!(world.placed(), ["elastic-0", "elastic-2", "running"]);
}

#[test]
fn a_job_that_may_borrow_no_held_room_does_not_keep_its_like_from_doing_so() {
    let mut world = cluster([node("a", 8)]).policy(|policy| policy.eviction_budget = Some(1));
    world.apply(pod("running", 4).priority(5));
    world.apply(pod("evicted", 4));
    world.apply(pod("urgent", 4).priority(5));
    world.delete(&["evicted"]);
    world.apply(pod("large", 8).priority(5));
    world.apply(pod("evicted", 4));
    world.apply(pod("alike", 4));
    world.wait(400);
    world.delete(&["urgent"]);
    assert_eq!(world.placed(), ["alike", "running"]);
}

#[test]
fn a_nominee_gives_up_its_room_to_the_members_that_start_instead() {
    let mut world = cluster([node("a", 8), team("red", 0, 8, None)]);
    world.apply(pod("red/high", 3).priority(1));
    world.apply(pod("low", 2));
    let mut elastic = gang("red/elastic", &[4, 2, 2]).minimum(1);
    let later = elastic.pods.split_off(1);
    world.apply(elastic);
    world.apply(Input { objects: Vec::new(), pods: later });
    let staying = world.cluster.pods().filter(|it| it.state.assignment().is_some() && !it.evicted);
    assert!(staying.map(|it| it.pod.spec.containers[0].requests.amount(GPU)).sum::<i64>() <= 8 * ONE_GPU);
}

#[test]
fn a_gang_whose_first_member_asks_for_no_gpu_is_still_owed_its_held_room() {
    let mut world = cluster([node("a", 8), team("red", 0, 8, None), team("blue", 0, 4, None)]);
    world.apply(pod("blue/running", 4));
    world.apply(gang("red/train", &[0, 8]));
    world.wait(400);
    world.apply(pod("unqueued", 4).priority(1));
    assert_eq!(world.placed(), ["running"]);
}

#[test]
fn a_job_takes_a_nominees_place_while_the_victims_still_use_the_quota() {
    let mut world = cluster([node("a", 16), quota("red", 4, None)]);
    world.apply(pod("red/low", 4));
    world.apply(pod("red/middle", 4).priority(1));
    world.apply(pod("red/high", 4).priority(2));
    assert!(is_nominated(&world, "red/high") && !is_nominated(&world, "red/middle"));
}

#[test]
fn a_gang_gets_the_room_of_its_own_leaving_member() {
    let mut world = cluster([node("a", 8)]);
    world.apply(gang("old", &[4]).on("a").pods(|pod| (pod.key.name, pod.terminating) = ("leaving".into(), true)));
    world.apply(gang("old", &[8]));
    world.wait(400);
    assert!(is_nominated(&world, "old-0"));
}

#[test]
fn three_jobs_do_not_displace_each_other_in_a_circle() {
    let mut world = cluster([node("a", 8), team("red", 0, 8, None), with_cpus(team("blue", 0, 0, None), 64)]);
    for (name, priority) in [("unqueued", 0), ("red/high", 1), ("blue/other", 0), ("red/low", 0)] {
        world.apply(sized(pod(name, 0), 8, 64).priority(priority));
    }
    assert!(world.history.iter().filter(|it| it.outcome == Outcome::Nominated).count() <= 4);
}

#[test]
fn a_job_that_only_waits_for_the_quota_of_leaving_pods_is_nominated() {
    let mut world = cluster([node("a", 16), quota("red", 4, None)]);
    world.apply(pod("red/low", 4));
    world.apply(pod("red/first", 2).priority(1));
    world.apply(pod("red/second", 2).priority(1));
    assert!(is_nominated(&world, "red/second"));
    world.delete(&["red/low"]);
    assert_eq!(world.placed(), ["first", "second"]);
}

#[test]
fn a_nominated_spare_is_displaced_alone() {
    let mut world = cluster([node("a", 9)]);
    world.apply(pod("low", 8));
    world.apply(gang("elastic", &[1, 4, 4]).minimum(1).priority(1));
    world.apply(pod("high", 4).priority(2));
    assert_eq!(world.history.iter().filter(|it| it.message.ends_with("needs the room.")).count(), 1);
}

#[test]
fn a_job_is_reclaimed_as_soon_as_one_ahead_of_it_makes_it_a_borrower() {
    let teams = [team("red", 0, 4, None), team("blue", 0, 4, None)];
    let mut world = cluster(teams.into_iter().chain([node("a", 4), node("b", 1)]))
        .policy(|policy| policy.borrowers = Borrowers::LatestJobs);
    world.apply(pod("red/early", 4));
    world.apply(pod("red/late", 1));
    world.apply(pod("blue/owed", 4));
    assert_eq!(world.evicted(), [""; 0]);
    world.apply(pod("red/too-large", 5).priority(1));
    assert_eq!(world.evicted(), ["early"]);
}

#[test]
fn a_job_does_not_start_if_that_would_let_a_waiting_job_evict_it() {
    let mut world = cluster([node("a", 8), team("red", 0, 2, None), team("blue", 0, 8, None)]);
    world.apply(pod("red/within", 2));
    world.apply(pod("blue/owed", 8));
    let answers = world.schedule_with(Schedule {
        input: pod("red/borrower", 4).into_input(),
        if_unplaced: IfUnplaced::Queue,
        ..Schedule::default()
    });
    assert_eq!(answers[0].message, "There is room for it, but pod/blue/owed waits and would evict it at once.");
    assert_eq!((world.placed(), world.evicted()), (vec!["within"], vec![]));
    world.delete(&["blue/owed"]);
    assert_eq!(world.placed(), ["borrower", "within"]);
}

#[test]
fn of_two_jobs_that_would_each_evict_the_other_one_starts_and_stays() {
    let mut world = cluster([team("red", 0, 8, None), with_cpus(team("blue", 0, 0, None), 64), node("a", 8)]);
    world.apply(Input { objects: Vec::new(), pods: ["red/one", "blue/two"].map(|it| sized(pod(it, 0), 8, 64)).into() });
    world.wait(1000);
    assert_eq!((world.placed().len(), world.evicted()), (1, vec![]));
}

#[test]
fn a_job_behind_another_queues_hold_is_not_passed_for_ever_by_its_own_queue() {
    let teams = [team("red", 0, 4, None), team("blue", 0, 0, None)];
    let mut world = cluster(teams.into_iter().chain([node("a", 8)])).policy(|policy| policy.max_holds = 1);
    world.apply(pod("red/first", 2));
    world.apply(pod("blue/holder", 8));
    world.wait(400);
    world.apply(pod("red/large", 8));
    world.apply(pod("red/second", 2));
    world.wait(400);
    world.delete(&["red/first"]);
    world.apply(pod("red/third", 2));
    world.delete(&["red/second"]);
    assert_eq!(world.placed(), ["holder"]);
    world.delete(&["blue/holder"]);
    assert_eq!(world.placed(), ["large"]);
}

#[test]
fn a_hold_does_not_keep_out_the_replacement_of_a_gang_that_it_waits_for() {
    let mut world = cluster([node("a", 8)]);
    let serving = gang("serve", &[2, 2]).spec(|spec| spec.preemptible = Some(false));
    world.apply(serving.clone());
    world.apply(pod("large", 8).priority(1));
    world.wait(400);
    world.delete(&["serve-1"]);
    world.wait(400);
    world.apply(serving.pods[1].clone());
    assert_eq!(world.placed(), ["serve-0", "serve-1"]);
}

#[test]
fn a_job_that_is_not_preemptible_holds_what_its_like_use_on_other_nodes() {
    let mut world = cluster([node("large", 8), node("small", 4), team("red", 0, 8, None)]);
    let protected = |name, gpus| pod(name, gpus).spec(|spec| spec.preemptible = Some(false));
    world.apply(protected("red/running", 2).on("small"));
    world.apply(protected("red/next", 8));
    world.wait(400);
    assert_eq!(world.holders(), ["next"]);
}

#[test]
fn a_gang_finds_victims_that_no_member_would_choose_alone() {
    let mut world = cluster([node("a", 4), node("b", 4), team("red", 0, 3, None), team("blue", 0, 8, None)]);
    for (name, gpus, node) in [("red/one", 1, "a"), ("red/three", 3, "a"), ("red/four", 4, "b")] {
        world.apply(pod(name, gpus).on(node));
    }
    world.apply(gang("blue/train", &[4, 4]));
    assert_eq!(world.evicted(), ["four", "one", "three"]);
}

#[test]
fn a_nominee_whose_node_is_deleted_stops_counting_for_its_queue_at_once() {
    let mut world = cluster([node("a", 8), team("red", 0, 8, None)]);
    world.apply(pod("low", 8));
    world.apply(pod("red/owed", 8));
    world.try_execute(&Command::Delete(vec![removal(Kind::Node, Key::global("a"))])).unwrap();
    assert!(!is_nominated(&world, "red/owed"));
}

#[test]
fn a_job_does_not_give_way_to_one_that_will_not_wait() {
    let mut world = cluster([node("a", 8), team("red", 0, 2, None), team("blue", 0, 8, None)]);
    world.apply(pod("red/within", 2));
    world.schedule(Input { objects: Vec::new(), pods: vec![pod("blue/owed", 8), pod("red/borrower", 4)] });
    assert_eq!(world.placed(), ["borrower", "within"]);
}
