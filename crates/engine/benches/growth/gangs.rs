//! One large gang whose members are reported one at a time, and many small gangs.

use std::time::Duration;

use berth_engine::*;

use crate::ratio::{Case, timed};
use crate::world::*;

pub(crate) const CASES: &[Case] = &[
    ("members of a gang, each reported running", 1000, |count| reported(count, PodPhase::Running)),
    ("members of a gang, each reported succeeded", 1000, |count| reported(count, PodPhase::Succeeded)),
    ("members of a gang, each deleted", 1000, deleted),
    ("gangs, placed in one call", 1000, placed),
    ("gangs that wait, and start as others end", 500, waiting),
];

fn group(index: usize, members: usize) -> Object {
    let (key, min_member) = (key("gang", index), members as u32);
    Object::PodGroup(PodGroup { key, min_member, schedule_timeout_seconds: Some(60), ..PodGroup::default() })
}

fn member(gang: usize) -> PodSpec {
    PodSpec { group: Some(name("gang", gang)), ..spec() }
}

fn pairs(gangs: usize) -> Vec<Pod> {
    (0..2 * gangs).map(|index| pod(index, member(index / 2))).collect()
}

fn placed_gang(count: usize) -> (World, Vec<Pod>) {
    let (mut world, members) = (World::with_room_for(count), replicas(count, member(0)));
    world.add([group(0, count)]);
    world.schedule(members.clone());
    (world, members)
}

fn reported(count: usize, phase: PodPhase) -> Duration {
    let (mut world, members) = placed_gang(count);
    let report = |pod| Command::Reconcile { group: None, observed: vec![Pod { phase, ..pod }], removed: Vec::new() };
    timed(|| members.into_iter().for_each(|pod| drop(world.run(&report(pod)))))
}

fn deleted(count: usize) -> Duration {
    let (mut world, members) = placed_gang(count);
    timed(|| members.iter().for_each(|pod| drop(world.run(&Command::Delete(vec![removal(pod)])))))
}

fn placed(count: usize) -> Duration {
    let mut world = World::with_room_for(2 * count);
    world.add((0..count).map(|index| group(index, 2)));
    world.schedule(pairs(count))
}

fn waiting(count: usize) -> Duration {
    let mut world = World::with_room_for(NODES);
    world.add((0..count).map(|index| group(index, 2)));
    world.apply(pairs(count));
    let release = |index| Command::Release { pods: Vec::new(), groups: vec![key("gang", index)] };
    timed(|| (0..count).for_each(|index| drop(world.run(&release(index)))))
}
