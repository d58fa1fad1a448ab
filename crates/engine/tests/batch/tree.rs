//! The queue tree: shares, limits, membership and bad input.

use berth_engine::Outcome::{Placed, Unschedulable};
use berth_engine::*;

use crate::harness::*;
use crate::sharing::*;

fn large_node(gpus: i64) -> Object {
    let allocatable = [(CPU, 1_000_000), (MEMORY, 1 << 50), (PODS, 1000), (GPU, gpus * ONE_GPU)].into_iter().collect();
    Object::Node(Node { name: "large".into(), allocatable, ..Node::default() })
}

fn refusal(world: &mut World, objects: Vec<Queue>) -> String {
    let input = Input { objects: objects.into_iter().map(Object::Queue).collect(), pods: Vec::new() };
    world.try_execute(&Command::Apply(input)).unwrap_err().to_string()
}

#[test]
fn what_is_left_above_deserved_is_divided_by_weight_in_one_call_and_in_the_backlog() {
    for waits_first in [false, true] {
        let mut world = shared(Vec::new(), [team("a", 10).weight(3), team("b", 30)]);
        world.audited = false;
        world.add((!waits_first).then(|| large_node(100)));
        world.submit(together([pods("b/b", 100, 1).priority(5), pods("a/a", 100, 1)]));
        world.add([large_node(100)]);
        let shares: Vec<_> = world.cluster.queues().iter().map(|it| whole_gpus(it.resources[0].share)).collect();
        assert_eq!((world.gpus_used(), shares), (vec![55, 45], vec![55, 45]));
    }
}

#[test]
fn shares_are_whole_gpus_unless_a_queue_has_a_fraction() {
    let shares = |deserved: i64| {
        let mut first = team("a", 0);
        first.quotas[0].deserved = deserved;
        let mut world = shared(nodes(1), [first, team("b", 0), team("c", 0)]);
        world.submit(together([pods("a/a", 8, 1), pods("b/b", 8, 1), pods("c/c", 8, 1)]));
        let mut shares: Vec<_> = world.cluster.queues().iter().map(|it| it.resources[0].share).collect();
        shares.sort_unstable();
        shares
    };
    assert_eq!((shares(0), shares(500)), (vec![2000, 3000, 3000], vec![2500, 2500, 3000]));
}

#[test]
fn weights_apply_level_by_level_and_to_a_gangs_spares() {
    let mut world = shared(
        vec![large_node(96)],
        [team("a", 0), team("b", 0), team("b1", 0).under("b").weight(2), team("b2", 0).under("b")],
    );
    world.audited = false;
    world.submit(together([gang("a/a", &[1; 96]).minimum(1), pods("b1/b", 96, 1), pods("b2/c", 96, 1)]));
    let used = world.gpus_used();
    assert!((48..=52).contains(&used[0]) && used[0] + used[1] == 96 && (used[2] - 2 * used[3]).abs() <= 2, "{used:?}");
}

#[test]
fn past_use_lowers_a_queues_weight_and_fades_with_its_half_life() {
    let hour = std::time::Duration::from_secs(3600);
    let mut world = shared(nodes(1), [team("a", 0), team("b", 0)]).policy(|policy| policy.usage_half_life = Some(hour));
    let weights = |world: &World| world.cluster.queues().iter().map(|it| it.weight_millis / 100).collect::<Vec<_>>();
    world.apply(pod("a/first", 8));
    world.wait(36_000);
    assert_eq!(weights(&world), [0, 20]);
    world.apply(pod("a/second", 8));
    world.apply(pod("b/later", 8));
    world.delete(&["a/first"]);
    assert_eq!(world.placed(), ["later"]);
    world.wait(3700);
    assert_eq!(weights(&world), [10, 10]);
}

#[test]
fn every_limit_on_the_path_holds() {
    let mut world =
        shared(nodes(4), [team("top", 0).limit(10), team("a", 0).under("top").limit(6), team("b", 0).under("top")]);
    assert_eq!(
        world.schedule(pods("a/p", 2, 4))[1].message,
        "Queue a does not admit 4 more nvidia.com/gpu: 4 of its limit of 6 is in use."
    );
    assert_eq!(
        world.schedule(pods("b/p", 2, 4))[1].message,
        "Queue b does not admit 4 more nvidia.com/gpu: 8 of the limit of 10 of Queue top above it is in use."
    );
}

