use berth_proto::v1;
use berth_tests::*;
use futures::future::join_all;
use tonic::Code;

use super::{pod_nodes, release, schedule};

fn with_id(request_id: &str, objects: impl Objects) -> v1::ScheduleRequest {
    v1::ScheduleRequest { request_id: request_id.into(), ..schedule(objects) }
}

#[tokio::test]
async fn a_kill_after_a_reply_loses_no_placement_group_or_decision() {
    let home = scratch();
    let mut server = Server::builder().data_dir(home.path().join("data")).start().await;
    server.apply([node("a").gpus(8), node("b").gpus(8)]).await;
    let decisions = server.schedule((gang("train").members(2, pod("worker").gpus(8)), pod("large").gpus(9))).await;

    server.restart().await;

    assert_eq!(pod_nodes(&server).await, ["train-worker-0@a", "train-worker-1@b"]);
    let request = v1::GetPodGroupRequest { group: "default/train".into(), ..Default::default() };
    assert_eq!(server.client().get_pod_group(request).await.unwrap().pod_group.unwrap().status.unwrap().placed, 2);
    let history = server.history("default").await;
    for answer in &decisions {
        assert!(history.iter().any(|it| (&it.id, &it.pod, it.outcome) == (&answer.id, &answer.pod, answer.outcome)));
    }
    assert_eq!(placed(&server.schedule(pod("late").gpus(1)).await), []);
    server.verify().await;
    assert!(server.stop().await.success());
}

#[tokio::test]
async fn a_repeated_request_id_gets_the_first_result_even_after_a_restart() {
    let mut server = Server::start().await;
    server.apply(node("a")).await;
    let client = server.client();
    let first = client.schedule(with_id("once", pod("p"))).await.unwrap();
    client.release(release("default/p")).await.unwrap();

    server.restart().await;
    let spelt_out = v1::ScheduleRequest { cluster: "default".into(), ..with_id("once", pod("p")) };

    assert_eq!(client.schedule(spelt_out).await.unwrap(), first);
    assert_eq!(pod_nodes(&server).await, [""; 0]);
    assert_eq!(server.history("default").await[0].provenance.as_ref().unwrap().request_id, "once");
}

#[tokio::test]
async fn a_request_id_is_refused_with_another_body_call_or_cluster() {
    let server = Server::start().await;
    let client = server.client();
    server.apply_in("other", node("a")).await;
    client.schedule(with_id("once", (node("a"), pod("p")))).await.unwrap();

    let elsewhere = v1::ScheduleRequest { cluster: "other".into(), ..with_id("once", (node("a"), pod("p"))) };
    for error in [
        client.schedule(with_id("once", pod("q"))).await.unwrap_err(),
        client.schedule(elsewhere).await.unwrap_err(),
        client.release(v1::ReleaseRequest { request_id: "once".into(), ..release("default/p") }).await.unwrap_err(),
    ] {
        assert_eq!((error.code(), error.invalid_fields()), (Code::InvalidArgument, vec!["request_id".into()]));
    }
    assert_eq!(pod_nodes(&server).await, ["p@a"]);
    assert_eq!(server.pods("other").await, []);
}

#[tokio::test]
async fn concurrent_repeats_of_a_request_are_decided_once() {
    let server = Server::start().await;
    let client = server.client();

    let replies = join_all((0..16).map(|_| client.schedule(with_id("once", pod("nowhere-to-go"))))).await;

    assert!(replies.iter().all(|reply| reply.as_ref().unwrap() == replies[0].as_ref().unwrap()));
    assert_eq!(server.history("default").await.len(), 1);
}

#[tokio::test]
async fn a_call_that_is_cancelled_while_it_commits_is_still_committed_and_unseen_until_then() {
    let server = Server::start().await;
    server.apply(node("a")).await;
    let database = server.database();
    let mut obstacle = database.connect().await;
    sqlx::raw_sql("BEGIN; LOCK berth.batches IN SHARE MODE").execute(&mut obstacle).await.unwrap();
    let blocked =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'";

    tokio::select! {
        _ = server.schedule(pod("p")) => panic!("the reply came before the commit"),
        () = eventually("the commit is under way", async || database.count(blocked).await > 0) => {}
    }
    let mut read = Box::pin(pod_nodes(&server));
    assert!(tokio::time::timeout(std::time::Duration::from_millis(200), &mut read).await.is_err());
    drop(obstacle);

    assert_eq!(read.await, ["p@a"]);
    assert_eq!(server.history("default").await.len(), 1);
}

#[tokio::test]
async fn a_restart_from_a_checkpoint_and_the_log_after_it_gives_the_same_cluster() {
    let mut server = Server::start().await;
    let set = v1::PodSet { name: "idle".into(), count: 10_001, ..Default::default() };
    let crowd = v1::Gang { group: "default/crowd".into(), pod_sets: vec![set], ..Default::default() };
    let cordon = v1::UpdateClusterRequest { cordoned: Some(true), ..Default::default() };
    server.client().update_cluster(cordon).await.unwrap();
    server.client().apply(v1::ApplyRequest { gangs: vec![crowd], ..Default::default() }).await.unwrap();
    // A checkpoint is due once the log has more records than the state does.
    server.apply(node("a")).await;
    server.apply(node("a").gpus(1)).await;
    let checkpoints = "SELECT count(*) FROM berth.checkpoints";
    eventually("a checkpoint is written", async || server.database().count(checkpoints).await == 1).await;
    server.apply(pod("later").on("a")).await;
    let before = super::cluster(&server, "default").await;

    server.restart().await;

    assert_eq!(super::cluster(&server, "default").await, before);
    assert_eq!(before.summary.map(|it| (it.queued_pods, it.placed_pods)), Some((10_001, 1)));
}

#[tokio::test]
async fn port_zero_is_logged_as_the_port_that_was_bound() {
    let args = ["--listen", "127.0.0.1:0", "--log-format", "json"];
    let server = Server::builder().args(args).start().await;

    let logs = server.logs();
    let line = logs.lines().find(|line| line.contains("listening")).unwrap();
    let address = line.split_once(r#""grpc":""#).unwrap().1.split('"').next().unwrap();
    let client = berth_client::Client::new(address).unwrap();

    assert_eq!(client.list_pods(v1::ListPodsRequest::default()).await.unwrap().pods, []);
}

#[tokio::test]
async fn reflection_lists_the_services() {
    use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
    use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
    use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;
    use tonic_reflection::pb::v1::*;

    let server = Server::start().await;
    let channel = tonic::transport::Endpoint::new(format!("http://{}", server.address())).unwrap().connect_lazy();
    let ask =
        ServerReflectionRequest { message_request: Some(MessageRequest::ListServices("".into())), host: "".into() };
    let answers = ServerReflectionClient::new(channel).server_reflection_info(futures::stream::iter([ask])).await;
    let answer = answers.unwrap().into_inner().message().await.unwrap().unwrap().message_response;

    let Some(MessageResponse::ListServicesResponse(list)) = answer else { panic!("{answer:?}") };
    for name in ["berth.v1.SchedulerService", "berth.v1.ClusterService", "grpc.health.v1.Health"] {
        assert!(list.service.iter().any(|service| service.name == name), "{name}");
    }
}
