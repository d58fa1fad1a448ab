//! The number of clusters is limited, an idle one has no thread, and one can be deleted.

use std::time::Duration;

use berth_client::Error;
use berth_proto::v1::*;
use berth_tests::{Server, eventually, manifests, node, placed, pod};
use futures::future::join_all;
use tonic::Code;

async fn create(server: &Server, cluster: &str) -> Result<UpdateClusterResponse, Error> {
    server.client().update_cluster(UpdateClusterRequest { cluster: cluster.into(), ..Default::default() }).await
}

async fn delete(server: &Server, cluster: &str, force: bool) -> Result<DeleteClusterResponse, Error> {
    server.client().delete_cluster(DeleteClusterRequest { cluster: cluster.into(), force }).await
}

async fn names(server: &Server) -> Vec<String> {
    let clusters = server.client().list_clusters(Default::default()).await.unwrap().clusters;
    clusters.into_iter().map(|cluster| cluster.name).collect()
}

async fn rows_of_history(server: &Server) -> i64 {
    let sql = "SELECT count(*) FROM (SELECT FROM berth.decision_rows UNION ALL SELECT FROM berth.batches
               UNION ALL SELECT FROM berth.checkpoints) history";
    server.database().count(sql).await
}

#[tokio::test]
async fn no_cluster_is_created_past_the_limit_until_one_is_deleted() {
    let server = Server::builder().args(["--max-clusters", "3"]).start().await;
    let attempts = join_all((0..20).map(async |number| create(&server, &format!("c{number}")).await)).await;
    let refusals: Vec<_> = attempts.into_iter().filter_map(Result::err).collect();
    assert_eq!(refusals.len(), 17);
    for refusal in refusals {
        let is_final = refusal.code() == Code::ResourceExhausted && !refusal.is_transient();
        assert!(is_final && refusal.to_string().contains("--max-clusters"), "{refusal:?}");
    }
    let first = names(&server).await.remove(0);
    server.apply_in(&first, node("a")).await;
    delete(&server, &first, false).await.unwrap();
    create(&server, "another").await.unwrap();
}

#[tokio::test]
async fn neither_a_repeat_nor_a_reused_id_brings_a_deleted_cluster_back() {
    let server = Server::start().await;
    server.apply_in("gone", node("a")).await;
    let request = |name| ScheduleRequest {
        cluster: "gone".into(),
        request_id: "once".into(),
        manifests: manifests(pod(name)),
        ..Default::default()
    };
    let first = server.client().schedule(request("p")).await.unwrap();
    delete(&server, "gone", true).await.unwrap();
    assert_eq!(server.client().schedule(request("p")).await.unwrap(), first);
    let refusal = server.client().schedule(request("q")).await.unwrap_err();
    assert!(refusal.to_string().contains("already used"), "{refusal}");
    assert!(!names(&server).await.contains(&"gone".into()));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_idle_cluster_has_no_thread_and_still_wakes_for_calls_and_timers() {
    let server = Server::start().await;
    for number in 0..20 {
        server.apply_in(&format!("c{number}"), node("a")).await;
    }
    let is_worker = |thread: &std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("comm")).is_ok_and(|name| name.trim() == "berth-worker")
    };
    let workers = || std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().flatten().filter(is_worker);
    eventually("a worker has a thread", async || create(&server, "c0").await.is_ok() && workers().count() > 0).await;
    eventually("no worker has a thread", async || workers().count() == 0).await;

    let reservation_timeout = Some(Duration::from_secs(3).into());
    let (cluster, manifests) = ("c7".into(), manifests(pod("p")));
    let request = ScheduleRequest { cluster, manifests, reservation_timeout, ..Default::default() };
    assert_eq!(placed(&server.client().schedule(request).await.unwrap().decisions), [("default/p", "a")]);
    let expired = "SELECT count(*) FROM berth.decisions WHERE outcome = 'expired'";
    eventually("the reservation expires", async || server.database().count(expired).await > 0).await;
}

