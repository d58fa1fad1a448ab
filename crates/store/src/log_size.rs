//! How much of the log a load must read, which decides when a checkpoint is due.

use std::ops::AddAssign;

use berth_engine::Changes;

const FEWEST_RECORDS: usize = 10_000;
/// Reading past this much text takes a load about as long as restoring a record.
const BYTES_PER_RECORD: usize = 2048;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogSize {
    pub records: usize,
    /// Before compression.
    pub bytes: usize,
}

impl LogSize {
    /// An entry that changed nothing counts as one record, since it still takes time to read.
    pub(crate) fn of_entry(changes: &Changes, bytes: usize) -> Self {
        Self { records: changes.len().max(1), bytes }
    }

    /// Whether this much log has outgrown a state of `record_count` records. Checkpoints then cost no more than the log
    /// does, and a load reads about twice the state at most.
    pub fn calls_for_checkpoint(&self, record_count: usize) -> bool {
        self.records.max(self.bytes / BYTES_PER_RECORD) > record_count.max(FEWEST_RECORDS)
    }
}

impl AddAssign for LogSize {
    fn add_assign(&mut self, more: Self) {
        self.records += more.records;
        self.bytes += more.bytes;
    }
}
