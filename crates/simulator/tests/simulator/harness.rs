use berth_engine::{Config, Input, Node, Object, Queue, Quota, unit_of};
use berth_manifest::Source;
use berth_simulator::{Error, Jobs, Scenario, simulate};
use serde_json::Value;

pub(crate) const GPU: &str = "nvidia.com/gpu";

pub(crate) fn node(name: &str) -> Node {
    let allocatable =
        [(GPU, 8 * unit_of(GPU)), ("cpu", 64_000), ("memory", 1 << 40), ("hugepages-2Mi", 1 << 30), ("pods", 110)];
    let labels = [("name", name.into())].into_iter().collect();
    Node { name: name.into(), labels, allocatable: allocatable.into_iter().collect(), ..Node::default() }
}

pub(crate) fn queue(name: &str, deserved: i64) -> Queue {
    let quota = Quota { resource: GPU.into(), deserved: deserved * unit_of(GPU), ..Quota::default() };
    Queue { name: name.into(), quotas: vec![quota], ..Queue::default() }
}

pub(crate) fn objects(objects: impl IntoIterator<Item = Object>) -> Input {
    Input { objects: objects.into_iter().collect(), pods: Vec::new() }
}

pub(crate) fn manifests(text: &str) -> Input {
    berth_manifest::read(&[Source { name: "cluster.yaml", bytes: text.as_bytes() }], <_>::default()).unwrap().input
}

/// Nodes of 8 GPUs from `n0` on, and the queues `red` and `blue`, which deserve half each.
pub(crate) fn cluster(nodes: i64) -> Scenario {
    let queues = ["red", "blue"].map(|name| Object::Queue(queue(name, 4 * nodes)));
    let nodes = (0..nodes).map(|index| Object::Node(node(&format!("n{index}"))));
    Scenario::new(Config::default(), objects(nodes.chain(queues)))
}

pub(crate) fn read(scenario: &Scenario, csv: impl AsRef<[u8]>) -> Result<Jobs, Error> {
    Jobs::read(Source { name: "jobs.csv", bytes: csv.as_ref() }, std::slice::from_ref(scenario))
}

pub(crate) fn events(scenario: &Scenario, csv: impl AsRef<[u8]>) -> Vec<Value> {
    let (jobs, mut log) = (read(scenario, csv).unwrap(), Vec::new());
    simulate(scenario, &jobs, |_| {}).unwrap().write_events(&mut log).unwrap();
    String::from_utf8(log).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Each event as `120 started a`.
pub(crate) fn timeline(scenario: &Scenario, csv: impl AsRef<[u8]>) -> Vec<String> {
    let line = |event: &Value| format!("{} {} {}", event["time"], event["event"], event["job"]).replace('"', "");
    events(scenario, csv).iter().map(line).collect()
}
