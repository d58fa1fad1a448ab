//! Prunes history that is older than `--retention`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use berth_engine::Time;
use berth_store::Store;

use crate::app::App;

/// However short the retention, a retry must find its first reply.
const SHORTEST_REQUEST_MEMORY: Duration = Duration::from_secs(24 * 3600);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub(crate) fn parse(text: &str) -> Result<Duration, String> {
    berth_duration::parse(text, Duration::from_secs(1)..)
        .ok_or_else(|| "expected a time of a second or more, such as 12h or 90d".into())
}

/// Runs until shutdown. History may outstay the limit by a fifth: half of that is the pause between passes, and half
/// lets a pass stop at a checkpoint that exists.
pub(crate) async fn run(app: Arc<App>, retention: Duration) {
    let passes = async {
        loop {
            if app.is_first_replica()
                && let Err(error) = prune(&app.store, retention).await
            {
                tracing::warn!(%error, "history could not be pruned; will try again");
            }
            tokio::time::sleep((retention / 10).min(LONGEST_PAUSE)).await;
        }
    };
    app.shutdown.run_until_cancelled(passes).await;
}

async fn prune(store: &Store, retention: Duration) -> berth_store::Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let ago = |age: Duration| Time(0) + now.saturating_sub(age);
    for cluster in store.clusters().await? {
        // One damaged cluster must not keep the others from being pruned.
        match store.prune(&cluster.name, ago(retention), ago(retention + retention / 10)).await {
            Ok(through) if through > cluster.pruned_through => tracing::info!(cluster.name, through, "pruned history"),
            Ok(_) => {}
            Err(error) => tracing::warn!(cluster.name, %error, "history could not be pruned; will try again"),
        }
    }
    store.prune_requests(ago(retention.max(SHORTEST_REQUEST_MEMORY))).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retention_is_a_positive_time_in_units_of_fixed_length() {
        assert_eq!(parse("90d"), Ok(Duration::from_secs(90 * 86_400)));
        assert_eq!(parse("1h30m"), Ok(Duration::from_secs(5400)));
        for text in ["", "90", "0s", "-1d", "3 months", "99999999999d"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
