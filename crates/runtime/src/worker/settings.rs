use std::sync::Arc;
use std::time::Instant;

use berth_engine::Config;

/// What the worker needs of the cluster's row.
#[derive(Clone, Default)]
pub(super) struct Settings {
    /// When the row was asked for. Reads can overtake each other.
    pub(super) read_at: Option<Instant>,
    pub(super) config: Arc<Config>,
    pub(super) profile_version: u64,
    pub(super) cordoned: bool,
    pub(super) stale: bool,
}
