//! When to plan a hold, and for whom.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::entry::{Entry, State};
use super::timers::Timers;
use crate::cluster::order::Precedence;
use crate::model::Model;
use crate::sharing::{Holders, hold_due};
use crate::{Config, Job, Resources, Time};

/// A hold is planned again, as room is freed, once its age has doubled, within these bounds.
const REPLANNING: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(600));
/// A plan goes through every placed pod, and the choice of a holder through every job that is due a hold. In a large
/// cluster, they are spaced so as to take a small part of the time.
const PAUSE_FOR_EACH_POD: Duration = Duration::from_micros(10);
const PAUSE_FOR_EACH_JOB: Duration = Duration::from_micros(100);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// A hold changes what the jobs behind it are owed, and so which other holds stand. Without a pause, they could be dropped
/// and made again for ever.
const REST_AFTER_LOSS: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct HoldPlanning {
    /// Blocked jobs, each the first of its shape, by when they will have waited long enough.
    blocked: Timers,
    /// Those that have waited long enough.
    due: HashSet<Job>,
    /// Those for which no hold could be planned.
    impossible: HashSet<Job>,
    /// One of `due` may be able to have a hold that it could not before.
    has_opening: bool,
    replans: Timers,
    planned: HashMap<Job, Time>,
    /// Jobs that have lost their hold, by when they may have another.
    resting: HashMap<Job, Time>,
    paused_until: Time,
}

impl HoldPlanning {
    pub(super) fn note_blocked(&mut self, model: &Model, config: &Config, job: &Job, entry: &Entry, now: Time) {
        match model.holds.get(job) {
            Some(hold) if !self.replans.contains(job) => {
                let interval = |planned: Time| planned.since(hold.since).clamp(REPLANNING.0, REPLANNING.1);
                self.replans.set(job, Some(self.planned.get(job).map_or(now, |planned| *planned + interval(*planned))));
            }
            None if !(self.due.contains(job) || self.impossible.contains(job)) => {
                let (due, rest) =
                    (hold_due(model, config, job, &entry.needed, entry.rank.since), self.resting.get(job));
                self.blocked.set(job, due.map(|due| rest.map_or(due, |rest| due.max(*rest))))
            }
            _ => {}
        }
    }

    pub(super) fn note_lost(&mut self, job: &Job) {
        self.resting.extend(self.planned.get(job).map(|planned| (job.clone(), *planned + REST_AFTER_LOSS)));
    }

    pub(super) fn forget(&mut self, model: &Model, job: &Job) {
        self.blocked.set(job, None);
        self.due.remove(job);
        self.impossible.remove(job);
        if model.holds.get(job).is_none() {
            self.replans.set(job, None);
            self.planned.remove(job);
        }
    }

    /// A hold has ended, or nodes or policy have changed.
    pub(super) fn reopen(&mut self) {
        self.due.extend(self.impossible.drain());
        self.has_opening = true;
    }

    pub(super) fn outdate_plans(&mut self) {
        self.planned.clear();
        self.replans = Timers::default();
    }

    pub(super) fn next_wake(&self) -> Option<Time> {
        let opening = (self.has_opening && !self.due.is_empty()).then_some(self.paused_until);
        [self.blocked.next(), opening, self.replans.next()]
            .into_iter()
            .flatten()
            .min()
            .map(|time| time.max(self.paused_until))
    }

    /// The job whose hold is to be planned now.
    pub(super) fn next_due(
        &mut self,
        model: &Model,
        config: &Config,
        entries: &HashMap<Job, Entry>,
        placed_pods: usize,
        now: Time,
    ) -> Option<Job> {
        if now < self.paused_until {
            return None;
        }
        let job = self.replans.pop_due(now).or_else(|| self.next_holder(model, config, entries, now))?;
        self.pause(now, PAUSE_FOR_EACH_POD, placed_pods);
        self.planned.insert(job.clone(), now);
        self.resting.retain(|_, until| *until > now);
        Some(job)
    }

    fn pause(&mut self, now: Time, for_each: Duration, count: usize) {
        let pause = for_each.saturating_mul(u32::try_from(count).unwrap_or(u32::MAX));
        if pause >= SHORTEST_PAUSE {
            self.paused_until = self.paused_until.max(now) + pause;
        }
    }

    /// The first in order, with what is held counted as used, so that holds too are shared out by weight.
    fn next_holder(&mut self, model: &Model, config: &Config, entries: &HashMap<Job, Entry>, now: Time) -> Option<Job> {
        while let Some(job) = self.blocked.pop_due(now) {
            self.due.insert(job);
            self.has_opening = true;
        }

        let due = self.due.iter().filter_map(|job| entries.get_key_value(job));
        // One that is about to be tried may not need a hold.
        if !self.has_opening || due.clone().any(|(_, entry)| entry.state != State::Idle) {
            return None;
        }
        let mut due: Vec<(&Job, &Entry)> = due.collect();
        self.pause(now, PAUSE_FOR_EACH_JOB, due.len());
        // What a job is owed, or the policy, may have changed since its time was set.
        due.retain(|(job, entry)| {
            let time = hold_due(model, config, job, &entry.needed, entry.rank.since);
            let is_due = time.is_some_and(|time| time <= now);
            if !is_due {
                self.due.remove(*job);
                self.blocked.set(job, time);
            }
            is_due
        });
        let mut held = vec![Resources::new(); model.tree.ids().len()];
        for (_, hold, holder) in model.holds.with_holders(&model.pods) {
            model.tree.path(model.pods[holder.pod].membership.queue).for_each(|queue| held[queue].add(&hold.amount));
        }
        let (holders, held) = (Holders::of(model, config), |queue: usize| held[queue].clone());
        let eligible = due.into_iter().filter(|(job, Entry { needed, .. })| {
            holders.have_one_to_spare(job, needed) || holders.let_its_queue_pass(job, needed)
        });
        let first = eligible.min_by_key(|(job, entry)| {
            // It is the long jobs that starve.
            Precedence::of(model, config, (entry.rank, (*job).clone()), &entry.needed, held).whatever_its_length()
        });
        let job = first.map(|(job, _)| job.clone());
        self.has_opening = job.is_some();
        // Until its new hold says otherwise.
        self.impossible.extend(job.as_ref().and_then(|job| self.due.take(job)));
        job
    }
}
