//! Estimate: how many copies of a pod or gang fit in each cluster.

use std::sync::Arc;

use berth_engine::Input;
use berth_proto::v1::{ClusterEstimate, EstimateRequest, EstimateResponse};
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tonic::{Code, Status};

use super::choice::{Candidate, Choice, why_closed};
use super::dispatch::PATIENCE;
use super::wire_as_json;
use crate::access::Caller;
use crate::app::{App, blocking};
use crate::convert::{self, Workloads};
use crate::services::Read;
use crate::status::{self, invalid};
use crate::worker::Turn;

#[derive(Serialize, Deserialize)]
pub(crate) struct CountCopies {
    #[serde(with = "berth_store::format")]
    pub(crate) job: Input,
    /// Pods that are on their way to the cluster, and get their room first.
    #[serde(with = "berth_store::format")]
    pub(crate) assumed: Input,
}

wire_as_json!(CountCopies);

impl Read for CountCopies {
    type Reply = ClusterEstimate;
    const NAME: &str = "CountCopies";

    fn read(&self, turn: &mut Turn) -> Result<ClusterEstimate, Status> {
        if let Err(closed) = turn.accepts_work() {
            return Ok(none_fit(turn.name(), closed.message()));
        }
        let estimate = turn.ask(|cluster, context| cluster.estimate_after(&self.assumed.pods, &self.job, context));
        Ok(convert::estimate(turn.name(), &estimate.map_err(status::from_engine)?))
    }
}

pub(crate) async fn estimate(
    app: &Arc<App>,
    caller: &Caller,
    request: EstimateRequest,
) -> Result<EstimateResponse, Status> {
    let EstimateRequest { cluster, clusters, manifests, gangs } = request;
    if clusters.is_some() && !cluster.is_empty() {
        return Err(invalid("cluster", "give this or `clusters`, not both"));
    }
    let choice = clusters.map(|given| Choice::parse(&given, caller)).transpose()?;
    let read = blocking(move || convert::read_input(&manifests, &gangs, Workloads::Expand)).await??;
    if read.input.pods.is_empty() {
        return Err(invalid("manifests", "there is no pod to count copies of"));
    }
    let call = Arc::new(CountCopies { job: read.input, assumed: Input::default() });
    let estimates = match choice {
        None => vec![app.call_shared(convert::cluster_name(&cluster)?, caller, call).await?],
        Some(choice) => {
            let candidates = choice.some_candidates(&app.while_connected(app.fleet.clusters()).await?, caller)?;
            let counts = join_all(candidates.iter().map(|candidate| count(app, caller, candidate, call.clone())));
            counts.await.into_iter().collect::<Result<_, _>>()?
        }
    };
    Ok(EstimateResponse { estimates, warnings: read.warnings })
}

/// One cluster's silence does not fail the others' answers.
async fn count(
    app: &Arc<App>,
    caller: &Caller,
    candidate: &Candidate,
    call: Arc<CountCopies>,
) -> Result<ClusterEstimate, Status> {
    let cluster = &candidate.name;
    if let Some(closed) = candidate.closed {
        return Ok(none_fit(cluster, why_closed(closed)));
    }
    match tokio::time::timeout(PATIENCE, app.call_shared(cluster, caller, call)).await {
        Ok(Err(error)) if error.code() != Code::InvalidArgument => Ok(none_fit(cluster, error.message())),
        Ok(answer) => answer,
        Err(_) => Ok(none_fit(cluster, "the cluster did not answer in time")),
    }
}

fn none_fit(cluster: &str, why: &str) -> ClusterEstimate {
    ClusterEstimate { cluster: cluster.into(), message: why.into(), ..Default::default() }
}
