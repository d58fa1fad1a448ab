//! Finds out whether a cluster still has the jobs that were sent to it, and deletes the rows of those that have ended.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use berth_runtime::{CallContext, Caller, ClusterCall, OwnedCluster, Replicas};
use berth_store::JobRow;
use berth_wire as wire;

use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::offer::has_job;

/// A row that lingers costs only its space.
const PERIOD: Duration = Duration::from_secs(60);
const ROWS_AT_ONCE: i32 = 1_000;

/// Gives those of the jobs that the cluster has.
#[derive(prost::Message)]
pub(crate) struct FindJobs {
    #[prost(string, repeated, tag = 1)]
    jobs: Vec<String>,
}

impl ClusterCall for FindJobs {
    type Request = Self;
    type Reply = Self;
    type Error = Error;
    const NAME: &str = "FindHeld";

    fn request(&self) -> &Self {
        self
    }

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Self, Self::Error> {
        owned.run(move |cx| self.read(cx)).await
    }

    fn is_repeatable(&self) -> bool {
        true
    }
}

impl FindJobs {
    fn read(&self, cx: &mut CallContext) -> Result<Self, Error> {
        let mut jobs = Vec::new();
        for job in &self.jobs {
            if has_job(cx.cluster(), &wire::parse_job("jobs", job)?) {
                jobs.push(job.clone());
            }
        }
        Ok(Self { jobs })
    }
}

/// Of the jobs that `rows` send to `cluster`, those that it still has.
pub(crate) async fn find_jobs(fleet: &Fleet, cluster: &str, rows: &[JobRow]) -> Result<Vec<String>> {
    let jobs = sent_to(cluster, rows).map(|row| row.job.clone()).collect();
    match fleet.router.call(cluster, &Caller::system(), FindJobs { jobs }).await {
        // It was deleted, and its jobs with it.
        Err(Error::Runtime(berth_runtime::Error::ClusterNotFound(_))) => Ok(Vec::new()),
        found => Ok(found?.jobs),
    }
}

fn sent_to<'a>(cluster: &str, rows: &'a [JobRow]) -> impl Iterator<Item = &'a JobRow> {
    rows.iter().filter(move |row| row.cluster.as_deref() == Some(cluster))
}

/// Sweeps at once, and then every minute. Never completes.
pub async fn run_sweep(fleet: &Fleet, replicas: &Replicas) {
    loop {
        if replicas.is_first()
            && let Err(error) = sweep(fleet).await
        {
            tracing::warn!(%error, "could not sweep the fleet's jobs");
        }
        tokio::time::sleep(PERIOD).await;
    }
}

async fn sweep(fleet: &Fleet) -> Result<()> {
    let mut after = String::new();
    loop {
        let rows = fleet.database.store.sent_job_rows(&after, ROWS_AT_ONCE).await?;
        let Some(last) = rows.last() else { return Ok(fleet.database.store.forget_sent_requests().await?) };
        after.clone_from(&last.job);
        for cluster in rows.iter().filter_map(|row| row.cluster.as_ref()).collect::<BTreeSet<_>>() {
            // A cluster that does not answer keeps its rows until the next sweep.
            let Ok(present) = find_jobs(fleet, cluster, &rows).await else { continue };
            let present = HashSet::<String>::from_iter(present);
            let ended: Vec<_> = sent_to(cluster, &rows).filter(|row| !present.contains(&row.job)).cloned().collect();
            if !ended.is_empty() {
                fleet.database.store.forget_jobs(&ended).await?;
            }
        }
    }
}
