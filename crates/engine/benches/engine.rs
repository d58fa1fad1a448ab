//! The engine alone, on the race's workloads: whole commands, with their decisions and changes.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::*;
use criterion::{BatchSize, Criterion, SamplingMode, Throughput};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const GPU: &str = "nvidia.com/gpu";
const MIB: i64 = 1 << 20;
const NODES: usize = 5000;

fn node(index: usize, millicores: i64, mebibytes: i64) -> Object {
    let name = Name::from(format!("node-{index}"));
    let labels = [(HOST, name.to_string()), (ZONE, format!("z{}", index % 3)), ("rack", format!("r{}", index / 50))];
    Object::Node(Node {
        name,
        labels: labels.into_iter().map(|(key, value)| (key, value.into())).collect(),
        allocatable: [(CPU, millicores), (MEMORY, mebibytes * MIB), (PODS, 110)].into_iter().collect(),
        ..Node::default()
    })
}

fn spec(app: &str, millicores: i64, mebibytes: i64) -> PodSpec {
    let requests = [(CPU, millicores), (MEMORY, mebibytes * MIB)].into_iter().collect();
    let container = Container { image: "example.com/job:v1".into(), requests, ..Container::default() };
    PodSpec { labels: [("app", app.into())].into_iter().collect(), containers: vec![container], ..PodSpec::default() }
}

fn spread_over_zones(spec: PodSpec) -> PodSpec {
    let constraint = SpreadConstraint {
        topology_key: ZONE.into(),
        selector: Some(Selector::matching(&spec.labels)),
        max_skew: 1,
        min_domains: 1,
        when_unsatisfiable: WhenUnsatisfiable::DoNotSchedule,
        node_affinity: Inclusion::Honor,
        node_taints: Inclusion::Ignore,
    };
    PodSpec { spread: vec![constraint], ..spec }
}

fn one_per_host(mut spec: PodSpec) -> PodSpec {
    let selector = Some(Selector::matching(&spec.labels));
    spec.anti_affinity.required.push(PodTerm { topology_key: HOST.into(), selector, ..PodTerm::default() });
    spec
}

fn pods(prefix: &str, specs: impl Iterator<Item = Arc<PodSpec>>) -> Vec<Pod> {
    let pod = |(index, spec)| Pod { key: Key::new("default", format!("{prefix}-{index}")), spec, ..Pod::default() };
    specs.enumerate().map(pod).collect()
}

fn alike(count: usize, spec: PodSpec) -> Input {
    Input { objects: Vec::new(), pods: pods("pod", std::iter::repeat_n(Arc::new(spec), count)) }
}

fn uniform_cluster(nodes: usize, running: usize, millicores: i64) -> Input {
    let mut pods = pods("running", std::iter::repeat_n(Arc::new(spec("old", millicores, 500)), running));
    for (index, pod) in pods.iter_mut().enumerate() {
        pod.node = Some(format!("node-{}", index * nodes / running).into());
    }
    Input { objects: (0..nodes).map(|index| node(index, 4000, 32 << 10)).collect(), pods }
}

fn distinct(nodes: usize, count: i64) -> (Input, Input) {
    let mut random = fastrand::Rng::with_seed(7);
    let objects = (0..nodes).map(|index| node(index, random.i64(8000..64_000), random.i64(32_000..256_000))).collect();
    let specs = (0..count).map(|index| Arc::new(spec(&format!("app-{index}"), random.i64(50..4000), 100 + index)));
    (Input { objects, pods: Vec::new() }, Input { objects: Vec::new(), pods: pods("pod", specs) })
}

fn apps() -> Input {
    let specs: Vec<_> =
        (0..2000).map(|app| Arc::new(one_per_host(spread_over_zones(spec(&format!("app-{app}"), 100, 500))))).collect();
    Input { objects: Vec::new(), pods: pods("pod", specs.into_iter().cycle().take(6000)) }
}

fn gang_in_one_rack() -> Input {
    let topology = Some(Topology { levels: vec!["rack".into()], required: true });
    let group = PodGroup { key: Key::new("default", "train"), min_member: 1000, topology, ..PodGroup::default() };
    Input {
        objects: vec![Object::PodGroup(group)],
        ..alike(1000, PodSpec { group: Some("train".into()), ..spec("train", 100, 500) })
    }
}

