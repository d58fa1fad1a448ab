//! Estimate: how many copies of a pod or gang fit in each cluster.

use std::borrow::Cow;
use std::sync::Arc;

use berth_engine::{Input, Pod};
use berth_proto::v1::{ClusterEstimate, EstimateRequest, EstimateResponse};
use berth_runtime::{CallContext, Caller, ClusterCall, OwnedCluster, blocking};
use berth_wire::{self as wire, Workloads};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::choice::{Candidate, Choice, why_closed};
use crate::dispatch::trials_at_once;
use crate::error::{Error, Result};
use crate::fleet::{Fleet, PROBE_TIMEOUT};
use crate::payload::json_payload;

#[derive(Serialize, Deserialize)]
pub struct CountCopies {
    #[serde(with = "berth_store::format")]
    pub job: Input,
    /// Pods that are on their way to the cluster, and get their room first.
    #[serde(with = "berth_store::format")]
    pub assumed: Input,
    /// The caller cannot name a scheduler, so where there is no default profile, the first will do.
    #[serde(default)]
    pub takes_any_profile: bool,
}

json_payload!(CountCopies);

impl ClusterCall for CountCopies {
    type Request = Self;
    type Reply = ClusterEstimate;
    type Error = berth_runtime::Error;
    const NAME: &str = "CountCopies";

    fn request(&self) -> &Self {
        self
    }

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<ClusterEstimate, Self::Error> {
        owned.run(move |cx| self.read(cx)).await
    }

    fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.job.pods.iter().chain(&self.assumed.pods)
    }

    fn is_repeatable(&self) -> bool {
        true
    }
}

impl CountCopies {
    fn read(&self, cx: &mut CallContext) -> Result<ClusterEstimate, berth_runtime::Error> {
        if let Err(closed) = cx.accepts_work() {
            return Ok(none_fit(cx.name(), &closed.to_string()));
        }
        let (mut job, mut assumed) = (Cow::Borrowed(&self.job), Cow::Borrowed(&self.assumed));
        let lacks_default = self.takes_any_profile && cx.config().profile("").is_none();
        if let Some(first) = cx.config().profiles().first().filter(|_| lacks_default) {
            for input in [job.to_mut(), assumed.to_mut()] {
                wire::change_specs(&mut input.pods, |spec| spec.scheduler_name = first.name().clone());
            }
        }
        let estimate = cx.ask(|cluster, context| cluster.estimate_after(&assumed.pods, &job, context));
        Ok(wire::estimate(cx.name(), &estimate?))
    }
}

pub async fn estimate(fleet: &Fleet, caller: &Caller, request: EstimateRequest) -> Result<EstimateResponse> {
    let EstimateRequest { cluster, clusters, manifests, gangs } = request;
    if clusters.is_some() && !cluster.is_empty() {
        return Err(Error::invalid("cluster", "give this or `clusters`, not both"));
    }
    let choice = clusters.map(|given| Choice::parse(&given, caller)).transpose()?;
    let footprint = caller.footprint().clone();
    let mut read = blocking(move || wire::read_input(&manifests, &gangs, Workloads::Expand, &footprint)).await??;
    fleet.router.adapt_to_owners(&mut read.input)?;
    if read.input.pods.is_empty() {
        return Err(Error::invalid("manifests", "there is no pod to count copies of"));
    }
    let call = Arc::new(CountCopies { job: read.input, assumed: Input::default(), takes_any_profile: false });
    let estimates = match choice {
        None => vec![fleet.router.call_shared(wire::cluster_name(&cluster)?, caller, call).await?],
        Some(choice) => {
            let candidates =
                choice.some_candidates(&fleet.database.while_connected(fleet.rows.clusters()).await?, caller)?;
            let counts =
                Vec::from_iter(candidates.iter().map(|candidate| count(fleet, caller, candidate, call.clone())));
            let counts = futures::stream::iter(counts).buffered(trials_at_once(call.job.pods.len()));
            counts.collect::<Vec<_>>().await.into_iter().collect::<Result<_, _>>()?
        }
    };
    Ok(EstimateResponse { estimates, warnings: read.warnings })
}

/// One cluster's silence does not fail the others' answers.
async fn count(
    fleet: &Fleet,
    caller: &Caller,
    candidate: &Candidate,
    call: Arc<CountCopies>,
) -> Result<ClusterEstimate> {
    let cluster = &candidate.name;
    if let Some(closed) = candidate.closed {
        return Ok(none_fit(cluster, why_closed(closed)));
    }
    match tokio::time::timeout(PROBE_TIMEOUT, fleet.router.call_shared(cluster, caller, call)).await {
        Ok(Err(error)) if !error.is_invalid() => Ok(none_fit(cluster, &error.to_string())),
        Ok(answer) => Ok(answer?),
        Err(_) => Ok(none_fit(cluster, &Error::ProbeTimedOut.to_string())),
    }
}

fn none_fit(cluster: &str, why: &str) -> ClusterEstimate {
    ClusterEstimate { cluster: cluster.into(), message: why.into(), ..Default::default() }
}
