//! `ClusterService`, with its Apply and Delete.

use std::collections::BTreeSet;

use berth_engine::{Command, Kind, Removal};
use berth_proto::v1;
use berth_proto::v1::cluster_service_server::ClusterService;
use tonic::{Request, Response, Status, Streaming};

use super::write::parse_each;
use super::{Reply, Services, Write, schedule, settings, sync};
use crate::access::Caller;
use crate::convert::{self, Workloads};
use crate::worker::Turn;

#[tonic::async_trait]
impl ClusterService for Services {
    async fn apply(&self, request: Request<v1::ApplyRequest>) -> Reply<v1::ApplyResponse> {
        self.write(request).await
    }

    async fn delete(&self, request: Request<v1::DeleteRequest>) -> Reply<v1::DeleteResponse> {
        self.write(request).await
    }

    async fn sync(&self, request: Request<Streaming<v1::SyncRequest>>) -> Reply<v1::SyncResponse> {
        sync::sync(&self.0, &Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn heartbeat(&self, request: Request<v1::HeartbeatRequest>) -> Reply<v1::HeartbeatResponse> {
        self.route(request, |request| &request.cluster).await
    }

    async fn update_cluster(&self, request: Request<v1::UpdateClusterRequest>) -> Reply<v1::UpdateClusterResponse> {
        self.route(request, |request| &request.cluster).await
    }

    async fn get_cluster(&self, request: Request<v1::GetClusterRequest>) -> Reply<v1::GetClusterResponse> {
        self.route(request, |request| &request.cluster).await
    }

    async fn list_clusters(&self, request: Request<v1::ListClustersRequest>) -> Reply<v1::ListClustersResponse> {
        settings::list_clusters(&self.0, &Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn get_node(&self, request: Request<v1::GetNodeRequest>) -> Reply<v1::GetNodeResponse> {
        self.route(request, |request| &request.cluster).await
    }

    async fn list_nodes(&self, request: Request<v1::ListNodesRequest>) -> Reply<v1::ListNodesResponse> {
        self.route(request, |request| &request.cluster).await
    }

    async fn get_pod(&self, request: Request<v1::GetPodRequest>) -> Reply<v1::GetPodResponse> {
        self.route(request, |request| &request.cluster).await
    }

    async fn list_pods(&self, request: Request<v1::ListPodsRequest>) -> Reply<v1::ListPodsResponse> {
        self.route(request, |request| &request.cluster).await
    }

    async fn list_quotas(&self, request: Request<v1::ListQuotasRequest>) -> Reply<v1::ListQuotasResponse> {
        self.route(request, |request| &request.cluster).await
    }

    async fn list_queue(&self, request: Request<v1::ListQueueRequest>) -> Reply<v1::ListQueueResponse> {
        self.route(request, |request| &request.cluster).await
    }
}

impl Write for v1::ApplyRequest {
    type Reply = v1::ApplyResponse;
    type Plan = (Command, v1::ApplyResponse);
    const NAME: &str = "Apply";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        &self.request_id
    }

    fn creates_cluster(&self) -> bool {
        true
    }

    fn expands(&self) -> bool {
        schedule::expands(&self.manifests, &self.gangs)
    }

    fn plan(&self) -> Result<Self::Plan, Status> {
        let read = read_objects(&self.manifests, &self.gangs, self.skip_invalid)?;
        let applied = convert::applied(&read.input);
        let reply = v1::ApplyResponse { applied, warnings: read.warnings, skipped: read.skipped };
        Ok((Command::Apply(read.input), reply))
    }

    fn apply(&self, (command, reply): Self::Plan, turn: &mut Turn) -> Result<Self::Reply, Status> {
        turn.follows_sync(&self.sync_id)?;
        turn.execute(command)?;
        Ok(reply)
    }
}

pub(super) fn read_objects(
    manifests: &[v1::Manifest],
    gangs: &[v1::Gang],
    skip_invalid: bool,
) -> Result<convert::Read, convert::Invalid> {
    match skip_invalid {
        true => convert::read_valid(manifests, gangs),
        false => convert::read_input(manifests, gangs, Workloads::Keep),
    }
}

impl Write for v1::DeleteRequest {
    type Reply = v1::DeleteResponse;
    type Plan = Vec<Removal>;
    const NAME: &str = "Delete";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        &self.request_id
    }

    fn plan(&self) -> Result<Self::Plan, Status> {
        parse_each("objects", &self.objects, convert::parse_removal)
    }

    fn apply(&self, removals: Self::Plan, turn: &mut Turn) -> Result<Self::Reply, Status> {
        turn.follows_sync(&self.sync_id)?;
        let named: BTreeSet<_> = removals.iter().map(|removal| removal.object.clone()).collect();
        let count = |turn: &Turn| {
            let exists = |object: &&berth_engine::ObjectRef| match object.kind {
                Kind::Pod => turn.cluster().pod(&object.key).is_some(),
                _ => turn.cluster().object(object).is_some(),
            };
            named.iter().filter(exists).count() as u32
        };
        let before = count(turn);
        turn.execute(Command::Delete(removals))?;
        Ok(v1::DeleteResponse { deleted: before.saturating_sub(count(turn)) })
    }
}
