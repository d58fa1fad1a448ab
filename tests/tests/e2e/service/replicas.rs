use berth_proto::v1;
use berth_tests::*;
use futures::future::join_all;
use futures::stream;
use tonic::Code;

use super::{cluster, pod_nodes, release, schedule, without_retries};

/// Longer than any test, so that a test which passes with it did not wait for a lease to lapse.
const ENDLESS: [&str; 2] = ["--lease-duration", "10m"];
const BRIEF: [&str; 2] = ["--lease-duration", "1s"];

/// The first owns the cluster `default`, which has the node `a` with 8 GPUs.
async fn pair(args: [&str; 2]) -> (Server, Server) {
    let owner = Server::builder().args(args).start().await;
    owner.apply(node("a").gpus(8)).await;
    let other = Server::builder().database(owner.database()).args(args).start().await;
    (owner, other)
}

async fn clusters_owned_by(server: &Server) -> usize {
    let clusters = server.client().list_clusters(v1::ListClustersRequest::default()).await.unwrap().clusters;
    clusters.iter().filter(|cluster| cluster.holder == server.address() && cluster.summary.is_some()).count()
}

#[tokio::test]
async fn a_replica_answers_for_a_cluster_that_it_does_not_own() {
    let (owner, other) = pair(ENDLESS).await;
    let client = without_retries(&other);

    let snapshot = v1::SyncRequest { manifests: manifests(node("b")), complete: true, ..Default::default() };
    let sync_id = client.sync(stream::iter([snapshot])).await.unwrap().sync_id;
    client.heartbeat(v1::HeartbeatRequest { sync_id, ..Default::default() }).await.unwrap();
    let request = v1::ScheduleRequest { request_id: "once".into(), ..schedule(gang("g").members(2, pod("m"))) };
    let reply = client.schedule(request.clone()).await.unwrap();
    client.release(release("default/g-m-0")).await.unwrap();

    assert_eq!(owner.client().schedule(request).await.unwrap(), reply);
    assert_eq!(pod_nodes(&other).await, ["g-m-1@b"]);
    assert_eq!(cluster(&other, "default").await.holder, owner.address());
    let refusal = client.schedule(schedule(pod("p").cpu("lots"))).await.unwrap_err();
    assert!(refusal.invalid_fields()[0].ends_with("cpu"), "{refusal}");
    other.verify().await;
}

#[tokio::test]
async fn clusters_spread_over_replicas_as_they_come_and_go_while_calls_go_on() {
    let first = Server::builder().args(["--lease-duration", "2s"]).start().await;
    let names = ["c0", "c1", "c2", "c3"];
    join_all(names.map(|name| first.apply_in(name, node("a").resource("pods", "100000")))).await;
    let mut second = Server::builder().database(first.database()).args(["--lease-duration", "2s"]).start().await;
    let mut rounds = 0;

    eventually("each replica owns two", async || {
        rounds += 1;
        join_all(names.map(|name| first.schedule_in(name, pod(&format!("p{rounds}"))))).await;
        [clusters_owned_by(&first).await, clusters_owned_by(&second).await] == [2, 2]
    })
    .await;
    assert!(second.stop().await.success());

    eventually("the first owns all", async || clusters_owned_by(&first).await == 4).await;
    for name in names {
        assert_eq!(first.history(name).await.len(), rounds);
    }
}

#[tokio::test]
async fn sigterm_hands_over_at_once_and_fails_no_call() {
    let (mut owner, other) = pair(ENDLESS).await;
    let client = without_retries(&other);
    let stopped = std::cell::Cell::new(false);

    let caller = async |name: usize| {
        let mut calls = 0;
        while !stopped.get() {
            calls += 1;
            client.schedule(schedule(pod(&format!("p{name}-{calls}")))).await.unwrap();
        }
        calls
    };
    let (calls, ()) = tokio::join!(join_all((0..4).map(caller)), async {
        eventually("calls are being forwarded", async || !other.pods("default").await.is_empty()).await;
        assert!(owner.stop().await.success());
        stopped.set(true);
    });

    assert_eq!(cluster(&other, "default").await.holder, other.address());
    assert_eq!(other.history("default").await.len(), calls.iter().sum::<usize>());
}

