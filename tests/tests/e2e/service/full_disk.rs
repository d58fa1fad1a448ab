//! A database that can be read but not written, and a cluster that cannot be loaded.

use berth_proto::v1::ScheduleRequest;
use berth_tests::{Server, eventually, manifests, node, placed, pod};
use tonic::{Code, Status};

const LOADS: &str = r#"berth_stage_duration_seconds_count{stage="load"}"#;
const FAILURES: &str = "berth_commit_failures_total";

async fn refuse_writes(server: &Server, tables: &[&str], code: &str) {
    let refuse = format!(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN RAISE 'No space left on device' USING ERRCODE = '{code}'; END $$"
    );
    server.database().execute(&refuse).await;
    for table in tables {
        let trigger =
            format!("CREATE TRIGGER refuse BEFORE INSERT OR UPDATE ON berth.{table} EXECUTE FUNCTION refuse()");
        server.database().execute(&trigger).await;
    }
}

/// Without the client's retries.
async fn refusal(server: &Server, name: &str) -> Status {
    let request = ScheduleRequest { manifests: manifests(pod(name)), ..Default::default() };
    server.client().scheduler().schedule(request).await.unwrap_err()
}

async fn serves_reads_and_recovers_when_refused(tables: &[&str], code: &str) {
    let server = Server::start().await;
    server.schedule((node("a"), pod("before"))).await;
    refuse_writes(&server, tables, code).await;

    refusal(&server, "first").await;
    eventually("it is not ready", async || !server.is_ready().await).await;
    eventually("it has tried again and again", async || {
        let status = refusal(&server, "refused").await;
        assert!(status.code() == Code::Unavailable && status.message().contains("No space left"), "{status}");
        assert_eq!(server.pods("default").await.len(), 1);
        server.metric(FAILURES).await >= 5.0
    })
    .await;
    assert_eq!(server.metric(LOADS).await, 2.0);
    assert_eq!((server.get("/healthz").await.status, server.is_ready().await), (200, false));
    assert_eq!(server.history("default").await.len(), 1);

    server.database().execute("DROP FUNCTION refuse CASCADE").await;
    eventually("it is ready with no call's help", async || server.is_ready().await).await;
    assert_eq!(placed(&server.schedule(pod("after")).await), [("default/after", "a")]);
    assert_eq!(server.pods("default").await.len(), 2);
    server.verify().await;
}

#[tokio::test]
async fn on_a_full_disk_a_cluster_reloads_once_serves_reads_and_recovers() {
    serves_reads_and_recovers_when_refused(&["decision_rows"], "53100").await;
}

#[tokio::test]
async fn reads_go_on_when_not_even_a_lease_can_be_written() {
    serves_reads_and_recovers_when_refused(&["batches", "heads", "leases", "all_replicas"], "25006").await;
}

#[tokio::test]
async fn any_other_lasting_refusal_of_commits_is_met_alike() {
    serves_reads_and_recovers_when_refused(&["batches"], "42501").await;
}

#[tokio::test]
async fn a_cluster_that_cannot_be_loaded_is_not_loaded_again_for_every_call() {
    let mut server = Server::start().await;
    server.apply(node("a")).await;
    server.stop().await;
    server.database().execute("UPDATE berth.batches SET first_revision = first_revision + 1").await;
    server.restart().await;

    for _ in 0..100 {
        assert!(refusal(&server, "p").await.message().contains("missing from the log"));
    }
    assert!(server.logs().matches("could not load").count() < 50);
    server.database().execute("UPDATE berth.batches SET first_revision = first_revision - 1").await;
    eventually("it loads", async || server.metric(LOADS).await == 1.0).await;
}
