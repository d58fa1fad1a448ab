//! The event loop.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_engine::{
    Changes, Cluster, Command, Config, Context, Decision, Effort, Error, IfUnplaced, Job, Key, Outcome, PodRecord,
    PodState, Reason, Schedule, Time, Withholding,
};
use foldhash::{HashMap, HashSet};

use crate::arrivals::{Arrivals, is_expected};
use crate::ends::{Ends, expected_end};
use crate::pace::Pace;
use crate::vacancies::Vacancies;
use crate::{Basis, Estimate, Estimates, RunTimes, Start, reports};

/// An end that is further off counts as unknown.
const HORIZON: Duration = Duration::from_secs(366 * 24 * 3600);
/// One of the engine's timers may be late by this fraction of the time since a pod last came or went.
const TIMER_PRECISION: u32 = 50;
const MOST_COMMANDS: usize = 1_000_000;

/// A cluster's records at one instant. Taking it is all that a forecast asks of the cluster.
pub struct Snapshot {
    records: Changes,
    time: Time,
    revision: u64,
}

impl Snapshot {
    /// `revision` is that of the cluster's last command.
    pub fn new(records: Changes, time: Time, revision: u64) -> Self {
        Self { records, time, revision }
    }

    pub fn of(cluster: &Cluster, time: Time, revision: u64) -> Self {
        Self::new(cluster.records(), time, revision)
    }

    /// Whether some pod's end is not declared, or is overdue.
    pub fn needs_run_times(&self) -> bool {
        let is_declared = |PodRecord { pod, state, .. }: &PodRecord| {
            let start = state.placement().map_or(self.time, |placement| pod.started.unwrap_or(placement.since));
            pod.spec.run_seconds.is_some_and(|seconds| start + Duration::from_secs(seconds) >= self.time)
        };
        !self.records.pods.iter().all(is_declared)
    }
}

/// One forward run of a copy of a cluster.
pub struct Forecast<'a> {
    cluster: Cluster,
    config: &'a Config,
    run_times: &'a RunTimes,
    /// Heeded before each of the engine's own commands. It is also called within long ones, and may yield the thread.
    may_go_on: &'a dyn Fn() -> bool,
    commands: usize,
    revision: u64,
    began: Time,
    now: Time,
    last_change: Time,
    ends: Ends,
    arrivals: Arrivals,
    pace: Pace,
    /// Evicted, and yet to leave.
    victims: Vec<Key>,
    /// Placed, and bound to lapse unless they are seen on their nodes.
    unconfirmed: Vec<Key>,
    vacancies: Vacancies,
    /// Work on these has panicked in the real cluster.
    set_aside: HashSet<Job>,
    /// Pods whose ends are unknown have been made to end, so the time no longer means anything.
    is_past_known_ends: bool,
    /// The jobs that are asked about, until they start.
    awaited: HashSet<Job>,
    estimates: Estimates,
}

/// The forecast has done all the work that it may.
struct Stopped;

impl<'a> Forecast<'a> {
    pub fn new(
        snapshot: Snapshot,
        config: &'a Config,
        run_times: &'a RunTimes,
        may_go_on: &'a dyn Fn() -> bool,
    ) -> Self {
        let Snapshot { records, time, revision } = snapshot;
        let is_set_aside = |record: &&PodRecord| {
            record.state.waiting().and_then(|it| it.refusal.as_ref()).is_some_and(|it| it.reason == Reason::SetAside)
        };
        let set_aside = records.pods.iter().filter(is_set_aside).map(|record| Job::of(&record.pod)).collect();
        let placed = records.pods.iter().filter(|record| record.state.placement().is_some());
        let mut placed: Vec<Key> = placed.map(|record| record.pod.key.clone()).collect();
        placed.sort_unstable();
        let waiting = records.pods.iter().filter(|record| record.state.waiting().is_some());
        let waiting: HashSet<Job> = waiting.map(|record| Job::of(&record.pod)).collect();
        let mut forecast = Self {
            arrivals: Arrivals::like_recent(&records, time),
            cluster: Cluster::resume(records, || _ = may_go_on()),
            config,
            run_times,
            may_go_on,
            commands: 0,
            revision,
            began: time,
            now: time,
            last_change: time,
            ends: Ends::default(),
            pace: Pace::new(placed.len(), waiting.len()),
            victims: Vec::new(),
            unconfirmed: Vec::new(),
            vacancies: Vacancies::default(),
            set_aside,
            is_past_known_ends: false,
            awaited: HashSet::default(),
            estimates: HashMap::default(),
        };
        for pod in placed {
            forecast.follow(pod, Basis::Declared);
            forecast.pause();
        }
        forecast
    }

