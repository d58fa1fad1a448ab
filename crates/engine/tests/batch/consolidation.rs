//! Running pods are moved to other nodes, so that a job fits in the room that they leave.

use berth_engine::Outcome::{Evicted, Nominated, Placed, Unschedulable};
use berth_engine::*;

use crate::harness::*;
use crate::sharing::*;

fn moving(world: World, most: u8) -> World {
    world.policy(|policy| policy.max_moved_pods = most)
}

/// `small` runs on n0, and `fixed`, which may not be preempted, on n1. Each node has 4 GPUs free.
fn fragmented(small: Pod, objects: impl IntoIterator<Item = Object>) -> World {
    let mut world = moving(cluster(nodes(2).into_iter().chain(objects)), 4);
    world.apply(small.on("n0"));
    world.apply(fixed("fixed", 4).on("n1"));
    world
}

fn fixed(name: &str, gpus: i64) -> Pod {
    pod(name, gpus).spec(|spec| spec.preemptible = Some(false))
}

fn of_replica_set(name: &str, gpus: i64) -> Pod {
    let owner =
        Owner { api_version: "apps/v1".into(), kind: "ReplicaSet".into(), name: "web".into(), controller: true };
    Pod { uid: name.into(), ..pod(name, gpus).spec(|spec| spec.owners = vec![owner.clone()]) }
}

fn queues<const N: usize>(queues: [Queue; N]) -> [Object; N] {
    queues.map(Object::Queue)
}

#[test]
fn a_gang_starts_in_the_room_of_pods_that_start_again_elsewhere() {
    let mut world = moving(cluster(nodes(4)), 2);
    world.apply(running(pods("old", 2, 4), &["n2", "n3"]));
    world.wait(3600);
    world.apply(running(pods("young", 2, 4), &["n0", "n1"]));

    let answers = world.submit(gang("train", &[8, 8]));
    assert_eq!((outcomes(&answers), answers[0].reason), (vec![Nominated; 2], Reason::Consolidation));
    assert_eq!(world.evicted(), ["young-0", "young-1"]);
    let eviction = world.history.iter().find(|it| it.outcome == Evicted).unwrap();
    assert_eq!((eviction.reason, &eviction.preemptor), (Reason::Consolidation, &Some(key("train-0"))));
    assert_eq!(
        eviction.message,
        "Moved for podgroup/default/train, which does not fit the free room as it is spread. Room is held for it on n2."
    );

    world.let_victims_leave();
    world.submit(pods("young", 2, 4));
    let nodes = ["train-0", "train-1", "young-0", "young-1"].map(|pod| world.node_of(pod).unwrap());
    assert_eq!(nodes, ["n0", "n1", "n2", "n3"]);
    assert_eq!(world.holders(), NOBODY);
}

#[test]
fn nothing_is_moved_by_default() {
    let mut world = fragmented(pod("small", 4), []).policy(|_| {});
    assert_eq!(outcomes(&world.submit(pod("large", 8))), [Unschedulable]);
}

#[test]
fn no_more_pods_are_moved_than_the_setting_allows() {
    for (most, moved) in [(2, 0), (3, 3)] {
        let mut world = moving(fragmented(pod("first", 1), []), most);
        world.apply(pods("more", 2, 1).on("n0"));
        world.submit(pod("large", 8));
        assert_eq!(world.evicted().len(), moved);
    }
}

#[test]
fn one_large_pod_is_moved_where_the_small_ones_that_lose_less_are_too_many() {
    let mut world = moving(fragmented(pod("long-running", 3), []), 1);
    world.wait(3600);
    world.apply(pods("young", 3, 1).on("n0"));
    world.submit(pod("large", 5));
    assert_eq!(world.evicted(), ["long-running"]);
}

#[test]
fn only_the_pods_that_are_in_the_way_are_moved() {
    let mut world = fragmented(pod("large-enough", 4), []);
    world.wait(3600);
    world.apply(together([pod("cheap", 1).into_input(), pod("no-gpu", 0).into_input()]).on("n0"));
    world.submit(pod("large", 7));
    assert_eq!(world.evicted(), ["large-enough"]);
}

