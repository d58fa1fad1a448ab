//! The waiting jobs, and which of them to try next.
//!
//! All of it is kept only in memory. It chooses which commands run and never what they do, so after a restart every job
//! is simply tried again. No job backs off, since a later one would then take its room. Instead jobs are grouped by
//! shape, and a change that could help a shape has its first job tried, and the next only if that one starts.

mod entry;
mod holds;
mod parked;
mod room;
mod timers;
mod update;
mod withheld;

use std::collections::BTreeSet;
use std::time::Duration;

use entry::{Entry, Likeness, Shape, State};
use foldhash::HashMap;
use holds::HoldPlanning;
use parked::Parked;
use room::RoomCheck;
use timers::Timers;
use withheld::WithheldJobs;

use super::indexed_set::IndexedSet;
use super::order::{Order, Place};
use crate::model::{Model, PodId, Rank};
use crate::pipeline::Events;
use crate::sharing::binding_holds;
use crate::{BorrowerOrder, Command, Config, Job, Key, QueueOrder, Time};

/// Every shape is looked at this long after a change, in case that helped it unnoticed.
const SWEEP: Duration = Duration::from_secs(60);
const REST_AFTER_REQUEUE: Duration = Duration::from_secs(2);
/// After a change of nodes or policy, a job up to this size is tried even if it lacks room, to keep its reason true.
const MOST_PODS_TO_REEXPLAIN: usize = 64;
/// After fewer jobs in a row than this have lacked room, the others are left in their order.
const FEWEST_HOPELESS: usize = 16;

/// What an attempt after which the job still waits says about the next.
pub(super) struct Retry {
    pub(super) job: Job,
    pub(super) wake_on: Events,
    /// A time at which it wants another attempt, whatever happens.
    pub(super) alarm: Option<Time>,
    /// Its minimum lacks room or quota, so a hold could help.
    pub(super) is_blocked: bool,
    /// Another job of the same shape could fare differently.
    pub(super) is_particular: bool,
    /// A job of the same shape that declares at most this run time could.
    pub(super) backfill_seconds: Option<u64>,
    /// It lost a reservation instead.
    pub(super) is_requeued: bool,
}

impl Retry {
    pub(super) fn requeued(job: Job) -> Self {
        Self {
            job,
            wake_on: Events::NONE,
            alarm: None,
            is_blocked: false,
            is_particular: true,
            backfill_seconds: None,
            is_requeued: true,
        }
    }
}

/// The jobs of one shape.
#[derive(Default)]
struct Alike {
    jobs: BTreeSet<Place>,
    by_run_time: BTreeSet<(u64, Place)>,
    /// What its last refusal said could help.
    wake_on: Events,
}

#[derive(Default)]
pub(super) struct Backlog {
    entries: HashMap<Job, Entry>,
    places: IndexedSet<Place>,
    pod_count: usize,
    pub(super) withheld: WithheldJobs,
    shapes: HashMap<Shape, Alike>,
    parked: Parked,
    woken: Vec<Job>,
    ready: Order,
    /// The tree and the kind of order that the lines of `ready` stand for.
    ready_for: Option<(u64, QueueOrder, BorrowerOrder)>,
    room: RoomCheck,
    holds: HoldPlanning,
    alarms: Timers,
    /// Reservations, lost nodes, group timeouts, replacements and records of evictions.
    deadlines: Timers,
    awaiting: HashMap<Key, BTreeSet<Job>>,
    next_sweep: Option<Time>,
    has_changed_since_sweep: bool,
    next_use_record: Option<Time>,
    pub(super) waits_for_sweep: bool,
    pub(super) left_out: Vec<Command>,
}

impl Backlog {
    pub(super) fn pod_count(&self) -> usize {
        self.pod_count
    }

