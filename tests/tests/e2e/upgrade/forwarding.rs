//! Calls that pass between a replica of the release and one of this version.

use berth_proto::v1::*;
use berth_tests::{Server, manifests, node, pod, released_binary, repository};
use bytes::Bytes;
use tonic::Code;

use crate::raw::{Rpc, call, rpcs_in};

const FORWARDS: &str = "berth_stage_duration_seconds_count{stage=\"forward\"}";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Version {
    Released,
    Current,
}

/// The owner of the cluster `default`, and another replica.
async fn pair(versions: [Version; 2]) -> [Server; 2] {
    let released = || Server::builder().binary(released_binary()).args(["--lease-duration", "10m"]);
    let owner = released().start().await;
    let other = released().database(owner.database()).start().await;
    let mut replicas = [owner, other];
    for (replica, version) in replicas.iter_mut().zip(versions) {
        if version == Version::Current {
            replica.upgrade().await;
        }
    }
    replicas[0].apply(node("a")).await;
    replicas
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
async fn every_call_is_forwarded_both_ways_between_the_release_and_this_version_and_answered_as_in_the_release() {
    let [_owner, other] = pair([Version::Released; 2]).await;
    let expected = statuses(&other).await;

    for versions in [[Version::Released, Version::Current], [Version::Current, Version::Released]] {
        let [_owner, other] = pair(versions).await;
        for (status, expected) in statuses(&other).await.iter().zip(&expected) {
            assert_eq!(status, expected, "with the owner and the other replica {versions:?}");
        }
        assert!(other.metric(FORWARDS).await > 0.0);

        // These send calls that are not RPCs. The second Schedule asks whether the cluster still has the job.
        other.apply(node("b")).await;
        let clusters = Some(ClusterChoice::default());
        let offer = ScheduleRequest { clusters, manifests: manifests(pod("offered")), ..Default::default() };
        for _ in 0..2 {
            let reply = other.client().schedule(offer.clone()).await.unwrap();
            assert_eq!((reply.cluster.as_str(), reply.decisions[0].node.as_str()), ("default", "b"), "{versions:?}");
        }
        let listed = other.client().list_clusters(Default::default()).await.unwrap().clusters;
        assert!(listed[0].summary.is_some(), "{versions:?}");
        assert_eq!(other.get("/clusters/default").await.status, 200, "{versions:?}");
        other.verify().await;
    }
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
        (server.client().schedule(offer.clone()).await.unwrap(), server.history("default").await)
    };

    let first = write_all(&server).await;
    server.upgrade().await;

    assert_eq!(write_all(&server).await, first);
}

/// ListDecisions has the field only as a filter.
fn takes_request_id(rpc: &Rpc) -> bool {
    rpc.name != "ListDecisions" && rpc.text_fields().any(|field| field == "request_id")
}
