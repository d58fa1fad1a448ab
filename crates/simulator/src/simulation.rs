//! The event loop. It plays the platform: it submits jobs, starts what is placed, and removes what ends or is evicted.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use berth_engine::{
    Cluster, Command, Context, Decision, Input, Job, Key, Kind, Name, Outcome, Reason, Resources, Time,
};
use berth_forecast::{Basis, Estimate, Forecast, Likeness, RunTimes, Snapshot, Start};
use foldhash::HashMap;

use crate::error::quoted;
use crate::run::{Event, EventKind, Eviction};
use crate::submission::{Submitter, removal};
use crate::{Error, Jobs, Run, Scenario, Seconds};

const MICROS: i64 = 1_000_000;
/// Long enough for the engine to try every waiting job again, which it does a minute after a change.
const LAST_TRIES: Seconds = 120;
/// Jobs that evict each other before they reach a checkpoint would never end.
const MOST_EVICTIONS: u32 = 10_000;

/// Runs the jobs to their end. `progress` is told how many have finished.
pub fn simulate<'a>(scenario: &'a Scenario, jobs: &'a Jobs, mut progress: impl FnMut(usize)) -> Result<Run<'a>, Error> {
    let mut simulation = Simulation::new(scenario, jobs);
    let mut at_start = scenario.at_start();
    at_start.objects.extend(simulation.submitter.claim_templates(&jobs.list));
    simulation.execute(&Command::Apply(at_start))?;
    let capacity = free_room(&simulation.cluster);
    let queue_of = |job| simulation.cluster.queue_for(&simulation.submitter.member(job), None).cloned();
    let queues = jobs.list.iter().map(queue_of).collect();
    while let Some(time) = simulation.next_time() {
        let finished = simulation.finished;
        simulation.now = time;
        simulation.settle()?;
        simulation.note_calendar();
        if simulation.finished > finished {
            progress(simulation.finished);
        }
    }
    simulation.note_unschedulable();
    Ok(Run { scenario, jobs, capacity, queues, events: simulation.events })
}

#[derive(Default)]
struct JobState {
    /// The run time that checkpoints have saved.
    saved: Seconds,
    evictions: u32,
    /// Of the members that are placed, until all are.
    nodes: Vec<Name>,
    started: Option<Seconds>,
    /// Set while it is a victim that has yet to leave.
    eviction: Option<Eviction>,
}

struct Simulation<'a> {
    scenario: &'a Scenario,
    jobs: &'a Jobs,
    submitter: Submitter<'a>,
    cluster: Cluster,
    revision: u64,
    now: Seconds,
    states: Vec<JobState>,
    /// The job of each pod that has been submitted and has not finished.
    owners: HashMap<Key, usize>,
    /// When each running job leaves.
    departures: BTreeSet<(Seconds, usize)>,
    submitted: usize,
    finished: usize,
    /// Of the jobs that have finished. Kept only for estimates.
    run_times: RunTimes,
    /// When the reservations and spent budgets that there were at the last event will have ended.
    calendar_end: Seconds,
    events: Vec<Event>,
}

impl<'a> Simulation<'a> {
    fn new(scenario: &'a Scenario, jobs: &'a Jobs) -> Self {
        Self {
            scenario,
            jobs,
            submitter: Submitter::new(scenario),
            cluster: Cluster::default(),
            revision: 0,
            now: 0,
            states: jobs.list.iter().map(|_| JobState::default()).collect(),
            owners: HashMap::default(),
            departures: BTreeSet::new(),
            submitted: 0,
            finished: 0,
            run_times: RunTimes::default(),
            calendar_end: 0,
            events: Vec::new(),
        }
    }

    fn next_time(&self) -> Option<Seconds> {
        let arrival = self.jobs.list.get(self.submitted).map(|job| job.submit);
        let next = arrival.into_iter().chain(self.departures.first().map(|(time, _)| *time)).min();
        let wake =
            self.cluster.next_wake().map(|wake| round_up(wake.since(self.scenario.time_at(0))).max(self.now + 1));
        match next {
            Some(next) => Some(wake.map_or(next, |wake| wake.min(next))),
            None if self.finished == self.submitted => None,
            // Only the engine's timers are left, and some recur for ever.
            None => {
                let longest_wait = round_up(self.scenario.config.queue().nomination_timeout) + LAST_TRIES;
                wake.filter(|wake| *wake <= self.last_change().max(self.calendar_end) + longest_wait)
            }
        }
    }

    /// A job may wait for these when nothing else is left to happen.
    fn note_calendar(&mut self) {
        if !self.departures.is_empty() || self.submitted < self.jobs.list.len() || self.last_change() < self.now {
            return;
        }
        let now = self.scenario.time_at(self.now);
        let budgets = self.scenario.queues().into_keys().flat_map(|queue| self.cluster.budgets(queue, now));
        let periods = budgets.filter(|budget| budget.is_spent).map(|budget| budget.period.end);
        let end = self.cluster.reservations("", now).map(|reservation| reservation.end).chain(periods).max();
        self.calendar_end = end.map_or(0, |end| round_up(end.since(self.scenario.time_at(0))));
    }

