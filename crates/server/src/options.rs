//! The flags of `berth serve`.

use std::path::PathBuf;
use std::time::Duration;

use berth_api::PortOptions;
use berth_store::{Lease, Settings};

use crate::logging::LogOptions;

/// It has no `Debug`, because the database's URL may contain a password.
#[derive(Clone, clap::Args)]
pub struct Options {
    /// A Postgres database, which replicas may share. Without it, Berth runs a private one
    #[arg(long, env = "BERTH_DATABASE_URL", value_name = "URL", hide_env_values = true, conflicts_with = "data_dir")]
    pub(crate) database_url: Option<String>,
    /// Where the private database keeps its files
    #[arg(long, env = "BERTH_DATA_DIR", value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
    /// The most connections that this replica opens to Postgres
    #[arg(long, env = "BERTH_DATABASE_CONNECTIONS", value_name = "N", default_value_t = Settings::default().connections)]
    #[arg(value_parser = clap::value_parser!(u32).range(6..=1000))]
    pub(crate) database_connections: u32,
    /// A KubeSchedulerConfiguration, stored as a new version if it differs from the one last given this way
    #[arg(long, env = "BERTH_CONFIG", value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Where other replicas reach this one's gRPC port [default: the address that it listens on]
    #[arg(long, env = "BERTH_ADVERTISE_ADDRESS", value_name = "HOST:PORT", value_parser = parse_address)]
    pub(crate) advertise_address: Option<String>,
    /// How long a replica's clusters wait for it after it falls silent
    #[arg(long, env = "BERTH_LEASE_DURATION", value_name = "DURATION", default_value = "3s")]
    #[arg(value_parser = parse_lease_duration)]
    pub(crate) lease_duration: Duration,
    /// Prune history older than this, such as 90d [default: keep everything]
    #[arg(long, env = "BERTH_RETENTION", value_name = "DURATION", value_parser = parse_retention)]
    pub(crate) retention: Option<Duration>,
    /// No cluster is created once the database has this many
    #[arg(long, env = "BERTH_MAX_CLUSTERS", value_name = "N", default_value_t = Settings::default().max_clusters)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) max_clusters: u32,
    #[command(flatten)]
    pub(crate) ports: PortOptions,
    #[command(flatten)]
    pub(crate) log: LogOptions,
}

fn parse_address(text: &str) -> Result<String, String> {
    match text.parse::<http::uri::Authority>() {
        Ok(authority) if authority.port_u16().is_some() && !text.contains('@') => Ok(text.into()),
        _ => Err("expected a host and port, such as 10.0.0.5:7420 or [fd00::5]:7420".into()),
    }
}

fn parse_lease_duration(text: &str) -> Result<Duration, &'static str> {
    berth_duration::parse(text, Duration::from_millis(200)..=Lease::LONGEST).ok_or("expected a time from 200ms to 10m")
}

fn parse_retention(text: &str) -> Result<Duration, &'static str> {
    berth_duration::parse(text, Duration::from_secs(1)..)
        .ok_or("expected a time of a second or more, such as 12h or 90d")
}
