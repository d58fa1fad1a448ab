//! Plays the platform around the engine: jobs come and go, victims take their time, and nodes are lost.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_engine::*;
use fastrand::Rng;

use crate::harness::*;
use crate::history::Moment;
use crate::model::{Holds, Status, View};
use crate::referee::{Breach, Referee};
use crate::scenario::{Scenario, one_in, sized};

const JOBS: usize = 24;
/// Twice as long as all jobs would take one after another.
const DEADLINE: Duration = Duration::from_secs(24_000);
/// Between two things that happen outside the engine.
const MOST_COMMANDS: usize = 2000;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrive(Vec<usize>),
    /// Unless the job has been interrupted since this run began.
    Finish {
        job: usize,
        run: u32,
    },
    Leave {
        job: usize,
        pod: Key,
    },
    Resubmit {
        job: usize,
        pod: Key,
    },
    LoseNode(usize),
    Cordon(usize),
    RestoreNode(usize),
    Restart,
    /// Keeps small, later jobs waiting behind the oldest that has yet to start.
    Crowd,
}

struct Work {
    name: Name,
    input: Input,
    seconds: u64,
    runs: u32,
    is_running: bool,
    is_finished: bool,
}

pub(crate) struct Simulation {
    pub(crate) referee: Referee,
    scenario: Scenario,
    random: Rng,
    work: Vec<Work>,
    events: BTreeSet<(Time, Event)>,
    numbers: BTreeMap<Name, usize>,
    commands: usize,
}

impl Simulation {
    /// Stops at the first command after which a check has failed.
    pub(crate) fn run(seed: u64, max_moved_pods: u8) -> Referee {
        let mut random = Rng::with_seed(seed);
        let mut scenario = Scenario::draw(&mut random);
        scenario.policy.max_moved_pods = max_moved_pods;
        let mut world = scenario.world();
        world.audited = seed.is_multiple_of(16);
        let (deadline, (work, events, numbers)) = (world.now + DEADLINE, Default::default());
        let mut simulation =
            Self { referee: Referee::new(world), scenario, random, work, events, numbers, commands: 0 };
        simulation.plan();
        while simulation.referee.breaches.is_empty() && simulation.advance(deadline) {}
        if simulation.referee.breaches.is_empty() {
            let unstarted = simulation.work[..JOBS].iter().filter(|work| work.runs == 0);
            simulation.referee.show(Moment::End(&unstarted.map(|work| work.name.clone()).collect::<Vec<_>>()));
        }
        simulation.referee
    }

    fn after(&mut self, seconds: u64, event: Event) {
        self.events.insert((self.referee.world.now + Duration::from_secs(seconds), event));
    }

    fn add_work(&mut self, input: Input, seconds: u64) -> usize {
        let name = Job::of(&input.pods[0]).key().name.clone();
        self.numbers.insert(name.clone(), self.work.len());
        self.work.push(Work { name, input, seconds, runs: 0, is_running: false, is_finished: false });
        self.work.len() - 1
    }

    fn plan(&mut self) {
        let (mut time, gap) = (0, self.random.u64(30..150));
        while self.work.len() < JOBS {
            let count = if one_in(&mut self.random, 6) { 3.min(JOBS - self.work.len()) } else { 1 };
            let draw = |_| {
                let seconds = self.random.u64(60..900);
                let input = self.scenario.draw_job(&mut self.random, &format!("j{}", self.work.len()), seconds);
                self.add_work(input, seconds)
            };
            let jobs = (0..count).map(draw).collect();
            self.after(time, Event::Arrive(jobs));
            time += self.random.u64(0..gap);
            let (node, outage) = (self.random.usize(..self.scenario.nodes.len()), self.random.u64(20..600));
            match self.random.u8(..20) {
                0 | 1 => self.after(time, Event::LoseNode(node)),
                2 => self.after(time, Event::Cordon(node)),
                3 => self.after(time, Event::Restart),
                _ => continue,
            }
            self.after(time + outage, Event::RestoreNode(node));
        }
        if one_in(&mut self.random, 4) {
            self.after(time, Event::Crowd);
        }
    }

    /// Goes to the next event or wake-up, and lets the engine come to rest. Returns whether there was one.
    fn advance(&mut self, deadline: Time) -> bool {
        let (world, event) = (&mut self.referee.world, self.events.first().map(|(time, _)| *time));
        let Some(time) = event.into_iter().chain(world.cluster.next_wake()).min().filter(|it| *it <= deadline) else {
            return false;
        };
        world.now = world.now.max(time);
        if event == Some(time) {
            let (_, event) = self.events.pop_first().unwrap();
            self.handle(event);
            self.commands = 0;
        }
        while self.commands < MOST_COMMANDS {
            self.commands += 1;
            match self.referee.step() {
                Some(effects) if self.referee.breaches.is_empty() => self.react(&effects),
                _ => return true,
            }
        }
        let (reason, state) = ("the engine never rests".into(), self.referee.state.to_string());
        self.referee.breaches.push(Breach { check: "law 4", reason, state });
        false
    }

    fn execute(&mut self, command: Command) {
        let effects = self.referee.execute(&command);
        self.react(&effects);
    }

    fn submit(&mut self, input: Input) {
        let command = match self.random.bool() {
            true => Command::Apply(input),
            false => Command::Schedule(Schedule { input, if_unplaced: IfUnplaced::Queue, ..Schedule::default() }),
        };
        self.execute(command);
    }

