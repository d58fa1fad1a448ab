//! What ended a cluster's earlier workers on this replica. Without it, each new one would load and fail the same way.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use berth_engine::{Command, Job, PodRecord};

use crate::error::Error;

pub(super) const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// A failure is forgotten after this many of the longest pause.
const PAUSES_REMEMBERED: u32 = 6;

#[derive(Default)]
pub(super) struct Setbacks {
    /// During a pause, the cluster is not loaded.
    pub(super) loads: Backoff<10>,
    /// During a pause, it only serves reads.
    pub(super) commits: Backoff<10>,
    /// During a pause, it serves calls but does no work of its own.
    pub(super) panics: Backoff<600>,
    set_aside: HashSet<Job>,
    /// Those for which even recording that they are set aside has panicked.
    skipped: HashSet<Job>,
    /// The cluster's own work that concerns no one job, and has panicked.
    pub(super) left_out: Vec<Command>,
}

impl Setbacks {
    pub(super) fn is_empty(&self) -> bool {
        let has_failed = self.loads.has_failed() || self.commits.has_failed() || self.panics.has_failed();
        !has_failed && self.set_aside.is_empty() && self.left_out.is_empty()
    }

    /// `command` is `None` if the panic came while choosing one.
    pub(super) fn own_work_panicked(&mut self, command: Option<&Command>) {
        self.panics.fail(Error::Panicked);
        match command {
            Some(command @ (Command::RecordUse | Command::KeepReservations | Command::SettleBudgets)) => {
                self.left_out.push(command.clone())
            }
            Some(Command::SetAside(job)) => self.skipped.extend([job.clone()]),
            _ => self.set_aside.extend(command.and_then(job_of).cloned()),
        }
    }

    /// What to run, if anything, when this command is due.
    pub(super) fn safe_form_of(&self, command: Command) -> Option<Command> {
        match job_of(&command).filter(|job| self.set_aside.contains(job)) {
            Some(job) => (!self.skipped.contains(job)).then(|| Command::SetAside(job.clone())),
            None => Some(command),
        }
    }

    /// A job that a call has changed may no longer meet the bug.
    pub(super) fn bring_back<'a>(&mut self, changed: impl Iterator<Item = &'a PodRecord>) {
        if !self.set_aside.is_empty() {
            for record in changed {
                self.set_aside.remove(&Job::of(&record.pod));
            }
        }
    }
}

fn job_of(command: &Command) -> Option<&Job> {
    match command {
        Command::Retry(job) | Command::Expire(job) | Command::Hold(job) => Some(job),
        _ => None,
    }
}

/// A run of failures. The first costs no pause, and from the second on it doubles.
#[derive(Default)]
pub(super) struct Backoff<const LONGEST_SECONDS: u64>(Option<Failure>);

struct Failure {
    error: Error,
    at: Instant,
    pause: Duration,
}

impl<const LONGEST_SECONDS: u64> Backoff<LONGEST_SECONDS> {
    const LONGEST: Duration = Duration::from_secs(LONGEST_SECONDS);

    pub(super) fn fail(&mut self, error: Error) {
        let pause = self.last().map_or(Duration::ZERO, |last| (last.pause * 2).clamp(SHORTEST_PAUSE, Self::LONGEST));
        self.0 = Some(Failure { error, at: Instant::now(), pause });
    }

    pub(super) fn succeed(&mut self) {
        self.0 = None;
    }

    pub(super) fn has_failed(&self) -> bool {
        self.last().is_some()
    }

    /// What is left of the pause, and the failure that began it.
    pub(super) fn pause(&self) -> Option<(Duration, Error)> {
        self.0.as_ref().and_then(|last| Some((last.pause.checked_sub(last.at.elapsed())?, last.error.clone())))
    }

    fn last(&self) -> Option<&Failure> {
        self.0.as_ref().filter(|last| last.at.elapsed() < Self::LONGEST * PAUSES_REMEMBERED)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_begins_at_the_second_failure_doubles_up_to_its_limit_and_ends_with_a_success() {
        let mut backoff = Backoff::<1>::default();
        let fail = |backoff: &mut Backoff<1>| {
            backoff.fail(Error::Panicked);
            backoff.0.as_ref().unwrap().pause.as_millis()
        };
        assert_eq!([(); 5].map(|()| fail(&mut backoff)), [0, 250, 500, 1000, 1000]);
        backoff.succeed();
        assert_eq!(fail(&mut backoff), 0);
    }
}
