use berth_engine::Outcome::{Placed, Unschedulable};
use berth_engine::*;

use crate::harness::*;

fn line(world: &World) -> Vec<String> {
    world.cluster.queue(&world.config).map(|entry| entry.job.key().name.to_string()).collect()
}

#[test]
fn jobs_wait_by_priority_then_age_across_a_restart() {
    let mut world = cluster([]);
    for (name, priority) in [("old", 0), ("also-old", 0), ("urgent", 5)] {
        world.apply(pod(name, 4).priority(priority));
    }
    world.restart();
    assert_eq!(line(&world), ["urgent", "old", "also-old"]);
    world.add([node("a", 8)]);
    assert_eq!(world.placed(), ["old", "urgent"]);
}

#[test]
fn a_retry_with_the_same_outcome_is_not_recorded() {
    let mut world = cluster([node("a", 1)]);
    world.apply(pod("p", 2));
    world.add([node("b", 1)]);
    world.wait(600);
    world.restart();
    world.add([node("c", 2)]);
    assert_eq!(world.outcomes_of("p"), [Unschedulable, Placed]);
}

#[test]
fn a_changed_pod_and_an_awaited_neighbour_both_wake_it() {
    let mut world = cluster([labelled_node("a", 8, [("zone", "1")])]);
    world.apply(pod("gated", 1).spec(|spec| spec.gates = vec!["review".into()]));
    let labels: Labels = [("app", "db".into())].into_iter().collect();
    let near_db =
        PodTerm { topology_key: "zone".into(), selector: Some(Selector::matching(&labels)), ..PodTerm::default() };
    world.apply(pod("follower", 1).spec(|spec| spec.affinity.required = vec![near_db.clone()]));
    assert_eq!(line(&world), ["gated", "follower"]);
    world.apply(pod("gated", 1).spec(|spec| spec.labels = labels.clone()));
    assert_eq!(world.placed(), ["follower", "gated"]);
}

#[test]
fn a_large_gang_that_cannot_fit_backs_off() {
    let mut world = cluster([node("a", 8)]);
    world.audited = false;
    world.apply(pod("head", 9));
    world.apply(gang("huge", &[1; 2000]));
    let mut retries = 0;
    for round in 0..20 {
        world.try_execute(&Command::Apply(Input { objects: vec![node("a", round % 2)], pods: Vec::new() })).unwrap();
        while let Some(command) = world.cluster.next_due(&world.config, world.now) {
            retries += usize::from(command == Command::Retry(Job::Gang(key("huge"))));
            world.try_execute(&command).unwrap();
        }
    }
    assert_eq!(retries, 0);
    world.delete(&["head"]);
    world.add((0..40).map(|index| node(&format!("n{index}"), 64)));
    world.wait(10);
    assert_eq!(world.placed().len(), 2000);
}

#[test]
fn fair_share_serves_the_namespace_that_holds_least() {
    let mut world = cluster([]).policy(|policy| policy.order = QueueOrder::FairShare);
    for name in ["a/a1", "a/a2", "a/a3", "a/a4", "b/b1", "b/b2", "b/b3"] {
        world.apply(pod(name, 2));
    }
    world.add([node("n", 8)]);
    assert_eq!(world.placed(), ["a1", "a2", "b1", "b2"]);
}

#[test]
fn a_reservation_with_a_time_limit_lapses_unless_it_is_seen() {
    let mut world = cluster([node("a", 8)]);
    let input = Input { objects: Vec::new(), pods: vec![pod("seen", 1), pod("unseen", 1)] };
    world.schedule_with(Schedule { input, reservation_seconds: Some(10), ..Schedule::default() });
    world.observe(pod("seen", 1).on("a"));
    world.wait(10);
    assert_eq!((world.placed(), line(&world)), (vec!["seen"], vec!["unseen".to_owned()]));
}
