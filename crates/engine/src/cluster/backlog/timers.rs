//! At most one time for each job.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::{Job, Time};

#[derive(Default)]
pub(super) struct Timers {
    by_time: BTreeSet<(Time, Job)>,
    by_job: HashMap<Job, Time>,
}

impl Timers {
    pub(super) fn set(&mut self, job: &Job, time: Option<Time>) {
        if self.by_job.get(job) == time.as_ref() {
            return;
        }
        if let Some(previous) = self.by_job.remove(job) {
            self.by_time.remove(&(previous, job.clone()));
        }
        if let Some(time) = time {
            self.by_job.insert(job.clone(), time);
            self.by_time.insert((time, job.clone()));
        }
    }

    pub(super) fn contains(&self, job: &Job) -> bool {
        self.by_job.contains_key(job)
    }

    pub(super) fn next(&self) -> Option<Time> {
        self.by_time.first().map(|(time, _)| *time)
    }

    pub(super) fn pop_due(&mut self, now: Time) -> Option<Job> {
        let (_, job) = self.by_time.first().filter(|(time, _)| *time <= now)?.clone();
        self.set(&job, None);
        Some(job)
    }
}
