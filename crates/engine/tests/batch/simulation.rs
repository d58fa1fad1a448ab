//! Seeded arrivals, completions and node losses on virtual time, with the invariants checked after every command.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_engine::*;
use fastrand::Rng;

use crate::harness::*;

const TEAMS: [&str; 3] = ["red", "green", "blue"];

#[derive(Clone, Copy)]
struct Scenario {
    nodes: usize,
    jobs: usize,
    /// Priorities, quotas, spares, topologies and restarts.
    everything: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrive(usize),
    /// A job's members end, unless it has been started again since.
    Finish {
        job: usize,
        run: u32,
    },
    /// An evicted or stranded job leaves, and is submitted again.
    Resubmit(usize),
    SpareLeaves(Key),
    LoseNode(usize),
    RestoreNode(usize),
    Restart,
}

struct Work {
    input: Input,
    gpus: i64,
    seconds: u64,
    arrived: Time,
    first_started: Option<Time>,
    run: u32,
    is_running: bool,
    finished: Option<Time>,
}

struct Simulation {
    world: World,
    work: Vec<Work>,
    events: BTreeSet<(Time, Event)>,
}

fn numbered_node(index: usize) -> Object {
    labelled_node(&format!("n{index}"), 8, [("rack", &format!("r{}", index / 4))])
}

fn job_number(key: &Key) -> usize {
    key.name[1..].split('-').next().unwrap().parse().unwrap()
}

fn draw_work(random: &mut Rng, index: usize, scenario: Scenario, arrived: Time) -> Work {
    let members = match random.u8(..100) {
        0..75 => vec![1 << random.u8(..3)],
        75..92 => vec![4; random.usize(2..=4)],
        _ => vec![8; random.usize(2..=scenario.nodes / 2)],
    };
    let seconds = if random.u8(..10) < 7 { random.u64(60..600) } else { random.u64(600..3600) };
    // People declare more time than they need.
    let mut input =
        gang(&format!("{}/j{index}", TEAMS[random.usize(..3)]), &members).runs_for(seconds * random.u64(10..15) / 10);
    if scenario.everything {
        let (spares, required) = (u32::from(members.len() > 2 && random.bool()), random.bool());
        let topology =
            (members.len() <= 4 && random.bool()).then(|| Topology { levels: vec!["rack".into()], required });
        input = input
            .priority(random.i32(0..3))
            .minimum(members.len() as u32 - spares)
            .with_group(|it| it.topology = topology.clone());
    }
    Work {
        input,
        gpus: members.iter().sum(),
        seconds,
        arrived,
        first_started: None,
        run: 0,
        is_running: false,
        finished: None,
    }
}

