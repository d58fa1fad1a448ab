//! What a forecast says of one job.

use berth_engine::{Job, Time};

pub type Estimates = foldhash::HashMap<Job, Estimate>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Estimate {
    pub start: Start,
    /// The last few jobs that must end or be evicted first, latest first. Empty if it waits for none.
    pub waits_for: Vec<Job>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    At(Time, Basis),
    /// Only once a job has ended of which nothing says when it will.
    AfterUnknownEnd,
    /// It would still wait if every other job ended.
    Blocked,
    /// The forecast was stopped, and the job still waited.
    NotReached,
}

/// What a time rests on. Of several, the greater is the less certain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// The run times that jobs declare.
    #[default]
    Declared,
    /// For some job, how long like jobs took.
    History,
}

impl From<Start> for Estimate {
    fn from(start: Start) -> Self {
        Self { start, waits_for: Vec::new() }
    }
}
