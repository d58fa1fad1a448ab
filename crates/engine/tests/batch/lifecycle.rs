//! What happens to a job after it is first placed.

use berth_engine::Outcome::{Evicted, Placed, Unschedulable};
use berth_engine::*;

use crate::harness::*;
use crate::sharing::*;

fn member(name: &str, group: &str, gpus: i64) -> Pod {
    pod(name, gpus).spec(|spec| spec.group = Some(group.into()))
}

fn a_running_gang_and_a_latecomer() -> World {
    let mut world = cluster(nodes(2)).holding_at_once();
    world.apply(running(gang("train", &[8, 8]), &["n0", "n1"]));
    world.wait(10);
    world.submit(pod("latecomer", 8));
    world.wait(10);
    world
}

#[test]
fn a_replacement_that_comes_with_the_loss_goes_before_a_pod_younger_than_its_gang() {
    let mut world = a_running_gang_and_a_latecomer();
    let failed = member("train-1", "train", 8).on("n1").pods(|pod| pod.phase = PodPhase::Failed);
    world.apply(Input { objects: Vec::new(), pods: vec![failed, member("train-2", "train", 8)] });
    assert_eq!(world.placed(), ["train-0", "train-2"]);
}

#[test]
fn a_running_gang_keeps_a_lost_members_room_for_its_replacement() {
    let mut world = a_running_gang_and_a_latecomer();
    world.delete(&["train-1"]);
    world.wait(299);
    world.restart();
    assert_eq!(outcomes(&world.submit(member("train-2", "train", 8))), [Placed]);
    world.wait(1000);
    assert_eq!(world.ever_evicted(), NOBODY);
}

#[test]
fn a_gang_that_stays_below_its_minimum_is_evicted_whole_and_waits_again_with_its_age() {
    let mut world = a_running_gang_and_a_latecomer();
    world.run(Command::Delete(vec![removal(Kind::Node, Key::global("n1")), removal(Kind::Pod, key("train-1"))]));
    world.submit(member("train-2", "train", 8));
    world.wait(300);
    assert_eq!(
        world.said("train-0", Evicted),
        "PodGroup default/train has had only 1 of the 2 members that it needs for 300 s, and must start again whole."
    );
    world.apply(member("train-3", "train", 8));
    assert_eq!(world.cluster.queue(&world.config).next().unwrap().job, Job::Gang(key("train")));
}

#[test]
fn a_gang_that_is_finishing_or_being_released_keeps_no_room_and_is_not_evicted() {
    let release = Command::Release { pods: vec![removal(Kind::Pod, key("train-1"))], groups: Vec::new() };
    let succeed =
        Command::Apply(member("train-1", "train", 8).on("n1").pods(|pod| pod.phase = PodPhase::Succeeded).into_input());
    for command in [release, succeed] {
        let mut world = a_running_gang_and_a_latecomer();
        world.run(command);
        world.delete(&["train-1"]);
        world.wait(1000);
        assert_eq!((world.placed(), world.evicted()), (vec!["latecomer", "train-0"], vec![]));
    }
}

#[test]
fn requeueing_a_bound_pod_is_an_error() {
    let mut world = cluster(nodes(1));
    world.schedule(pod("work", 8));
    world.observe(pod("work", 8).on("n0"));
    let error = world
        .try_execute(&Command::Requeue { pods: vec![removal(Kind::Pod, key("work"))], cause: String::new() })
        .unwrap_err();
    assert!(error.to_string().starts_with("Pod default/work: spec.nodeName: the pod is bound to n0"), "{error}");
}

#[test]
fn a_report_that_leaves_out_the_priority_the_queue_or_a_marker_does_not_reset_it() {
    let terms: [fn(&mut PodSpec); 3] = [
        |spec| (spec.priority, spec.queue) = (Some(1000), None),
        |spec| spec.queue = Some(QueueRef::Berth("open".into())),
        |spec| spec.preemptible = Some(false),
    ];
    for term in terms {
        let mut world = shared(nodes(1), [Queue { namespaces: Vec::new(), ..team("open", 8) }]);
        world.schedule(pod("precious", 8).spec(term));
        world.observe(pod("precious", 8).on("n0"));
        world.submit(pod("middling", 8).priority(100));
        assert_eq!((world.placed(), world.evicted()), (vec!["precious"], vec![]));
    }
}

#[test]
fn a_group_that_is_run_again_after_failing_is_running() {
    let (mut world, train) = (cluster(nodes(1)), gang("train", &[4, 4]));
    world.schedule(train.clone());
    world.observe(train.clone().on("n0").pods(|pod| pod.phase = PodPhase::Failed));
    world.run(Command::Release { pods: Vec::new(), groups: vec![key("train")] });
    world.schedule(train.clone());
    world.observe(train.on("n0"));
    assert_eq!(world.cluster.group(&key("train")).unwrap().status.phase, GroupPhase::Running);
}

#[test]
fn a_second_run_under_the_same_group_is_placed_whole_or_not_at_all_however_its_pods_come() {
    for at_once in [true, false] {
        let (mut world, first) = (cluster(nodes(1)), gang("nightly", &[4, 4]));
        world.schedule(first.clone());
        world.observe(first.on("n0").pods(|pod| pod.phase = PodPhase::Succeeded));
        world.apply(pod("other", 4).on("n0"));
        let again = [member("again-0", "nightly", 4), member("again-1", "nightly", 4)];
        for pods in again.chunks(if at_once { 2 } else { 1 }) {
            assert_eq!(world.submit(Input { objects: Vec::new(), pods: pods.to_vec() })[0].outcome, Unschedulable);
        }
        world.delete(&["other"]);
        assert_eq!(world.placed(), ["again-0", "again-1"]);
    }
}

#[test]
fn a_controllers_last_wave_of_pods_is_the_same_run() {
    let owned = |spec: &mut PodSpec| {
        spec.owners = vec![Owner { kind: "Job".into(), name: "sweep".into(), controller: true, ..Owner::default() }]
    };
    let (mut world, first) = (cluster(nodes(1)), gang("sweep", &[4, 4]).spec(owned));
    world.schedule(first.clone());
    world.observe(first.on("n0").pods(|pod| pod.phase = PodPhase::Succeeded));
    assert_eq!(outcomes(&world.schedule(member("sweep-2", "sweep", 4).spec(owned))), [Placed]);
}

#[test]
fn a_gang_that_shares_an_unbound_claim_goes_where_all_of_it_fits() {
    let class = StorageClass {
        name: "late".into(),
        provisioner: "disk.example.com".into(),
        wait_for_first_consumer: true,
        ..Default::default()
    };
    let claim = PersistentVolumeClaim { key: key("scratch"), class: Some("late".into()), ..Default::default() };
    let mut world = cluster([
        node("narrow", 4),
        node("wide", 8),
        Object::StorageClass(class),
        Object::PersistentVolumeClaim(claim),
    ]);
    world.apply(pod("filler", 0).on("wide"));
    world.schedule(gang("train", &[4, 4]).spec(|spec| spec.volumes = vec![Volume::Claim("scratch".into())]));
    assert_eq!([world.node_of("train-0"), world.node_of("train-1")], [Some("wide"); 2]);
}
