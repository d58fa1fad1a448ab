use berth_engine::Outcome::{Placed, Unschedulable};
use berth_engine::*;

use crate::harness::*;
use crate::sharing::*;

fn line(world: &World) -> Vec<String> {
    world.cluster.queue(&world.config).map(|entry| entry.job.key().name.to_string()).collect()
}

fn cordoned(name: &str, unschedulable: bool) -> Object {
    let Object::Node(node) = node(name, 1) else { unreachable!() };
    Object::Node(Node { unschedulable, ..node })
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
fn cordoning_a_node_records_nothing_for_pods_that_no_other_node_fits() {
    let mut world = cluster([node("a", 1), node("b", 1)]);
    world.apply(Input { objects: Vec::new(), pods: (2..12).map(|gpus| pod(&format!("p{gpus}"), gpus)).collect() });
    world.apply(gang("train", &[2, 2]));
    let recorded = world.history.len();
    for unschedulable in [true, false, true] {
        world.add([cordoned("a", unschedulable)]);
    }
    assert_eq!(world.history.len(), recorded);

    // With the last node, the cordon is what stops them.
    world.add([cordoned("b", true)]);
    assert_eq!(world.history.len(), recorded + 12);
    assert!(world.cluster.queue(&world.config).all(|entry| entry.message.contains("2 node(s) were unschedulable")));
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
fn a_large_gang_that_plainly_lacks_room_is_not_tried() {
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

#[test]
fn a_deep_backlog_keeps_its_order_at_the_cost_of_a_few_attempts_for_each_release() {
    let mut world = cluster(nodes(8));
    world.audited = false;
    world.apply(pods("running", 64, 1).priority(2000));
    world.apply(gang("blocked", &[8; 9]).priority(1500));
    world.apply(together([pods("low", 3000, 1), pods("high", 1000, 1).priority(1000)]));
    let mut attempts = 0;
    for index in 0..60 {
        world.try_execute(&Command::Delete(vec![removal(Kind::Pod, key(&format!("running-{index}")))])).unwrap();
        attempts += std::iter::from_fn(|| world.step()).count();
    }
    let mut expected: Vec<_> =
        (0..60).map(|index| format!("high-{index}")).chain((60..64).map(|index| format!("running-{index}"))).collect();
    expected.sort();
    assert_eq!(world.placed(), expected);
    assert!(world.ever_evicted().is_empty() && attempts <= 3 * 60, "{attempts} attempts");
}

#[test]
fn a_pod_that_another_pod_avoids_does_not_keep_back_one_that_differs_only_in_its_labels() {
    let mut world = cluster([labelled_node("a", 2, [("host", "a")])]);
    let noisy: Labels = [("app", "noisy".into())].into_iter().collect();
    let avoids =
        PodTerm { topology_key: "host".into(), selector: Some(Selector::matching(&noisy)), ..PodTerm::default() };
    world.apply(pod("picky", 1).spec(|spec| spec.anti_affinity.required = vec![avoids.clone()]).on("a"));
    world.apply(pod("filler", 1));
    world.apply(pod("noisy", 1).spec(|spec| spec.labels = noisy.clone()));
    world.apply(pod("quiet", 1).spec(|spec| spec.labels.insert("app", "quiet".into())));
    world.delete(&["filler"]);
    assert_eq!(world.placed(), ["picky", "quiet"]);
}

#[test]
fn a_refused_job_is_woken_only_by_what_its_filters_say_could_help() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("leaves", 1));
    world.apply(pod("lacks-claim", 1).spec(|spec| spec.volumes = vec![Volume::Claim("data".into())]));
    world.try_execute(&Command::Delete(vec![removal(Kind::Pod, key("leaves"))])).unwrap();
    assert_eq!(world.cluster.next_due(&world.config, world.now), None);
    let claim = Object::PersistentVolumeClaim(PersistentVolumeClaim { key: key("data"), ..Default::default() });
    world.try_execute(&Command::Apply(Input { objects: vec![claim], pods: Vec::new() })).unwrap();
    assert_eq!(world.cluster.next_due(&world.config, world.now), Some(Command::Retry(Job::Pod(key("lacks-claim")))));
}

#[test]
fn fair_share_does_not_start_a_job_that_a_waiting_one_would_evict() {
    let mut world = cluster(nodes(2)).policy(|policy| policy.order = QueueOrder::FairShare);
    world.apply(pods("rich/running", 2, 8).priority(100));
    world.apply(pod("poor/low", 8));
    world.apply(pod("rich/high", 8).priority(10));
    world.delete(&["rich/running-0"]);
    assert_eq!((world.placed(), world.ever_evicted()), (vec!["high", "running-1"], vec![]));
}
