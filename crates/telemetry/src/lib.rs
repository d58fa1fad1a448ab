//! A replica's metrics and traces.

mod export;
mod metrics;
mod stage;
mod trace;

use std::time::Instant;

pub use export::{ExportError, Exporter, start_exporting};
pub use metrics::{ClusterGauges, LeaseChange, Metrics, metrics};
pub use stage::Stage;
pub use trace::Trace;

/// Records a stage that has just ended: one sample, and a span in the trace of each call that it served.
pub fn stage<'a>(stage: Stage, started: Instant, traces: impl IntoIterator<Item = &'a Trace>) {
    let took = started.elapsed();
    metrics().stage(stage, took);
    trace::record(Stage::NAMES[stage as usize], took, traces);
}
