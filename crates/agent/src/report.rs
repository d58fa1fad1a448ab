//! Tells Berth about the cluster.

use std::convert::Infallible;
use std::time::Duration;

use berth_proto::v1::SkippedObject;
use futures::{StreamExt, stream};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::Agent;
use crate::berth::{Interrupted, Session};
use crate::kubernetes::{CONCURRENCY, Event};
use crate::mirror::Key;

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
    loop {
        agent.mirror.until_changed().await;
        sleep(BATCH_WINDOW).await;
        let delta = agent.mirror.take_delta();
        session.delete(&delta.removed).await?;
        let skipped = session.apply(delta.stored).await?;
        changed.send_replace(());
        report_skipped(agent, skipped).await;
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

/// Tells the owners of objects that Berth could not read.
async fn report_skipped(agent: &Agent, skipped: Vec<SkippedObject>) {
    let report_one = |SkippedObject { object, message }| async move {
        let reference = object.unwrap_or_default();
        let key = Key::new(&reference.namespace, &reference.name);
        warn!(kind = reference.kind, object = %key, problem = message, "Berth left an object out");
        if let Some(object) = agent.mirror.get(&reference.kind, &key) {
            agent.kubernetes.record(&object, Event::Rejected, &message).await;
        }
    };
    stream::iter(skipped).for_each_concurrent(CONCURRENCY, report_one).await;
}
