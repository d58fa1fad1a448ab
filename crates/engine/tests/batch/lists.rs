//! Pods and the backlog, a page at a time.

use berth_engine::StateKind::*;
use berth_engine::*;

use crate::harness::*;
use crate::sharing::*;

/// Pods in every state, in three namespaces.
fn mixed() -> World {
    let mut world = cluster([node("a", 4), node("b", 2)]);
    world.apply(pod("zoo/bound", 2).priority(9).on("a"));
    world.apply(pod("ant/victim", 2).on("b"));
    world.apply(gang("mid/train", &[1, 1]).priority(9));
    world.observe(gang("mid/train", &[1]).pods(|pod| pod.phase = PodPhase::Succeeded));
    world.apply(pod("zoo/nominee", 2).priority(5));
    world.apply(together([pods("ant/queued", 2, 9), pods("mid/queued", 2, 9)]));
    world.observe(pod("mid/observed", 1));
    world
}

#[test]
fn every_filter_lists_from_any_key_what_a_scan_finds() {
    let (world, group) = (mixed(), key("mid/train"));
    let all = world.cluster.snapshot().pods;
    let is_present = |kind| all.iter().any(|record| record.state.kind() == kind);
    assert!([Observed, Queued, Nominated, Reserved, Bound, Finished].into_iter().all(is_present));
    let starts = all.iter().map(|record| record.pod.key.clone()).chain([Key::default(), key("nil/a")]);

    let mut random = fastrand::Rng::with_seed(1);
    for after in starts.cycle().take(2000) {
        let filter = PodFilter {
            namespace: random.choice([None, None, Some("ant"), Some("mid"), Some("nil")]).unwrap(),
            group: random.choice([None, None, Some(&group)]).unwrap(),
            node: random.choice([None, None, Some("a"), Some("b")]).unwrap(),
            states: random.choice([&[][..], &[Queued], &[Reserved, Nominated], &[Finished, Observed, Bound]]).unwrap(),
            or_evicted: random.bool(),
        };
        let is_listed = |PodRecord { pod, state, evicted, .. }: &&PodRecord| {
            pod.key > after
                && filter.namespace.is_none_or(|namespace| pod.key.namespace == namespace)
                && filter.group.is_none_or(|group| pod.group().as_ref() == Some(group))
                && filter.node.is_none_or(|node| state.assignment().is_some_and(|it| it.node == node))
                && (filter.states.is_empty() || filter.states.contains(&state.kind()) || filter.or_evicted && *evicted)
        };
        assert!(world.cluster.list_pods(&filter, &after).eq(all.iter().filter(is_listed)), "{filter:?} after {after}");
    }
}

fn backlog(World { cluster, config, .. }: &World) -> Vec<Name> {
    let entries: Vec<_> = cluster.queue(config).collect();
    for (skipped, entry) in entries.iter().enumerate() {
        assert_eq!(cluster.queue_entry(config, &entry.job).as_ref(), Some(entry));
        assert_eq!(cluster.queue_after(config, skipped).collect::<Vec<_>>(), entries[skipped..]);
    }
    assert_eq!(cluster.queue_after(config, usize::MAX).next(), None);
    entries.iter().map(|entry| entry.job.key().name.clone()).collect()
}

#[test]
fn positions_follow_each_change_of_use_and_of_policy() {
    let mut world = cluster([node("a", 8)]);
    world.apply(pod("rich/running", 4));
    world.apply(pod("rich/old", 9));
    world.apply(pod("poor/new", 9));
    assert_eq!(backlog(&world), ["old", "new"]);
    world = world.policy(|policy| policy.order = QueueOrder::FairShare);
    assert_eq!(backlog(&world), ["new", "old"]);
    world.delete(&["rich/running"]);
    assert_eq!(backlog(&world), ["old", "new"]);
}

#[test]
fn a_copy_in_steps_has_the_state_of_its_last_step_whatever_ran_in_between() {
    for seed in 0..40 {
        let (mut world, mut random) = (mixed(), fastrand::Rng::with_seed(seed));
        let (mut copy, mut meanwhile) = (RecordCopy::default(), Vec::new());
        copy.step(&world.cluster, 1);
        while !copy.is_complete() {
            let stored = random.choice(world.cluster.snapshot().pods).unwrap().pod.key;
            let name = random.choice(["0", "a", "b", "z"]).unwrap();
            let command = match random.u32(..5) {
                0 => Command::Apply(Input { objects: vec![node(name, random.i64(1..9))], ..Input::default() }),
                1 => Command::Delete(vec![removal(Kind::Node, Key::global(name))]),
                2 => Command::Delete(vec![removal(Kind::Pod, stored)]),
                3 => Command::Apply(gang(&format!("{name}/gang"), &[1, 1])),
                _ => world.cluster.next_due(&world.config, world.now).unwrap_or(Command::Apply(Input::default())),
            };
            meanwhile.push(world.try_execute(&command).unwrap().changes);
            copy.step(&world.cluster, random.usize(1..4));
        }
        let mut records = copy.finish(meanwhile);
        records.objects.sort_by_key(Object::reference);
        records.pods.sort_by_key(|record| record.pod.key.clone());
        assert_eq!(records, world.cluster.snapshot(), "seed {seed}");
    }
}
