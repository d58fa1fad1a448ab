//! Builders, and a cluster that does its own work after each command.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::*;

use crate::ratio::timed;

pub(crate) const HOST: &str = "kubernetes.io/hostname";
pub(crate) const NODES: usize = 100;

pub(crate) fn name(prefix: &str, index: usize) -> Name {
    format!("{prefix}-{index}").into()
}

pub(crate) fn key(prefix: &str, index: usize) -> Key {
    Key::new("default", name(prefix, index))
}

pub(crate) fn label(key: &str, value: Name) -> Labels {
    [(key, value)].into_iter().collect()
}

pub(crate) fn cpus(count: usize) -> Resources {
    [(CPU, 1000 * count as i64)].into_iter().collect()
}

pub(crate) fn node(index: usize, size: usize) -> Node {
    let (name, mut allocatable) = (name("node", index), cpus(size));
    allocatable.insert(PODS, size as i64);
    Node { labels: label(HOST, name.clone()), name, allocatable, ..Node::default() }
}

/// It asks for one CPU.
pub(crate) fn spec() -> PodSpec {
    PodSpec { containers: vec![Container { requests: cpus(1), ..Container::default() }], ..PodSpec::default() }
}

pub(crate) fn pod(index: usize, spec: impl Into<Arc<PodSpec>>) -> Pod {
    Pod { key: key("pod", index), spec: spec.into(), ..Pod::default() }
}

pub(crate) fn replicas(count: usize, spec: PodSpec) -> Vec<Pod> {
    let spec = Arc::new(spec);
    (0..count).map(|index| pod(index, spec.clone())).collect()
}

/// The pods, spread over the first `nodes` nodes.
pub(crate) fn running(pods: Vec<Pod>, nodes: usize) -> Vec<Pod> {
    let start = |(index, pod)| Pod { node: Some(name("node", index % nodes)), phase: PodPhase::Running, ..pod };
    pods.into_iter().enumerate().map(start).collect()
}

pub(crate) fn removal(pod: &Pod) -> Removal {
    Removal { object: ObjectRef { kind: Kind::Pod, key: pod.key.clone() }, uid: Name::default() }
}

#[derive(Default)]
pub(crate) struct World {
    pub(crate) cluster: Cluster,
    pub(crate) config: Config,
    revision: u64,
}

impl World {
    pub(crate) fn with_room_for(pods: usize) -> Self {
        let mut world = Self::default();
        world.add((0..NODES).map(|index| Object::Node(node(index, pods / NODES))));
        world
    }

    pub(crate) fn run(&mut self, command: &Command) -> Effects {
        let effects = self.execute(command);
        while let Some(due) = self.cluster.next_due(&self.config, Time(0)) {
            self.execute(&due);
        }
        effects
    }

    fn execute(&mut self, command: &Command) -> Effects {
        self.revision += 1;
        let context = Context::new(&self.config, Time(0), self.revision);
        self.cluster.execute(command, &context).expect("the command is valid")
    }

    pub(crate) fn add(&mut self, objects: impl IntoIterator<Item = Object>) {
        self.run(&Command::Apply(Input { objects: objects.into_iter().collect(), pods: Vec::new() }));
    }

    pub(crate) fn apply(&mut self, pods: Vec<Pod>) {
        self.run(&Command::Apply(Input { objects: Vec::new(), pods }));
    }

    /// Times one call that gives every pod a node.
    pub(crate) fn schedule(&mut self, pods: Vec<Pod>) -> Duration {
        let command = Command::Schedule(Schedule { input: Input { objects: Vec::new(), pods }, ..Schedule::default() });
        timed(|| assert!(self.run(&command).answered().all(|it| it.node.is_some()), "every pod should get a node"))
    }
}
