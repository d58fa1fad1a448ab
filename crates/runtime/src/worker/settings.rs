use std::sync::Arc;
use std::time::Instant;

use berth_engine::{Config, Time};

/// What the worker needs of the cluster's row.
#[derive(Clone, Default)]
pub(super) struct Settings {
    /// When the row was asked for. Reads can overtake each other.
    pub(super) read_at: Option<Instant>,
    /// The database's clock at about that moment.
    pub(super) database_time: Time,
    pub(super) config: Arc<Config>,
    pub(super) profile_version: u64,
    pub(super) cordoned: bool,
    pub(super) stale: bool,
}

impl Settings {
    pub(super) fn database_clock(&self) -> Time {
        self.database_time + self.read_at.map(|at| at.elapsed()).unwrap_or_default()
    }
}
