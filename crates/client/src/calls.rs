//! One method for each call of the contract.

use backon::Retryable;
use berth_proto::v1::*;
use futures::Stream;
use tonic::{Response, Status, Streaming};

use crate::retry::pauses;
use crate::{Client, Error, Watch};

macro_rules! calls {
    ($($(#[$doc:meta])* $stub:ident.$call:ident($request:ty) -> $response:ty $(, by $id:ident)?;)*) => {$(
        $(#[$doc])*
        pub async fn $call(&self, request: $request) -> Result<$response, Error> {
            $(let mut request = request;
            if request.$id.is_empty() {
                request.$id = uuid::Uuid::new_v4().to_string();
            })?
            self.retrying(request, |client, request| async move { client.$stub().$call(request).await }).await
        }
    )*};
}

/// A write without a request id gets a random one, which makes this client's own retries safe. Give your own to be
/// safe across a restart of your process too.
impl Client {
    calls! {
        /// Stores the request's other objects, and decides its pods now.
        scheduler.schedule(ScheduleRequest) -> ScheduleResponse, by request_id;
        /// Reports pods as observed or removed, and gives a group's status.
        scheduler.reconcile(ReconcileRequest) -> ReconcileResponse, by request_id;
        /// Gives up pods' room, or queues them again.
        scheduler.release(ReleaseRequest) -> ReleaseResponse, by request_id;
        /// Counts the copies of a pod or gang that fit in each cluster.
        scheduler.estimate(EstimateRequest) -> EstimateResponse;
        /// Says why a queued job waits.
        scheduler.diagnose(DiagnoseRequest) -> DiagnoseResponse;

        /// Says that a pod or a whole gang has started, succeeded or failed.
        jobs.report_job(ReportJobRequest) -> ReportJobResponse, by request_id;
        /// Ends a job or an array, wherever it waits or runs.
        jobs.cancel_job(CancelJobRequest) -> CancelJobResponse, by request_id;
        /// Stops a job or an array until it is resumed. It keeps its age.
        jobs.suspend_job(SuspendJobRequest) -> SuspendJobResponse, by request_id;
        /// Lets a suspended job or array be tried again.
        jobs.resume_job(ResumeJobRequest) -> ResumeJobResponse, by request_id;
        /// Sets the priority of a job or an array.
        jobs.reprioritise_job(ReprioritiseJobRequest) -> ReprioritiseJobResponse, by request_id;

        /// Gives a page of the jobs that wait for a cluster.
        fleet.list_fleet_jobs(ListFleetJobsRequest) -> ListFleetJobsResponse;
        /// Gives a job that waits for a cluster, with each cluster's reason.
        fleet.get_fleet_job(GetFleetJobRequest) -> GetFleetJobResponse;
        /// Takes a job out of the fleet queue.
        fleet.cancel_fleet_job(CancelFleetJobRequest) -> CancelFleetJobResponse;

        /// Stores objects. Pods without a node join the queue.
        clusters.apply(ApplyRequest) -> ApplyResponse, by request_id;
        /// Forgets objects.
        clusters.delete(DeleteRequest) -> DeleteResponse, by request_id;
        /// Keeps a cluster from going stale.
        clusters.heartbeat(HeartbeatRequest) -> HeartbeatResponse;
        /// Changes a cluster's labels, cordon or heartbeat limit.
        clusters.update_cluster(UpdateClusterRequest) -> UpdateClusterResponse;
        /// Forgets a cluster and its history. If the reply is lost, the retry may be `NOT_FOUND`.
        clusters.delete_cluster(DeleteClusterRequest) -> DeleteClusterResponse;
        /// Gives one cluster.
        clusters.get_cluster(GetClusterRequest) -> GetClusterResponse;
        /// Gives a page of clusters.
        clusters.list_clusters(ListClustersRequest) -> ListClustersResponse;
        /// Gives one node.
        clusters.get_node(GetNodeRequest) -> GetNodeResponse;
        /// Gives a page of nodes.
        clusters.list_nodes(ListNodesRequest) -> ListNodesResponse;
        /// Gives one pod.
        clusters.get_pod(GetPodRequest) -> GetPodResponse;
        /// Gives a page of pods, and a cursor from which to [`watch`](Self::watch).
        clusters.list_pods(ListPodsRequest) -> ListPodsResponse;
        /// Gives a page of quotas.
        clusters.list_quotas(ListQuotasRequest) -> ListQuotasResponse;
        /// Gives a page of waiting jobs.
        clusters.list_queue(ListQueueRequest) -> ListQueueResponse;
        /// Gives a page of advance reservations.
        clusters.list_reservations(ListReservationsRequest) -> ListReservationsResponse;

        /// Stores a new group.
        pod_groups.create_pod_group(CreatePodGroupRequest) -> CreatePodGroupResponse, by request_id;
        /// Replaces a group's spec.
        pod_groups.update_pod_group(UpdatePodGroupRequest) -> UpdatePodGroupResponse, by request_id;
        /// Forgets a group. Its members stay.
        pod_groups.delete_pod_group(DeletePodGroupRequest) -> DeletePodGroupResponse, by request_id;
        /// Gives one group, with its status.
        pod_groups.get_pod_group(GetPodGroupRequest) -> GetPodGroupResponse;
        /// Gives a page of groups.
        pod_groups.list_pod_groups(ListPodGroupsRequest) -> ListPodGroupsResponse;

        /// Stores a new queue.
        queues.create_queue(CreateQueueRequest) -> CreateQueueResponse, by request_id;
        /// Replaces a queue's spec.
        queues.update_queue(UpdateQueueRequest) -> UpdateQueueResponse, by request_id;
        /// Forgets a queue that has no work and no children.
        queues.delete_queue(DeleteQueueRequest) -> DeleteQueueResponse, by request_id;
        /// Gives one queue, with its status.
        queues.get_queue(GetQueueRequest) -> GetQueueResponse;
        /// Gives a page of the tree of queues. For the waiting jobs, see [`list_queue`](Self::list_queue).
        queues.list_queues(ListQueuesRequest) -> ListQueuesResponse;

        /// Stores a version of the scheduler configuration.
        profiles.put_profile(PutProfileRequest) -> PutProfileResponse;
        /// Gives a version of the scheduler configuration.
        profiles.get_profile(GetProfileRequest) -> GetProfileResponse;
        /// Gives a page of versions, newest first.
        profiles.list_profiles(ListProfilesRequest) -> ListProfilesResponse;

        /// Gives a page of history, newest first.
        audit.list_decisions(ListDecisionsRequest) -> ListDecisionsResponse;
        /// Gives one decision.
        audit.get_decision(GetDecisionRequest) -> GetDecisionResponse;
        /// Gives every node's verdict in a past decision.
        audit.explain(ExplainRequest) -> ExplainResponse;
        /// Gives every page of a list of the cluster as it was. Only opening the stream is retried.
        audit.list_at_time(ListAtTimeRequest) -> Streaming<ListAtTimeResponse>;
        /// Recomputes a span of history. Only opening the stream is retried.
        audit.replay(ReplayRequest) -> Streaming<ReplayResponse>;
        /// Checks the stored invariants and the hash chain.
        audit.verify(VerifyRequest) -> VerifyResponse;

        /// Adds up what was used in a span.
        usage.get_usage(GetUsageRequest) -> GetUsageResponse;
        /// Gives a page of runs, each one pod's time on one node.
        usage.list_runs(ListRunsRequest) -> ListRunsResponse;
    }

    /// Replaces a cluster's state with a snapshot, whose last part must be marked `complete`.
    ///
    /// A stream cannot be read twice, so this is not retried. It is safe to call again.
    pub async fn sync(&self, parts: impl Stream<Item = SyncRequest> + Send + 'static) -> Result<SyncResponse, Error> {
        self.clusters()
            .sync(parts)
            .await
            .map(Response::into_inner)
            .map_err(|status| Error::from_status(&self.server, status))
    }

    /// Follows a cluster's decisions. Nothing is sent until the first [`Watch::next`].
    pub fn watch(&self, request: WatchPlacementsRequest) -> Watch {
        Watch::new(self.clone(), request)
    }

    async fn retrying<'a, Q: Clone, R, F>(&'a self, request: Q, call: impl Fn(&'a Self, Q) -> F) -> Result<R, Error>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let send = || async { self.observe(call(self, request.clone()).await) };
        send.retry(pauses(self.retry_for)).when(|error| self.should_retry(error)).await.map(Response::into_inner)
    }
}
