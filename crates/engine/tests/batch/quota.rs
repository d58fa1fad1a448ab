use berth_engine::Outcome::{Nominated, Placed, Unschedulable};
use berth_engine::*;

use crate::harness::*;

#[test]
fn a_namespace_borrows_up_to_its_max_and_only_what_others_leave() {
    let mut world = cluster([node("n", 100), quota("a", 4, Some(6)), quota("b", 4, None)]);
    assert_eq!(outcomes(&world.schedule(pod("a/p", 6))), [Placed]);
    assert_eq!(
        world.schedule(pod("a/q", 1))[0].message,
        "ElasticQuota a/quota does not admit 1 more nvidia.com/gpu: 6 of its max of 6 is in use."
    );
    assert_eq!(outcomes(&world.schedule(pod("b/p", 5))), [Unschedulable]);
    assert_eq!(outcomes(&world.schedule(pod("b/q", 2))), [Placed]);
    assert_eq!(outcomes(&world.schedule(pod("without-quota/p", 50))), [Placed]);
}

#[test]
fn a_gangs_minimum_is_charged_at_once() {
    let mut world = cluster([node("n", 100), quota("a", 4, Some(4))]);
    let answers = world.schedule(gang("a/train", &[2, 2, 2]));
    assert_eq!(answers.iter().map(|it| it.reason).collect::<Vec<_>>(), [Reason::Quota; 3]);
}

#[test]
fn a_quota_counts_the_pods_that_came_before_it_and_a_larger_one_wakes_the_queue() {
    let mut world = cluster([node("n", 100)]);
    world.apply(pod("a/early", 4));
    world.add([quota("a", 4, None)]);
    world.apply(pod("a/late", 1));
    assert_eq!(world.placed(), ["early"]);
    world.add([quota("a", 5, None)]);
    assert_eq!(world.placed(), ["early", "late"]);
}

#[test]
fn an_owner_gets_its_min_back_whatever_the_priority_and_no_more() {
    // With 100 GPUs only the quota stands in the way, and with 8 the node does too.
    for size in [8, 100] {
        let mut world = cluster([node("n", size), quota("owner", 4, None), quota("borrower", 4, None)]);
        for name in ["w", "x", "y", "z"] {
            world.apply(pod(&format!("borrower/{name}"), 2).priority(1000));
        }
        let answers = world.schedule(gang("owner/train", &[2, 2]));
        assert_eq!((outcomes(&answers), answers[0].reason), (vec![Nominated; 2], Reason::Reclaim));
        assert_eq!(outcomes(&world.schedule(pod("owner/greedy", 1))), [Unschedulable]);
        assert_eq!(world.evicted(), ["y", "z"]);
        world.delete(&["borrower/y", "borrower/z"]);
        assert_eq!(world.placed(), ["train-0", "train-1", "w", "x"]);
    }
}

#[test]
fn priority_does_not_reach_into_another_namespaces_min() {
    let mut world = cluster([node("n", 8), quota("a", 8, None), quota("b", 8, None)]);
    world.apply(pod("a/low", 8));
    assert_eq!(outcomes(&world.schedule(pod("b/high", 8).priority(1000))), [Unschedulable]);
    assert_eq!(outcomes(&world.schedule(pod("a/high", 8).priority(1000))), [Nominated]);
}

#[test]
fn a_pod_preempts_its_own_namespace_to_stay_within_the_max() {
    let mut world = cluster([node("n", 100), quota("a", 4, Some(4))]);
    world.apply(pod("a/low", 4));
    assert_eq!(world.schedule(pod("a/high", 4).priority(10))[0].victims, [key("a/low")]);
}

#[test]
fn one_call_serves_owners_before_borrowers() {
    for (owned, expected) in
        [(vec![4], vec![Unschedulable, Placed]), (vec![5, 4], vec![Unschedulable, Unschedulable, Placed])]
    {
        let mut world = cluster([node("n", 8), quota("owner", 4, None), quota("borrower", 4, None)]);
        let mut pods = vec![pod("borrower/all", 8)];
        pods.extend(owned.iter().map(|gpus| pod(&format!("owner/wants-{gpus}"), *gpus)));
        let request = Schedule {
            input: Input { objects: Vec::new(), pods },
            if_unplaced: IfUnplaced::Queue,
            ..Schedule::default()
        };
        assert_eq!(outcomes(&world.schedule_with(request)), expected);
        assert!(world.cluster.pod(&key("owner/wants-4")).unwrap().state.assignment().is_some());
    }
}

#[test]
fn a_gangs_refusal_states_the_use_that_the_quota_has() {
    let mut world = cluster([node("a", 64), quota("default", 32, Some(32))]);
    world.apply(pod("running", 17).on("a"));
    let message = world.schedule(gang("train", &[8, 8])).remove(0).message;
    assert!(message.ends_with("does not admit 16 more nvidia.com/gpu: 17 of its max of 32 is in use."), "{message}");
}

#[test]
fn a_refusal_tells_what_is_in_use_from_what_is_promised_to_nominees() {
    let mut world = cluster([node("a", 8), node("b", 8), quota("default", 12, Some(12)), quota("other", 8, None)]);
    world.apply(pod("small", 2).on("a"));
    world.apply(pod("other/borrower", 6).on("a"));
    world.apply(pod("other/resident", 8).priority(9).on("b"));
    world.apply(pod("nominee", 6));
    assert_eq!(world.evicted(), ["borrower"]);
    let message = world.schedule(pod("late", 6)).remove(0).message;
    assert!(message.contains("2 of its max of 12 is in use, and will be 8 once evictions are over"), "{message}");
}
