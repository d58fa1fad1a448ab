//! What a worker relies on and no request can break. Tests put in a clock that steps, and an engine that panics.

use std::time::SystemTime;

use berth_engine::{Command, Time};

use super::context::CallContext;
use crate::error::Result;

#[derive(Clone, Copy)]
pub(super) struct Environment {
    pub(super) clock: fn() -> Time,
    /// Runs a command that no call asked for.
    pub(super) run_own: fn(&mut CallContext, Command) -> Result<()>,
}

impl Default for Environment {
    fn default() -> Self {
        Self { clock: wall_clock, run_own: |cx, command| cx.execute(command).map(drop) }
    }
}

pub fn wall_clock() -> Time {
    Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
