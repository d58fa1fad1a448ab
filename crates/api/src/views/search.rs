//! Finds jobs, pods, nodes and queues by any part of their names, in every cluster and in the fleet queue.

use std::time::Duration;

use berth_engine::Matches;
use berth_runtime::{CallContext, Caller, Database, Router};
use futures::StreamExt;

use crate::calls::read::{Read, Repeatable};
use crate::error::Result;
use crate::history::{clusters_in_scope, parse_text};

/// Of each kind in each cluster, and of the fleet queue.
const MOST_NAMES: usize = 20;
/// How many requests of the fleet queue are read, since the caller may see few of them.
const MOST_REQUESTS: usize = 1_000;
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(2);
const CLUSTERS_AT_ONCE: usize = 32;

#[derive(prost::Message)]
pub(crate) struct FindNames {
    #[prost(string, tag = 1)]
    text: String,
}

#[derive(prost::Message)]
pub(crate) struct FoundNames {
    #[prost(message, repeated, tag = 1)]
    kinds: Vec<Names>,
}

/// The first of one kind.
#[derive(prost::Message)]
pub struct Names {
    /// `PodGroup`, `Pod`, `Node` or `Queue`.
    #[prost(string, tag = 1)]
    pub kind: String,
    #[prost(string, repeated, tag = 2)]
    pub names: Vec<String>,
    /// Those that are left out included.
    #[prost(uint64, tag = 3)]
    pub count: u64,
}

pub struct Found {
    /// Each with its matches, or `None` if it did not answer.
    pub clusters: Vec<(String, Option<Vec<Names>>)>,
    /// The first matching jobs of the fleet queue, as `pod/namespace/name` or `podgroup/namespace/name`.
    pub fleet_jobs: Vec<String>,
    pub has_more_fleet_jobs: bool,
}

impl Read for FindNames {
    type Reply = FoundNames;
    const NAME: &str = "FindNames";

    fn read(&self, cx: &mut CallContext) -> Result<FoundNames> {
        let describe = |Matches { kind, keys, count }| Names {
            kind: kind.name().into(),
            names: keys.iter().map(ToString::to_string).collect(),
            count: count as u64,
        };
        let found = cx.cluster().find(&self.text, MOST_NAMES).into_iter().filter(|matches| matches.count > 0);
        Ok(FoundNames { kinds: found.map(describe).collect() })
    }
}

pub(crate) async fn search(database: &Database, router: &Router, caller: &Caller, text: &str) -> Result<Found> {
    let text = &parse_text("search", text)?.unwrap_or_default().to_lowercase();
    let ask = |cluster: String| async move {
        let found = router.call(&cluster, caller, Repeatable::new(FindNames { text: text.clone() }));
        let found = tokio::time::timeout(CLUSTER_TIMEOUT, found).await.ok().and_then(Result::ok);
        (cluster, found.map(|found| found.kinds))
    };
    let clusters = futures::stream::iter(clusters_in_scope(database, caller, "").await?);
    let clusters = clusters.map(ask).buffered(CLUSTERS_AT_ONCE).collect().await;

    let requests = database.query(database.store.queued_containing(text, MOST_REQUESTS)).await?;
    let visible = requests.into_iter().filter(|request| berth_fleet::covers(caller, &request.terms));
    let has_text = |job: &String| job.split_once('/').is_some_and(|(_, key)| key.contains(text));
    let mut jobs = visible.flat_map(|request| request.jobs).filter(has_text);
    let fleet_jobs = jobs.by_ref().take(MOST_NAMES).collect();
    Ok(Found { clusters, fleet_jobs, has_more_fleet_jobs: jobs.next().is_some() })
}
