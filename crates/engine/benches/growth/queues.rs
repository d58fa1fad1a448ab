//! Many teams, each with a namespace, a share of the cluster and ten pods.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::*;

use crate::ratio::{Case, timed};
use crate::world::*;

pub(crate) const CASES: &[Case] = &[
    ("quotas, with their pods placed in one call", 500, |count| placed(count, quota)),
    ("queues, with their pods placed in one call", 500, |count| placed(count, queue)),
    ("queues below one parent, with their pods placed in one call", 100, below_one_parent),
    ("queues, beside pods in no queue", 500, unqueued),
    ("queues, stored with their namespaces and nodes", 500, stored),
];

const PODS_EACH: usize = 10;

fn quota(team: usize) -> Object {
    let key = Key::new(name("team", team), "quota");
    Object::ElasticQuota(ElasticQuota { key, min: cpus(PODS_EACH), max: cpus(2 * PODS_EACH) })
}

fn team_queue(team: usize) -> Queue {
    let quotas = vec![Quota { resource: CPU.into(), deserved: 1000, ..Quota::default() }];
    Queue { name: name("team", team), namespaces: vec![name("team", team)], quotas, ..Queue::default() }
}

pub(crate) fn queue(team: usize) -> Object {
    Object::Queue(team_queue(team))
}

pub(crate) fn pods(teams: usize) -> Vec<Pod> {
    let spec = Arc::new(spec());
    let of_team =
        |index| Pod { key: Key::new(name("team", index % teams), name("pod", index)), ..pod(0, spec.clone()) };
    (0..PODS_EACH * teams).map(of_team).collect()
}

fn placed(teams: usize, share: fn(usize) -> Object) -> Duration {
    let mut world = World::with_room_for(PODS_EACH * teams);
    world.add((0..teams).map(share));
    world.schedule(pods(teams))
}

fn unqueued(teams: usize) -> Duration {
    let mut world = World::with_room_for(2 * PODS_EACH * teams);
    world.add((0..teams).map(queue));
    world.schedule([pods(teams), replicas(PODS_EACH * teams, spec())].concat())
}

fn stored(teams: usize) -> Duration {
    let on_own_node = Quota { resource: CPU.into(), node_labels: label(HOST, name("node", 0)), ..Quota::default() };
    let mut world = World::with_room_for(NODES);
    world.add([Object::Queue(Queue { quotas: vec![on_own_node], ..team_queue(teams) })]);
    let namespace = |team| Object::Namespace(Namespace { name: name("team", team), ..Namespace::default() });
    timed(|| {
        world.add((0..teams).map(queue));
        world.add((0..teams).flat_map(|team| [namespace(team), Object::Node(node(team, 2))]));
    })
}

fn below_one_parent(teams: usize) -> Duration {
    let mut world = World::with_room_for(PODS_EACH * teams);
    let child = |team| Queue { parent: Some(name("team", teams)), ..team_queue(team) };
    world.add((0..teams).map(child).chain([team_queue(teams)]).map(Object::Queue));
    world.schedule(pods(teams))
}
