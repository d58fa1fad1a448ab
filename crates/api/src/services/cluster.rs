//! `ClusterService`.

use std::sync::Arc;

use berth_proto::v1;
use berth_proto::v1::cluster_service_server::ClusterService;
use berth_runtime::{Database, Router};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Streaming};

use super::handler::{Reply, caller, respond, route, write};
use crate::calls::{settings, sync};
use crate::error::Error;

pub(crate) struct ClusterApi {
    pub(crate) database: Arc<Database>,
    pub(crate) router: Arc<Router>,
    pub(crate) shutdown: CancellationToken,
}

#[tonic::async_trait]
impl ClusterService for ClusterApi {
    async fn apply(&self, request: Request<v1::ApplyRequest>) -> Reply<v1::ApplyResponse> {
        write(&self.router, request).await
    }

    async fn delete(&self, request: Request<v1::DeleteRequest>) -> Reply<v1::DeleteResponse> {
        write(&self.router, request).await
    }

    async fn sync(&self, request: Request<Streaming<v1::SyncRequest>>) -> Reply<v1::SyncResponse> {
        respond(sync::sync(&self.router, &self.shutdown, &caller(&request)?, request.into_inner()).await)
    }

    async fn heartbeat(&self, request: Request<v1::HeartbeatRequest>) -> Reply<v1::HeartbeatResponse> {
        route(&self.router, request, |request| &request.cluster).await
    }

    async fn update_cluster(&self, request: Request<v1::UpdateClusterRequest>) -> Reply<v1::UpdateClusterResponse> {
        route(&self.router, request, |request| &request.cluster).await
    }

    async fn delete_cluster(&self, request: Request<v1::DeleteClusterRequest>) -> Reply<v1::DeleteClusterResponse> {
        if request.get_ref().cluster.is_empty() {
            return respond(Err(Error::invalid("cluster", "is required")));
        }
        self.router.require_upgrade("DeleteCluster").map_err(Error::from)?;
        route(&self.router, request, |request| &request.cluster).await
    }

    async fn get_cluster(&self, request: Request<v1::GetClusterRequest>) -> Reply<v1::GetClusterResponse> {
        route(&self.router, request, |request| &request.cluster).await
    }

    async fn list_clusters(&self, request: Request<v1::ListClustersRequest>) -> Reply<v1::ListClustersResponse> {
        respond(settings::list_clusters(&self.database, &self.router, &caller(&request)?, request.into_inner()).await)
    }

    async fn get_node(&self, request: Request<v1::GetNodeRequest>) -> Reply<v1::GetNodeResponse> {
        route(&self.router, request, |request| &request.cluster).await
    }

    async fn list_nodes(&self, request: Request<v1::ListNodesRequest>) -> Reply<v1::ListNodesResponse> {
        route(&self.router, request, |request| &request.cluster).await
    }

    async fn get_pod(&self, request: Request<v1::GetPodRequest>) -> Reply<v1::GetPodResponse> {
        route(&self.router, request, |request| &request.cluster).await
    }

    async fn list_pods(&self, request: Request<v1::ListPodsRequest>) -> Reply<v1::ListPodsResponse> {
        route(&self.router, request, |request| &request.cluster).await
    }

    async fn list_reservations(
        &self,
        request: Request<v1::ListReservationsRequest>,
    ) -> Reply<v1::ListReservationsResponse> {
        route(&self.router, request, |request| &request.cluster).await
    }

    async fn list_quotas(&self, request: Request<v1::ListQuotasRequest>) -> Reply<v1::ListQuotasResponse> {
        route(&self.router, request, |request| &request.cluster).await
    }

    async fn list_queue(&self, request: Request<v1::ListQueueRequest>) -> Reply<v1::ListQueueResponse> {
        route(&self.router, request, |request| &request.cluster).await
    }
}
