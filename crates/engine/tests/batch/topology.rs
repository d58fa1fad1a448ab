use std::collections::BTreeSet;

use berth_engine::*;

use crate::harness::*;

/// Nodes of 8 GPUs. Rack names repeat between the blocks.
fn racks() -> World {
    let nodes = [("x1", 4), ("x2", 1), ("y1", 2), ("y2", 1)].into_iter().flat_map(|(rack, size)| {
        (0..size).map(move |index| {
            labelled_node(&format!("{rack}-{index}"), 8, [("block", &rack[..1]), ("rack", &rack[1..])])
        })
    });
    cluster(nodes)
}

fn within(job: Input, required: bool) -> Input {
    job.with_group(|group| group.topology = Some(Topology { levels: vec!["rack".into(), "block".into()], required }))
}

fn racks_used(answers: &[Decision]) -> Vec<&str> {
    answers.iter().filter_map(|it| Some(&it.node.as_ref()?[..2])).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn a_gang_takes_the_tightest_domain_of_the_narrowest_level() {
    for (members, expected) in [(2, vec!["y1"]), (3, vec!["x1"]), (5, vec!["x1", "x2"])] {
        assert_eq!(racks_used(&racks().schedule(within(gang("train", &vec![8; members]), true))), expected);
    }
}

#[test]
fn a_required_topology_waits_where_a_preferred_one_spreads() {
    let refusal = racks().schedule(within(gang("train", &[8; 6]), true)).remove(0);
    assert!(refusal.message.contains("5 of 6 members fit within one block"), "{}", refusal.message);
    assert_eq!(outcomes(&racks().schedule(within(gang("train", &[8; 6]), false))), [Outcome::Placed; 6]);
}

#[test]
fn late_members_and_spares_stay_with_the_others() {
    let mut world = racks();
    let mut job = within(gang("train", &[8; 5]).minimum(1), true);
    job.pods[0] = job.pods[0].clone().on("y2-0");
    let answers = world.schedule(job);
    assert_eq!((racks_used(&answers), world.placed().len()), (vec!["y1"], 3));
}

#[test]
fn nodes_without_the_label_are_in_no_domain() {
    let refusal = cluster([node("a", 8)]).schedule(within(gang("train", &[1]), true)).remove(0);
    assert!(refusal.message.ends_with("no domain of the node label block can hold the gang."), "{}", refusal.message);
}

#[test]
fn preemption_clears_one_domain_and_the_cheapest() {
    let mut world = racks();
    for report in world.cluster.nodes("").collect::<Vec<_>>() {
        let name = report.node.name;
        world.apply(pod(&name, 8).priority(if name.starts_with("y1") { 1 } else { 2 }).on(&name));
    }
    world.schedule(within(gang("train", &[8, 8]).priority(10), true));
    assert_eq!(world.evicted(), ["y1-0", "y1-1"]);
}
