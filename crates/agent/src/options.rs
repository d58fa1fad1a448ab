//! The flags of the agent and of the MultiKueue dispatcher.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;

/// What the agent and the MultiKueue dispatcher have in common.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "process")]
pub struct Process {
    /// The Kubernetes cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// Where to serve /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, env = "BERTH_MONITOR_LISTEN", value_name = "ADDRESS")]
    pub monitor_listen: Option<String>,

    /// The namespace of the Lease by which a leader is elected [default: the kubeconfig's, or the pod's]
    #[arg(long, env = "BERTH_LEASE_NAMESPACE", value_name = "NAME")]
    pub lease_namespace: Option<String>,

    /// Work without a Lease. Then run only one
    #[arg(long, env = "BERTH_NO_LEADER_ELECTION")]
    pub no_leader_election: bool,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "agent")]
pub struct Options {
    #[command(flatten)]
    pub process: Process,

    /// Schedule the pods that have one of these as their spec.schedulerName
    #[arg(long = "scheduler-name", env = "BERTH_SCHEDULER_NAME", default_value = "berth", value_name = "NAME,...")]
    #[arg(value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    pub scheduler_names: Vec<String>,

    /// The profile in Berth's configuration that decides those pods [default: each pod's scheduler name]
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

    /// Repeat a waiting pod's event this often, since Kubernetes forgets one after an hour
    #[arg(long, env = "BERTH_EVENT_PERIOD", default_value = "30m", value_name = "DURATION", value_parser = duration)]
    pub event_period: Duration,

    /// Leave Volcano PodGroups that have no pods yet for Volcano's own scheduler to admit
    #[arg(long, env = "BERTH_NO_GROUP_ADMISSION")]
    pub no_group_admission: bool,

    /// Ask the cluster autoscaler for each gang that lacks room, by a ProvisioningRequest of this class
    #[arg(long, env = "BERTH_PROVISIONING_CLASS", value_name = "CLASS")]
    pub provisioning_class: Option<String>,
}

impl Options {
    /// The name under which it reports.
    pub(crate) fn scheduler_name(&self) -> &str {
        self.scheduler_names.first().map_or("berth", String::as_str)
    }
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "dispatcher")]
pub struct DispatcherOptions {
    #[command(flatten)]
    pub process: Process,

    /// The profile in Berth's configuration that judges the Workloads [default: each pod's scheduler name]
    #[arg(long, env = "BERTH_PROFILE", value_name = "NAME")]
    pub profile: Option<String>,

    /// Nominate one more cluster when none has admitted a Workload in this time
    #[arg(long, env = "BERTH_ADMISSION_TIMEOUT", default_value = "5m", value_name = "DURATION", value_parser = duration)]
    pub admission_timeout: Duration,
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