    fn store(&mut self, node: Node) {
        self.execute(Command::Apply(Input { objects: vec![Object::Node(node)], pods: Vec::new() }));
    }

    fn handle(&mut self, event: Event) {
        let cluster = &self.referee.world.cluster;
        match event {
            Event::Arrive(jobs) => {
                let inputs = || jobs.iter().map(|job| &self.work[*job].input);
                let objects = inputs().flat_map(|input| input.objects.clone()).collect();
                self.submit(Input { objects, pods: inputs().flat_map(|input| input.pods.clone()).collect() });
            }
            Event::Finish { job, run } if self.work[job].is_running && self.work[job].runs == run => {
                self.work[job].is_finished = true;
                let pods = &self.work[job].input.pods;
                let group = pods[0].group().map(|key| removal(Kind::PodGroup, key));
                self.execute(Command::Delete(
                    pods.iter().map(|it| removal(Kind::Pod, it.key.clone())).chain(group).collect(),
                ));
            }
            Event::Leave { job, pod } if cluster.pod(&pod).is_some_and(|it| it.evicted) => {
                self.execute(Command::Delete(vec![removal(Kind::Pod, pod.clone())]));
                self.after(0, Event::Resubmit { job, pod });
            }
            Event::Resubmit { job, pod } if !self.work[job].is_finished && cluster.pod(&pod).is_none() => {
                self.submit(self.work[job].input.pods.iter().find(|it| it.key == pod).unwrap().clone().into_input());
            }
            Event::Finish { .. } | Event::Leave { .. } | Event::Resubmit { .. } => {}
            Event::LoseNode(node) => self.lose(node),
            Event::Cordon(node) => self.store(Node { unschedulable: true, ..self.scenario.nodes[node].clone() }),
            Event::RestoreNode(node) => self.store(self.scenario.nodes[node].clone()),
            Event::Restart => self.referee.world.reload(),
            Event::Crowd => self.crowd(),
        }
    }

    /// Its pods go with it, and their controllers make them again, some too late.
    fn lose(&mut self, node: usize) {
        let name = self.scenario.nodes[node].name.clone();
        let on_node = self.referee.world.cluster.pods_on(&name).into_iter();
        let lost: Vec<_> = on_node.filter(|it| it.state.placement().is_some()).map(|it| it.pod.clone()).collect();
        let pods = lost.iter().map(|pod| removal(Kind::Pod, pod.key.clone()));
        self.execute(Command::Delete(pods.chain([removal(Kind::Node, Key::global(name))]).collect()));
        for pod in lost {
            let delay = if one_in(&mut self.random, 3) { 400 } else { self.random.u64(0..20) };
            self.after(delay, Event::Resubmit { job: self.numbers[&Job::of(&pod).key().name], pod: pod.key });
        }
    }

    /// Without this, every job would start merely because the others run out.
    fn crowd(&mut self) {
        let state = &self.referee.state;
        let possible = state.asks().into_iter().filter(|ask| state.fits(ask, View::Empty, Holds::Ignored));
        let unstarted =
            possible.map(|ask| self.numbers[&ask.job]).filter(|job| *job < JOBS && self.work[*job].runs == 0);
        let Some(oldest) = unstarted.min() else { return };
        let namespace = &self.work[oldest].input.pods[0].key.namespace;
        let is_crowd = |work: &&Work| work.input.pods[0].key.namespace == *namespace && work.runs == 0;
        if self.work[JOBS..].iter().filter(is_crowd).count() < 2 {
            let pod = sized(pod(&format!("{namespace}/j{}", self.work.len()), 0), 1, 2).priority(0);
            let seconds = self.random.u64(300..600);
            let job = self.add_work(pod.into_input(), seconds);
            self.referee.reached.note("5: later jobs keep coming", true);
            self.handle(Event::Arrive(vec![job]));
        }
        self.after(150, Event::Crowd);
    }

    /// Starts the clock of a job that has its minimum, and takes down what is evicted after a grace period.
    fn react(&mut self, effects: &Effects) {
        if effects.is_empty() {
            return;
        }
        for decision in effects.decisions.iter().filter(|it| it.outcome == Outcome::Evicted) {
            let pod = decision.pod.clone().unwrap();
            let job = self.numbers[&decision.group.as_ref().unwrap_or(&pod).name];
            let grace = match self.random.u8(..12) {
                0 => 800,
                1..4 => 0,
                _ => self.random.u64(1..80),
            };
            self.after(grace, Event::Leave { job, pod });
        }
        // Nominations are short, so that chance alone would seldom find one on a node that is cordoned.
        if let Some(nomination) = effects.decisions.iter().find(|it| it.outcome == Outcome::Nominated)
            && one_in(&mut self.random, 25)
        {
            let node = self.scenario.nodes.iter().position(|it| Some(&it.name) == nomination.node.as_ref()).unwrap();
            self.after(1, Event::Cordon(node));
            self.after(100, Event::RestoreNode(node));
        }
        let state = &self.referee.state;
        let whole = state.jobs(Status::Running).into_iter().filter(|pod| state.shortfall(pod) == 0);
        let running: Vec<_> = whole.map(|pod| self.numbers[&pod.job]).collect();
        for job in 0..self.work.len() {
            let work = &mut self.work[job];
            if !std::mem::replace(&mut work.is_running, running.contains(&job)) && work.is_running {
                work.runs += 1;
                let (seconds, run) = (work.seconds, work.runs);
                self.after(seconds, Event::Finish { job, run });
            }
        }
    }
}