#[test]
fn a_pod_stays_if_it_is_protected_or_could_not_start_again() {
    let labels: Labels = [("app", "store".into())].into_iter().collect();
    let budget =
        DisruptionBudget { key: key("budget"), selector: Some(Selector::matching(&labels)), ..Default::default() };
    let small = || pod("small", 4);
    for (why, small, objects) in [
        ("it is marked", fixed("small", 4), vec![]),
        ("its priority is higher", small().priority(2_000_000_001), vec![]),
        ("it is of a system class", small().priority(2_000_000_000), vec![]),
        (
            "its budget is spent",
            small().spec(|it| it.labels = labels.clone()),
            vec![Object::PodDisruptionBudget(budget)],
        ),
        ("no other node suits it", small().spec(|it| it.node_selector = labels.clone()), vec![]),
        ("no other node has room", pod("small", 5), vec![]),
        ("no controller would make it again", Pod { uid: "bare".into(), ..small() }, vec![]),
        ("its queue would not admit it", pod("red/small", 4), queues([team("red", 0).limit(2)]).into()),
    ] {
        let priority = small.spec.priority.map_or(0, |_| 2_000_000_000);
        let mut world = fragmented(small, objects);
        world.submit(pod("large", 8).priority(priority));
        assert_eq!(world.evicted(), NOBODY, "{why}");
    }
    let mut world = fragmented(small().priority(1), []);
    world.submit(pod("large", 8));
    assert_eq!(world.evicted(), NOBODY);
}

#[test]
fn a_job_that_may_not_preempt_or_is_over_its_limit_moves_nothing() {
    let mut world = fragmented(pod("small", 4), queues([team("red", 0).limit(7)]));
    world.submit(pod("red/large", 8));
    world.submit(pod("polite", 8).spec(|spec| spec.preemption_policy = Some(PreemptionPolicy::Never)));
    world.schedule_with(Schedule {
        input: pod("asks", 8).into_input(),
        forbid_preemption: true,
        ..Schedule::default()
    });
    assert_eq!(world.evicted(), NOBODY);
}

#[test]
fn a_job_moves_nothing_to_get_room_that_is_held_for_another() {
    let mut world = fragmented(pod("small", 4), []);
    world.submit(gang("first", &[8, 8]).priority(1).spec(|it| it.preemption_policy = Some(PreemptionPolicy::Never)));
    world.wait(300);
    assert_eq!(world.holders(), ["first"]);
    world.submit(pod("large", 8));
    assert_eq!(world.evicted(), NOBODY);
}

#[test]
fn two_pods_are_not_promised_the_same_room() {
    let mut world = moving(cluster(nodes(3)), 4);
    world.apply(running(pods("small", 2, 3), &["n0", "n1"]));
    world.apply(fixed("fixed", 4).on("n2"));
    assert_eq!(outcomes(&world.submit(gang("train", &[8, 8]))), [Unschedulable; 2]);
}

#[test]
fn a_pod_is_moved_once_it_has_had_its_minimum_run_time() {
    let mut world = fragmented(pod("red/small", 4), queues([Queue { min_run_seconds: Some(100), ..team("red", 0) }]));
    world.submit(pod("large", 8));
    world.wait(99);
    assert_eq!(world.evicted(), NOBODY);
    world.wait(1);
    assert_eq!(world.evicted(), ["small"]);
}

#[test]
fn a_waiting_job_moves_a_pod_as_soon_as_that_has_somewhere_to_go() {
    let mut world = fragmented(pod("small", 4), []);
    world.apply(fixed("ends", 4).on("n1"));
    world.submit(pod("large", 8));
    world.delete(&["ends"]);
    assert_eq!(world.evicted(), ["small"]);
}

#[test]
fn nothing_is_moved_if_the_pods_that_are_leaving_free_enough() {
    let mut world = fragmented(pod("small", 4), [node("n2", 8)]);
    world.apply(Pod { terminating: true, ..pod("leaving", 8).on("n2") });
    world.submit(pod("large", 8));
    assert_eq!(world.evicted(), NOBODY);
}

#[test]
fn a_gang_is_moved_whole_and_each_member_counts() {
    for (most, moved) in [(1, &NOBODY[..]), (2, &["pair-0", "pair-1"])] {
        let mut world = moving(cluster(nodes(2)), most);
        world.apply(running(gang("pair", &[2, 2]), &["n0", "n1"]));
        world.submit(pod("large", 8));
        assert_eq!(world.evicted(), moved);
        world.let_victims_leave();
        world.submit(gang("pair", &[2, 2]));
        assert_eq!(world.placed().len(), if moved.is_empty() { 2 } else { 3 });
    }
}

#[test]
fn a_required_topology_is_cleared_in_one_domain() {
    let racks = ["a0", "a1", "b0", "b1"].map(|name| labelled_node(name, 8, [("rack", &name[..1])]));
    let mut world = moving(cluster(racks), 4);
    world.apply(running(pods("old", 2, 4), &["a0", "b0"]));
    world.wait(3600);
    world.apply(pod("young", 4).on("b1"));
    let topology = Topology { levels: vec!["rack".into()], required: true };
    let answers = world.submit(gang("train", &[8, 8]).with_group(|group| group.topology = Some(topology.clone())));
    assert_eq!(world.evicted(), ["old-0"]);
    assert!(answers.iter().all(|it| it.node.as_ref().unwrap().starts_with('a')), "{answers:?}");
}

