//! Clusters themselves: their labels, cordon and heartbeat.
//!
//! Changes go through the holder, so that they bind its worker by the time the caller hears back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_manifest::limits::MAX_ENTRIES;
use berth_proto::v1;
use berth_store::{ClusterRow, ClusterUpdate};
use futures::StreamExt;
use tonic::Status;

use super::paging::{Paging, parse_selector};
use crate::access::Caller;
use crate::app::App;
use crate::routing::{ClusterCall, Held};
use crate::{convert, status};

/// How long a listing waits for one cluster's totals.
const SUMMARY_TIMEOUT: Duration = Duration::from_secs(2);
const CONCURRENT_SUMMARIES: usize = 32;

pub(crate) async fn list_clusters(
    app: &Arc<App>,
    caller: &Caller,
    request: v1::ListClustersRequest,
) -> Result<v1::ListClustersResponse, Status> {
    let selector = parse_selector(&request.selector)?;
    let paging = Paging::new("clusters", request.page_size, &request.page_token)?;
    let listed =
        |row: &ClusterRow| *row.name > *paging.after() && caller.may(&row.name) && selector.matches(&row.labels);
    let (rows, next_page_token) = paging.cut(app.clusters().await?.into_iter().filter(listed), |row| row.name.clone());
    let with_summary = |row: ClusterRow| async move {
        let summary = tokio::time::timeout(SUMMARY_TIMEOUT, app.call(&row.name, caller, Summarize {})).await;
        describe(&row, summary.ok().and_then(Result::ok))
    };
    let clusters = futures::stream::iter(rows).map(with_summary).buffered(CONCURRENT_SUMMARIES).collect().await;
    Ok(v1::ListClustersResponse { clusters, next_page_token })
}

#[derive(prost::Message)]
pub(crate) struct Summarize {}

impl super::Read for Summarize {
    type Reply = v1::ClusterSummary;
    const NAME: &str = "Summarize";

    fn read(&self, turn: &mut crate::worker::Turn) -> Result<Self::Reply, Status> {
        Ok(convert::summary(&turn.cluster().summary()))
    }
}

fn describe(row: &ClusterRow, summary: Option<v1::ClusterSummary>) -> v1::Cluster {
    v1::Cluster {
        name: row.name.clone(),
        labels: convert::labels(&row.labels),
        cordoned: row.cordoned,
        stale_after: row.stale_after.map(convert::duration),
        heartbeat_time: row.heartbeat.map(convert::timestamp),
        stale: row.stale,
        revision: row.head.revision,
        summary,
        holder: row.holder.as_ref().map(|holder| holder.address.clone()).unwrap_or_default(),
    }
}

/// Reads the cluster's row, and binds its worker to it.
async fn refresh(held: &Held) -> Result<ClusterRow, Status> {
    let read_at = Instant::now();
    let row = held.app.cluster(&held.cluster).await?;
    held.worker.configure(&held.app.store, &row, read_at).await?;
    Ok(row)
}

async fn current(held: Held) -> Result<Option<v1::Cluster>, Status> {
    let summary = held.run(|turn| super::Read::read(&Summarize {}, turn)).await?;
    Ok(Some(describe(&refresh(&held).await?, Some(summary))))
}

fn parse_stale_after(given: Option<&berth_proto::Duration>) -> Result<Option<Duration>, Status> {
    Ok(given.map(|given| convert::parse_duration("stale_after", given)).transpose()?)
}

impl ClusterCall for v1::GetClusterRequest {
    type Reply = v1::GetClusterResponse;
    const NAME: &str = "GetCluster";

    async fn run(self: Arc<Self>, held: Held) -> Result<Self::Reply, Status> {
        Ok(v1::GetClusterResponse { cluster: current(held).await? })
    }

    fn is_repeatable(&self) -> bool {
        true
    }
}

impl ClusterCall for v1::UpdateClusterRequest {
    type Reply = v1::UpdateClusterResponse;
    const NAME: &str = "UpdateCluster";

    async fn run(self: Arc<Self>, held: Held) -> Result<Self::Reply, Status> {
        let update = parse_update(&self)?;
        if held.app.cluster(&held.cluster).await?.labels.len() + update.set_labels.len() > MAX_ENTRIES
            && update.remove_labels.len() < update.set_labels.len()
        {
            return Err(status::invalid("set_labels", format!("a cluster may have {MAX_ENTRIES} labels")));
        }
        held.app.store.update_cluster(&held.cluster, &update).await.map_err(status::from_store)?;
        Ok(v1::UpdateClusterResponse { cluster: current(held).await? })
    }

    async fn creates_cluster(self: Arc<Self>) -> Result<bool, Status> {
        parse_update(&self).map(|_| true)
    }

    fn is_repeatable(&self) -> bool {
        true
    }
}

fn parse_update(request: &v1::UpdateClusterRequest) -> Result<ClusterUpdate, Status> {
    for key in &request.remove_labels {
        berth_manifest::validate_label_key(key).map_err(|problem| status::invalid("remove_labels", problem))?;
    }
    Ok(ClusterUpdate {
        set_labels: convert::parse_labels("set_labels", &request.set_labels)?,
        remove_labels: request.remove_labels.clone(),
        cordoned: request.cordoned,
        stale_after: parse_stale_after(request.stale_after.as_ref())?,
        ..ClusterUpdate::default()
    })
}

impl ClusterCall for v1::HeartbeatRequest {
    type Reply = v1::HeartbeatResponse;
    const NAME: &str = "Heartbeat";

    async fn run(self: Arc<Self>, held: Held) -> Result<Self::Reply, Status> {
        let stale_after = parse_stale_after(self.stale_after.as_ref())?;
        // The row, not the worker, says which snapshot is the latest: a heartbeat must not wait behind a long command.
        let row = held.app.cluster(&held.cluster).await?;
        if !self.sync_id.is_empty() && self.sync_id != row.sync_id {
            return Err(status::sync_superseded(&held.cluster));
        }
        let store = &held.app.store;
        if stale_after.is_some_and(|limit| Some(limit).filter(|limit| !limit.is_zero()) != row.stale_after) {
            let update = ClusterUpdate { stale_after, ..ClusterUpdate::default() };
            store.update_cluster(&held.cluster, &update).await.map_err(status::from_store)?;
        }
        store.heartbeat(&held.cluster).await.map_err(status::from_store)?;
        refresh(&held).await.map(|_| v1::HeartbeatResponse {})
    }

    async fn creates_cluster(self: Arc<Self>) -> Result<bool, Status> {
        parse_stale_after(self.stale_after.as_ref()).map(|_| true)
    }

    fn is_repeatable(&self) -> bool {
        true
    }
}
