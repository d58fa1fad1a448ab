//! Lists that are read a page at a time.

use std::time::Duration;

use berth_engine::*;

use crate::queues::{pods, queue};
use crate::ratio::{Case, timed};
use crate::world::*;

pub(crate) const CASES: &[Case] = &[
    ("pages of all pods", 100, |pages| listed(pages, PodFilter::default())),
    ("pages of a namespace", 100, |pages| listed(pages, PodFilter { namespace: Some("default"), ..<_>::default() })),
    ("pages of a gang", 100, |pages| listed(pages, PodFilter { group: Some(&key("gang", 0)), ..<_>::default() })),
    ("pages of a node", 100, |pages| listed(pages, PodFilter { node: Some("node-1"), ..<_>::default() })),
    ("pages of a rare state", 100, |pages| listed(pages, PodFilter { states: QUEUED, ..<_>::default() })),
    ("pages of the backlog, with a change after each", 100, changing_backlog),
    ("pages of the backlog of many queues", 100, backlog_of_queues),
];

const PAGE: usize = 100;
const QUEUED: &[StateKind] = &[StateKind::Queued];

/// Reads as many pages as all the pods would fill, and starts again at the end of the list.
fn listed(pages: usize, filter: PodFilter) -> Duration {
    let mut world = World::default();
    world.apply(running(replicas(pages * PAGE, PodSpec { group: Some(name("gang", 0)), ..spec() }), pages));
    world.apply(pods(PAGE / 10));
    let page_after = |after: Key, _| {
        let page: Vec<_> = world.cluster.list_pods(&filter, &after).take(PAGE).collect();
        page.get(PAGE - 1).map(|last| last.pod.key.clone()).unwrap_or_default()
    };
    timed(|| (0..pages).fold(Key::default(), page_after))
}

fn read_backlog(World { cluster, config, .. }: &World, page: usize) {
    let entries = cluster.queue_after(config, page * PAGE).take(PAGE);
    assert_eq!(entries.filter(|entry| cluster.position(config, &entry.job) == Some(entry.position)).count(), PAGE);
}

fn changing_backlog(pages: usize) -> Duration {
    let mut world = World::default();
    world.apply(replicas(pages * PAGE, spec()));
    timed(|| {
        for page in 0..pages {
            read_backlog(&world, page);
            world.apply(vec![pod(pages * PAGE + page, spec())]);
        }
    })
}

fn backlog_of_queues(pages: usize) -> Duration {
    let (mut world, teams) = (World::default(), pages * PAGE / 10);
    world.add((0..teams).map(queue));
    world.apply(pods(teams));
    timed(|| (0..pages).for_each(|page| read_backlog(&world, page)))
}
