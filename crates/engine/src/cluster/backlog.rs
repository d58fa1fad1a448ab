//! Whose turn is next.
//!
//! The order follows from the records. Who is worth retrying, and who is backing off, is kept only in memory: it
//! chooses which commands run and never what they do, so a restart just gives everyone a turn.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::Cluster;
use super::journal::Journal;
use crate::model::Model;
use crate::pipeline::Events;
use crate::planner::dominant_share;
use crate::*;

/// Every waiting job gets a turn this often, in case a change that would help it went unnoticed.
const SWEEP: Duration = Duration::from_secs(60);
/// Backing off lets later jobs overtake, so it is skipped when retrying costs as little as this would save.
const SHORTEST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
const REST_AFTER_REQUEUE: Duration = Duration::from_secs(2);

/// A job's place in line. Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub(super) priority: Reverse<i32>,
    pub(super) since: Time,
    arrival: (u64, u32),
}

impl Rank {
    pub(super) fn of_pod(record: &PodRecord) -> Option<Self> {
        let Waiting { since, arrival, .. } = *record.state.waiting()?;
        Some(Self { priority: Reverse(record.priority), since, arrival })
    }

    /// A gang stands where its foremost waiting member would.
    pub(super) fn of(model: &Model, job: &Job) -> Option<Self> {
        model.pods.of_job(job).filter_map(|pod| Self::of_pod(&model.pods[pod].record)).min()
    }
}

pub(super) type Place = (Rank, Job);

/// Of each namespace's first job, the one whose turn it is.
pub(super) fn first_in_order<'a>(
    model: &Model,
    order: QueueOrder,
    heads: impl Iterator<Item = (&'a Name, &'a Place)>,
) -> Option<&'a Place> {
    let share = |namespace: &Name| if order == QueueOrder::FairShare { dominant_share(model, namespace) } else { 0 };
    heads.min_by_key(|(namespace, place)| (share(namespace), *place)).map(|(_, place)| place)
}

/// A turn after which the job still waits.
pub(super) struct Retry {
    job: Job,
    /// How many pods were tried. `None` if the job lost a reservation instead.
    tried: Option<usize>,
    /// How many pods were gone through to plan a hold.
    pub(super) surveyed: usize,
    /// A time at which it wants another turn, whatever happens.
    pub(super) alarm: Option<Time>,
    pub(super) wake_on: Events,
}

impl Retry {
    pub(super) fn refused(job: Job, pods: usize) -> Self {
        Self { job, tried: Some(pods), surveyed: 0, alarm: None, wake_on: Events::POLICY }
    }

    pub(super) fn requeued(job: Job) -> Self {
        Self { job, tried: None, surveyed: 0, alarm: None, wake_on: Events::POLICY }
    }
}

struct Entry {
    rank: Rank,
    pods: usize,
    victims: Vec<Key>,

    failures: u32,
    not_before: Time,
    /// It lost a reservation, or it planned a hold, which is costly and keeps its room for it meanwhile.
    waits_even_at_head: bool,
}

/// At most one time for each job.
#[derive(Default)]
struct Timers {
    by_time: BTreeSet<(Time, Job)>,
    by_job: HashMap<Job, Time>,
}

impl Timers {
    fn set(&mut self, job: &Job, time: Option<Time>) {
        if let Some(previous) = self.by_job.remove(job) {
            self.by_time.remove(&(previous, job.clone()));
        }
        if let Some(time) = time {
            self.by_job.insert(job.clone(), time);
            self.by_time.insert((time, job.clone()));
        }
    }

    fn next(&self) -> Option<Time> {
        self.by_time.first().map(|(time, _)| *time)
    }

    fn pop_due(&mut self, now: Time) -> Option<Job> {
        let (_, job) = self.by_time.first().filter(|(time, _)| *time <= now)?.clone();
        self.set(&job, None);
        Some(job)
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    entries: HashMap<Job, Entry>,
    order: BTreeSet<Place>,
    pod_count: usize,
    /// Jobs whose turn has come, by namespace.
    ready: BTreeMap<Name, BTreeSet<Place>>,
    /// Jobs for which nothing has changed since their last turn, by the changes that could help.
    parked: BTreeMap<Events, HashSet<Job>>,
    /// Jobs that will be ready when their backoff ends.
    backoffs: Timers,
    alarms: Timers,
    /// Reservations and group timeouts.
    deadlines: Timers,
    awaiting: HashMap<Key, BTreeSet<Job>>,
    next_sweep: Option<Time>,
}

impl Backlog {
    pub(super) fn pod_count(&self) -> usize {
        self.pod_count
    }

