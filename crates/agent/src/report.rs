//! Tells Berth about the cluster.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::Agent;
use crate::berth::{Interrupted, Session};
use crate::queues::{self, QueueSender};
use crate::rejections::report_skipped;

/// Lets changes that come together, such as a gang's pods, share a call.
const BATCH_WINDOW: Duration = Duration::from_millis(20);

pub(crate) async fn snapshot(agent: &Agent) -> Result<Session<'_>, Interrupted> {
    let objects = agent.mirror.take_snapshot();
    let count = objects.len();
    let (session, skipped) = Session::begin(&agent.berth, &agent.cluster, objects).await?;
    info!(objects = count, "synced");
    report_skipped(agent, skipped).await;
    Ok(session)
}

pub(crate) async fn deltas(
    agent: &Agent,
    session: &Session<'_>,
    changed: &watch::Sender<()>,
) -> Result<Infallible, Interrupted> {
    let mut tree = QueueSender::new(agent, session);
    loop {
        let _ = timeout(queues::RETRY_PERIOD, agent.mirror.until_changed()).await;
        sleep(BATCH_WINDOW).await;
        let delta = agent.mirror.take_delta();
        let sends_tree = delta.changes_tree || tree.is_due();
        // A queue must be there before its pods, and can go only after them.
        if sends_tree {
            tree.store().await?;
        }
        if !(delta.removed.is_empty() && delta.stored.is_empty()) {
            session.delete(&delta.removed).await?;
            let skipped = session.apply(delta.stored).await?;
            agent.mirror.mark_delta_sent();
            changed.send_replace(());
            report_skipped(agent, skipped).await;
        }
        if sends_tree {
            tree.delete().await?;
        }
    }
}

/// A heartbeat says that the mirror is current, so none is sent while the agent cannot see the cluster.
pub(crate) async fn heartbeats(agent: &Agent, session: &Session<'_>) -> Result<Infallible, Interrupted> {
    let stale_after = agent.options.stale_after;
    loop {
        agent.mirror.until_current().await;
        match agent.kubernetes.ping().await {
            Ok(()) => session.heartbeat(stale_after).await?,
            Err(error) => warn!(%error, "cannot reach the API server; skipping the heartbeat"),
        }
        sleep(stale_after / 4).await;
    }
}
