use berth_engine::Outcome::{Placed, Released, Unschedulable};
use berth_engine::*;

use crate::harness::*;

fn with_uid(pod: Pod, uid: &str) -> Pod {
    Pod { uid: uid.into(), ..pod }
}

#[test]
fn a_pod_scheduled_twice_and_then_observed_holds_its_room_once() {
    let mut world = cluster([node("a", 8)]);
    let (first, second) = (world.schedule(pod("p", 2)), world.schedule(pod("p", 7)));
    assert_eq!((&first[0].id, &first[0].node), (&second[0].id, &second[0].node));
    world.observe(with_uid(pod("p", 2), "real").on("a"));
    assert_eq!((world.free_gpus("a"), world.outcomes_of("p")), (6, vec![Placed]));
}

#[test]
fn another_uid_is_another_pod_and_a_late_removal_does_not_touch_it() {
    let mut world = cluster([node("a", 8)]);
    world.apply(with_uid(pod("p", 8), "old"));
    world.apply(with_uid(pod("p", 5), "new"));
    world.run(Command::Delete(vec![Removal { uid: "old".into(), ..removal(Kind::Pod, key("p")) }]));
    assert_eq!((world.free_gpus("a"), world.outcomes_of("p")), (3, vec![Placed, Released, Placed]));
}

#[test]
fn pods_that_others_placed_are_facts_even_on_an_unknown_or_deleted_node() {
    let mut world = cluster([]);
    world.apply(pod("p", 9).on("a"));
    world.add([node("a", 8)]);
    world.run(Command::Delete(vec![removal(Kind::Node, Key::global("a"))]));
    world.add([node("a", 10)]);
    assert_eq!(world.free_gpus("a"), 1);
}

#[test]
fn huge_pods_never_wrap_a_nodes_total() {
    let mut world = cluster([node("a", 8)]);
    for name in ["p", "q", "r"] {
        world.apply(pod(name, i64::MAX).on("a"));
        assert_eq!(outcomes(&world.schedule(pod("small", 1))), [Unschedulable]);
    }
    world.delete(&["p", "q", "r"]);
    assert_eq!(world.free_gpus("a"), 8);
}

#[test]
fn a_refused_pod_is_recorded_and_forgotten() {
    let mut world = cluster([node("a", 1)]);
    let effects = world.run(Command::Schedule(Schedule { input: pod("p", 2).into_input(), ..Schedule::default() }));
    assert_eq!((outcomes(&effects.decisions), effects.changes.len()), (vec![Unschedulable], 0));
}

#[test]
fn a_bad_object_stores_nothing_from_its_command() {
    let mut world = cluster([quota("team", 1, None)]);
    let second = Object::ElasticQuota(ElasticQuota { key: key("team/second"), ..ElasticQuota::default() });
    let error = world
        .try_execute(&Command::Apply(Input { objects: vec![node("a", 8), second], pods: Vec::new() }))
        .unwrap_err();
    assert!(error.to_string().starts_with("ElasticQuota team/second: metadata.namespace:"), "{error}");
    assert_eq!(world.cluster.node("a"), None);
}

#[test]
fn a_priority_class_reaches_the_pods_that_came_before_it() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("p", 1).spec(|spec| spec.priority_class = Some("high".into())));
    assert_eq!(world.history[0].reason, Reason::MissingReference);
    world.add([Object::PriorityClass(PriorityClass { name: "high".into(), value: 9, ..PriorityClass::default() })]);
    assert_eq!((world.placed(), world.cluster.pod(&key("p")).unwrap().priority), (vec!["p"], 9));
}

#[test]
fn a_snapshot_removes_what_it_lacks_but_not_what_it_cannot_know_of() {
    let mut world = cluster([node("a", 8), node("b", 8)]);
    world.apply(pod("running", 1).on("a"));
    world.apply(with_uid(pod("deleted", 1), "1"));
    world.schedule(with_uid(pod("promised", 1), "2"));
    world.schedule(gang("train", &[1]));
    world.run(Command::Sync(Input { objects: vec![node("a", 8)], pods: Vec::new() }));
    assert_eq!(world.placed(), ["promised", "train-0"]);
    assert!(world.cluster.group(&key("train")).is_some() && world.cluster.node("b").is_none());
}

#[test]
fn an_offer_that_does_not_wholly_fit_is_withdrawn() {
    let mut world = cluster([node("a", 8)]);
    let mut input = gang("train", &[4]);
    input.pods.push(pod("large", 9));
    for (if_unplaced, recorded) in [(IfUnplaced::Withdraw, 0), (IfUnplaced::Decline, 2)] {
        let effects =
            world.run(Command::Schedule(Schedule { input: input.clone(), if_unplaced, ..Schedule::default() }));
        assert_eq!(effects.answered().map(|it| it.reason).collect::<Vec<_>>(), [Reason::Withdrawn, Reason::NoFit]);
        assert_eq!((effects.decisions.len(), effects.changes.len()), (recorded, 0));
    }
}

#[test]
fn a_volume_is_promised_to_one_claim_only() {
    let class = StorageClass { name: "local".into(), wait_for_first_consumer: true, ..StorageClass::default() };
    let volume = PersistentVolume { name: "disk".into(), class: "local".into(), ..PersistentVolume::default() };
    let claim = |name| PersistentVolumeClaim { key: key(name), class: Some("local".into()), ..Default::default() };
    let mut world = cluster([node("a", 8), Object::StorageClass(class), Object::PersistentVolume(volume)]);
    world.add(["x", "y"].map(claim).map(Object::PersistentVolumeClaim));
    let using = |name, claim: &str| pod(name, 0).spec(|spec| spec.volumes = vec![Volume::Claim(claim.into())]);
    assert_eq!(
        world.schedule(using("p", "x"))[0].allocations,
        [Allocation::Volume(VolumeBinding { claim: "x".into(), volume: Some("disk".into()) })]
    );
    assert_eq!(outcomes(&world.schedule(using("q", "y"))), [Unschedulable]);
    assert_eq!(outcomes(&world.schedule(using("r", "x"))), [Placed]);
}

#[test]
fn a_report_that_states_no_requests_frees_nothing() {
    for containers in [Vec::new(), vec![Container::default()]] {
        let mut world = cluster([node("a", 8)]);
        let job = gang("train", &[4, 4]);
        world.schedule(job.clone());
        world
            .observe(job.on("a").spec(|spec| *spec = PodSpec { containers: containers.clone(), ..PodSpec::default() }));
        assert_eq!((world.free_gpus("a"), world.cluster.group(&key("train")).unwrap().status.running), (0, 2));
    }
}

#[test]
fn a_pod_waits_for_a_node_that_declares_the_features_that_it_needs() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("work", 1).spec(|spec| spec.node_features = vec!["Lasers".into()]));
    assert!(world.history[0].message.contains("1 node(s) didn't match Pod's required features"));
    let Object::Node(plain) = node("a", 8) else { panic!("not a node") };
    world.add([Object::Node(Node { features: vec!["Lasers".into()], ..plain })]);
    assert_eq!(world.placed(), ["work"]);
}
