//! Finds out whether a cluster still has the jobs that were sent to it, and deletes the rows of those that have ended.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use berth_store::JobRow;
use tonic::Status;

use super::offer::holds;
use crate::access::Caller;
use crate::app::App;
use crate::services::Read;
use crate::worker::Turn;
use crate::{convert, status};

/// A row that lingers costs only its space.
const PERIOD: Duration = Duration::from_secs(60);
const ROWS_AT_ONCE: i32 = 1_000;

/// Gives those of the jobs that the cluster has.
#[derive(prost::Message)]
pub(crate) struct FindHeld {
    #[prost(string, repeated, tag = 1)]
    jobs: Vec<String>,
}

impl Read for FindHeld {
    type Reply = Self;
    const NAME: &str = "FindHeld";

    fn read(&self, turn: &mut Turn) -> Result<Self, Status> {
        let mut jobs = Vec::new();
        for job in &self.jobs {
            if holds(turn.cluster(), &convert::parse_job("jobs", job)?) {
                jobs.push(job.clone());
            }
        }
        Ok(Self { jobs })
    }
}

/// Of the jobs that `rows` send to `cluster`, those that it still has.
pub(super) async fn find_held(app: &Arc<App>, cluster: &str, rows: &[JobRow]) -> Result<Vec<String>, Status> {
    let jobs = sent_to(cluster, rows).map(|row| row.job.clone()).collect();
    Ok(app.call(cluster, &Caller::system(), FindHeld { jobs }).await?.jobs)
}

fn sent_to<'a>(cluster: &str, rows: &'a [JobRow]) -> impl Iterator<Item = &'a JobRow> {
    rows.iter().filter(move |row| row.cluster.as_deref() == Some(cluster))
}

/// Sweeps when the replica starts and then every [`PERIOD`], until it shuts down.
pub(crate) async fn run_sweep(app: Arc<App>) {
    let sweeping = async {
        loop {
            if app.is_first_replica()
                && let Err(error) = sweep(&app).await
            {
                tracing::warn!(error = error.message(), "could not sweep the fleet's jobs");
            }
            tokio::time::sleep(PERIOD).await;
        }
    };
    app.shutdown.run_until_cancelled(sweeping).await;
}

async fn sweep(app: &Arc<App>) -> Result<(), Status> {
    let mut after = String::new();
    loop {
        let rows = app.store.sent_job_rows(&after, ROWS_AT_ONCE).await.map_err(status::from_store)?;
        let Some(last) = rows.last() else { return Ok(()) };
        after.clone_from(&last.job);
        for cluster in rows.iter().filter_map(|row| row.cluster.as_ref()).collect::<BTreeSet<_>>() {
            // A cluster that does not answer keeps its rows until the next sweep.
            let Ok(held) = find_held(app, cluster, &rows).await else { continue };
            let held = HashSet::<String>::from_iter(held);
            let ended: Vec<_> = sent_to(cluster, &rows).filter(|row| !held.contains(&row.job)).cloned().collect();
            if !ended.is_empty() {
                app.store.forget_jobs(&ended).await.map_err(status::from_store)?;
            }
        }
    }
}