#[test]
fn what_is_reserved_is_never_lent_not_even_to_work_in_no_queue() {
    let mut world = shared(nodes(2), [team("a", 8).reserved(6), team("b", 0)]);
    assert_eq!(
        world.schedule(pods("b/p", 2, 8))[1].message,
        "Queue b does not admit 8 more nvidia.com/gpu: 8 of the cluster's 16 is in use, and 6 is reserved for other queues."
    );
    assert_eq!(outcomes(&world.schedule(pods("stray", 2, 2))), [Placed, Unschedulable]);
    assert_eq!(outcomes(&world.schedule(pod("a/p", 6))), [Placed]);
}

#[test]
fn a_quota_on_one_kind_of_node_limits_and_reclaims_only_there() {
    let of_model = |model: &str, deserved: i64, limit: Option<i64>| Quota {
        resource: GPU.into(),
        node_labels: [("model", model.into())].into_iter().collect(),
        deserved: deserved * ONE_GPU,
        limit: limit.map(|gpus| gpus * ONE_GPU),
        ..Quota::default()
    };
    let nodes = [("fast-0", "fast"), ("fast-1", "fast"), ("slow-0", "slow")]
        .map(|(name, model)| labelled_node(name, 8, [("model", model)]));
    let mut world =
        shared(nodes.into(), [Queue { quotas: vec![of_model("fast", 8, Some(8))], ..team("red", 0) }, team("blue", 0)]);
    world.apply(running(pods("blue/lent", 2, 8), &["fast-0", "fast-1"]));
    world.wait(1000);
    world.apply(pod("blue/cheapest", 8).on("slow-0"));
    world.submit(pods("red/p", 2, 8));
    world.let_victims_leave();
    assert_eq!((world.node_of("red/p-0"), world.ever_evicted()), (Some("fast-0"), vec!["lent-0"]));
    world.delete(&["blue/lent-1"]);
    assert_eq!(world.node_of("red/p-1"), None);
    world.add([labelled_node("fast-0", 8, [("model", "slow")])]);
    assert_eq!(world.node_of("red/p-1"), Some("fast-1"));
}

#[test]
fn a_cluster_queue_borrows_within_its_cohort_and_runs_only_on_its_flavors() {
    let cluster_queue = |name: &str| {
        let quota =
            Quota { resource: GPU.into(), flavor: Some("fast".into()), deserved: 4 * ONE_GPU, ..Quota::default() };
        Queue {
            name: name.into(),
            source: QueueSource::ClusterQueue,
            parent: Some("cohort".into()),
            quotas: vec![quota],
            ..Queue::default()
        }
    };
    let mut world =
        shared(vec![labelled_node("fast", 16, [("model", "fast")]), node("other", 8)], ["a", "b"].map(cluster_queue));
    world.add([Object::LocalQueue(LocalQueue { key: key("local"), queue: "a".into(), paused: false })]);
    world.submit(pods("p", 3, 4).spec(|spec| spec.queue = Some(QueueRef::Local("local".into()))));
    assert_eq!(world.placed(), NOBODY);
    world.add([Object::ResourceFlavor(ResourceFlavor {
        name: "fast".into(),
        node_labels: [("model", "fast".into())].into_iter().collect(),
    })]);
    assert_eq!((world.placed(), world.free_gpus("fast")), (vec!["p-0", "p-1"], 8));
}

#[test]
fn another_projects_queue_name_means_nothing_in_a_cluster_without_its_queues() {
    for name in [QueueRef::Local("x".into()), QueueRef::Volcano("x".into()), QueueRef::Kai("x".into())] {
        let mut world = shared(nodes(1), [team("red", 0)]);
        assert_eq!(outcomes(&world.schedule(pod("red/p", 1).spec(|spec| spec.queue = Some(name.clone())))), [Placed]);
        assert_eq!(world.gpus_used(), [1]);
    }
}

