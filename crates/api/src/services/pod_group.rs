//! `PodGroupService`.

use std::sync::Arc;

use berth_proto::v1;
use berth_proto::v1::pod_group_service_server::PodGroupService;
use berth_runtime::Router;
use tonic::Request;

use super::handler::{Reply, route, write};

pub(crate) struct PodGroupApi {
    pub(crate) router: Arc<Router>,
}

#[tonic::async_trait]
impl PodGroupService for PodGroupApi {
    async fn create_pod_group(&self, request: Request<v1::CreatePodGroupRequest>) -> Reply<v1::CreatePodGroupResponse> {
        write(&self.router, request).await
    }

    async fn update_pod_group(&self, request: Request<v1::UpdatePodGroupRequest>) -> Reply<v1::UpdatePodGroupResponse> {
        write(&self.router, request).await
    }

    async fn delete_pod_group(&self, request: Request<v1::DeletePodGroupRequest>) -> Reply<v1::DeletePodGroupResponse> {
        write(&self.router, request).await
    }

    async fn get_pod_group(&self, request: Request<v1::GetPodGroupRequest>) -> Reply<v1::GetPodGroupResponse> {
        route(&self.router, request, |request| &request.cluster).await
    }

    async fn list_pod_groups(&self, request: Request<v1::ListPodGroupsRequest>) -> Reply<v1::ListPodGroupsResponse> {
        route(&self.router, request, |request| &request.cluster).await
    }
}
