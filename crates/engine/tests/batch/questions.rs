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

#[test]
fn only_room_that_a_pod_could_get_counts_as_free() {
    let changed = |name, change: fn(&mut Node)| {
        let Object::Node(mut node) = node(name, 8) else { panic!("not a node") };
        change(&mut node);
        Object::Node(node)
    };
    let lose = |node: &mut Node| {
        node.taints = vec![Taint { key: Taint::UNREACHABLE.into(), value: "".into(), effect: TaintEffect::NoSchedule }]
    };
    let closed = [changed("cordoned", |node| node.unschedulable = true), changed("lost", lose)];
    let mut world = cluster([node("empty", 8), node("overfilled", 8)].into_iter().chain(closed));
    world.apply(pod("huge", 16).on("overfilled"));
    let summary = world.cluster.summary();
    assert_eq!((whole_gpus(summary.free.amount(GPU)), summary.free_gpu_nodes), (8, 1));
}

#[test]
fn the_largest_running_jobs_come_first_and_a_gang_ends_with_its_last_member() {
    let mut world = cluster([node("a", 16)]);
    world.apply(pod("small", 1));
    world.apply(pod("open-ended", 4));
    let mut train = gang("train", &[3, 3]).runs_for(60);
    train.pods[1] = train.pods[1].clone().runs_for(90);
    world.apply(train);
    let (jobs, count) = world.cluster.running_jobs(GPU, None, 2);
    let seconds = |job: &RunningJob| job.end.map(|end| end.since(job.start).as_secs());
    let found: Vec<_> =
        jobs.iter().map(|job| (job.job.key().name.as_str(), whole_gpus(job.amount), seconds(job))).collect();
    assert_eq!((found, count), (vec![("train", 6, Some(90)), ("open-ended", 4, None)], 3));
}