#[test]
fn a_move_comes_before_an_eviction() {
    let mut world = fragmented(pod("small", 4).priority(5), [node("n2", 8)]);
    world.apply(pod("low", 8).on("n2"));
    world.submit(pod("large", 8).priority(5));
    assert_eq!(world.evicted(), ["small"]);
}

#[test]
fn owed_work_is_moved_only_for_an_owed_job_that_has_no_borrower_to_evict() {
    let world = || fragmented(pod("red/small", 4), queues([team("red", 4), team("blue", 8), team("green", 0)]));
    let mut with_borrower = world();
    with_borrower.add([node("n2", 8)]);
    with_borrower.apply(pod("green/borrows", 8).on("n2"));
    for (mut world, job, victims) in [
        (world(), "green/large", &NOBODY[..]),
        (world(), "blue/large", &["small"]),
        (with_borrower, "blue/large", &["borrows"]),
    ] {
        world.submit(pod(job, 8));
        assert_eq!(world.evicted(), victims, "{job}");
    }
}

#[test]
fn the_room_is_held_while_the_moved_pod_is_gone_and_through_a_restart() {
    let mut world = fragmented(pod("small", 4), []);
    world.submit(pod("large", 8));
    world.let_victims_leave();
    world.restart();
    let refusal = &world.submit(pod("later", 4))[0];
    assert!(refusal.message.contains("held for Pod default/small"), "{refusal:?}");
    world.wait(400);
    assert_eq!(outcomes(&world.submit(pod("small", 4))), [Placed]);
}

#[test]
fn its_quota_is_held_too() {
    for limit in [Object::Queue(team("red", 0).limit(4)), quota("red", 0, Some(4))] {
        let mut world = fragmented(pod("red/small", 4), [limit, quota("lends", 64, None)]);
        world.submit(pod("large", 8));
        world.let_victims_leave();
        world.add([node("n2", 8)]);
        assert_eq!(world.submit(pod("red/later", 4))[0].reason, Reason::Quota);
        assert_eq!(outcomes(&world.submit(pod("red/small", 4))), [Placed]);
    }
}

#[test]
fn the_room_is_freed_if_the_pod_does_not_come_back() {
    let mut world = fragmented(pod("small", 4), []);
    world.submit(pod("large", 8));
    world.let_victims_leave();
    world.submit(pod("later", 4));
    world.wait(599);
    assert_eq!(world.node_of("later"), None);
    world.wait(1);
    assert_eq!(world.node_of("later"), Some("n1"));
}

#[test]
fn a_job_that_could_evict_the_moved_pod_may_take_its_room() {
    for job in [pod("urgent", 4).priority(1), pod("blue/owed", 4)] {
        let mut world = fragmented(pod("small", 4), queues([team("blue", 4)]));
        world.submit(pod("large", 8));
        assert_eq!(outcomes(&world.submit(job)), [Placed]);
    }
}

#[test]
fn a_replacement_under_another_name_gets_the_room() {
    let mut world = fragmented(of_replica_set("web-a", 4), []);
    world.submit(pod("large", 8));
    assert_eq!(outcomes(&world.submit(pod("other", 4))), [Unschedulable]);
    assert_eq!(outcomes(&world.submit(of_replica_set("web-b", 4))), [Placed]);
    assert_eq!(world.holders(), NOBODY);
}

#[test]
fn a_pod_is_not_moved_twice_whatever_its_name() {
    for name in ["web-a", "web-b"] {
        let mut world = fragmented(of_replica_set("web-a", 4), []);
        world.submit(pod("large", 8));
        world.let_victims_leave();
        world.submit(of_replica_set(name, 4));
        world.add([node("n2", 4)]);
        world.delete(&["fixed"]);
        world.wait(3600);
        world.submit(pod("next", 8));
        assert_eq!(world.ever_evicted(), ["web-a"]);
    }
}

#[test]
fn an_evicted_job_does_not_move_its_evictor() {
    let mut world = moving(shared(nodes(1), [team("red", 0), team("blue", 2)]), 4);
    world.apply(pod("red/large", 8));
    world.submit(pods("blue/owed", 1, 2));
    world.let_victims_leave();
    world.add([node("n1", 4), Object::Queue(team("blue", 0))]);
    world.submit(pod("red/large", 8));
    world.wait(100);
    assert_eq!(world.ever_evicted(), ["large"]);
    world.submit(pod("red/other", 8));
    assert_eq!(world.evicted(), ["owed-0"]);
}

#[test]
fn a_pod_that_started_while_the_job_waited_runs_a_minute_first() {
    let mut world = moving(cluster(nodes(1)), 4);
    world.apply(fixed("ends", 4).on("n0"));
    world.submit(pod("large", 8));
    world.submit(pod("small", 4));
    world.add([node("n1", 4)]);
    world.delete(&["ends"]);
    world.wait(59);
    assert_eq!(world.evicted(), NOBODY);
    world.wait(1);
    assert_eq!(world.evicted(), ["small"]);
}