    /// For every job that waits.
    pub fn of_backlog(self) -> Estimates {
        let is_behind_cap = |state: &PodState| matches!(state, PodState::Withheld(Withholding::ArrayCap, _));
        let waiting = self.cluster.pods().filter(|it| it.state.waiting().is_some() || is_behind_cap(&it.state));
        let jobs: Vec<_> = waiting.map(|record| Job::of(&record.pod)).collect();
        self.of_jobs(jobs)
    }

    /// For these waiting jobs. It goes no further than it takes to start them.
    pub fn of_jobs(mut self, jobs: impl IntoIterator<Item = Job>) -> Estimates {
        self.awaited.extend(jobs);
        self.finish()
    }

    /// For those of a request's jobs that need a node, if it were made now and queued.
    pub fn of_request(mut self, request: Schedule) -> Result<Estimates, Error> {
        // If it is stopped here, it stays stopped.
        let _ = self.settle();
        let is_placed = |pod: &Key| self.cluster.pod(pod).is_some_and(|record| record.state.placement().is_some());
        let pending = request.input.pods.iter().filter(|pod| pod.is_pending() && !is_placed(&pod.key));
        self.awaited = pending.map(Job::of).collect();
        self.execute(&Command::Schedule(Schedule { if_unplaced: IfUnplaced::Queue, ..request }), Effort::Reduced)?;
        Ok(self.finish())
    }

    fn finish(mut self) -> Estimates {
        let rest = match self.run() {
            Ok(()) => Start::Blocked,
            Err(Stopped) if self.is_past_known_ends => Start::AfterUnknownEnd,
            Err(Stopped) => Start::NotReached,
        };
        self.estimates.extend(self.awaited.into_iter().map(|job| (job, rest.into())));
        self.estimates
    }

    fn run(&mut self) -> Result<(), Stopped> {
        self.settle()?;
        while !self.awaited.is_empty() {
            self.pace.next_step(self.now.since(self.began));
            let ends = self.next_ends();
            let wake = self.next_wake().filter(|wake| ends.is_none_or(|ends| *wake + self.pace.slack < ends));
            let Some(next) = ends.into_iter().chain(wake).min() else { break };
            self.now = next;
            self.vacancies.next_step();
            // They come with the next step, since only room that is freed can go to them instead of another.
            let arrivals = self.arrivals.pop_due(next);
            self.report(arrivals.map(Command::Apply));
            if ends == Some(next) {
                let due = Vec::from_iter(std::iter::from_fn(|| self.ends.pop_due(next)));
                self.remove(due);
            }
            self.settle()?;
        }

        // Ending the pods that are left tells the jobs that wait for those from the jobs that nothing would help.
        self.is_past_known_ends = true;
        while !self.awaited.is_empty() {
            let placed = self.cluster.pods().filter(|record| record.state.placement().is_some());
            let mut placed: Vec<_> = placed.map(|record| (record.pod.key.clone(), Basis::default())).collect();
            if placed.is_empty() {
                break;
            }
            placed.sort_unstable();
            self.vacancies.next_step();
            self.remove(placed);
            self.settle()?;
        }
        Ok(())
    }

    /// When pods next end. In a large cluster with a long backlog, that is the last of several ends that lie close.
    fn next_ends(&self) -> Option<Time> {
        let first = self.ends.times().next()?;
        let last = self.ends.times().take(self.pace.ends).take_while(|time| *time <= first + self.pace.slack).last();
        Some(last.unwrap_or(first).max(self.now))
    }

    /// Some of the engine's timers recur for ever, so the steps grow for as long as no pod comes or goes.
    fn next_wake(&self) -> Option<Time> {
        let step = (self.now.since(self.last_change) / TIMER_PRECISION).max(Duration::from_secs(1));
        Some(self.cluster.next_wake()?.max(self.now + step)).filter(|wake| *wake <= self.began + HORIZON)
    }

