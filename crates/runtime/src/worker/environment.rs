//! What a worker relies on and no request can break. Tests put in a clock that steps, and an engine that panics.

use std::sync::Arc;

use berth_engine::Command;

use super::clock::{Clock, wall_clock};
use super::context::CallContext;
use crate::error::Result;

#[derive(Clone)]
pub(super) struct Environment {
    pub(super) clock: Arc<Clock>,
    /// Runs a command that no call asked for.
    pub(super) run_own: fn(&mut CallContext, Command) -> Result<()>,
}

impl Default for Environment {
    fn default() -> Self {
        Self { clock: Clock::new(wall_clock).into(), run_own: |cx, command| cx.execute(command).map(drop) }
    }
}
