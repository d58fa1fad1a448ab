//! `QueueService`.

use std::sync::Arc;

use berth_proto::v1;
use berth_proto::v1::queue_service_server::QueueService;
use berth_runtime::Router;
use tonic::Request;

use super::handler::{Reply, route, write};

pub(crate) struct QueueApi {
    pub(crate) router: Arc<Router>,
}

#[tonic::async_trait]
impl QueueService for QueueApi {
    async fn create_queue(&self, request: Request<v1::CreateQueueRequest>) -> Reply<v1::CreateQueueResponse> {
        write(&self.router, request).await
    }

    async fn update_queue(&self, request: Request<v1::UpdateQueueRequest>) -> Reply<v1::UpdateQueueResponse> {
        write(&self.router, request).await
    }

    async fn delete_queue(&self, request: Request<v1::DeleteQueueRequest>) -> Reply<v1::DeleteQueueResponse> {
        write(&self.router, request).await
    }

    async fn get_queue(&self, request: Request<v1::GetQueueRequest>) -> Reply<v1::GetQueueResponse> {
        route(&self.router, request, |request| &request.cluster).await
    }

    async fn list_queues(&self, request: Request<v1::ListQueuesRequest>) -> Reply<v1::ListQueuesResponse> {
        route(&self.router, request, |request| &request.cluster).await
    }
}
