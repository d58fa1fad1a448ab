//! How much a forecast of a large cluster takes together, or leaves out, so that it ends within seconds.

use std::time::Duration;

use berth_engine::{Cluster, Command, Effort, Job};
use foldhash::HashMap;

/// Where events are taken together, one may be late by this fraction of the time that leads up to it.
const PRECISION: u32 = 25;
/// An event may in any case be taken together with those that follow within this time.
const LEAST_SLACK: Duration = Duration::from_secs(120);
/// A step can cost a pass over the placed pods. Ends are taken together to keep those passes to about this many pods.
const PODS_PASSED: usize = 250_000;
/// Between two plans of one hold, and between two searches for one job's victims.
const LEAST_STEPS_BETWEEN_SEARCHES: u64 = 20;
/// A search costs more in a larger cluster, so they are a step further apart for so many ends that a step may take.
const ENDS_FOR_A_STEP_MORE: u64 = 5;

#[derive(Default)]
pub(crate) struct Pace {
    /// How many ends a step may take.
    pub(crate) ends: usize,
    /// How late an event may be.
    pub(crate) slack: Duration,
    step: u64,
    planned: LastStep,
    searched: LastStep,
}

/// The step in which something was last done for each job.
#[derive(Default)]
struct LastStep(HashMap<Job, u64>);

impl LastStep {
    /// Whether `pause` steps have passed since then. If so, it counts as done in this one.
    fn take_turn(&mut self, job: &Job, step: u64, pause: u64) -> bool {
        let is_due = self.0.get(job).is_none_or(|last| step >= last + pause);
        if is_due {
            self.0.insert(job.clone(), step);
        }
        is_due
    }
}

impl Pace {
    pub(crate) fn new(placed: usize, waiting: usize) -> Self {
        Self {
            ends: (placed.saturating_mul(waiting) / PODS_PASSED).min(placed / PRECISION as usize),
            ..Self::default()
        }
    }

    /// Otherwise nothing is taken together or left out.
    pub(crate) fn is_coarse(&self) -> bool {
        self.ends > 1
    }

    pub(crate) fn next_step(&mut self, elapsed: Duration) {
        self.step += 1;
        self.slack = if self.is_coarse() { (elapsed / PRECISION).max(LEAST_SLACK) } else { Duration::ZERO };
    }

    /// For a command that the engine has asked for, or `None` to leave it out. The engine plans a hold again and
    /// again, and looks for a job's victims after every end. Both go through all nodes, and seldom find more than they
    /// did a moment ago.
    pub(crate) fn effort(&mut self, cluster: &Cluster, command: &Command) -> Option<Effort> {
        let (step, apart) = (self.step, LEAST_STEPS_BETWEEN_SEARCHES.max(self.ends as u64 / ENDS_FOR_A_STEP_MORE));
        match command {
            _ if !self.is_coarse() => Some(Effort::Reduced),
            Command::Retry(job) if !self.searched.take_turn(job, step, apart) => Some(Effort::FreeRoomOnly),
            Command::Hold(job) => {
                let pause = if cluster.hold(job).is_some() { apart } else { 0 };
                self.planned.take_turn(job, step, pause).then_some(Effort::Reduced)
            }
            _ => Some(Effort::Reduced),
        }
    }
}
