//! Nodes that stop answering, or are removed, under running pods.

use std::time::Duration;

use berth_engine::*;

use crate::harness::*;
use crate::sharing::*;

fn unreachable(name: &str) -> Object {
    let Object::Node(node) = node(name, 8) else { unreachable!() };
    let taint = Taint { key: Taint::UNREACHABLE.into(), value: Name::default(), effect: TaintEffect::NoExecute };
    Object::Node(Node { taints: vec![taint], ..node })
}

fn with_gang(node_count: usize) -> World {
    let mut world = cluster(nodes(node_count));
    world.submit(gang("train", &[8, 8]));
    world.run(Command::Report(Progress { job: Job::Gang(key("train")), phase: PodPhase::Running, node: None }));
    world
}

#[test]
fn a_node_that_is_back_in_time_keeps_its_pods() {
    let mut world = with_gang(3);
    world.add([unreachable("n0")]);
    world.wait(299);
    world.add([node("n0", 8)]);
    world.wait(3600);
    assert_eq!(world.outcomes_of("train-0"), [Outcome::Placed]);
}

#[test]
fn a_timeout_that_is_raised_during_an_outage_applies_to_it() {
    let mut world = with_gang(3);
    world.add([unreachable("n0")]);
    world.wait(100);
    let mut world = world.policy(|policy| policy.node_loss_timeout = Some(Duration::from_secs(900)));
    world.wait(799);
    assert_eq!(world.outcomes_of("train-0"), [Outcome::Placed]);
    world.wait(1);
    assert_eq!(world.said("train-0", Outcome::Released), "The node n0 has been lost for 900 s.");
}

#[test]
fn the_diagnosis_of_a_gang_says_that_it_has_lost_a_member() {
    let mut world = with_gang(2);
    world.add([unreachable("n0")]);
    world.wait(300);
    let until = world.now + Duration::from_secs(300);
    let advice = world.ask(|cluster, context| cluster.diagnose(&Job::Gang(key("train")), &context)).unwrap().advice;
    let expected =
        format!("It has lost a member. If it has no replacement at {until}, the rest is evicted if it may be.");
    assert_eq!(advice.last(), Some(&expected));
}

#[test]
fn a_member_on_a_lost_node_goes_to_another_ahead_of_older_jobs() {
    let mut world = with_gang(3);
    world.submit(pod("filler", 8));
    world.submit(pod("waiting", 8));
    world.run(Command::Delete(vec![removal(Kind::Node, Key::global("n0"))]));
    world.restart();
    world.wait(300);
    assert_eq!(world.said("train-0", Outcome::Released), "The node n0 has been gone for 300 s.");
    world.delete(&["filler"]);
    assert_eq!((world.node_of("train-0"), world.node_of("train-1"), world.evicted()), (Some("n2"), Some("n1"), vec![]));
}

#[test]
fn a_gang_that_cannot_be_repaired_waits_again_whole_with_its_age() {
    let mut world = with_gang(2);
    let submitted = world.now;
    world.add([unreachable("n0")]);
    world.wait(600);
    assert!(world.said("train-1", Outcome::Evicted).ends_with("It lost the node n0."));
    world.let_victims_leave();
    let entry = world.cluster.queue(&world.config).next().unwrap();
    assert_eq!((entry.pods, entry.since), (2, submitted));
    world.add([node("n0", 8)]);
    assert_eq!(world.placed(), ["train-0", "train-1"]);
}

#[test]
fn a_pod_that_exists_in_kubernetes_is_evicted_since_it_cannot_be_bound_again() {
    let mut world = cluster(nodes(2));
    let real = pod("real", 8).pods(|pod| pod.uid = "1".into());
    world.submit(real.clone());
    world.observe(real.on("n0"));
    world.add([unreachable("n0")]);
    world.wait(3600);
    assert_eq!(world.outcomes_of("real"), [Outcome::Placed, Outcome::Evicted]);
}
