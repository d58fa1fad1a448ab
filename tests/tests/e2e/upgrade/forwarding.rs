//! Calls that pass from a replica of this version to one of the release. None goes the other way: the newer stands by.

use berth_proto::v1::*;
use berth_tests::{Server, manifests, node, pod, released_binary, repository};
use bytes::Bytes;
use tonic::Code;

use crate::raw::{Rpc, call, rpcs_in};

const FORWARDS: &str = "berth_stage_duration_seconds_count{stage=\"forward\"}";

/// Two replicas of the release. The first owns the cluster `default`.
async fn released_pair() -> [Server; 2] {
    let released = || Server::builder().binary(released_binary()).args(["--lease-duration", "10m"]);
    let owner = released().start().await;
    owner.apply(node("a")).await;
    let other = released().database(owner.database()).start().await;
    [owner, other]
}

fn released_rpcs() -> Vec<Rpc> {
    rpcs_in(&std::fs::read(repository().join("proto/released.binpb")).unwrap())
}

/// Makes every released RPC, well formed and with each text field wrong, and gives each status.
async fn statuses(server: &Server) -> Vec<(String, Code, String, Bytes)> {
    let mut statuses = Vec::new();
    for rpc in released_rpcs() {
        let wrong = rpc.text_fields().flat_map(|field| ["a\0b", "absent"].map(|text| Some((field, text))));
        // Another cluster's name would create one, which the replicas would then share out.
        for with in wrong.filter(|with| *with != Some(("cluster", "absent"))).chain([None]) {
            let status = call(server, &rpc.path, &[], rpc.request("default", with)).await;
            let details = Bytes::copy_from_slice(status.details());
            statuses.push((format!("{} with {with:?}", rpc.name), status.code(), status.message().into(), details));
        }
    }
    statuses
}

#[tokio::test]
async fn every_call_is_forwarded_to_the_release_and_answered_as_in_the_release() {
    let [_owner, other] = released_pair().await;
    let expected = statuses(&other).await;

    let [_owner, mut other] = released_pair().await;
    other.upgrade().await;
    for (status, expected) in statuses(&other).await.iter().zip(&expected) {
        assert_eq!(status, expected);
    }
    assert!(other.metric(FORWARDS).await > 0.0);

    // These send calls that are not RPCs. The second Schedule asks whether the cluster still has the job.
    other.apply(node("b")).await;
    let clusters = Some(ClusterChoice::default());
    let offer = ScheduleRequest { clusters, manifests: manifests(pod("offered")), ..Default::default() };
    for _ in 0..2 {
        let reply = other.client().schedule(offer.clone()).await.unwrap();
        assert_eq!((reply.cluster.as_str(), reply.decisions[0].node.as_str()), ("default", "b"));
    }
    let listed = other.client().list_clusters(Default::default()).await.unwrap().clusters;
    assert!(listed[0].summary.is_some());
    assert_eq!(other.get("/clusters/default").await.status, 200);
    other.verify().await;
}

#[tokio::test]
async fn a_request_that_the_release_answered_is_known_as_a_repeat_after_the_upgrade() {
    let mut server = Server::builder().binary(released_binary()).start().await;
    server.apply(node("a")).await;
    let mut writes: Vec<_> = released_rpcs().into_iter().filter(takes_request_id).collect();
    assert_eq!(writes.len(), 8);
    // Some need the group to exist.
    writes.sort_by_key(|rpc| (rpc.name != "CreatePodGroup", rpc.name == "DeletePodGroup"));
    let clusters = Some(ClusterChoice::default());
    let offer = ScheduleRequest {
        clusters,
        manifests: manifests(pod("offered")),
        request_id: "f".into(),
        ..Default::default()
    };
    let write_all = async |server: &Server| {
        for rpc in &writes {
            let status = call(server, &rpc.path, &[], rpc.request("", Some(("request_id", &rpc.name)))).await;
            assert_eq!(status.code(), Code::Ok, "{}: {status}", rpc.name);
        }
        (
            server.client().schedule(offer.clone()).await.unwrap(),
            server.history_of("default", super::RELEASED_OUTCOMES).await,
        )
    };

    let first = write_all(&server).await;
    server.upgrade().await;

    assert_eq!(write_all(&server).await, first);
}

/// ListDecisions has the field only as a filter.
fn takes_request_id(rpc: &Rpc) -> bool {
    rpc.name != "ListDecisions" && rpc.text_fields().any(|field| field == "request_id")
}
