//! Keeps usage counted: in the background, and up to the moment when someone asks.

use std::sync::Arc;
use std::time::Duration;

use berth_runtime::{Caller, ClusterCall, Error, OwnedCluster, Replicas, Result};
use futures::StreamExt;

use crate::audit::Audit;

/// How far the SQL views may lag.
const PERIOD: Duration = Duration::from_secs(60);
const CLUSTERS_AT_ONCE: usize = 3;

/// Never completes.
pub async fn run_counting(audit: &Audit, replicas: &Replicas) {
    loop {
        tokio::time::sleep(PERIOD).await;
        if replicas.is_first() && !audit.router.stands_by() {
            match count_usage(audit, |_| true).await {
                Ok(warnings) => warnings.iter().for_each(|warning| tracing::warn!("{warning}")),
                Err(error) => tracing::warn!(%error, "could not count usage; will try again"),
            }
        }
    }
}

/// Brings the chosen clusters' usage up to now. Gives a warning for each where that failed.
pub async fn count_usage(audit: &Audit, is_chosen: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    audit.router.require_upgrade("usage")?;
    let mut clusters = audit.database.query(audit.database.store.uncounted_clusters()).await?;
    clusters.retain(|cluster| is_chosen(cluster));
    let count = |cluster: String| async move {
        let error = audit.router.call(&cluster, &Caller::system(), CountUsage {}).await.err()?;
        Some(format!("the latest usage of cluster {cluster} is missing: {error}"))
    };
    let counts: Vec<_> = clusters.into_iter().map(count).collect();
    let warnings: Vec<_> = futures::stream::iter(counts).buffered(CLUSTERS_AT_ONCE).collect().await;
    Ok(warnings.into_iter().flatten().collect())
}

/// It goes to the owner, since only that can tell whether its clock has stepped.
#[derive(prost::Message)]
pub(crate) struct CountUsage {}

impl ClusterCall for CountUsage {
    type Request = Self;
    type Reply = ();
    type Error = Error;
    const NAME: &str = "CountUsage";

    fn request(&self) -> &Self {
        self
    }

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<()> {
        owned.count_usage().await
    }

    fn is_repeatable(&self) -> bool {
        true
    }
}
