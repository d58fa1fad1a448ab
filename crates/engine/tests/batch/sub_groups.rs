//! Parts of a gang with a minimum or a topology of their own.

use berth_engine::*;

use crate::harness::*;

/// Nodes of 8 GPUs, in racks of these sizes. A rack's first letter is its block.
fn racks(sizes: &[(&str, usize)]) -> World {
    cluster(sizes.iter().flat_map(|&(rack, size)| {
        (0..size)
            .map(move |index| labelled_node(&format!("{rack}-{index}"), 8, [("block", &rack[..1]), ("rack", rack)]))
    }))
}

fn one(level: &str) -> Option<Topology> {
    Some(Topology { levels: vec![level.into()], required: true })
}

fn index_of(pod: &Pod) -> u32 {
    pod.key.name.rsplit('-').next().unwrap().parse().unwrap()
}

/// The gang `train`, whose members take a node each and are cut into replicas that need a rack each.
fn replicas(count: usize, size: u32) -> Input {
    gang("train", &vec![8; count * size as usize]).pods(|pod| {
        let replica =
            SubGroup { name: format!("r{}", index_of(pod) / size).into(), minimum: size, topology: one("rack") };
        *pod = pod.clone().spec(|spec| spec.sub_groups = vec![replica.clone()]);
    })
}

/// The same, told by labels and a policy.
fn replicas_by_policy(count: usize, size: u32, min_count: u32) -> Input {
    let labelled = gang("train", &vec![8; count * size as usize]).pods(|pod| {
        let replica = Name::from((index_of(pod) / size).to_string());
        *pod = pod.clone().spec(|spec| spec.labels.insert("replica", replica.clone()));
    });
    let each = SubGroup { name: "replica".into(), minimum: size, topology: one("rack") };
    let policy = SubGroupPolicy { label_keys: vec!["replica".into()], each, min_count, ..SubGroupPolicy::default() };
    labelled.with_group(|group| group.sub_group_policies = vec![policy.clone()])
}

/// By member, with `-` for one that has no node.
fn racks_of(world: &World, members: usize) -> Vec<&str> {
    (0..members).map(|index| world.node_of(&format!("train-{index}")).map_or("-", |node| &node[..2])).collect()
}

fn sorted(mut racks: Vec<&str>) -> Vec<&str> {
    racks.sort_unstable();
    racks
}

#[test]
fn each_replica_is_in_one_rack_and_all_are_in_one_block() {
    for job in [replicas(2, 2), replicas_by_policy(2, 2, 2)] {
        // Block x has nodes enough, but not in pairs.
        let mut world = racks(&[("x1", 3), ("x2", 1), ("y1", 2), ("y2", 3)]);
        world.schedule(job.with_group(|group| group.topology = one("block")));
        let racks = racks_of(&world, 4);
        assert_eq!((racks[0], racks[2]), (racks[1], racks[3]));
        assert_eq!(sorted(racks), ["y1", "y1", "y2", "y2"]);
    }
}

#[test]
fn a_gang_waits_whole_until_its_last_replica_has_a_rack() {
    for job in [replicas(2, 2), replicas_by_policy(2, 2, 2)] {
        let mut world = racks(&[("x1", 3), ("x2", 1)]);
        world.apply(job);
        assert_eq!(world.placed(), [""; 0]);
        world.add([labelled_node("x2-1", 8, [("block", "x"), ("rack", "x2")])]);
        assert_eq!(sorted(racks_of(&world, 4)), ["x1", "x1", "x2", "x2"]);
    }
}

#[test]
fn a_spare_replica_starts_whole_or_not_at_all() {
    for job in [replicas(3, 2), replicas_by_policy(3, 2, 1)] {
        let mut world = racks(&[("x1", 2), ("x2", 3), ("x3", 1)]);
        world.apply(job.minimum(2));
        assert_eq!(sorted(racks_of(&world, 6)), ["-", "-", "x1", "x1", "x2", "x2"]);
        world.add([labelled_node("x3-1", 8, [("block", "x"), ("rack", "x3")])]);
        assert_eq!(racks_of(&world, 6)[4..], ["x3", "x3"]);
    }
}

#[test]
fn a_policy_waits_for_as_many_whole_sub_groups_as_it_needs() {
    let mut job = replicas_by_policy(2, 2, 2).minimum(1);
    job.pods.pop();
    let refusal = racks(&[("x1", 8)]).schedule(job).remove(0);
    assert_eq!(refusal.reason, Reason::GroupIncomplete);
    assert!(refusal.message.contains("has 1 of the 2 whole sub-groups"), "{}", refusal.message);
}

#[test]
fn a_replacement_joins_its_replica_and_no_other_rack() {
    let mut world = racks(&[("x1", 2), ("x2", 2)]);
    world.apply(replicas(2, 2));
    let (before, node) = (racks_of(&world, 4).join(" "), world.node_of("train-3").unwrap().to_owned());
    world.add([labelled_node("x3-0", 64, [("block", "x"), ("rack", "x3")])]);
    world.delete(&["train-3"]);
    world.apply(pod("squatter", 8).on(&node));
    world.apply(replicas(2, 2).pods.remove(3));
    assert_eq!(world.node_of("train-3"), None);
    world.delete(&["squatter"]);
    assert_eq!(racks_of(&world, 4).join(" "), before);
}

#[test]
fn preemption_clears_a_rack_for_each_replica() {
    let mut world = racks(&[("x1", 2), ("x2", 2), ("x3", 2)]);
    // The cheapest four victims would leave three racks, two of them with one node free.
    for (node, priority) in [("x1-0", 1), ("x1-1", 1), ("x2-0", 1), ("x2-1", 99), ("x3-0", 1), ("x3-1", 5)] {
        world.apply(pod(node, 8).priority(priority).on(node));
    }
    world.apply(replicas(2, 2).priority(10));
    assert_eq!(world.evicted(), ["x1-0", "x1-1", "x3-0", "x3-1"]);
    world.delete(&["x1-0", "x1-1", "x3-0", "x3-1"]);
    let racks = racks_of(&world, 4);
    assert_eq!((racks[0], racks[2]), (racks[1], racks[3]));
    assert_eq!(sorted(racks), ["x1", "x1", "x3", "x3"]);
}

#[test]
fn nobody_is_evicted_for_replicas_that_no_racks_could_hold() {
    let mut world = racks(&[("x1", 3), ("x2", 1)]);
    ["x1-0", "x1-1", "x1-2", "x2-0"].into_iter().for_each(|node| drop(world.apply(pod(node, 8).on(node))));
    world.apply(replicas(2, 2).priority(10));
    assert_eq!(world.evicted(), [""; 0]);
}

#[test]
fn an_estimate_counts_only_copies_whose_replicas_have_racks() {
    let mut world = racks(&[("x1", 3), ("x2", 3), ("x3", 1), ("x4", 1)]);
    assert_eq!(world.ask(|cluster, context| cluster.estimate(&replicas(2, 2), &context)).unwrap().copies, 1);
}
