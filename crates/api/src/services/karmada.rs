//! Karmada's scheduler estimator, for every cluster at one address.

use std::sync::Arc;

use berth_fleet::CountCopies;
use berth_manifest::Meter;
use berth_proto::karmada::estimator_server::Estimator;
use berth_proto::karmada::{ComponentSetsRequest, Count, ReplicasRequest, UnschedulableRequest};
use berth_runtime::{Caller, Router, blocking};
use tonic::{Code, Request, Response};

use super::handler::{Reply, caller, respond, route};
use crate::error::{Error, Result};
use crate::karmada::replica;

/// Karmada's word for "no estimate".
const UNAUTHENTIC_REPLICA: i32 = -1;

pub(crate) struct KarmadaApi {
    pub(crate) router: Arc<Router>,
}

#[tonic::async_trait]
impl Estimator for KarmadaApi {
    async fn max_available_replicas(&self, request: Request<ReplicasRequest>) -> Reply<Count> {
        let caller = caller(&request)?;
        let ReplicasRequest { cluster, replica_requirements, assumed_workloads } = request.into_inner();
        let read = move |meter: &Meter| {
            let job = replica::replica(&replica_requirements.unwrap_or_default())?;
            Ok(CountCopies { job, assumed: replica::assumed(&assumed_workloads, meter)?, takes_any_profile: true })
        };
        unless_unknown(respond(count(&self.router, &caller, &cluster, read).await))
    }

    async fn max_available_component_sets(&self, request: Request<ComponentSetsRequest>) -> Reply<Count> {
        let caller = caller(&request)?;
        let ComponentSetsRequest { cluster, components, namespace, assumed_workloads } = request.into_inner();
        let read = move |meter: &Meter| {
            let job = replica::component_set(&namespace, &components, meter)?;
            if job.pods.is_empty() {
                return Err(Error::invalid("components", "a set needs at least one replica"));
            }
            Ok(CountCopies { job, assumed: replica::assumed(&assumed_workloads, meter)?, takes_any_profile: true })
        };
        unless_unknown(respond(count(&self.router, &caller, &cluster, read).await))
    }

    async fn get_unschedulable_replicas(&self, request: Request<UnschedulableRequest>) -> Reply<Count> {
        unless_unknown(route(&self.router, request, |request| &request.cluster).await)
    }
}

/// An error about one member makes Karmada drop this estimator's answers for all of them.
fn unless_unknown(reply: Reply<Count>) -> Reply<Count> {
    match reply {
        Err(status) if status.code() == Code::NotFound => Ok(Response::new(Count { count: UNAUTHENTIC_REPLICA })),
        reply => reply,
    }
}

async fn count(
    router: &Router,
    caller: &Caller,
    cluster: &str,
    read: impl FnOnce(&Meter) -> Result<CountCopies> + Send + 'static,
) -> Result<Count> {
    let footprint = caller.footprint().clone();
    let read = move || read(&Meter::new(&footprint));
    let estimate = router.call(berth_wire::cluster_name(cluster)?, caller, blocking(read).await??).await?;
    Ok(Count { count: estimate.copies.try_into().unwrap_or(i32::MAX) })
}