#[test]
fn a_queue_that_is_unknown_or_another_teams_is_an_error_unless_the_pod_exists_already() {
    let mut world = shared(nodes(1), [team("red", 0)]);
    let naming = |queue: &str| pod("p", 1).spec(|spec| spec.queue = Some(QueueRef::Berth(queue.into())));
    for (queue, problem) in
        [("blue", "Queue blue does not exist"), ("red", "the namespace default may not use Queue red")]
    {
        let error = world.try_execute(&Command::Apply(naming(queue).into_input())).unwrap_err();
        assert_eq!(error.to_string(), format!("Pod default/p: metadata.labels[berth.dev/queue]: {problem}"));
    }
    world.apply(Pod { uid: "real".into(), ..naming("blue") });
    assert_eq!(world.said("p", Unschedulable), "Queue blue does not exist");
    world.add([Object::Queue(Queue { namespaces: Vec::new(), ..team("blue", 0) })]);
    assert_eq!(world.placed(), ["p"]);
}

#[test]
fn a_bad_tree_is_refused_and_stores_nothing() {
    let mut world = shared(Vec::new(), [team("a", 0).limit(4), team("b", 0).under("a")]);
    assert_eq!(
        refusal(&mut world, vec![team("ok", 0), team("c", 0).under("nowhere")]),
        "Queue c: spec.parent: Queue nowhere does not exist"
    );
    assert_eq!(
        refusal(&mut world, vec![team("a", 0).under("b")]),
        "Queue a: spec.parent: the parents form a cycle: a -> b -> a"
    );
    assert_eq!(
        refusal(&mut world, vec![team("b", 8).reserved(8).under("a")]),
        "Queue a: spec.resources: the queues below it reserve 8 nvidia.com/gpu, and its limit is 4 nvidia.com/gpu"
    );
    let chain = |count: usize| {
        (0..count).map(|level| Queue {
            parent: level.checked_sub(1).map(|above| format!("q{above}").into()),
            ..team(&format!("q{level}"), 0)
        })
    };
    let too_deep = chain(Queue::DEEPEST - 1).chain([team("a", 0).under(&format!("q{}", Queue::DEEPEST - 2))]).collect();
    assert_eq!(refusal(&mut world, too_deep), "Queue b: spec.parent: the tree may have at most 16 levels");
    assert_eq!(world.cluster.queues().len(), 2);
}

#[test]
fn a_queue_with_children_or_work_cannot_be_deleted_without_them() {
    let mut world = shared(nodes(1), [team("a", 0), team("b", 0).under("a")]);
    world.apply(pod("b/p", 1));
    let all = [
        removal(Kind::Queue, Key::global("a")),
        removal(Kind::Queue, Key::global("b")),
        removal(Kind::Pod, key("b/p")),
    ];
    let mut refusal =
        |count: usize| world.try_execute(&Command::Delete(all[..count].to_vec())).err().map(|it| it.to_string());
    assert_eq!(refusal(1).unwrap(), "Queue a cannot be deleted: it is the parent of 1 queue(s), such as b");
    assert_eq!(refusal(2).unwrap(), "Queue b cannot be deleted: it has 1 pod(s) that run or wait, such as b/p");
    assert_eq!(refusal(3), None);
}

#[test]
fn a_snapshot_may_bring_a_faulty_queue_which_starts_no_job_and_replaces_only_the_queues_of_the_projects_in_it() {
    let mut world = cluster([]);
    let objects = vec![node("n0", 8), Object::Queue(team("a", 0).under("late"))];
    world.run(Command::Sync(Input { objects, pods: vec![pod("a/p", 1)] }));
    assert_eq!(world.said("a/p", Unschedulable), "Queue a is not valid: spec.parent: Queue late does not exist.");
    world.add([Object::Queue(Queue { paused: true, ..team("late", 0) })]);
    assert_eq!(world.said("a/p", Unschedulable), "Queue late is paused.");
    world.add([Object::Queue(team("late", 0))]);
    for name in ["old", "new"] {
        let volcano = Object::Queue(Queue { source: QueueSource::Volcano, ..team(name, 0) });
        world.run(Command::Sync(Input { objects: vec![node("n0", 8), volcano], pods: Vec::new() }));
    }
    assert_eq!(world.gpus_used(), [1, 1, 0]);
}