    fn last_change(&self) -> Seconds {
        let last_arrival = self.jobs.list.last().map_or(0, |job| job.submit);
        self.events.last().map_or(0, |event| event.time).max(last_arrival)
    }

    /// Does all that is due in this second. The engine retries only once it knows who has left and who has come.
    fn settle(&mut self) -> Result<(), Error> {
        self.depart()?;
        let arrived = self.submitted + self.jobs.list[self.submitted..].partition_point(|job| job.submit <= self.now);
        let arrivals = self.submitted..arrived;
        self.submitted = arrived;
        arrivals.clone().try_for_each(|index| self.register(index))?;
        self.submit(arrivals.clone())?;
        loop {
            self.depart()?;
            let Some(command) = self.cluster.next_due(&self.scenario.config, self.scenario.time_at(self.now)) else {
                break;
            };
            self.execute(&command)?;
        }
        if self.scenario.estimates {
            self.estimate(arrivals);
        }
        Ok(())
    }

    /// Gives each of these jobs that must wait an estimate, from no more than a server would know.
    fn estimate(&mut self, arrivals: Range<usize>) {
        let waiting = |index: usize| {
            let record = self.cluster.pod(&self.submitter.pods(&self.jobs.list[index]).next()?)?;
            record.state.waiting().map(|_| (index, Job::of(&record.pod)))
        };
        let waiting: Vec<_> = arrivals.filter_map(waiting).collect();
        if waiting.is_empty() {
            return;
        }
        let snapshot = Snapshot::of(&self.cluster, self.scenario.time_at(self.now), self.revision);
        let forecast = Forecast::new(snapshot, &self.scenario.config, &self.run_times, &|| true);
        let mut estimates = forecast.of_jobs(waiting.iter().map(|(_, job)| job.clone()));
        for (index, job) in waiting {
            let Some(Estimate { start, waits_for }) = estimates.remove(&job) else { continue };
            let second = |time: Time| Some(round_up(time.since(self.scenario.time_at(0))));
            let (start, kind) = match start {
                Start::At(time, Basis::Declared) => (second(time), "declared"),
                Start::At(time, Basis::History) => (second(time), "history"),
                Start::AfterUnknownEnd => (None, "unknown-end"),
                Start::Blocked => (None, "blocked"),
                Start::NotReached => (None, "unavailable"),
            };
            let waits_for = waits_for.iter().map(|job| job.key().name.clone()).collect();
            let kind = EventKind::Estimated { start, kind, waits_for };
            self.events.push(Event { time: self.now, job: index, kind });
        }
    }

    fn note_run_time(&mut self, index: usize) {
        let job = &self.jobs.list[index];
        for likeness in self.submitter.pods(job).filter_map(|pod| Likeness::of(&self.cluster, &pod)) {
            self.run_times.add(likeness, Duration::from_secs(job.duration.unsigned_abs()));
        }
    }

    /// The engine would take a job for a report about a pod or group of the same name.
    fn register(&mut self, index: usize) -> Result<(), Error> {
        let job = &self.jobs.list[index];
        let mut taken = self.submitter.group(job).filter(|group| self.cluster.group(group).is_some());
        for pod in self.submitter.pods(job) {
            if self.cluster.pod(&pod).is_some() || self.owners.insert(pod.clone(), index).is_some() {
                taken = Some(pod);
            }
        }
        let Some(key) = taken else { return Ok(()) };
        let problem = format!("the cluster already has a pod or group {}", quoted(&key.to_string()));
        Err(Error::Cell { file: self.jobs.file.clone(), line: job.line, column: "name".into(), problem })
    }

    fn submit(&mut self, indexes: impl IntoIterator<Item = usize>) -> Result<(), Error> {
        let mut all = Input::default();
        for job in indexes.into_iter().map(|index| &self.jobs.list[index]) {
            let input = self.submitter.input(job, self.scenario.time_at(job.submit));
            all.objects.extend(input.objects);
            all.pods.extend(input.pods);
        }
        if all.pods.is_empty() { Ok(()) } else { self.execute(&Command::Apply(all)) }
    }