    pub(super) fn rank(&self, job: &Job) -> Option<Rank> {
        self.entries.get(job).map(|entry| entry.rank)
    }

    pub(super) fn places(&self) -> impl Iterator<Item = &Place> {
        self.order.iter()
    }

    /// The nominated jobs that wait for this victim.
    pub(super) fn jobs_awaiting(&self, victim: &Key) -> impl Iterator<Item = &Job> {
        self.awaiting.get(victim).into_iter().flatten()
    }

    pub(super) fn next_due(&mut self, model: &Model, order: QueueOrder, now: Time) -> Option<Command> {
        if let Some(job) = self.deadlines.pop_due(now) {
            return Some(Command::Expire(job));
        }
        if self.next_sweep.take_if(|sweep| *sweep <= now).is_some() {
            self.wake_all();
        }
        while let Some(job) = self.backoffs.pop_due(now).or_else(|| self.alarms.pop_due(now)) {
            self.make_ready(&job);
        }
        // The job at the head of the line does not back off, or room freed for it would go to those behind.
        let head = self.order.first().map(|(_, job)| job).filter(|job| self.backoffs.by_job.contains_key(*job));
        if let Some(head) =
            head.filter(|job| self.entries.get(*job).is_some_and(|entry| !entry.waits_even_at_head)).cloned()
        {
            self.make_ready(&head);
        }
        let heads = self.ready.iter().filter_map(|(namespace, line)| Some((namespace, line.first()?)));
        let (rank, job) = first_in_order(model, order, heads)?.clone();
        self.unlist(&job, rank);
        // Until its turn says otherwise, so that a command that is never run cannot strand it.
        self.parked.entry(Events::ALL).or_default().insert(job.clone());
        self.next_sweep.get_or_insert(now + SWEEP);
        Some(Command::Retry(job))
    }

    pub(super) fn next_wake(&self) -> Option<Time> {
        let at_once = (!self.ready.is_empty()).then(Time::default);
        let sweep = self.next_sweep.filter(|_| !self.entries.is_empty());
        [at_once, sweep, self.deadlines.next(), self.backoffs.next(), self.alarms.next()].into_iter().flatten().min()
    }

    pub(super) fn wake_all(&mut self) {
        self.wake(Events::ALL);
    }

    fn wake(&mut self, events: Events) {
        let woken: Vec<_> = self.parked.extract_if(.., |wake_on, _| wake_on.intersects(events)).collect();
        for job in woken.into_iter().flat_map(|(_, jobs)| jobs) {
            match self.entries.get(&job).map(|entry| entry.not_before) {
                Some(time) if time > Time::default() => self.backoffs.set(&job, Some(time)),
                _ => self.make_ready(&job),
            }
        }
    }

    fn make_ready(&mut self, job: &Job) {
        if let Some(rank) = self.rank(job) {
            self.unlist(job, rank);
            self.ready.entry(job.key().namespace.clone()).or_default().insert((rank, job.clone()));
        }
    }

    /// Takes a job out of whichever of ready, parked and backing off it is in.
    fn unlist(&mut self, job: &Job, rank: Rank) {
        let namespace = &job.key().namespace;
        if self.ready.get_mut(namespace).is_some_and(|line| line.remove(&(rank, job.clone())) && line.is_empty()) {
            self.ready.remove(namespace);
        }
        for parked in self.parked.values_mut() {
            parked.remove(job);
        }
        self.backoffs.set(job, None);
    }

