//! Prunes history that is older than `--retention`.

use std::time::{Duration, Instant};

use berth_engine::Time;
use berth_runtime::{Replicas, wall_clock};
use berth_store::Store;

/// However short the retention, a retry must find its first reply.
const SHORTEST_REQUEST_MEMORY: Duration = Duration::from_secs(24 * 3600);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// Never completes. History may outstay the limit by a fifth: half of that is the pause between passes, and half
/// lets a pass stop at a checkpoint that exists.
pub async fn run_retention(store: &Store, replicas: &Replicas, retention: Duration) {
    let (started, time_at_start) = (Instant::now(), wall_clock());
    loop {
        // Pruning cannot be undone, so it does not follow a forward step of the clock.
        let now = wall_clock().min(time_at_start + started.elapsed());
        if replicas.is_first()
            && let Err(error) = prune(store, now, retention).await
        {
            tracing::warn!(%error, "history could not be pruned; will try again");
        }
        tokio::time::sleep((retention / 10).min(LONGEST_PAUSE)).await;
    }
}

async fn prune(store: &Store, now: Time, retention: Duration) -> berth_store::Result<()> {
    let ago = |age: Duration| Time(0) + now.since(Time(0)).saturating_sub(age);
    for cluster in store.clusters().await? {
        // One damaged cluster must not keep the others from being pruned.
        match store.prune(&cluster.name, ago(retention), ago(retention + retention / 10)).await {
            Ok(through) if through > cluster.pruned_through => tracing::info!(cluster.name, through, "pruned history"),
            Ok(_) => {}
            Err(error) => tracing::warn!(cluster.name, %error, "history could not be pruned; will try again"),
        }
    }
    store.prune_runs(ago(retention)).await?;
    store.prune_requests(ago(retention.max(SHORTEST_REQUEST_MEMORY))).await
}
