//! One caller cannot use up a replica.

use std::time::Duration;

use berth_client::Client;
use berth_proto::v1::{ScheduleRequest, WatchPlacementsRequest};
use berth_tests::{Server, costly, eventually, manifests, node, pod, scratch};
use serde_json::json;
use tonic::Code;

use super::{block_commits, until_commits_wait};
use crate::access::token;

/// The replica takes eight calls. `small` has limits of its own, and `plain` has none.
async fn start() -> (Server, impl Sized) {
    let (home, caller) =
        (scratch(), |name| json!({"name": name, "token": token(name), "roles": ["admin"], "clusters": ["*"]}));
    let mut small = caller("small");
    (small["maxCalls"], small["callMemoryMiB"]) = (json!(1), json!(4));
    let path = home.path().join("access.yaml");
    std::fs::write(&path, json!({"callers": [caller("admin"), caller("plain"), small]}).to_string()).unwrap();
    let server = Server::builder()
        .env("BERTH_ACCESS_FILE", path)
        .args(["--max-calls", "8"])
        .token(&token("admin"))
        .start()
        .await;
    server.apply(node("a")).await;
    (server, home)
}

fn client(server: &Server, name: &str) -> Client {
    server.client_builder().token(token(name)).retry_for(Duration::ZERO).build().unwrap()
}

#[tokio::test]
async fn a_caller_at_its_limit_of_calls_is_refused_and_another_is_served() {
    let (server, _home) = start().await;
    let (small, lock) = (client(&server, "small"), block_commits(&server, "default").await);
    let request = ScheduleRequest { manifests: manifests(pod("p")), ..Default::default() };
    let others = async {
        until_commits_wait(&server, 1).await;
        let refusal = small.list_clusters(Default::default()).await.unwrap_err();
        assert!(refusal.to_string().contains("limit for this caller"), "{refusal}");
        client(&server, "plain").list_clusters(Default::default()).await.unwrap();
        drop(lock);
    };
    tokio::join!(small.schedule(request), others).0.unwrap();
    small.list_clusters(Default::default()).await.unwrap();
}

#[tokio::test]
async fn a_caller_without_limits_of_its_own_has_half_of_the_replicas_streams() {
    let (server, _home) = start().await;
    let watch =
        async |name| client(&server, name).scheduler().watch_placements(WatchPlacementsRequest::default()).await;
    let mut open = Vec::new();
    for _ in 0..4 {
        open.push(watch("plain").await.unwrap());
    }
    assert!(watch("plain").await.unwrap_err().message().contains("4 streams open"));
    watch("admin").await.unwrap();
    open.pop();
    eventually("the closed stream no longer counts", async || watch("plain").await.is_ok()).await;
}

#[tokio::test]
async fn a_call_past_its_callers_memory_is_refused_although_the_replica_has_room() {
    let (server, _home) = start().await;
    let refusal = client(&server, "small").schedule(costly::gang("g", 10_000)).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted, "{refusal}");
    client(&server, "plain").schedule(costly::gang("g", 10_000)).await.unwrap();
}
