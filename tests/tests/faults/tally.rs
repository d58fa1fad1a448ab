//! What the runs did, for the report.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::fault::Fault;

#[derive(Debug, Default)]
pub(crate) struct Tally {
    /// How many of each kind, and the time from their start until every cluster took work again.
    pub faults: BTreeMap<Fault, (u32, Duration)>,
    pub acknowledged: usize,
    /// In the database at the end, by outcome.
    pub stored: BTreeMap<String, usize>,
    pub expired_cursors: usize,
}

impl Tally {
    pub(crate) fn count(&self) -> u32 {
        self.faults.values().map(|(count, _)| count).sum()
    }

    pub(crate) fn add(&mut self, other: Self) {
        for (fault, (count, time)) in other.faults {
            let sum = self.faults.entry(fault).or_default();
            *sum = (sum.0 + count, sum.1 + time);
        }
        for (outcome, count) in other.stored {
            *self.stored.entry(outcome).or_default() += count;
        }
        self.acknowledged += other.acknowledged;
        self.expired_cursors += other.expired_cursors;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  {:<22}{:>6}{:>12}", "Fault", "Count", "Mean time")?;
        for (fault, (count, time)) in &self.faults {
            writeln!(f, "  {:<22}{count:>6}{:>9} ms", format!("{fault:?}"), (*time / *count).as_millis())?;
        }
        writeln!(f, "  {:<22}{:>6}", "All", self.count())?;
        writeln!(f, "Decisions acknowledged: {}", self.acknowledged)?;
        writeln!(f, "Decisions stored: {:?}", self.stored)?;
        writeln!(f, "Cursors expired by a restore: {}", self.expired_cursors)
    }
}