/// 1,000 full nodes of 8 GPUs and 50 queues. Half of those borrow all that the other half deserve, and 1,000 pods of the
/// other half each want `gpus` of it back.
fn reclaimers(victim_gpus: usize, gpus: i64) -> (Input, Input) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut state = uniform_cluster(1000, 8000 / victim_gpus, 100);
    for object in &mut state.objects {
        if let Object::Node(node) = object {
            node.allocatable.insert(GPU, 8 * unit_of(GPU));
        }
    }
    let queue = |index: usize| {
        let (name, deserved) = (Name::from(format!("team-{index}")), if index < 25 { 320 * unit_of(GPU) } else { 0 });
        let quotas = vec![Quota { resource: GPU.into(), deserved, ..Quota::default() }];
        Object::Queue(Queue { namespaces: vec![name.clone()], name, quotas, ..Queue::default() })
    };
    state.objects.extend((0..50).map(queue));
    let join = |pod: &mut Pod, team: usize, gpus: i64| {
        pod.key.namespace = format!("team-{team}").into();
        Arc::make_mut(&mut pod.spec).containers[0].requests.insert(GPU, gpus * unit_of(GPU));
    };
    for pod in &mut state.pods {
        join(pod, random.usize(25..50), victim_gpus as i64);
        pod.started = Some(Time(-random.i64(0..86_400_000_000)));
    }
    let mut input = alike(1000, spec("owed", 100, 500));
    input.pods.iter_mut().enumerate().for_each(|(index, pod)| join(pod, index % 25, gpus));
    (state, input)
}

fn preempting_gang() -> Input {
    let group = PodGroup { key: Key::new("default", "train"), min_member: 9000, ..PodGroup::default() };
    let member = PodSpec { group: Some("train".into()), priority: Some(10), ..spec("train", 3000, 500) };
    Input { objects: vec![Object::PodGroup(group)], ..alike(9000, member) }
}

fn main() {
    let (web, uniform) = (|| spec("web", 100, 500), || uniform_cluster(NODES, 1000, 100));
    let preemptor = PodSpec { priority: Some(10), ..spec("urgent", 3000, 500) };
    let workloads = [
        ("basic", (uniform(), alike(10_000, web()))),
        ("spread", (uniform(), alike(5000, spread_over_zones(web())))),
        ("anti-affinity", (uniform(), alike(4000, one_per_host(web())))),
        ("distinct", distinct(NODES, 10_000)),
        ("apps", (uniform(), apps())),
        ("preemption", (uniform_cluster(NODES, 4 * NODES, 900), alike(1000, preemptor))),
        ("reclaim-nodes", reclaimers(8, 8)),
        ("reclaim-gpus", reclaimers(1, 1)),
        ("reclaim-nodes-from-small-pods", reclaimers(1, 8)),
        ("gang-preempts", (uniform_cluster(2 * NODES, 2 * NODES, 3000), preempting_gang())),
        ("gang-preempts-small-pods", (uniform_cluster(2 * NODES, 8 * NODES, 900), preempting_gang())),
        ("gang", (uniform(), gang_in_one_rack())),
        ("basic-50k-nodes", (uniform_cluster(10 * NODES, 10_000, 100), alike(10_000, web()))),
        ("distinct-50k-nodes", distinct(10 * NODES, 2000)),
    ];

    let (mut criterion, config) = (Criterion::default().configure_from_args(), Config::default());
    let mut group = criterion.benchmark_group("engine");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    group.warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(2));
    for (name, (state, input)) in workloads {
        group.throughput(Throughput::Elements(input.pods.len() as u64));
        let (state, command) = (Command::Apply(state), Command::Schedule(Schedule { input, ..Schedule::default() }));
        let set_up = || {
            let mut cluster = Cluster::default();
            cluster.execute(&state, &Context::new(&config, Time(0), 1)).expect("the state is valid");
            cluster
        };
        let schedule = |cluster: &mut Cluster| {
            let effects = cluster.execute(&command, &Context::new(&config, Time(1), 2)).expect("the pods are valid");
            assert!(effects.answered().all(|decision| decision.node.is_some()), "every pod should get a node");
            effects
        };
        group.bench_function(name, |bencher| bencher.iter_batched_ref(set_up, schedule, BatchSize::PerIteration));
    }
    group.finish();
    criterion.final_summary();
}
