//! The agent's flags.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "agent")]
pub struct Options {
    /// The cluster to schedule for [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// Schedule the pods that have this spec.schedulerName
    #[arg(long, env = "BERTH_SCHEDULER_NAME", default_value = "berth", value_name = "NAME")]
    pub scheduler_name: String,

    /// The profile in Berth's configuration that decides those pods [default: the scheduler name]
    #[arg(long, env = "BERTH_PROFILE", value_name = "NAME")]
    pub profile: Option<String>,

    /// Berth gives the cluster no new work after this long without a heartbeat
    #[arg(long, env = "BERTH_STALE_AFTER", default_value = "30s", value_name = "DURATION", value_parser = duration)]
    pub stale_after: Duration,

    /// Give a reservation back when its volumes or its bind have not succeeded in this time
    #[arg(long, env = "BERTH_BIND_TIMEOUT", default_value = "10m", value_name = "DURATION", value_parser = duration)]
    pub bind_timeout: Duration,

    /// Send a whole snapshot this often, even when nothing has gone wrong
    #[arg(long, env = "BERTH_RESYNC_PERIOD", default_value = "15m", value_name = "DURATION", value_parser = duration)]
    pub resync_period: Duration,
}

fn duration(text: &str) -> Result<Duration, String> {
    berth_duration::parse(text, Duration::from_secs(1)..=Duration::from_hours(24))
        .ok_or_else(|| "expected a duration from 1s to 24h, such as 30s or 10m".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_and_a_sensible_size() {
        assert_eq!(duration("1m30s"), Ok(Duration::from_secs(90)));
        for bad in ["30", "0s", "-5s", "25h", "soon"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }
}
