//! Lone pods, and the objects that select them or that they name.

use std::time::Duration;

use berth_engine::*;

use crate::ratio::{Case, timed};
use crate::world::*;

pub(crate) const CASES: &[Case] = &[
    ("pods on one node, deleted in one call", 2000, on_one_node),
    ("pods that wait, all unlike, while a node is cordoned", 2000, cordoned),
    ("pods, each with its Service", 1000, services),
    ("pods, each avoiding its own app", 1000, apps),
    ("pods, each with its PriorityClass, which comes later", 1000, classes),
    ("pods with no class, and as many PriorityClasses", 1000, default_class),
    ("namespaces, each with a pod that has an affinity", 500, namespaces),
    ("budgets, each over a pod that is preempted", 300, budgets),
    ("labels on every node, which a pod selects", 500, labels),
];

/// With the labels that a chart would give it.
fn app(index: usize) -> PodSpec {
    let common = [("component", "server"), ("managed-by", "helm"), ("part-of", "shop"), ("version", "1")];
    let mut labels: Labels = common.into_iter().map(|(key, value)| (key, value.into())).collect();
    labels.insert("instance", name("app", index));
    PodSpec { labels, ..spec() }
}

fn selector(index: usize) -> Selector {
    Selector::matching(&[("component", "server".into()), ("instance", name("app", index))].into_iter().collect())
}

fn avoiding_its_app(index: usize) -> Pod {
    let mut spec = app(index);
    let term = PodTerm { topology_key: HOST.into(), selector: Some(selector(index)), ..PodTerm::default() };
    spec.anti_affinity.required.push(term);
    pod(index, spec)
}

fn class(index: usize) -> Object {
    Object::PriorityClass(PriorityClass { name: name("class", index), value: 1, ..PriorityClass::default() })
}

fn on_one_node(count: usize) -> Duration {
    let (mut world, pods) = (World::with_room_for(count), running(replicas(count, spec()), 1));
    let delete = Command::Delete(pods.iter().map(removal).collect());
    world.apply(pods);
    timed(|| world.run(&delete))
}

fn cordoned(count: usize) -> Duration {
    let mut world = World::with_room_for(NODES);
    world.apply((0..count).map(|index| pod(index, PodSpec { requests: cpus(2 + index), ..spec() })).collect());
    timed(|| [true, false].map(|unschedulable| world.add([Object::Node(Node { unschedulable, ..node(0, 1) })])))
}

fn services(count: usize) -> Duration {
    let service = |index| Object::Service(PodSelection { key: key("app", index), selector: selector(index) });
    let mut world = World::with_room_for(count);
    world.add((0..count).map(service));
    world.schedule((0..count).map(|index| pod(index, app(index))).collect())
}

fn apps(count: usize) -> Duration {
    World::with_room_for(count).schedule((0..count).map(avoiding_its_app).collect())
}

fn classes(count: usize) -> Duration {
    let of_class = |index| pod(index, PodSpec { priority_class: Some(name("class", index)), ..spec() });
    let mut world = World::with_room_for(count);
    world.apply(running((0..count).map(of_class).collect(), NODES));
    timed(|| world.add((0..count).map(class)))
}

fn default_class(count: usize) -> Duration {
    let mut world = World::with_room_for(count);
    world.add((0..count).map(class));
    world.schedule(replicas(count, spec()))
}

fn namespaces(count: usize) -> Duration {
    let in_own = |index| Pod { key: Key::new(name("team", index), "pod"), ..avoiding_its_app(index) };
    let namespace = |index| Object::Namespace(Namespace { name: name("team", index), ..Namespace::default() });
    let mut world = World::with_room_for(count);
    world.apply(running((0..count).map(in_own).collect(), NODES));
    timed(|| world.add((0..count).map(namespace)))
}

fn budgets(count: usize) -> Duration {
    let budget = |index| {
        let (key, selector) = (key("app", index), Some(selector(index)));
        Object::PodDisruptionBudget(DisruptionBudget { key, selector, disruptions_allowed: 1, ..Default::default() })
    };
    let mut world = World::default();
    world.add((0..count).flat_map(|index| [Object::Node(node(index, 1)), budget(index)]));
    world.apply(running((0..count).map(|index| pod(index, app(index))).collect(), count));
    let group = PodGroup { key: key("gang", 0), min_member: count as u32, ..PodGroup::default() };
    let member = PodSpec { priority: Some(1), group: Some(group.key.name.clone()), ..spec() };
    world.add([Object::PodGroup(group)]);
    world.schedule(replicas(2 * count, member).split_off(count))
}

fn labels(count: usize) -> Duration {
    let labels: Labels = (0..count).map(|index| (name("label", index), "yes".into())).collect();
    let mut world = World::default();
    let nodes = (0..NODES).map(|index| Object::Node(Node { labels: labels.clone(), ..node(index, 1) }));
    timed(|| world.add(nodes)) + world.schedule(replicas(NODES, PodSpec { node_selector: labels, ..spec() }))
}