impl Simulation {
    fn run(seed: u64, scenario: Scenario, policy: impl Fn(&mut QueuePolicy)) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut world = cluster((0..scenario.nodes).map(numbered_node)).policy(policy);
        world.audited = scenario.everything;
        let (mut time, mut work, mut events) = (world.now, Vec::new(), BTreeSet::new());
        for index in 0..scenario.jobs {
            work.push(draw_work(&mut random, index, scenario, time));
            events.insert((time, Event::Arrive(index)));
            if random.usize(..scenario.jobs) < 5 {
                let node = random.usize(..scenario.nodes);
                events.extend([
                    (time, Event::LoseNode(node)),
                    (time + Duration::from_secs(900), Event::RestoreNode(node)),
                ]);
                events.extend(scenario.everything.then_some((time + Duration::from_secs(1), Event::Restart)));
            }
            // Arrivals are Poisson, on average as much work as the GPUs could serve if nothing were wasted.
            let mean_gpu_seconds = (4.43 + 0.16 * scenario.nodes as f64) * 860.0;
            let mean = mean_gpu_seconds / (8.0 * scenario.nodes as f64);
            time = time + Duration::from_secs_f64(-mean * (1.0 - random.f64()).ln());
        }
        if scenario.everything {
            let gpus = 8 * scenario.nodes as i64;
            world.add(TEAMS.map(|team| quota(team, gpus / 3, Some(gpus * 2 / 3))));
        }
        let mut simulation = Self { world, work, events };
        while let Some((time, event)) = simulation.events.pop_first() {
            let wake = simulation.world.cluster.next_wake().filter(|wake| *wake < time);
            simulation.world.now = simulation.world.now.max(wake.unwrap_or(time));
            match wake {
                Some(_) => simulation.events.extend([(time, event)]),
                None => simulation.handle(event),
            }
            while let Some(effects) = simulation.world.step() {
                simulation.react(&effects);
            }
        }
        let unfinished: Vec<_> = (0..scenario.jobs).filter(|job| simulation.work[*job].finished.is_none()).collect();
        assert_eq!(unfinished, [0; 0], "seed {seed}: feasible jobs never ran");
        simulation
    }

    fn execute(&mut self, command: Command) {
        let effects = self.world.try_execute(&command).unwrap();
        self.react(&effects);
    }

    fn group_of(&self, job: usize) -> Key {
        self.work[job].input.pods[0].group().unwrap()
    }

    fn withdraw(&mut self, job: usize) {
        self.work[job].is_running = false;
        let mut gone = vec![removal(Kind::PodGroup, self.group_of(job))];
        gone.extend(self.work[job].input.pods.iter().map(|pod| removal(Kind::Pod, pod.key.clone())));
        self.execute(Command::Delete(gone));
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Arrive(job) => self.execute(Command::Apply(self.work[job].input.clone())),
            Event::Finish { job, run } if self.work[job].is_running && self.work[job].run == run => {
                self.work[job].finished = Some(self.world.now);
                self.withdraw(job);
            }
            Event::Resubmit(job) if self.work[job].is_running => {
                self.withdraw(job);
                self.handle(Event::Arrive(job));
            }
            Event::SpareLeaves(pod) if self.world.cluster.pod(&pod).is_some_and(|it| it.evicted) => {
                self.execute(Command::Delete(vec![removal(Kind::Pod, pod)]));
            }
            Event::Finish { .. } | Event::Resubmit(_) | Event::SpareLeaves(_) => {}
            Event::LoseNode(index) => {
                let name = format!("n{index}");
                let stranded: Vec<_> =
                    self.world.cluster.pods_on(&name).iter().map(|it| job_number(&it.pod.key)).collect();
                self.execute(Command::Delete(vec![removal(Kind::Node, Key::global(name))]));
                stranded.into_iter().for_each(|job| self.handle(Event::Resubmit(job)));
            }
            Event::RestoreNode(index) => {
                self.execute(Command::Apply(Input { objects: vec![numbered_node(index)], pods: Vec::new() }))
            }
            Event::Restart => self.world.reload(),
        }
    }

    /// Plays the platform: starts what is placed, and takes down what is evicted after a grace period.
    fn react(&mut self, effects: &Effects) {
        let now = self.world.now;
        for (decision, pod) in effects.decisions.iter().filter_map(|it| Some((it, it.pod.as_ref()?))) {
            let job = job_number(pod);
            let survivors = self
                .world
                .cluster
                .members(&self.group_of(job))
                .iter()
                .any(|it| it.state.placement().is_some() && !it.evicted);
            let work = &mut self.work[job];
            if decision.outcome == Outcome::Placed && !work.is_running {
                (work.is_running, work.run) = (true, work.run + 1);
                assert!(work.run < 50, "{pod} is evicted again and again");
                work.first_started.get_or_insert(now);
                self.events.insert((now + Duration::from_secs(work.seconds), Event::Finish { job, run: work.run }));
            } else if decision.outcome == Outcome::Evicted {
                let event = if survivors { Event::SpareLeaves(pod.clone()) } else { Event::Resubmit(job) };
                self.events.insert((now + Duration::from_secs(30), event));
            }
        }
        if !effects.is_empty() {
            self.check_invariants();
        }
    }

    /// From the records alone.
    fn check_invariants(&self) {
        let cluster = &self.world.cluster;
        let (mut nodes, mut teams, mut gangs) = <(BTreeMap<_, i64>, BTreeMap<_, i64>, BTreeMap<_, u32>)>::default();
        for (record, assignment) in cluster.pods().filter_map(|record| Some((record, record.state.placement()?))) {
            let gpus = record.pod.spec.containers[0].requests.amount(GPU);
            *nodes.entry(&assignment.node).or_default() += gpus;
            *teams.entry(&record.pod.key.namespace).or_default() += gpus;
            *gangs.entry(record.pod.group().unwrap()).or_default() += u32::from(!record.evicted);
        }
        assert!(nodes.values().all(|gpus| *gpus <= 8 * ONE_GPU), "a node is overfilled: {nodes:?}");
        for (group, staying) in gangs {
            assert!(
                staying == 0 || staying >= cluster.group(&group).unwrap().group.minimum(),
                "{group} is placed in part"
            );
        }
        let quotas = cluster.quotas();
        for QuotaReport { quota, .. } in &quotas {
            assert!(
                teams.get(&quota.key.namespace).is_none_or(|gpus| *gpus <= quota.max.amount(GPU)),
                "{} is over its max",
                quota.key
            );
        }
        assert!(
            quotas.is_empty() || teams.values().sum::<i64>() <= quotas.iter().map(|it| it.quota.min.amount(GPU)).sum()
        );
    }

    /// Of the GPU time from the first arrival to the last, the percentage asked for, and the percentage put to use.
    fn load_and_utilisation(&self, nodes: usize) -> [f64; 2] {
        let (first, last) = (self.work[0].arrived, self.work[self.work.len() - 1].arrived);
        let useful = |work: &Work| {
            let overrun = work.finished.unwrap().since(last);
            work.gpus as f64 * Duration::from_secs(work.seconds).saturating_sub(overrun).as_secs_f64()
        };
        let asked = self.work.iter().map(|work| work.gpus as f64 * work.seconds as f64).sum::<f64>();
        let available = 8.0 * nodes as f64 * last.since(first).as_secs_f64();
        [asked, self.work.iter().map(useful).sum()].map(|gpu_seconds| 100.0 * gpu_seconds / available)
    }

    /// The mean and the longest wait, in minutes.
    fn waits(&self, counts: impl Fn(&Work) -> bool) -> (f64, f64) {
        let waits =
            self.work.iter().filter(|work| counts(work)).map(|work| work.first_started.unwrap().since(work.arrived));
        let minutes: Vec<f64> = waits.map(|wait| wait.as_secs_f64() / 60.0).collect();
        (minutes.iter().sum::<f64>() / minutes.len() as f64, minutes.into_iter().fold(0.0, f64::max))
    }
}

