//! Jobs that name a queue, offered to several clusters.

use berth_proto::v1::{ClusterLoss, EstimateRequest, ScheduleRequest};
use berth_tests::*;
use tonic::Code;

use super::{assert_refused, job};
use crate::fleet::{anywhere, cluster, pod_counts, send};

#[tokio::test]
async fn a_cluster_that_lacks_the_queue_is_passed_over_unless_all_do() {
    let server = Server::start().await;
    cluster(&server, "a", &[8]).await;
    cluster(&server, "b", &[1]).await;
    let nowhere = server.client().schedule(ScheduleRequest { queue: true, ..anywhere(job("first", "vision")) }).await;
    assert_refused(nowhere, Code::InvalidArgument, "Queue vision does not exist");

    server.apply_in("b", queue("vision")).await;
    let request = anywhere(job("first", "vision"));
    let (clusters, manifests) = (request.clusters.clone(), request.manifests.clone());
    let estimates = server.client().estimate(EstimateRequest { clusters, manifests, ..Default::default() }).await;
    assert_eq!(estimates.unwrap().estimates.iter().map(|it| it.copies).collect::<Vec<_>>(), [0, 1]);
    let response = send(&server, request).await;
    let verdict = &response.other_clusters[0];
    assert_eq!((response.cluster.as_str(), verdict.loss()), ("b", ClusterLoss::NoFit));
    assert!(verdict.message.contains("Queue vision does not exist"), "{}", verdict.message);

    let response = send(&server, ScheduleRequest { queue: true, ..anywhere(job("second", "vision")) }).await;
    assert_eq!(response.fleet_job, "pod/default/second");
    server.apply_in("a", queue("vision")).await;
    eventually("a takes the job", async || pod_counts(&server, &["a"]).await == [("a", 1)]).await;
}
