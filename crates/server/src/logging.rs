//! The process's log.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// In `--log`, the target `berth_server` stands for these crates too.
const PARTS: [&str; 7] = ["api", "audit", "embedded", "fleet", "runtime", "telemetry", "web"];

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Telemetry (traces follow the OTEL_* variables)")]
pub(crate) struct LogOptions {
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

pub(crate) fn init(options: &LogOptions) -> Result<(), String> {
    let filter = EnvFilter::try_new(with_parts(&options.log)).map_err(|error| format!("--log: {error}"))?;
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    // This fails only in a process that already has a subscriber, which then keeps it.
    let _ = match options.log_format {
        LogFormat::Text => logs.with_target(false).with_ansi(std::io::stderr().is_terminal()).try_init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).try_init(),
    };
    Ok(())
}

/// The added directives come first, so that one given for a single part overrides them.
fn with_parts(filter: &str) -> String {
    let levels = filter.split(',').filter_map(|directive| directive.strip_prefix("berth_server"));
    let added = levels.flat_map(|level| PARTS.map(|part| format!("berth_{part}{level},")));
    added.chain([filter.into()]).collect()
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn the_servers_level_covers_its_parts_unless_one_has_its_own() {
        let filter = EnvFilter::new(with_parts("warn,berth_fleet=error,berth_server=debug"));
        tracing::subscriber::with_default(tracing_subscriber::fmt().with_env_filter(filter).finish(), || {
            assert!(tracing::enabled!(target: "berth_runtime::router", Level::DEBUG));
            assert!(!tracing::enabled!(target: "berth_fleet::queue", Level::WARN));
            assert!(!tracing::enabled!(target: "sqlx", Level::INFO));
        });
    }
}
