//! Past a limit a caller gets a refusal, and everyone else carries on.

mod callers;
mod clusters;
mod connections;
mod memory;

use std::time::Duration;

use berth_client::Client;
use berth_proto::v1::*;
use berth_tests::{Postgres, Server, eventually, manifests, node, placed, pod};
use sqlx::PgConnection;
use tonic::Code;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::raw::{call, every_rpc};

fn without_retries(server: &Server) -> Client {
    server.client_builder().retry_for(Duration::ZERO).build().unwrap()
}

fn scheduling(cluster: &str, name: &str) -> ScheduleRequest {
    ScheduleRequest {
        cluster: cluster.into(),
        manifests: manifests(pod(name)),
        request_id: name.into(),
        ..Default::default()
    }
}

/// Makes the cluster's commits wait until the connection is dropped.
async fn block_commits(server: &Server, cluster: &str) -> PgConnection {
    let mut connection = server.database().connect().await;
    sqlx::raw_sql("BEGIN").execute(&mut connection).await.unwrap();
    let lock = "SELECT FROM berth.heads JOIN berth.clusters ON cluster = id WHERE name = $1 FOR NO KEY UPDATE OF heads";
    sqlx::query(lock).bind(cluster).execute(&mut connection).await.unwrap();
    connection
}

async fn until_commits_wait(server: &Server, count: i64) {
    let waiting =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    eventually("commits wait for their lock", async || server.database().count(waiting).await >= count).await;
}

fn assert_memory_stayed_below(server: &Server, mib: u64) {
    if cfg!(target_os = "linux") {
        let peak = server.process_status("VmHWM").unwrap() / 1024;
        assert!(peak < mib, "the server's memory reached {peak} MiB");
    }
}

async fn health(server: &Server) -> ServingStatus {
    let channel = tonic::transport::Endpoint::from_shared(format!("http://{}", server.address())).unwrap();
    let request = tonic_health::pb::HealthCheckRequest::default();
    HealthClient::new(channel.connect_lazy()).check(request).await.unwrap().into_inner().status()
}

#[tokio::test]
async fn oversized_input_is_refused_and_changes_nothing() {
    let server = Server::start().await;
    server.apply(node("a")).await;
    let text =
        |text: String| ScheduleRequest { manifests: vec![berth_client::manifest("m", text)], ..Default::default() };
    let aliases = (1..12).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
    let pod_sets = vec![PodSet { name: "worker".into(), count: 4_000_000_000, ..Default::default() }];
    let gang = Gang { group: "default/huge".into(), pod_sets, ..Default::default() };
    let deployment = serde_json::json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "huge"},
        "spec": {"replicas": 2_000_000_000, "selector": {"matchLabels": {"a": "b"}},
                 "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c"}]}}},
    });
    for (what, request) in [
        ("nested JSON", text(format!("{}1{}", "{\"a\":".repeat(100_000), "}".repeat(100_000)))),
        ("nested YAML", text(format!("a: {}{}", "[".repeat(100_000), "]".repeat(100_000)))),
        ("aliases", text(format!("a0: &a0 x\n{}", aliases.collect::<String>()))),
        ("a pod set", ScheduleRequest { gangs: vec![gang], ..Default::default() }),
        ("a workload", text(deployment.to_string())),
    ] {
        let error = without_retries(&server).schedule(request).await.unwrap_err();
        let is_final = matches!(error.code(), Code::InvalidArgument | Code::ResourceExhausted) && !error.is_transient();
        assert!(is_final, "{what}: {error:?}");
    }
    let long = call(&server, "/berth.v1.ClusterService/Apply", &[], vec![0; (128 << 20) + 1]).await;
    assert_eq!(long.code(), Code::ResourceExhausted, "{long:?}");

    assert_eq!(server.history("default").await, []);
    assert_eq!(placed(&server.schedule(pod("p")).await), [("default/p", "a")]);
    assert_memory_stayed_below(&server, 400);
}