    pub(super) fn park(&mut self, Retry { job, tried, surveyed, alarm, wake_on }: Retry, now: Time) {
        let length = self.entries.len();
        let Some(entry) = self.entries.get_mut(&job) else { return };
        // In proportion to what a retry costs: more for a large gang, and more when many jobs want one.
        let micros = |each: u64, count: usize| Duration::from_micros(each * count as u64);
        let planning = micros(10, surveyed);
        let backoff = tried.map_or(REST_AFTER_REQUEUE, |pods| {
            micros(200 << entry.failures.min(6), pods) + micros(100, length) + planning
        });
        entry.failures = entry.failures.saturating_add(1);
        entry.not_before =
            if backoff < SHORTEST_BACKOFF { Time::default() } else { now + backoff.min(LONGEST_BACKOFF) };
        entry.waits_even_at_head = tried.is_none() || planning >= SHORTEST_BACKOFF;

        let (rank, not_before) = (entry.rank, entry.not_before);

        self.unlist(&job, rank);
        self.alarms.set(&job, alarm);
        self.next_sweep.get_or_insert(now + SWEEP);
        if tried.is_some() {
            self.parked.entry(wake_on).or_default().insert(job);
        } else {
            self.backoffs.set(&job, Some(not_before));
        }
    }

    /// Brings a job's entry in line with its records. A job that still waits is then ready.
    fn update(&mut self, model: &Model, job: &Job, timeout: Option<Time>) {
        let records = || model.pods.of_job(job).map(|pod| &model.pods[pod].record);
        let expiries = records().filter_map(|record| record.state.assignment()?.expires);
        self.deadlines.set(job, expiries.chain(timeout).min());

        let previous = self.entries.remove(job);
        if let Some(previous) = &previous {
            self.unlist(job, previous.rank);
            self.alarms.set(job, None);
            self.order.remove(&(previous.rank, job.clone()));
            self.pod_count -= previous.pods;
            for victim in &previous.victims {
                if self.awaiting.get_mut(victim).is_some_and(|jobs| jobs.remove(job) && jobs.is_empty()) {
                    self.awaiting.remove(victim);
                }
            }
        }
        let Some(rank) = Rank::of(model, job) else { return };
        let waiting = || records().filter_map(|record| Some((&record.pod.spec, record.state.waiting()?)));
        let entry = Entry {
            rank,
            pods: waiting().count(),
            victims: waiting().flat_map(|(_, waiting)| &waiting.victims).cloned().collect(),
            failures: previous.map_or(0, |previous| previous.failures),
            not_before: Time::default(),
            waits_even_at_head: false,
        };
        for victim in &entry.victims {
            self.awaiting.entry(victim.clone()).or_default().insert(job.clone());
        }
        self.pod_count += entry.pods;
        self.order.insert((rank, job.clone()));
        self.entries.insert(job.clone(), entry);
        self.make_ready(job);
    }
}

impl Cluster {
    /// Updates the jobs whose records changed, and wakes those that the changes could help.
    pub(super) fn update_backlog(&mut self, originals: &Journal) {
        let mut jobs: HashSet<Job> = originals.statuses.iter().map(|(group, _)| Job::Gang(group.clone())).collect();
        let groups = originals.objects.iter().filter(|(reference, _)| reference.kind == Kind::PodGroup);
        jobs.extend(groups.map(|(reference, _)| Job::Gang(reference.key.clone())));
        let mut events = if originals.hold.is_some() { Events::POD_LEFT } else { Events::NONE };
        for (reference, original) in &originals.objects {
            if reference.kind != Kind::PodGroup || original.is_some() {
                events |= Events::of_object(reference.kind);
            }
        }
        for (key, before) in &originals.pods {
            let (before, after) = (before.as_ref(), self.model.pods.get(key));
            let is_tracked = |record: &&PodRecord| {
                record.state.waiting().is_some()
                    || record.pod.spec.group.is_some()
                    || record.state.assignment().is_some_and(|it| it.expires.is_some())
            };
            jobs.extend(before.into_iter().chain(after).filter(is_tracked).map(|record| Job::of(&record.pod)));
            if presence(before) != presence(after) {
                events |= presence(before).map_or(Events::NONE, |_| Events::POD_LEFT);
                events |= presence(after).map_or(Events::NONE, |_| Events::POD_ADDED);
            }
        }
        for job in &jobs {
            let timeout =
                if let Job::Gang(key) = job { self.statuses.get(key).and_then(GroupStatus::deadline) } else { None };
            self.backlog.update(&self.model, job, timeout);
        }
        self.backlog.wake(events);
    }
}

/// All that a pod on a node means to others.
fn presence(record: Option<&PodRecord>) -> Option<(&Name, &PodSpec, bool, bool)> {
    let record = record?;
    Some((
        &record.state.assignment()?.node,
        &record.pod.spec,
        record.pod.terminating,
        record.state.placement().is_some(),
    ))
}
