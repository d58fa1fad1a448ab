use std::path::PathBuf;

use berth_proto::v1::{ClusterChoice, GetClusterRequest, ListQueueRequest};
use serde_json::json;

use super::*;

fn fixture() -> PathBuf {
    repository().join("tests/fixtures/database-0.1.sql")
}

async fn run(program: &str, arguments: &[&str]) -> String {
    let output = supervised(postgres_program(program)).args(arguments).output().await.unwrap();
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn request_with_an_id() -> ScheduleRequest {
    ScheduleRequest { manifests: manifests(pod("once").cpu("1")), request_id: "once".into(), ..Default::default() }
}

/// Leaves one of most things that are stored, some before a checkpoint and some after.
async fn fill(server: &Server) {
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data", "namespace": "default"},
        "spec": {"storageClassName": "local", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    });
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "local"},
        "provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer",
    });
    let selector = json!({"matchLabels": {"app": "web"}});
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web", "namespace": "default"},
        "spec": {"minAvailable": 1, "selector": selector},
    });
    let web = pod("web")
        .label("app", "web")
        .tolerate("spot")
        .set("/spec/volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]))
        .set(
            "/spec/topologySpreadConstraints",
            json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}]),
        )
        .set(
            "/spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution",
            json!([{"topologyKey": "zone", "labelSelector": selector}]),
        );
    let nodes = [node("a").gpus(8).label("zone", "1"), node("b").gpus(8).label("zone", "2"), node("c").taint("spot")];
    server.apply((nodes, [claim, class, budget], quota("team").min_gpus(0).max_gpus(4))).await;
    server.schedule(gang("train").members(2, pod("worker").gpus(4).priority(5))).await;
    server.schedule(web).await;
    checkpoint(server).await;

    put_profile(server, PACKING).await;
    server.client().schedule(request_with_an_id()).await.unwrap();
    server.schedule([pod("low-1").gpus(4), pod("low-2").gpus(4)]).await;
    server.schedule(pod("urgent").gpus(4).priority(3)).await;
    let waits = ScheduleRequest { manifests: manifests(pod("waits").gpus(16)), queue: true, ..Default::default() };
    server.client().schedule(waits).await.unwrap();
    server.schedule_in("west", (node("w"), pod("far"))).await;
    let clusters = Some(ClusterChoice { names: vec!["default".into(), "west".into()], ..Default::default() });
    let roams =
        ScheduleRequest { manifests: manifests(pod("roams").gpus(32)), clusters, queue: true, ..Default::default() };
    server.client().schedule(roams).await.unwrap();
}

async fn assert_has_what_was_filled_in(server: &Server) {
    let client = server.client();
    let cluster = client.get_cluster(GetClusterRequest::default()).await.unwrap().cluster.unwrap();
    let summary = cluster.summary.unwrap();
    assert_eq!((summary.nodes, summary.placed_pods, summary.groups), (3, 6, 1));
    assert_eq!(client.get_profile(Default::default()).await.unwrap().profile.unwrap().version, 1);
    let queue = client.list_queue(ListQueueRequest::default()).await.unwrap().entries;
    assert!(queue.iter().any(|entry| entry.job == "pod/default/waits"), "{queue:?}");
    assert_eq!(client.list_fleet_jobs(Default::default()).await.unwrap().jobs.len(), 1);
    assert_eq!(placed(&server.history("west").await), [("default/far", "w")]);

    let history = server.history("default").await;
    let first_answer = history.iter().find(|decision| decision.pod == "default/once").unwrap();
    delete(server, "Pod", "once").await;
    assert_eq!(client.schedule(request_with_an_id()).await.unwrap().decisions[0].id, first_answer.id);

    assert_eq!(placed(&server.schedule(pod("new")).await).len(), 1);
    server.verify().await;
}

#[tokio::test]
async fn a_backup_by_pg_dump_restores_to_the_same_history_and_hash() {
    let original = Server::start().await;
    fill(&original).await;
    let (folder, restored) = (scratch(), Database::fresh().await);
    let file = folder.path().join("berth.dump");
    let file = file.to_str().unwrap();
    run("pg_dump", &["--format=custom", "--schema=berth", "--file", file, &original.database().direct_url()]).await;
    run("pg_restore", &["--exit-on-error", "--no-owner", "--dbname", &restored.direct_url(), file]).await;

    let server = Server::builder().database(&restored).start().await;
    let verified = async |server: &Server| server.client().verify(Default::default()).await.unwrap();
    assert_eq!(verified(&server).await, verified(&original).await);
    assert_eq!(server.history("default").await, original.history("default").await);
    assert_has_what_was_filled_in(&server).await;
    assert_eq!(server.replay(Default::default()).await.different, 0);
}

#[tokio::test]
async fn the_database_of_the_first_release_still_opens() {
    let database = Database::fresh().await;
    database.execute(&std::fs::read_to_string(fixture()).unwrap()).await;
    assert_has_what_was_filled_in(&Server::builder().database(&database).start().await).await;
}

#[tokio::test]
async fn a_server_refuses_a_schema_newer_than_it_knows() {
    let mut first = Server::start().await;
    first.stop().await;
    first.database().execute("INSERT INTO berth.migrations VALUES (9999, 'from the future', now(), true, '', 0)").await;
    let refusal = Server::builder().database(first.database()).refusal().await;
    assert!(refusal.contains("schema version 9999"), "{refusal}");
}

#[tokio::test]
async fn a_server_on_the_embedded_database_comes_back_after_kill_9_and_takes_postgres_down_when_it_stops() {
    let home = scratch();
    let mut server = Server::builder().data_dir(home.path()).start().await;
    let decisions = server.schedule((node("a"), pod("job"))).await;
    let second = Server::builder().data_dir(home.path()).refusal().await;
    server.restart().await;

    let history = server.history("default").await;
    assert!(server.stop().await.success());
    assert!(second.contains("in use by another berth"), "{second}");
    assert_eq!(placed(&history), placed(&decisions));
    assert!(!home.path().join("postgres/postmaster.pid").exists());
}