    pub(super) fn job_count(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn rank(&self, job: &Job) -> Option<Rank> {
        self.entries.get(job).map(|entry| entry.rank)
    }

    /// By priority and age.
    pub(super) fn places(&self) -> &IndexedSet<Place> {
        &self.places
    }

    pub(super) fn needed(&self, job: &Job) -> &[PodId] {
        self.entries.get(job).map_or(&[], |entry| &entry.needed)
    }

    /// The nominated jobs that wait for this victim.
    pub(super) fn jobs_awaiting(&self, victim: &Key) -> impl Iterator<Item = &Job> {
        self.awaiting.get(victim).into_iter().flatten()
    }

    /// A job whose time limit has come.
    pub(super) fn pop_deadline(&mut self, now: Time) -> Option<Job> {
        self.deadlines.pop_due(now)
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.deadlines.next()
    }

    pub(super) fn next_due(&mut self, model: &Model, config: &Config, now: Time) -> Option<Command> {
        self.next_use_record =
            super::past_use::next_due(model, config.queue()).filter(|_| !self.left_out.contains(&Command::RecordUse));
        if self.next_use_record.take_if(|due| *due <= now).is_some() {
            return Some(Command::RecordUse);
        }
        if self.next_sweep.take_if(|sweep| *sweep <= now).is_some() {
            // Which holds bind a job changes with what queues use.
            self.holds.reopen();
            self.wake(Events::ALL, false);
        }
        if std::mem::take(&mut self.has_changed_since_sweep) {
            self.next_sweep.get_or_insert(now + SWEEP);
        }
        while let Some(job) = self.alarms.pop_due(now) {
            self.entries.get_mut(&job).into_iter().for_each(|entry| entry.rests_until = None);
            self.wake_job(&job, true);
        }

        for shape in self.parked.review(|lack| self.room.still_lacks(model, config, lack)) {
            self.wake_first(shape, false);
        }

        self.put_in_order(model, config, now);
        let mut hopeless = 0;
        loop {
            let placed_pods = model.pods.iter().len() - self.pod_count - self.withheld.pod_count();
            if let Some(job) = self.holds.next_due(model, config, &self.entries, placed_pods, now) {
                return Some(Command::Hold(job));
            }
            let job = self.pop_ready(model, config)?;
            let entry = self.entries.get_mut(&job)?;
            entry.state = State::Idle;
            if !self.park_if_hopeless(model, config, &job, now) {
                // Until its attempt says otherwise, so that a command that is never run cannot strand it.
                let entry = self.entries.get_mut(&job)?;
                entry.must_try = false;
                let shape = entry.shape;
                self.parked.insert(shape, Events::ALL, None);
                return Some(Command::Retry(job));
            }
            // Once the room is gone, it costs less to look at all the others than to take each in its turn.
            hopeless += 1;
            if hopeless >= FEWEST_HOPELESS.max(self.ready.len() / 16) {
                hopeless = 0;
                self.undo_order();
                self.put_in_order(model, config, now);
            }
        }
    }

    /// The first in order that could not borrow from a holder that is also ready, which might evict it at once.
    fn pop_ready(&mut self, model: &Model, config: &Config) -> Option<Job> {
        let mut borrowers = Vec::new();
        let first = loop {
            let Some(job) = self.ready.pop(model, config, true) else { break None };
            let is_ready = |other: &Job| {
                *other != job && self.entries.get(other).is_some_and(|it| matches!(it.state, State::Ready(_)))
            };
            let holds = || binding_holds(model, config, &job, self.needed(&job)).into_iter();
            if !model.holds.iter().any(|(holder, _)| is_ready(holder))
                || !holds().any(|it| it.is_lendable && is_ready(&it.job))
            {
                break Some(job);
            }
            borrowers.push(job);
        };
        let mut borrowers = borrowers.into_iter();
        let first = first.or_else(|| borrowers.next());
        for job in borrowers {
            if let Some(entry) = self.entries.get_mut(&job) {
                entry.state = State::Ready(self.ready.insert(model, config, (entry.rank, job), entry.needed.clone()));
            }
        }
        first
    }

    pub(super) fn next_wake(&self) -> Option<Time> {
        let at_once =
            (!self.woken.is_empty() || !self.ready.is_empty() || self.parked.needs_review()).then(Time::default);
        let sweep = self.next_sweep.filter(|_| !self.entries.is_empty());
        [at_once, sweep, self.alarms.next(), self.holds.next_wake(), self.next_use_record].into_iter().flatten().min()
    }

    fn undo_order(&mut self) {
        for job in std::mem::take(&mut self.ready).into_jobs() {
            self.entries.get_mut(&job).into_iter().for_each(|entry| entry.state = State::Woken);
            self.woken.push(job);
        }
    }

    fn put_in_order(&mut self, model: &Model, config: &Config, now: Time) {
        let current = Some((model.tree.version, config.queue().order, config.queue().borrower_order));
        if std::mem::replace(&mut self.ready_for, current) != current {
            self.undo_order();
        }
        for job in std::mem::take(&mut self.woken) {
            let Some(entry) = self.entries.get_mut(&job).filter(|entry| entry.state == State::Woken) else { continue };
            entry.state = State::Idle;
            if !self.park_if_hopeless(model, config, &job, now)
                && let Some(entry) = self.entries.get_mut(&job)
            {
                entry.state = State::Ready(self.ready.insert(model, config, (entry.rank, job), entry.needed.clone()));
            }
        }
    }

    fn park_if_hopeless(&mut self, model: &Model, config: &Config, job: &Job, now: Time) -> bool {
        let Some(entry) = self.entries.get(job) else { return false };
        let Some(lack) = self.room.lack(model, config, job, entry) else { return false };
        let (shape, is_short) = (entry.shape, entry.victims.is_empty() && !model.pods[entry.needed[0]].is_nominated());
        let wake_on = self.shapes.get(&shape).map_or(Events::NONE, |alike| alike.wake_on);
        let lack = Some(lack).filter(|_| is_short && model.holds.get(job).is_none());
        self.parked.insert(shape, wake_on | Events::POD_LEFT | Events::NODE | Events::POLICY, lack);
        if is_short {
            self.note_blocked(model, config, shape, now);
        }
        true
    }

    fn note_blocked(&mut self, model: &Model, config: &Config, shape: Shape, now: Time) {
        let first = self.shapes.get(&shape).and_then(|alike| self.entries.get_key_value(&alike.jobs.first()?.1));
        first.into_iter().for_each(|(job, entry)| self.holds.note_blocked(model, config, job, entry, now));
    }

    pub(super) fn leave_only_first_of_each_shape_woken(&mut self) {
        for (_, job) in self.shapes.values().flat_map(|alike| alike.jobs.iter().skip(1)) {
            if let Some(entry) = self.entries.get_mut(job).filter(|entry| entry.state == State::Woken) {
                (entry.state, entry.must_try) = (State::Idle, false);
            }
        }
    }

    /// As after a change of configuration.
    pub(super) fn wake_all(&mut self) {
        self.holds.reopen();
        self.holds.outdate_plans();
        self.wake(Events::ALL, true);
    }

    fn wake(&mut self, events: Events, reexplain: bool) {
        self.parked.wake(events, reexplain).into_iter().for_each(|shape| self.wake_first(shape, reexplain));
    }

    /// Has the first job of the shape tried, if it has any left.
    fn wake_first(&mut self, shape: Shape, reexplain: bool) {
        if let Some((_, job)) = self.shapes.get(&shape).and_then(|alike| alike.jobs.first()).cloned() {
            let is_small = |entry: &Entry| entry.waiting.len() <= MOST_PODS_TO_REEXPLAIN;
            self.wake_job(&job, reexplain && self.entries.get(&job).is_some_and(is_small));
        }
    }

    fn wake_job(&mut self, job: &Job, must_try: bool) {
        if let Some(entry) = self.entries.get_mut(job).filter(|entry| entry.rests_until.is_none()) {
            entry.must_try |= must_try;
            if entry.state == State::Idle {
                entry.state = State::Woken;
                self.woken.push(job.clone());
            }
        }
    }

    pub(super) fn park(&mut self, model: &Model, config: &Config, retry: Retry, now: Time) {
        let Retry { job, wake_on, alarm, is_blocked, is_particular, backfill_seconds, is_requeued } = retry;
        let Some(mut entry) = self.unlist(&job) else { return };
        let (loose, is_first) = (entry.shape, self.is_before_its_shape(&job, &entry));
        if is_particular || alarm.is_some() {
            entry.shape =
                entry::shape(model, &job, &entry.waiting, if is_requeued { Likeness::Unique } else { Likeness::Exact });
        }
        entry.rests_until = is_requeued.then(|| now + REST_AFTER_REQUEUE);
        self.alarms.set(&job, entry.rests_until.or(alarm));
        let shape = entry.shape;
        entry.must_try = false;
        self.list(job, entry);
        if shape != loose {
            self.leave_shape(loose, is_first);
        }

        self.shapes.entry(shape).and_modify(|alike| alike.wake_on = wake_on);
        self.parked.insert(shape, wake_on, None);
        if is_blocked {
            self.note_blocked(model, config, shape, now);
        }
        let shorter = self.shapes.get(&shape).zip(backfill_seconds).and_then(|(alike, seconds)| {
            alike.by_run_time.iter().take_while(|(run, _)| *run <= seconds).map(|(_, place)| place).min().cloned()
        });
        shorter.into_iter().for_each(|(_, job)| self.wake_job(&job, false));
    }

    fn is_before_its_shape(&self, job: &Job, entry: &Entry) -> bool {
        let first = self.shapes.get(&entry.shape).and_then(|alike| alike.jobs.first());
        first.is_none_or(|(rank, other)| (entry.rank, job) < (*rank, other))
    }

    /// Called once a job has left the shape. The next may fare as well, or better.
    fn leave_shape(&mut self, shape: Shape, wake: bool) {
        if self.shapes.get(&shape).is_some_and(|alike| alike.jobs.is_empty()) {
            self.parked.remove(shape);
            self.shapes.remove(&shape);
        } else if wake {
            self.parked.remove(shape);
            self.wake_first(shape, false);
        }
    }

    fn list(&mut self, job: Job, entry: Entry) {
        let (alike, place) = (self.shapes.entry(entry.shape).or_default(), (entry.rank, job.clone()));
        alike.by_run_time.extend(entry.run_seconds.map(|seconds| (seconds, place.clone())));
        alike.jobs.insert(place);
        self.entries.insert(job, entry);
    }

    /// Takes a job out of its shape and out of the order.
    fn unlist(&mut self, job: &Job) -> Option<Entry> {
        let mut entry = self.entries.remove(job)?;
        let place = (entry.rank, job.clone());
        if let State::Ready(listing) = std::mem::replace(&mut entry.state, State::Idle) {
            self.ready.remove(&listing, &place);
        }
        if let Some(alike) = self.shapes.get_mut(&entry.shape) {
            alike.jobs.remove(&place);
            entry.run_seconds.map(|seconds| alike.by_run_time.remove(&(seconds, place)));
        }
        Some(entry)
    }
}