#[tokio::test]
async fn when_the_owner_is_killed_another_replica_runs_its_queue_unasked() {
    let (mut owner, other) = pair(BRIEF).await;
    let request = v1::ScheduleRequest { reservation_timeout: super::seconds(2), ..schedule(pod("p").gpus(8)) };
    owner.client().schedule(request).await.unwrap();

    owner.kill().await;

    let expiries = "SELECT count(*) FROM berth.decisions WHERE outcome ILIKE 'expired'";
    eventually("the reservation expires", async || other.database().count(expiries).await > 0).await;
    assert_eq!(cluster(&other, "default").await.holder, other.address());
    other.verify().await;
}

#[tokio::test]
async fn an_owner_that_was_frozen_past_its_lease_neither_gives_out_room_again_nor_shows_its_old_picture() {
    let (frozen, other) = pair(BRIEF).await;
    let client = frozen.client();
    client.list_pods(v1::ListPodsRequest::default()).await.unwrap();
    frozen.signal(Signal::SIGSTOP);
    assert_eq!(placed(&other.schedule(pod("winner").gpus(8)).await), [("default/winner", "a")]);

    let (list, late, ()) = tokio::join!(
        client.list_pods(v1::ListPodsRequest::default()),
        client.schedule(schedule(pod("late").gpus(8))),
        async { frozen.signal(Signal::SIGCONT) },
    );

    assert_eq!(list.unwrap().pods.len(), 1);
    assert_eq!(placed(&late.unwrap().decisions), []);
    frozen.verify().await;
}

#[tokio::test]
async fn a_request_id_that_two_replicas_race_for_fails_one_call_and_no_other() {
    let (first, second) = pair(ENDLESS).await;
    second.apply_in("other", node("a")).await;
    let database = first.database();
    let mut obstacle = database.connect().await;
    sqlx::raw_sql("BEGIN; LOCK berth.requests IN SHARE MODE").execute(&mut obstacle).await.unwrap();
    let blocked =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'";
    let racer = async |server: &Server, cluster: &str| {
        let request =
            v1::ScheduleRequest { cluster: cluster.into(), request_id: "id".into(), ..schedule(pod("racer")) };
        server.client().schedule(request).await.map(drop).map_err(|error| error.code())
    };
    let bystanders = async {
        eventually("both have passed the look-up", async || database.count(blocked).await >= 2).await;
        tokio::join!(first.schedule(pod("bystander")), second.schedule_in("other", pod("bystander")), async {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            drop(obstacle);
        })
    };

    let (a, b, (here, there, ())) = tokio::join!(racer(&first, "default"), racer(&second, "other"), bystanders);

    assert!([a, b].contains(&Ok(())) && [a, b].contains(&Err(Code::InvalidArgument)), "{a:?} {b:?}");
    assert_eq!(placed(&[here, there].concat()), [("default/bystander", "a"); 2]);
    assert_eq!(first.pods("default").await.len() + first.pods("other").await.len(), 3);
    first.verify().await;
}

#[tokio::test]
async fn without_postgres_calls_are_unavailable_and_after_a_restore_the_server_follows_the_database() {
    let postgres = Postgres::start().await;
    let mut server = Server::builder().database(&postgres.database().await).args(BRIEF).start().await;
    server.schedule((node("a").gpus(8), pod("kept"))).await;

    postgres.crash().await;
    let error = without_retries(&server).schedule(schedule(pod("p"))).await.unwrap_err();
    assert_eq!(error.code(), Code::Unavailable);
    eventually("the server is not ready", async || !server.is_ready().await).await;
    let error = without_retries(&server).list_pods(v1::ListPodsRequest::default()).await.unwrap_err();
    assert_eq!(error.code(), Code::Unavailable);

    postgres.back_up().await;
    postgres.resume().await;
    server.wait_until_ready().await;
    server.schedule(pod("undone").gpus(8)).await;
    let cursor = server.client().list_pods(v1::ListPodsRequest::default()).await.unwrap().cursor;
    postgres.crash().await;
    postgres.restore();
    postgres.resume().await;

    eventually("the server has reloaded", async || pod_nodes(&server).await == ["kept@a"]).await;
    assert_eq!(placed(&server.schedule(pod("new").gpus(8)).await), [("default/new", "a")]);
    let mut watch = server.client().watch(v1::WatchPlacementsRequest { cursor, ..Default::default() });
    assert!(watch.next().await.unwrap_err().is_cursor_expired());
    server.verify().await;
}
