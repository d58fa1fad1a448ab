use berth_engine::Outcome::{Placed, Unschedulable};
use berth_engine::*;

use crate::harness::*;

#[test]
fn a_gang_that_half_fits_holds_nothing() {
    let mut world = cluster([node("a", 8)]);
    let answers = world.schedule(gang("train", &[8, 8]));
    assert_eq!(outcomes(&answers), [Unschedulable; 2]);
    assert_eq!(world.free_gpus("a"), 8);
    assert_eq!(
        answers[0].message,
        "PodGroup default/train cannot fit: 1 of 2 members fit. The next, train-1, was stopped: \
         0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
    );
}

#[test]
fn members_past_the_minimum_are_placed_as_they_fit() {
    let mut world = cluster([node("a", 8)]);
    assert_eq!(outcomes(&world.schedule(gang("train", &[3, 3, 3]).minimum(1))), [Placed, Placed, Unschedulable]);
}

#[test]
fn a_spare_that_would_crowd_out_the_minimum_is_left_out() {
    let mut world = cluster([node("a", 8)]);
    assert_eq!(outcomes(&world.schedule(gang("train", &[7, 4, 4]).minimum(2))), [Unschedulable, Placed, Placed]);
}

#[test]
fn placed_and_succeeded_members_count_toward_the_minimum_and_terminating_ones_do_not() {
    for (change, expected) in [
        ((|_| {}) as fn(&mut Pod), Placed),
        (|pod| pod.phase = PodPhase::Succeeded, Placed),
        (|pod| pod.phase = PodPhase::Failed, Unschedulable),
        (|pod| pod.terminating = true, Unschedulable),
    ] {
        let mut job = gang("train", &[1, 1]);
        job.pods[0] = job.pods[0].clone().on("a").pods(change);
        assert_eq!(outcomes(&cluster([node("a", 8)]).schedule(job)), [expected]);
    }
}

#[test]
fn a_pod_whose_group_does_not_exist_waits_for_it() {
    let mut world = cluster([node("a", 8)]);
    let Input { objects, pods } = gang("train", &[1]);
    world.apply(Input { objects: Vec::new(), pods });
    assert_eq!(world.history[0].message, "PodGroup default/train does not exist.");
    world.add(objects);
    assert_eq!(world.placed(), ["train-0"]);
}

#[test]
fn min_resources_counts_only_nodes_that_can_take_pods() {
    let Object::Node(cordoned) = node("b", 8) else { unreachable!() };
    let mut world = cluster([node("a", 8), Object::Node(Node { unschedulable: true, ..cordoned })]);
    let job = gang("train", &[1]).with_group(|group| group.min_resources = gpus(12));
    assert_eq!(world.schedule(job.clone())[0].reason, Reason::MinResources);
    world.add([node("b", 8)]);
    assert_eq!(outcomes(&world.schedule(job)), [Placed]);
}

#[test]
fn unlike_members_are_rearranged_until_they_fit() {
    let mut world = cluster([node("a", 6), node("b", 6)]);
    assert_eq!(outcomes(&world.schedule(gang("train", &[2, 2, 2, 3, 3]))), [Placed; 5]);
    assert_eq!(world.node_of("train-3"), world.node_of("train-4"));
}

#[test]
fn a_refusal_tells_cannot_fit_from_giving_up() {
    let reason = |nodes: usize| {
        // No node can take a 5 beside a 3, and threes go two to a node, which counting alone does not show.
        let members: Vec<i64> = [vec![5; nodes / 2 + 1], vec![3; nodes - 1]].concat();
        cluster((0..nodes).map(|index| node(&format!("n{index}"), 7))).schedule(gang("train", &members))[0].reason
    };
    assert_eq!(reason(4), Reason::GangCannotFit);
    assert_eq!(reason(20), Reason::SearchGaveUp);
}

#[test]
fn an_unconfirmed_gang_loses_all_its_reservations_and_queues_again() {
    let mut world = cluster([node("a", 8)]);
    let job = gang("train", &[4, 4]).with_group(|group| group.schedule_timeout_seconds = Some(30));
    world.schedule(job);
    world.apply(pod("next", 8));
    world.wait(29);
    world.restart();
    assert_eq!(world.placed(), ["train-0", "train-1"]);
    world.wait(1);
    assert_eq!(world.placed(), ["next"]);
    world.wait(10);
    world.delete(&["next"]);
    assert_eq!(world.outcomes_of("train-0"), [Placed, Outcome::Expired, Unschedulable, Placed]);
}

#[test]
fn a_gang_whose_minimum_is_confirmed_keeps_its_room() {
    let mut world = cluster([node("a", 8)]);
    let job = gang("train", &[1, 1]).minimum(1).with_group(|group| group.schedule_timeout_seconds = Some(30));
    world.schedule(job.clone());
    world.observe(job.pods[0].clone().on("a"));
    world.wait(100);
    assert_eq!(world.outcomes_of("train-1"), [Placed]);
}

#[test]
fn a_final_phase_stays_until_the_group_is_run_again() {
    let mut world = cluster([node("a", 8)]);
    let job = gang("train", &[8]);
    let phase = |world: &World| world.cluster.group(&key("train")).unwrap().status.phase;
    world.schedule(job.clone());
    assert_eq!(phase(&world), GroupPhase::Scheduling);
    let failed = job.clone().on("a").pods(|pod| pod.phase = PodPhase::Failed);
    world.observe(failed.clone());
    assert_eq!((phase(&world), world.free_gpus("a")), (GroupPhase::Failed, 8));
    assert!(world.observe(failed).is_empty());
    assert_eq!(outcomes(&world.schedule(job)), [Placed]);
    assert_eq!(phase(&world), GroupPhase::Scheduling);
}

#[test]
fn a_group_with_nothing_running_times_out_after_48_hours() {
    let mut world = cluster([node("a", 8)]);
    world.schedule(gang("train", &[1]));
    let timed_out = |world: &World| world.cluster.group(&key("train")).unwrap().status.timed_out.is_some();
    world.wait(48 * 3600 - 1);
    assert!(!timed_out(&world));
    world.wait(1);
    assert!(timed_out(&world));
    world.observe(gang("train", &[1]).on("a"));
    assert!(!timed_out(&world));
}

#[test]
fn each_task_gets_its_own_minimum() {
    let mut job = gang("train", &[1, 1, 1, 7]).minimum(2);
    for (pod, task) in job.pods.iter_mut().zip(["worker", "worker", "worker", "server"]) {
        *pod = pod.clone().spec(|spec| spec.task = Some(task.into()));
    }
    let job = job.with_group(|group| group.min_per_task = [("server", 1), ("worker", 1)].into_iter().collect());
    assert_eq!(
        outcomes(&cluster([node("a", 8)]).schedule(job.clone())),
        [Placed, Unschedulable, Unschedulable, Placed]
    );
    assert_eq!(outcomes(&cluster([node("a", 6)]).schedule(job.clone())), [Unschedulable; 4]);
    let without_server = Input { pods: job.pods[..3].to_vec(), ..job };
    assert_eq!(cluster([node("a", 8)]).schedule(without_server)[0].reason, Reason::GroupIncomplete);
}