    /// Removes the jobs that end and the victims that leave, and submits the victims again.
    fn depart(&mut self) -> Result<(), Error> {
        let now = self.now;
        while self.departures.first().is_some_and(|(time, _)| *time <= now) {
            let leaving: Vec<_> = self.departures.extract_if(..=(now, usize::MAX), |_| true).collect();
            let (mut removals, mut victims) = (Vec::new(), Vec::new());
            for (_, index) in leaving {
                let (job, kind) = (&self.jobs.list[index], self.stop(index)?);
                removals.extend(self.submitter.pods(job).map(|pod| removal(Kind::Pod, pod)));
                if matches!(kind, EventKind::Finished) {
                    self.finished += 1;
                    if self.scenario.estimates {
                        self.note_run_time(index);
                    }
                    self.submitter.pods(job).for_each(|pod| _ = self.owners.remove(&pod));
                    removals.extend(self.submitter.group(job).map(|group| removal(Kind::PodGroup, group)));
                } else {
                    victims.push(index);
                }
                self.events.push(Event { time: now, job: index, kind });
            }
            self.execute(&Command::Delete(removals))?;
            self.submit(victims)?;
        }
        Ok(())
    }

    fn stop(&mut self, index: usize) -> Result<EventKind, Error> {
        let (job, state) = (&self.jobs.list[index], &mut self.states[index]);
        let ran = state.started.take().map_or(0, |started| self.now - started);
        let Some(eviction) = state.eviction.take() else { return Ok(EventKind::Finished) };
        let lost = job.checkpoint.map_or(ran, |checkpoint| ran % checkpoint);
        state.saved += ran - lost;
        state.evictions += 1;
        if state.evictions == MOST_EVICTIONS {
            return Err(Error::Endless { job: job.name.to_string(), evictions: state.evictions, time: self.now });
        }
        Ok(EventKind::Evicted { eviction, lost })
    }

    fn execute(&mut self, command: &Command) -> Result<(), Error> {
        let context = Context::new(&self.scenario.config, self.scenario.time_at(self.now), self.revision + 1);
        let effects = self.cluster.execute(command, &Context { candidates: 0, ..context })?;
        self.revision += u64::from(!effects.is_empty());
        for decision in effects.decisions {
            let index = || self.owners.get(decision.pod.as_ref()?).copied();
            match decision.outcome {
                Outcome::Placed if let Some(index) = index() => self.place(index, decision),
                Outcome::Evicted if let Some(index) = index() => self.evict(index, decision),
                _ => {}
            }
        }
        Ok(())
    }

    fn place(&mut self, index: usize, decision: Decision) {
        let (job, state) = (&self.jobs.list[index], &mut self.states[index]);
        state.nodes.extend(decision.node);
        if state.nodes.len() == job.members as usize {
            state.started = Some(self.now);
            self.departures.insert((self.now + job.duration - state.saved, index));
            let kind = EventKind::Started { nodes: std::mem::take(&mut state.nodes) };
            self.events.push(Event { time: self.now, job: index, kind });
        }
    }

    /// A victim works on through its grace period, and finishes if it can.
    fn evict(&mut self, index: usize, decision: Decision) {
        let (job, state) = (&self.jobs.list[index], &mut self.states[index]);
        let (Some(started), None) = (state.started, &state.eviction) else { return };
        let (end, leaves) = (started + job.duration - state.saved, self.now + round_up(self.scenario.grace_period));
        if leaves < end {
            let name = |pod: Key| self.owners.get(&pod).map_or(pod.name, |by| self.jobs.list[*by].name.clone());
            let by = decision.preemptor.map(name).unwrap_or_default();
            state.eviction = Some(Eviction { by, reason: reason_name(decision.reason), message: decision.message });
            self.departures.remove(&(end, index));
            self.departures.insert((leaves, index));
        }
    }

    fn note_unschedulable(&mut self) {
        let time = self.last_change();
        let waiting = self.cluster.queue(&self.scenario.config);
        let mut entries: HashMap<_, _> = waiting.map(|entry| (entry.job.key().name.clone(), entry)).collect();
        for job in self.owners.values().copied().collect::<BTreeSet<_>>() {
            let entry = entries.remove(&self.jobs.list[job].name);
            let (reason, message) = entry.map(|entry| (entry.reason, entry.message)).unwrap_or_default();
            let kind = EventKind::Unschedulable { reason: reason_name(reason), message };
            self.events.push(Event { time, job, kind });
        }
    }
}

/// Capped, so that it can be added to any time.
fn round_up(span: Duration) -> Seconds {
    span.as_micros().div_ceil(MICROS as u128).min((i64::MAX / MICROS) as u128) as Seconds
}

/// `GangCannotFit` as `gang-cannot-fit`, as the command line spells it.
fn reason_name(reason: Reason) -> String {
    let mut name = String::new();
    for letter in format!("{reason:?}").chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('-');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

fn free_room(cluster: &Cluster) -> Resources {
    let mut total = Resources::new();
    for report in cluster.nodes("").filter(|report| !report.node.unschedulable) {
        let free = |(name, amount): (&Name, &i64)| (name.clone(), (amount - report.requested.amount(name)).max(0));
        total.add(&report.node.allocatable.iter().map(free).collect());
    }
    total
}
