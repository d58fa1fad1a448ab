//! Advance reservations.

use std::time::Duration;

use berth_engine::*;

use crate::harness::*;
use crate::sharing::*;

const HOUR: u32 = 3600;

/// For one hour, from an hour after now.
fn reservation(world: &World, name: &str, queues: &[&str], extent: Extent) -> Object {
    let spec = ReservationSpec {
        start: Some(world.now + Duration::from_secs(HOUR.into())),
        end: ReservationEnd::After(HOUR),
        queues: queues.iter().map(|queue| Name::from(*queue)).collect(),
        node_selector: Labels::new(),
        extent,
        drain_seconds: 30,
    };
    Object::Reservation(AdvanceReservation { name: name.into(), spec, booking: None })
}

fn maintenance(world: &World, node: &str) -> Object {
    reservation(world, "repair", &[], Extent::Nodes(vec![node.into()]))
}

fn refusal(world: &mut World, object: Object) -> String {
    world.try_execute(&Command::Apply(Input { objects: vec![object], pods: Vec::new() })).unwrap_err().to_string()
}

fn booked_nodes(world: &World) -> Vec<Name> {
    world.cluster.reservations("", world.now).flat_map(|report| report.nodes).collect()
}

fn steady(pod: Pod) -> Pod {
    pod.spec(|spec| spec.preemptible = Some(false))
}

#[test]
fn before_maintenance_a_node_takes_what_ends_in_time_or_can_be_evicted() {
    let mut world = cluster(nodes(1));
    world.add([maintenance(&world, "n0")]);
    world.submit(steady(pod("short", 2)).runs_for(1800));
    world.submit(steady(pod("long", 2)).runs_for(7200));
    world.submit(pod("open-ended", 2));
    assert_eq!(world.placed(), ["open-ended", "short"]);

    world.wait(1800);
    world.delete(&["short"]);
    world.wait(1769);
    assert_eq!(world.evicted(), NOBODY);
    world.wait(1);
    assert_eq!(world.evicted(), ["open-ended"]);
    world.let_victims_leave();

    world.wait(HOUR.into());
    assert_eq!(world.placed(), NOBODY);
    world.wait(30);
    assert_eq!((world.placed(), booked_nodes(&world)), (vec!["long"], vec![]));
}

#[test]
fn a_pod_that_outruns_its_declared_end_is_evicted_at_the_start() {
    let mut world = cluster(nodes(1));
    world.add([maintenance(&world, "n0")]);
    world.submit(steady(pod("late", 8)).runs_for(3590));
    world.wait(3599);
    assert_eq!(world.evicted(), NOBODY);
    world.wait(1);
    assert!(world.said("late", Outcome::Evicted).ends_with("The pod has run past its declared end."));
}

#[test]
fn a_reserved_gang_starts_on_time_in_a_full_cluster() {
    let mut world = shared(nodes(3), [team("vision", 0), team("speech", 24)]);
    world.submit(pods("speech/steady", 3, 8));
    world.add([reservation(&world, "paper", &["vision"], Extent::NodeCount(2))]);
    world.submit(gang("vision/train", &[8, 8]));
    world.submit(pod("speech/next", 8));
    world.wait(3570);
    assert_eq!(world.evicted().len(), 2);
    world.let_victims_leave();
    world.wait(30);
    assert_eq!(world.placed(), ["steady-2", "train-0", "train-1"]);
}

#[test]
fn a_reserved_amount_leaves_the_rest_of_its_node_to_others() {
    let mut world = shared(nodes(1), [team("vision", 0), team("speech", 8)]);
    world.add([reservation(&world, "demo", &["vision"], Extent::Amount(gpus(3)))]);
    world.wait(HOUR.into());
    world.submit(pods("speech/job", 8, 1));
    assert_eq!(world.placed().len(), 5);
    assert_eq!(outcomes(&world.submit(pod("vision/demo", 3))), [Outcome::Placed]);
}

#[test]
fn a_gang_that_loses_a_needed_member_to_a_reservation_is_evicted_whole() {
    let mut world = cluster(nodes(2));
    world.submit(gang("train", &[8, 8]));
    world.add([maintenance(&world, "n0")]);
    world.wait(HOUR.into());
    assert_eq!(world.evicted(), ["train-0", "train-1"]);
}

#[test]
fn one_that_cannot_be_honoured_is_refused_with_its_conflict() {
    let mut world = shared(nodes(2), [team("vision", 8)]);
    world.apply(steady(pod("vision/serving", 8)).on("n1"));
    world.add([maintenance(&world, "n0")]);
    let cases = [
        (&[][..], Extent::Nodes(vec!["n0".into()]), "spec.nodes: Reservation repair has n0 from"),
        (&[], Extent::Nodes(vec!["n1".into()]), "spec.nodes: Pod vision/serving on n1 may not be evicted"),
        (&[], Extent::Nodes(vec!["n9".into()]), "spec.nodes: Node n9 does not exist"),
        (
            &["vision"],
            Extent::NodeCount(2),
            "spec.nodeCount: only 1 of the 2 node(s) can be set aside: Reservation repair",
        ),
        (&["vision"], Extent::Amount(gpus(9)), "spec.resources: only 8 of the 9 nvidia.com/gpu"),
        (
            &["vision"],
            Extent::Amount([("example.com/fpga", 1)].into_iter().collect()),
            "spec.resources: only 0 of the 1 example.com/fpga can be set aside: the cluster has no more",
        ),
        (&["speech"], Extent::NodeCount(1), "spec.queues: Queue speech does not exist"),
    ];
    for (queues, extent, expected) in cases {
        let second = reservation(&world, "second", queues, extent);
        let refusal = refusal(&mut world, second);
        assert!(refusal.starts_with("Reservation second: ") && refusal.contains(expected), "{refusal}");
    }
    let stale = reservation(&world, "second", &[], Extent::Matching);
    world.wait(u64::from(HOUR) + 61);
    assert!(refusal(&mut world, stale).contains("spec.start: 1970-01-01T01:16:40Z is in the past"));
}

#[test]
fn a_lost_node_is_replaced_by_one_as_large() {
    let mut world = shared(vec![node("a", 8), node("b", 4), node("c", 8)], [team("vision", 0)]);
    world.add([reservation(&world, "paper", &["vision"], Extent::NodeCount(1))]);
    assert_eq!(booked_nodes(&world), ["a"]);
    world.run(Command::Delete(vec![removal(Kind::Node, Key::global("a"))]));
    assert_eq!(booked_nodes(&world), ["c"]);
    world.run(Command::Delete(vec![removal(Kind::Node, Key::global("c"))]));
    let problem = world.cluster.reservations("", world.now).next().unwrap().problem;
    assert_eq!(problem.as_deref(), Some("it has only 0 of the 1 node(s), and no other will do"));
    world.add([node("d", 8)]);
    assert_eq!(booked_nodes(&world), ["d"]);
}