#[test]
fn the_invariants_hold_and_all_work_runs_with_every_feature_in_play() {
    let mut seen = BTreeSet::new();
    for seed in 0..3 {
        let order = if seed == 0 { QueueOrder::FairShare } else { QueueOrder::Priority };
        let simulation =
            Simulation::run(seed, Scenario { nodes: 8, jobs: 80, everything: true }, |policy| policy.order = order);
        seen.extend(
            simulation.world.history.iter().flat_map(|it| [format!("{:?}", it.reason), format!("{:?}", it.outcome)]),
        );
    }
    for feature in ["Preemption", "Reclaim", "VictimsGone", "Quota", "RoomHeld"] {
        assert!(seen.contains(feature), "the simulation never reached {feature}");
    }
}

/// Prints the table in docs/batch.md.
#[test]
fn holding_room_bounds_the_wait_of_large_gangs_and_backfill_wins_back_utilisation() {
    let scenario = Scenario { nodes: 16, jobs: 500, everything: false };
    let [free_for_all, held, backfilled] =
        [("No hold", false, false), ("Hold", true, false), ("Hold and backfill", true, true)].map(
            |(name, hold, backfill)| {
                let simulation = Simulation::run(1, scenario, |policy| {
                    (policy.hold_after, policy.backfill) = (policy.hold_after.filter(|_| hold), backfill);
                });
                let (small, large) =
                    (simulation.waits(|work| work.gpus <= 4), simulation.waits(|work| work.gpus >= 32));
                let [load, utilisation] = simulation.load_and_utilisation(scenario.nodes);
                println!(
                    "| {name} | {load:.1}% | {utilisation:.1}% | {:.1} | {:.1} | {:.1} |",
                    small.0, large.0, large.1
                );
                (utilisation, small.0, large.1)
            },
        );
    assert!(held.2 < free_for_all.2 && backfilled.2 < free_for_all.2);
    assert!(backfilled.0 >= held.0 && backfilled.1 < held.1);
}
