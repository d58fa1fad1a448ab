//! Makes Berth the scheduler of a Kubernetes cluster.
//!
//! Watches keep a [`mirror`] of the cluster. A session with Berth sends it as a snapshot and then as deltas
//! ([`report`]), and carries out what Berth decides ([`act`]). Any failure on Berth's side ends the session, and the
//! next begins with a snapshot, so recovering and starting are the same code. Only the [`leader`] has sessions.
//!
//! [`multikueue`] is another process, which chooses clusters for Kueue.

mod act;
mod backoff;
mod berth;
mod crds;
mod kubernetes;
mod leader;
mod mirror;
mod monitoring;
mod multikueue;
mod options;
mod queues;
mod rejections;
mod report;

use std::sync::Arc;

use berth_client::Client;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::act::{Announcements, Ledger};
use crate::berth::Interrupted;
pub use crate::crds::crds;
use crate::kubernetes::Kubernetes;
use crate::leader::Election;
use crate::mirror::Mirror;
use crate::mirror::sources::SOURCES;
use crate::monitoring::Metrics;
pub use crate::multikueue::dispatch;
pub use crate::options::{DispatcherOptions, Options};

/// Why the agent could not start or go on. Failures of Berth or of the API server are retried instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(#[from] kube::config::KubeconfigError),
    #[error("no cluster to schedule for; give --kubeconfig: {0}")]
    NoCluster(#[from] kube::config::InferConfigError),
    #[error("cannot set up the Kubernetes client: {0}")]
    Client(#[from] kube::Error),
    #[error("cannot listen on {address} (--monitor-listen): {cause}")]
    Listen { address: String, cause: std::io::Error },
    #[error("a watch stopped: {0}")]
    Watch(#[from] tokio::task::JoinError),
}

struct Agent {
    options: Options,
    berth: Client,
    cluster: String,
    kubernetes: Kubernetes,
    mirror: Mirror,
    ledger: Ledger,
    announcements: Announcements,
    metrics: Metrics,
}

/// Schedules for the Kubernetes cluster that Berth knows as `cluster`, until `shutdown` is cancelled.
pub async fn run(berth: Client, cluster: String, options: Options, shutdown: CancellationToken) -> Result<(), Error> {
    let kubernetes = Kubernetes::connect(options.process.kubeconfig.as_deref(), options.scheduler_name()).await?;
    info!(cluster, scheduler_names = options.scheduler_names.join(","), "listing the cluster");
    let role = format!("agent-{cluster}-{}", options.scheduler_name());
    let election = Election::new(kubernetes.client(), &options.process, &role);
    let (mirror, ledger, announcements, metrics) = Default::default();
    let agent = Arc::new(Agent { options, berth, cluster, kubernetes, mirror, ledger, announcements, metrics });
    let mut watches: JoinSet<_> = SOURCES.iter().map(|source| mirror::follow(agent.clone(), source)).collect();
    let (metrics, address) = (&agent.metrics, agent.options.process.monitor_listen.as_deref());
    let work = || backoff::keep_running(agent.options.stale_after, || agent.run_sessions());
    let ended = tokio::select! {
        () = shutdown.cancelled() => Ok(()),
        Err(error) = monitoring::serve(address, metrics, metrics.of_agent()) => Err(error),
        never = agent.mirror.report_currency(|is_current| _ = metrics.ready.set(is_current.into())) => match never {},
        never = election.lead(metrics, || agent.mirror.forget_changes(), work) => match never {},
        never = act::announce(&agent) => match never {},
        Some(Err(panic)) = watches.join_next() => Err(panic.into()),
    };
    election.resign().await;
    ended
}

impl Agent {
    /// Ends when a session fails.
    async fn run_sessions(&self) {
        loop {
            self.mirror.until_current().await;
            if let Err(error) = self.session().await {
                return warn!(%error, "starting over with a snapshot");
            }
        }
    }

    /// Ends without an error when the next snapshot is due.
    async fn session(&self) -> Result<(), Interrupted> {
        let session = report::snapshot(self).await?;
        self.metrics.snapshots.inc();
        let changed = watch::Sender::new(());
        let work = async {
            tokio::try_join!(
                report::deltas(self, &session, &changed),
                report::heartbeats(self, &session),
                session.follow_decisions(&changed),
                act::carry_out(self, &session, changed.subscribe()),
                act::publish(self, &session, changed.subscribe()),
            )
        };
        timeout(self.options.resync_period, work).await.map_or(Ok(()), |ended| ended.map(drop))
    }
}
