//! Asks a cluster how far jobs have come there.

use std::sync::Arc;

use berth_engine::{Cluster, Job, PodRecord, PodState, Withholding};
use berth_runtime::{Caller, ClusterCall, OwnedCluster};
use berth_wire as wire;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::offer::is_live;
use crate::payload::json_payload;

/// Of several pods or jobs, the greatest stands for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Progress {
    Unknown,
    /// The cluster knows it, but it neither waits for room nor has any.
    Inactive,
    Waits,
    Nominated,
    /// Some pod of it has a node, or has finished.
    Started,
    Suspended,
}

impl Progress {
    pub(crate) fn of(cluster: &Cluster, job: &Job) -> Self {
        let records = cluster.pods_of(job);
        if !records.iter().copied().any(is_live) {
            let is_known = !records.is_empty() || cluster.object(&job.reference()).is_some();
            return if is_known { Self::Inactive } else { Self::Unknown };
        }
        let of_pod = |record: &PodRecord| match record.state {
            PodState::Withheld(Withholding::Suspended, _) => Self::Suspended,
            _ if record.after_eviction == berth_engine::AfterEviction::Suspend => Self::Suspended,
            PodState::Queued(_) | PodState::Withheld(..) => Self::Waits,
            PodState::Nominated(..) => Self::Nominated,
            PodState::Finished if record.superseded => Self::Inactive,
            PodState::Reserved(_) | PodState::Bound(_) | PodState::Finished => Self::Started,
            PodState::Observed => Self::Inactive,
        };
        records.into_iter().map(of_pod).max().unwrap_or(Self::Unknown)
    }

    pub(crate) fn of_all(cluster: &Cluster, jobs: &[Job]) -> Self {
        let each: Vec<_> = jobs.iter().map(|job| Self::of(cluster, job)).collect();
        match each.iter().copied().max().unwrap_or(Self::Unknown) {
            // Those that are gone may have run, and must not run again.
            Self::Waits | Self::Nominated if each.iter().any(|progress| *progress < Self::Waits) => Self::Started,
            furthest => furthest,
        }
    }
}

/// Each item is some jobs or arrays, by name.
#[derive(Serialize, Deserialize)]
pub(crate) struct Survey(pub(crate) Vec<Vec<String>>);

#[derive(Serialize, Deserialize)]
pub(crate) struct Surveyed(pub(crate) Vec<Progress>);

json_payload!(Survey, Surveyed);

impl ClusterCall for Survey {
    type Request = Self;
    type Reply = Surveyed;
    type Error = Error;
    const NAME: &str = "Survey";

    fn request(&self) -> &Self {
        self
    }

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Surveyed> {
        let progress = |cluster: &Cluster, names: &[String]| -> Result<Progress> {
            let targets = names.iter().map(|name| wire::parse_target("job", name)).collect::<Result<Vec<_>, _>>()?;
            let jobs: Vec<_> = targets.iter().flat_map(|target| cluster.jobs_of(target)).collect();
            Ok(Progress::of_all(cluster, &jobs))
        };
        owned.run(move |cx| self.0.iter().map(|names| progress(cx.cluster(), names)).collect()).await.map(Surveyed)
    }

    fn is_repeatable(&self) -> bool {
        true
    }
}

/// The progress of each item. A deleted cluster knows of none.
pub(crate) async fn survey(fleet: &Fleet, cluster: &str, items: Vec<Vec<String>>) -> Result<Vec<Progress>> {
    let count = items.len();
    match fleet.router.call(cluster, &Caller::system(), Survey(items)).await {
        Err(Error::Runtime(berth_runtime::Error::ClusterNotFound(_))) => Ok(vec![Progress::Unknown; count]),
        surveyed => Ok(surveyed?.0),
    }
}
