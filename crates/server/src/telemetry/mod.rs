//! Logs, metrics and traces.

mod call;
mod metrics;
mod trace;

use std::io::IsTerminal;
use std::time::Instant;

use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_subscriber::EnvFilter;

pub(crate) use self::call::Call;
pub(crate) use self::metrics::{LeaseChange, metrics};
pub(crate) use self::trace::Trace;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Telemetry (traces follow the OTEL_* variables)")]
pub(crate) struct TelemetryOptions {
    /// How to write logs, which go to standard error
    #[arg(long, env = "BERTH_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// What to log: a level, or a list such as `warn,berth_server=debug`
    #[arg(long, env = "BERTH_LOG", value_name = "FILTER", default_value = "info,sqlx=error")]
    log: String,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum TelemetryError {
    #[error("--log: {0}")]
    Filter(#[from] tracing_subscriber::filter::ParseError),
    #[error("{variable} is {value:?}, but Berth supports only {supported:?}")]
    Unsupported { variable: &'static str, value: String, supported: &'static str },
    #[error("cannot export traces as the OTEL_* variables ask: {0}")]
    Exporter(#[from] opentelemetry_otlp::ExporterBuildError),
}

/// Sends the last spans when dropped.
pub(crate) struct Telemetry(Option<SdkTracerProvider>);

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.as_ref().map(SdkTracerProvider::shutdown) {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

/// Must be called within the Tokio runtime.
pub(crate) fn init(options: &TelemetryOptions) -> Result<Telemetry, TelemetryError> {
    let logs =
        tracing_subscriber::fmt().with_env_filter(EnvFilter::try_new(&options.log)?).with_writer(std::io::stderr);
    // This fails only in a process that already has a subscriber, which then keeps it.
    let _ = match options.log_format {
        LogFormat::Text => logs.with_target(false).with_ansi(std::io::stderr().is_terminal()).try_init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).try_init(),
    };
    Ok(Telemetry(trace::start_exporting()?))
}

/// A step on the way of a request.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stage {
    Parse,
    /// In the worker's inbox.
    Wait,
    Engine,
    Commit,
    Load,
    Checkpoint,
    Forward,
}

impl Stage {
    /// In the order of the variants.
    const NAMES: [&str; 7] = ["parse", "wait", "engine", "commit", "load", "checkpoint", "forward"];
}

/// Records a stage that has just ended: one sample, and a span in the trace of each call that it served.
pub(crate) fn stage<'a>(stage: Stage, started: Instant, traces: impl IntoIterator<Item = &'a Trace>) {
    let took = started.elapsed();
    metrics().stage(stage, took);
    trace::record(Stage::NAMES[stage as usize], took, traces);
}