#[tokio::test]
async fn a_cluster_with_work_is_deleted_only_by_force() {
    let server = Server::start().await;
    server.schedule_in("placed", (node("a"), pod("p"))).await;
    server.apply_in("waiting", pod("p")).await;
    for cluster in ["placed", "waiting"] {
        assert_eq!(delete(&server, cluster, false).await.unwrap_err().code(), Code::FailedPrecondition);
        assert_eq!(server.pods(cluster).await.len(), 1);
        delete(&server, cluster, true).await.unwrap();
        assert_eq!(delete(&server, cluster, true).await.unwrap_err().code(), Code::NotFound);
    }
    assert_eq!(delete(&server, "", true).await.unwrap_err().invalid_fields(), ["cluster"]);
    assert_eq!((names(&server).await.len(), rows_of_history(&server).await), (0, 0));
}

#[tokio::test]
async fn a_new_cluster_inherits_nothing_from_a_deleted_one_on_any_replica() {
    let owner = Server::start().await;
    owner.schedule_in("east", (node("old"), pod("p"))).await;
    let other = Server::builder().database(owner.database()).start().await;
    other.schedule_in("west", (node("a"), pod("kept"))).await;
    let config = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration,
                   profiles: [{schedulerName: special}]}";
    let config = Some(berth_client::manifest("config.yaml", config));
    owner.client().put_profile(PutProfileRequest { cluster: "east".into(), config }).await.unwrap();
    let watching = WatchPlacementsRequest { cluster: "east".into(), ..Default::default() };
    let mut watch = other.client().scheduler().watch_placements(watching).await.unwrap().into_inner();
    let last = "SELECT hash FROM berth.chain WHERE cluster = 'east' ORDER BY revision DESC LIMIT 1";
    let last: String = sqlx::query_scalar(last).fetch_one(&mut owner.database().connect().await).await.unwrap();

    let output = other.cli(["cluster", "delete", "east", "--force"]).run().await.success();
    assert_eq!(output.stdout, format!("Deleted cluster east at revision 1, with hash {last}.\n"));
    let ended = eventually("the watch ends", async || watch.message().await.err()).await;
    assert_eq!(ended.code(), Code::OutOfRange);

    assert_eq!(placed(&other.schedule_in("east", (node("new"), pod("q"))).await), [("default/q", "new")]);
    assert_eq!(placed(&owner.history("east").await), [("default/q", "new")]);
    assert_eq!((owner.pods("east").await.len(), owner.history("west").await.len()), (1, 1));
    owner.verify().await;
}

#[tokio::test]
async fn a_deletion_that_was_cut_short_is_finished_before_the_name_is_used_again() {
    let mut server = Server::start().await;
    server.schedule_in("east", (node("old"), pod("p"))).await;
    server.kill().await;
    let store = berth_store::Store::connect(&server.database().url()).await.unwrap();
    assert!(matches!(store.delete_cluster("east", Some(0)).await, Err(berth_store::Error::Diverged)));
    store.delete_cluster("east", Some(1)).await.unwrap();
    assert!(rows_of_history(&server).await > 0);

    server.restart().await;
    server.schedule_in("east", (node("new"), pod("q"))).await;
    assert_eq!(placed(&server.history("east").await), [("default/q", "new")]);
    server.verify().await;
}

#[tokio::test]
async fn a_fleet_job_whose_cluster_was_deleted_may_go_to_another() {
    let server = Server::start().await;
    server.apply_in("east", node("a")).await;
    let clusters = Some(ClusterChoice::default());
    let request = ScheduleRequest { clusters, manifests: manifests(pod("p")), ..Default::default() };
    assert_eq!(server.client().schedule(request.clone()).await.unwrap().cluster, "east");
    server.apply_in("west", node("a")).await;
    delete(&server, "east", true).await.unwrap();
    assert_eq!(server.client().schedule(request).await.unwrap().cluster, "west");
}
