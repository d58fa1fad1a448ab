//! Dry runs, estimates, verdicts and diagnoses.

use berth_engine::*;

use crate::harness::*;

fn verdicts(world: &mut World, job: Input, pod: &str) -> Vec<NodeVerdict> {
    let (command, explain) = (Command::Schedule(Schedule { input: job, ..Schedule::default() }), key(pod));
    let effects = world
        .ask(|cluster, context| cluster.preview(&command, &Context { explain: Some(&explain), ..context }))
        .unwrap();
    effects.answered().find(|it| it.pod == Some(key(pod))).unwrap().verdicts.as_ref().unwrap().nodes.clone()
}

#[test]
fn a_verdict_shows_the_state_in_the_middle_of_a_gang() {
    let mut world = cluster([node("a", 8), node("b", 8)]);
    let [winner, loser] = &verdicts(&mut world, gang("train", &[7, 4]), "train-1")[..] else { panic!("two nodes") };
    assert!(winner.node == "b" && matches!(winner.verdict, Verdict::Scored { .. }));
    let (reason, detail) = ("Insufficient nvidia.com/gpu".into(), "needs 4 nvidia.com/gpu, 1 free of 8".into());
    assert_eq!(loser.verdict, Verdict::Rejected { filter: "NodeResourcesFit", reason, detail });
}

#[test]
fn a_nodes_size_is_scored_in_whole_gpus() {
    let allocatable = AllocatableArgs { mode: AllocatableMode::Most, resources: vec![(GPU.into(), 1)] };
    let mut profile = Profile::new(DEFAULT_SCHEDULER_NAME, PluginArgs { allocatable, ..PluginArgs::default() });
    profile.enable(Point::Score, Plugin::named("NodeResourcesAllocatable").unwrap(), 1.try_into().unwrap()).unwrap();
    let mut world = cluster([node("a", 8)]);
    world.config = Config::new(vec![profile], QueuePolicy::default());
    let verdict = verdicts(&mut world, pod("p", 1).into_input(), "p").remove(0).verdict;
    assert!(matches!(&verdict, Verdict::Scored { scores, .. } if scores[0].raw == 8), "{verdict:?}");
}

#[test]
fn every_member_of_a_refused_gang_has_the_verdicts_that_refused_it() {
    assert_eq!(verdicts(&mut cluster([node("a", 8)]), gang("train", &[8, 8, 8]), "train-0").len(), 1);
}

#[test]
fn an_estimate_equals_the_number_that_can_be_scheduled() {
    let one_per_zone = |spec: &mut PodSpec| {
        spec.anti_affinity.required =
            vec![PodTerm { topology_key: "zone".into(), selector: Some(Selector::default()), ..PodTerm::default() }];
    };
    let in_one_zone =
        |group: &mut PodGroup| group.topology = Some(Topology { levels: vec!["zone".into()], required: true });
    type Named<'a> = &'a dyn Fn(&str) -> Input;
    let jobs: [(Named, u64); 6] = [
        (&|name| gang(name, &[3]), 5),
        (&|name| gang(name, &[2, 2]), 4),
        (&|name| gang(name, &[5, 2]), 2),
        (&|name| gang(name, &[1]).spec(one_per_zone), 2),
        (&|name| gang(name, &[3, 3, 3]).with_group(in_one_zone), 1),
        (&|name| gang(&format!("capped/{name}"), &[2]), 3),
    ];
    for (job, copies) in jobs {
        let nodes = [("a", 8, "1"), ("b", 8, "1"), ("c", 3, "2")]
            .map(|(name, gpus, zone)| labelled_node(name, gpus, [("zone", zone)]));
        let mut world = cluster(nodes.into_iter().chain([quota("capped", 7, None)]));
        let estimate = world.ask(|cluster, context| cluster.estimate(&job("copy"), &context)).unwrap();
        let scheduled =
            (0..).take_while(|index| world.schedule(job(&format!("c{index}")))[0].outcome == Outcome::Placed);
        assert_eq!((estimate.copies, scheduled.count() as u64), (copies, copies), "{}", estimate.limit);
    }
}

#[test]
fn a_diagnosis_tells_fragmented_room_from_missing_room_and_names_who_holds_it() {
    let mut world = cluster(["a", "b", "c", "d"].map(|name| node(name, 8)));
    for (name, gpus) in [("a", 5), ("b", 5), ("c", 5), ("d", 6)] {
        world.apply(pod(name, gpus).on(name));
    }
    let mut advice = |name: &str, members: &[i64]| {
        world.apply(gang(name, members));
        world.ask(|cluster, context| cluster.diagnose(&Job::Gang(key(name)), &context)).unwrap().advice
    };
    assert_eq!(
        advice("scattered", &[4, 4]),
        [
            "0 of the 2 members that it needs fit.",
            "The room is fragmented: 11 nvidia.com/gpu free, at most 3 on a node, and it needs 8 in pieces of 4.",
            "The largest holders of nvidia.com/gpu are pod/default/d (6), pod/default/a (5), pod/default/b (5), pod/default/c (5).",
        ]
    );
    assert_eq!(
        advice("short", &[2; 6])[1],
        "It is 1 nvidia.com/gpu short: it needs 12, and nodes that it can use have 11 free."
    );
}