    /// Does all that is due now. A placed pod starts at once, and a victim leaves at once.
    fn settle(&mut self) -> Result<(), Stopped> {
        loop {
            if self.commands >= MOST_COMMANDS || !(self.may_go_on)() {
                return Err(Stopped);
            }
            let unconfirmed = std::mem::take(&mut self.unconfirmed);
            self.report(reports::started(unconfirmed.iter().filter_map(|pod| self.cluster.pod(pod))));
            if !self.victims.is_empty() {
                let victims = std::mem::take(&mut self.victims);
                self.remove(victims.into_iter().map(|pod| (pod, Basis::default())).collect());
                continue;
            }
            match self.cluster.next_due(self.config, self.now) {
                None => return Ok(()),
                Some(Command::Retry(job) | Command::Hold(job)) if self.set_aside.contains(&job) => {}
                Some(command) => self.execute_due(&command),
            }
        }
    }

    fn execute_due(&mut self, command: &Command) {
        if let Some(effort) = self.pace.effort(&self.cluster, command) {
            self.cluster.wait_for_sweep(self.pace.is_coarse());
            let _ = self.execute(command, effort);
            self.cluster.wait_for_sweep(false);
        }
    }

    /// Takes pods off their nodes. Each comes with what its end rests on.
    fn remove(&mut self, pods: Vec<(Key, Basis)>) {
        let mut records = Vec::new();
        for (pod, basis) in pods {
            self.pause();
            self.ends.remove(&pod);
            let Some(record) = self.cluster.pod(&pod) else { continue };
            if let Some(placement) = record.state.placement() {
                self.vacancies.note(&placement.node, Job::of(&record.pod), basis);
                records.push(record.clone());
            }
        }
        self.last_change = self.now;
        self.report(Some(reports::left(&records)));
        self.report(reports::aftermath(&self.cluster, &records));
    }

    fn pause(&self) {
        (self.may_go_on)();
    }

    /// A command that is refused changes nothing, here as in the real cluster.
    fn report(&mut self, command: Option<Command>) {
        command.iter().for_each(|command| drop(self.execute(command, Effort::Reduced)));
    }

    fn execute(&mut self, command: &Command, effort: Effort) -> Result<(), Error> {
        self.commands += 1;
        let (usual, pause) = (Context::new(self.config, self.now, self.revision + 1), &|| _ = (self.may_go_on)());
        let context = Context { candidates: 0, effort, pause, ..usual };
        let effects = self.cluster.execute(command, &context)?;
        self.revision += u64::from(!effects.is_empty());
        let mut placements = BTreeMap::<Job, Vec<&Decision>>::new();
        for decision in &effects.decisions {
            let Some(pod) = decision.pod.clone() else { continue };
            match decision.outcome {
                Outcome::Placed => placements
                    .entry(decision.group.clone().map_or(Job::Pod(pod), Job::Gang))
                    .or_default()
                    .push(decision),
                Outcome::Evicted => self.victims.push(pod),
                _ => {}
            }
        }
        placements.into_iter().for_each(|(job, placements)| self.start(job, &placements));
        Ok(())
    }

    fn start(&mut self, job: Job, placements: &[&Decision]) {
        let (mut waits_for, basis) = self.vacancies.awaited(placements.iter().filter_map(|it| it.node.as_ref()));
        placements.iter().filter_map(|it| it.pod.clone()).for_each(|pod| self.follow(pod, basis));
        self.last_change = self.now;
        if self.awaited.remove(&job) {
            waits_for.retain(|job| !is_expected(job));
            let start = if self.is_past_known_ends { Start::AfterUnknownEnd } else { Start::At(self.now, basis) };
            self.estimates.insert(job, Estimate { start, waits_for });
        }
    }

    /// Notes what is to become of a placed pod, whose start rests on `basis`.
    fn follow(&mut self, pod: Key, basis: Basis) {
        let Some(record) = self.cluster.pod(&pod) else { return };
        if record.evicted && !record.stuck {
            return self.victims.push(pod);
        }
        if record.state.placement().is_some_and(|placement| placement.expires.is_some()) {
            self.unconfirmed.push(pod.clone());
        }
        let end = expected_end(&self.cluster, self.run_times, record, self.now);
        if let Some((time, own)) = end.filter(|(time, _)| *time <= self.began + HORIZON) {
            self.ends.insert(pod, time, basis.max(own));
        }
    }
}
