//! Karmada's scheduler estimator, for every cluster at one address.

mod replica;
mod unschedulable;

use std::sync::Arc;

use berth_proto::karmada::estimator_server::{Estimator, EstimatorServer};
use berth_proto::karmada::{ComponentSetsRequest, Count, ReplicasRequest, UnschedulableRequest};
use tonic::{Request, Response, Status};

use crate::access::Caller;
use crate::app::{App, blocking};
use crate::convert::cluster_name;
use crate::fleet::CountCopies;
use crate::status::invalid;

pub(crate) struct Karmada(Arc<App>);

pub(crate) fn service(app: &Arc<App>) -> EstimatorServer<Karmada> {
    EstimatorServer::new(Karmada(app.clone()))
}

impl Karmada {
    async fn count(
        &self,
        caller: &Caller,
        cluster: &str,
        read: impl FnOnce() -> Result<CountCopies, Status> + Send + 'static,
    ) -> Result<Response<Count>, Status> {
        let estimate = self.0.call(cluster_name(cluster)?, caller, blocking(read).await??).await?;
        Ok(Response::new(Count { count: estimate.copies.try_into().unwrap_or(i32::MAX) }))
    }
}

#[tonic::async_trait]
impl Estimator for Karmada {
    async fn max_available_replicas(&self, request: Request<ReplicasRequest>) -> Result<Response<Count>, Status> {
        let caller = Caller::of(&request)?;
        let ReplicasRequest { cluster, replica_requirements, assumed_workloads } = request.into_inner();
        let read = move || {
            let job = replica::replica(&replica_requirements.unwrap_or_default())?;
            Ok(CountCopies { job, assumed: replica::assumed(&assumed_workloads)? })
        };
        self.count(&caller, &cluster, read).await
    }

    async fn max_available_component_sets(
        &self,
        request: Request<ComponentSetsRequest>,
    ) -> Result<Response<Count>, Status> {
        let caller = Caller::of(&request)?;
        let ComponentSetsRequest { cluster, components, namespace, assumed_workloads } = request.into_inner();
        let read = move || {
            let job = replica::component_set(&namespace, &components)?;
            if job.pods.is_empty() {
                return Err(invalid("components", "a set needs at least one replica"));
            }
            Ok(CountCopies { job, assumed: replica::assumed(&assumed_workloads)? })
        };
        self.count(&caller, &cluster, read).await
    }

    async fn get_unschedulable_replicas(
        &self,
        request: Request<UnschedulableRequest>,
    ) -> Result<Response<Count>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let cluster = cluster_name(&request.cluster)?.to_owned();
        self.0.call(&cluster, &caller, request).await.map(Response::new)
    }
}