#[tokio::test]
async fn a_nul_byte_or_an_overlong_name_in_any_field_of_any_rpc_is_refused_as_invalid() {
    let server = Server::start().await;
    server.schedule((node("a"), pod("p"))).await;
    // Random, so that it cannot be compressed to fit an index.
    let long: String = std::iter::repeat_with(fastrand::lowercase).take(10_000).collect();
    let mut wrong = Vec::new();
    for rpc in every_rpc() {
        for field in rpc.text_fields() {
            for text in ["a\0b", "default/a\0b", &long] {
                let status = call(&server, &rpc.path, &[], rpc.request("default", Some((field, text)))).await;
                // A sync id is only compared with the current one.
                let expected = if field == "sync_id" { Code::FailedPrecondition } else { Code::InvalidArgument };
                if status.code() != expected || status.message().len() > 1000 {
                    let (code, message) = (status.code(), status.message());
                    wrong.push(format!("{}.{field} = {text:.12}: {code:?} {message:.80}", rpc.name));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert_eq!(server.metric("berth_commit_failures_total").await, 0.0);
}

#[tokio::test]
async fn calls_past_the_limit_are_shed_while_probes_still_answer() {
    let server = Server::builder().args(["--max-calls", "1"]).start().await;
    server.apply(node("a")).await;
    let (client, lock) = (without_retries(&server), block_commits(&server, "default").await);
    let (first, ()) = tokio::join!(client.schedule(scheduling("default", "first")), async {
        until_commits_wait(&server, 1).await;
        let shed = client.schedule(scheduling("default", "second")).await.unwrap_err();
        assert!(shed.code() == Code::ResourceExhausted && shed.is_transient(), "{shed:?}");
        assert_eq!(health(&server).await, ServingStatus::Serving);
        drop(lock);
    });
    assert_eq!(placed(&first.unwrap().decisions), [("default/first", "a")]);

    let watch = async || client.scheduler().watch_placements(WatchPlacementsRequest::default()).await;
    let open = watch().await.unwrap();
    assert_eq!(watch().await.unwrap_err().code(), Code::ResourceExhausted);
    client.schedule(scheduling("default", "second")).await.unwrap();
    drop(open);
    eventually("the closed stream's place is free", async || watch().await.is_ok()).await;
}

#[tokio::test]
async fn a_call_that_times_out_still_commits_once() {
    let server = Server::builder().args(["--call-timeout", "1"]).start().await;
    let client = without_retries(&server);
    let setting_up = ApplyRequest { manifests: manifests(node("a")), ..Default::default() };
    eventually("the node is stored", async || client.apply(setting_up.clone()).await.is_ok()).await;

    let lock = block_commits(&server, "default").await;
    assert_eq!(client.schedule(scheduling("default", "p")).await.unwrap_err().code(), Code::DeadlineExceeded);
    drop(lock);

    let again =
        eventually("a repeat is answered", async || client.schedule(scheduling("default", "p")).await.ok()).await;
    assert_eq!(placed(&again.decisions), [("default/p", "a")]);
    assert_eq!(server.database().count("SELECT count(*) FROM berth.decisions").await, 1);
}

#[tokio::test]
async fn a_stuck_cluster_does_not_stall_another() {
    let server = Server::start().await;
    server.apply_in("stuck", node("a")).await;
    server.apply_in("free", node("a")).await;
    let (client, lock) = (server.client(), block_commits(&server, "stuck").await);
    let stuck =
        futures::future::join_all((0..50).map(|index| client.schedule(scheduling("stuck", &format!("p{index}")))));
    let (stuck, ()) = tokio::join!(stuck, async {
        until_commits_wait(&server, 1).await;
        assert_eq!(placed(&server.schedule_in("free", pod("p")).await), [("default/p", "a")]);
        assert_eq!(server.database().count("SELECT count(*) FROM berth.decisions WHERE cluster = 'stuck'").await, 0);
        drop(lock);
    });
    assert!(stuck.iter().all(Result::is_ok));
}

#[tokio::test]
async fn without_postgres_calls_are_unavailable_until_it_is_back() {
    let postgres = Postgres::start().await;
    let server = Server::builder().database(&postgres.database().await).start().await;
    server.schedule((node("a"), pod("before"))).await;

    postgres.crash().await;
    let client = without_retries(&server);
    assert_eq!(client.schedule(scheduling("default", "during")).await.unwrap_err().code(), Code::Unavailable);
    eventually("the server is not ready", async || server.get("/readyz").await.status == 503).await;
    assert_eq!(client.list_decisions(Default::default()).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(health(&server).await, ServingStatus::NotServing);
    assert_eq!((server.get("/healthz").await.status, server.metric("berth_ready").await), (200, 0.0));

    postgres.resume().await;
    eventually("the server is ready again", async || server.is_ready().await).await;
    server.schedule(pod("after")).await;
    assert_eq!(placed(&server.history("default").await), [("default/before", "a"), ("default/after", "a")]);
    assert_eq!(health(&server).await, ServingStatus::Serving);
}
