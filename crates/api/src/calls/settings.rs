//! Clusters themselves: their labels, cordon and heartbeat, and their deletion.
//!
//! Changes go through the owner, so that its worker obeys them by the time the caller hears back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::Summary;
use berth_manifest::limits::MAX_ENTRIES;
use berth_proto::v1;
use berth_runtime::{CallContext, Caller, Database, OwnedCluster, Router};
use berth_store::{ClusterRow, ClusterUpdate};
use berth_wire as wire;
use futures::StreamExt;

use super::read::{Idempotent, Read, Repeatable};
use crate::error::{Error, Result};
use crate::paging::{Paging, parse_selector};

/// How long a listing waits for one cluster's totals.
const SUMMARY_TIMEOUT: Duration = Duration::from_secs(2);
const CONCURRENT_SUMMARIES: usize = 32;

pub(crate) async fn list_clusters(
    database: &Database,
    router: &Router,
    caller: &Caller,
    request: v1::ListClustersRequest,
) -> Result<v1::ListClustersResponse> {
    let selector = parse_selector(&request.selector)?;
    let paging = Paging::new("clusters", request.page_size, &request.page_token)?;
    let listed =
        |row: &ClusterRow| *row.name > *paging.after() && caller.may(&row.name) && selector.matches(&row.labels);
    let rows = database.clusters().await?.into_iter().filter(listed);
    let (clusters, next_page_token) = paging.cut(rows, |row| row.name.clone(), |row| describe(&row, None));
    let with_summary = |cluster: v1::Cluster| async move {
        let summary = router.call(&cluster.name, caller, Repeatable::new(Summarize {}));
        let summary = tokio::time::timeout(SUMMARY_TIMEOUT, summary).await.ok().and_then(Result::ok);
        v1::Cluster { summary, ..cluster }
    };
    let clusters = futures::stream::iter(clusters).map(with_summary).buffered(CONCURRENT_SUMMARIES).collect().await;
    Ok(v1::ListClustersResponse { clusters, next_page_token })
}

#[derive(prost::Message)]
pub(crate) struct Summarize {}

impl Read for Summarize {
    type Reply = v1::ClusterSummary;
    const NAME: &str = "Summarize";

    fn read(&self, cx: &mut CallContext) -> Result<Self::Reply> {
        Ok(wire::summary(&cx.cluster().summary()))
    }
}

fn describe(row: &ClusterRow, summary: Option<v1::ClusterSummary>) -> v1::Cluster {
    v1::Cluster {
        name: row.name.clone(),
        labels: wire::labels(&row.labels),
        cordoned: row.cordoned,
        stale_after: row.stale_after.map(wire::duration),
        heartbeat_time: row.heartbeat.map(wire::timestamp),
        stale: row.stale,
        revision: row.head.revision,
        summary,
        holder: row.owner.as_ref().map(|owner| owner.address.clone()).unwrap_or_default(),
    }
}

/// Reads the cluster's row, and passes it to the worker.
async fn refresh(owned: &OwnedCluster) -> Result<ClusterRow> {
    let read_at = Instant::now();
    let row = owned.database.cluster(&owned.name).await?;
    owned.worker.configure(&owned.database.store, &row, read_at).await?;
    Ok(row)
}

async fn current(owned: OwnedCluster) -> Result<Option<v1::Cluster>> {
    let summary = owned.run(|cx| Summarize {}.read(cx)).await?;
    Ok(Some(describe(&refresh(&owned).await?, Some(summary))))
}

fn parse_stale_after(given: Option<&berth_proto::Duration>) -> Result<Option<Duration>> {
    Ok(given.map(|given| wire::parse_duration("stale_after", given)).transpose()?)
}

impl Idempotent for v1::GetClusterRequest {
    type Reply = v1::GetClusterResponse;
    const NAME: &str = "GetCluster";

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Self::Reply> {
        Ok(v1::GetClusterResponse { cluster: current(owned).await? })
    }
}

impl Idempotent for v1::UpdateClusterRequest {
    type Reply = v1::UpdateClusterResponse;
    const NAME: &str = "UpdateCluster";

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Self::Reply> {
        let update = parse_update(&self)?;
        if owned.database.cluster(&owned.name).await?.labels.len() + update.set_labels.len() > MAX_ENTRIES
            && update.remove_labels.len() < update.set_labels.len()
        {
            return Err(Error::invalid("set_labels", format!("a cluster may have {MAX_ENTRIES} labels")));
        }
        owned.database.store.update_cluster(&owned.name, &update).await?;
        Ok(v1::UpdateClusterResponse { cluster: current(owned).await? })
    }

    fn creates_cluster(&self) -> Result<bool> {
        parse_update(self).map(|_| true)
    }
}

fn parse_update(request: &v1::UpdateClusterRequest) -> Result<ClusterUpdate> {
    for key in &request.remove_labels {
        berth_manifest::validate_label_key(key).map_err(|problem| Error::invalid("remove_labels", problem))?;
    }
    Ok(ClusterUpdate {
        set_labels: wire::parse_labels("set_labels", &request.set_labels)?,
        remove_labels: request.remove_labels.clone(),
        cordoned: request.cordoned,
        stale_after: parse_stale_after(request.stale_after.as_ref())?,
        ..ClusterUpdate::default()
    })
}

impl Idempotent for v1::DeleteClusterRequest {
    type Reply = v1::DeleteClusterResponse;
    const NAME: &str = "DeleteCluster";

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Self::Reply> {
        // Forcing does not ask the worker, so it also deletes a cluster that is stuck or does not load.
        let revision = if self.force { None } else { Some(owned.run(revision_without_work).await?) };
        let head = owned.delete(revision).await?;
        Ok(v1::DeleteClusterResponse { revision: head.revision, hash: blake3::Hash::from(head.hash).to_string() })
    }
}

fn revision_without_work(cx: &mut CallContext) -> Result<u64> {
    let Summary { placed_pods, queued_pods, .. } = cx.cluster().summary();
    if placed_pods + queued_pods == 0 {
        return Ok(cx.revision());
    }
    let work = format!("{placed_pods} placed and {queued_pods} waiting pod(s)");
    Err(Error::precondition("IN_USE", format!("cluster {} has {work}; release them, or use force", cx.name())))
}

impl Idempotent for v1::HeartbeatRequest {
    type Reply = v1::HeartbeatResponse;
    const NAME: &str = "Heartbeat";

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Self::Reply> {
        let stale_after = parse_stale_after(self.stale_after.as_ref())?;
        // The row, not the worker, says which snapshot is the latest: a heartbeat must not wait behind a long command.
        let row = owned.database.cluster(&owned.name).await?;
        if !self.sync_id.is_empty() && self.sync_id != row.sync_id {
            return Err(berth_runtime::Error::SyncSuperseded { cluster: owned.name }.into());
        }
        let store = &owned.database.store;
        if stale_after.is_some_and(|limit| Some(limit).filter(|limit| !limit.is_zero()) != row.stale_after) {
            let update = ClusterUpdate { stale_after, ..ClusterUpdate::default() };
            store.update_cluster(&owned.name, &update).await?;
        }
        store.heartbeat(&owned.name).await?;
        refresh(&owned).await.map(|_| v1::HeartbeatResponse {})
    }

    fn creates_cluster(&self) -> Result<bool> {
        parse_stale_after(self.stale_after.as_ref()).map(|_| true)
    }
}
