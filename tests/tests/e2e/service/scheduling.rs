use berth_proto::v1::{self, Outcome, PodState, Reason};
use berth_tests::*;
use futures::future::join_all;
use tonic::Code;

use super::{cluster, cluster_names, pod_nodes, release, schedule, seconds, without_retries};

#[tokio::test]
async fn placements_and_refusals_are_both_recorded_and_a_refused_pod_is_forgotten() {
    let server = Server::start().await;
    server.apply([node("cpu"), node("gpu").gpus(8)]).await;

    let decisions = server.schedule([pod("fits").gpus(8), pod("too-large").gpus(9)]).await;

    assert_eq!(placed(&decisions), [("default/fits", "gpu")]);
    assert_eq!((decisions[1].outcome(), decisions[1].reason()), (Outcome::Unschedulable, Reason::NoFit));
    assert!(decisions[1].message.starts_with("0/2 nodes are available: "), "{}", decisions[1].message);
    let ids = |decisions: &[v1::Decision]| decisions.iter().map(|it| it.id.clone()).collect::<Vec<_>>();
    assert_eq!(ids(&server.history("default").await), ids(&decisions));
    assert_eq!(pod_nodes(&server).await, ["fits@gpu"]);
}

#[tokio::test]
async fn a_dry_run_stores_nothing_not_even_its_cluster() {
    let server = Server::start().await;
    server.apply(node("a").gpus(1)).await;
    let revision = cluster(&server, "default").await.revision;

    for name in ["default", "new"] {
        let request = schedule((node("b").gpus(2), pod("p").gpus(2)));
        let request = v1::ScheduleRequest { cluster: name.into(), dry_run: true, ..request };
        let decisions = server.client().schedule(request).await.unwrap().decisions;
        assert_eq!(placed(&decisions), [("default/p", "b")]);
        assert_eq!(decisions[0].id, "");
    }

    assert_eq!(cluster(&server, "default").await.revision, revision);
    assert_eq!(cluster_names(&server).await, ["default"]);
    assert_eq!(server.database().count("SELECT count(*) FROM berth.requests WHERE revision IS NULL").await, 0);
}

#[tokio::test]
async fn a_pod_that_is_scheduled_twice_and_then_observed_takes_its_room_once_until_it_is_released() {
    let server = Server::start().await;
    server.apply(node("a").gpus(8)).await;

    let first = server.schedule(pod("p").gpus(4)).await;
    let again = server.schedule(pod("p").gpus(4)).await;
    server.apply(pod("p").gpus(4).uid("real").on("a").phase("Running")).await;

    assert_eq!((&again[0].id, placed(&again)), (&first[0].id, placed(&first)));
    assert_eq!(server.pods("default").await[0].state(), PodState::Bound);
    assert_eq!(placed(&server.schedule([pod("q").gpus(4), pod("r").gpus(4)]).await), [("default/q", "a")]);

    let released = server.client().release(release("default/p")).await.unwrap().decisions;
    assert_eq!((released[0].outcome(), released[0].node.as_str()), (Outcome::Released, "a"));
    assert_eq!(placed(&server.schedule(pod("r").gpus(4)).await), [("default/r", "a")]);
}

#[tokio::test]
async fn sixty_four_clients_racing_for_the_last_slots_never_overfill_a_node() {
    let server = Server::start().await;
    server.apply([node("a").gpus(5), node("b").gpus(3), node("c").gpus(2)]).await;

    let answers = join_all((0..64).map(|client| server.schedule(pod(&format!("p{client}")).gpus(1)))).await.concat();

    let on = |node| placed(&answers).iter().filter(|(_, given)| *given == node).count();
    assert_eq!([on("a"), on("b"), on("c")], [5, 3, 2]);
    assert_eq!(server.pods("default").await.len(), 10);
    assert_eq!(server.history("default").await.len(), 64);
    server.verify().await;
}

#[tokio::test]
async fn a_pod_given_to_apply_is_placed_in_the_same_commit() {
    let server = Server::start().await;

    server.apply((node("a"), pod("p"))).await;

    assert_eq!(pod_nodes(&server).await, ["p@a"]);
    assert_eq!(server.database().count("SELECT count(*) FROM berth.batches").await, 1);
}

#[tokio::test]
async fn a_waiting_pod_shows_its_place_and_reason_and_takes_room_that_is_freed() {
    let server = Server::start().await;
    let client = server.client();
    server.schedule((node("a").gpus(8), pod("first").gpus(8))).await;
    server.apply([pod("low").gpus(8), pod("urgent").gpus(8).priority(5).set("/spec/preemptionPolicy", "Never")]).await;

    let queue = eventually("both have been tried", async || {
        let queue = client.list_queue(v1::ListQueueRequest::default()).await.unwrap().entries;
        queue.iter().all(|entry| entry.reason() == Reason::NoFit).then_some(queue)
    })
    .await;
    let order: Vec<_> = queue.iter().map(|entry| (entry.position, entry.job.as_str())).collect();
    assert_eq!(order, [(1, "pod/default/urgent"), (2, "pod/default/low")]);
    let low = client.get_pod(v1::GetPodRequest { pod: "default/low".into(), ..Default::default() }).await;
    let low = low.unwrap().pod.unwrap();
    assert_eq!((low.state(), low.queue_position, low.reason()), (PodState::Queued, 2, Reason::NoFit));
    let diagnose = |job: &str| client.diagnose(v1::DiagnoseRequest { job: job.into(), ..Default::default() });
    assert_eq!(diagnose("pod/default/low").await.unwrap().diagnosis.unwrap().shortages[0].resource, GPU);
    assert_eq!(diagnose("pod/default/first").await.unwrap_err().code(), Code::NotFound);

    client.release(release("default/first")).await.unwrap();
    eventually("the urgent pod is placed", async || pod_nodes(&server).await == ["low", "urgent@a"]).await;
}

#[tokio::test]
async fn a_reservation_that_nobody_confirms_expires_with_no_call_to_prompt_it() {
    let server = Server::start().await;
    let request = schedule((node("a"), pod("p")));
    server.client().schedule(v1::ScheduleRequest { reservation_timeout: seconds(1), ..request }).await.unwrap();

    let expiries = "SELECT count(*) FROM berth.decisions WHERE outcome ILIKE 'expired'";
    eventually("the reservation expires", async || server.database().count(expiries).await > 0).await;
}

#[tokio::test]
async fn a_bad_request_names_its_field_and_stores_nothing() {
    let server = Server::start().await;
    let client = without_retries(&server);
    let in_new_cluster = |request| v1::ScheduleRequest { cluster: "new".into(), ..request };
    let cases = [
        (in_new_cluster(schedule((node("a"), pod("p").memory("500MB")))), "memory"),
        (v1::ScheduleRequest { cluster: "Not A Name".into(), ..schedule(pod("p")) }, "cluster"),
        (v1::ScheduleRequest { request_id: "a\0b".into(), ..schedule(pod("p")) }, "request_id"),
        (v1::ScheduleRequest { reservation_timeout: seconds(-1), ..schedule(pod("p")) }, "reservation_timeout"),
    ];
    for (request, field) in cases {
        let error = client.schedule(request).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument, "{error}");
        assert!(error.invalid_fields()[0].ends_with(field), "{:?}", error.invalid_fields());
    }
    let error = client.release(release("default/Bad Name")).await.unwrap_err();
    assert_eq!(error.invalid_fields(), ["pods[0].pod"]);
    let error = client.list_pods(v1::ListPodsRequest { cluster: "new".into(), ..Default::default() }).await;
    assert_eq!(error.unwrap_err().code(), Code::NotFound);
    assert_eq!(cluster_names(&server).await, [""; 0]);
}

/// The agent knows this refusal by its field.
#[tokio::test]
async fn a_requeue_of_bound_pods_alone_is_refused() {
    let server = Server::start().await;
    server.apply((node("a"), pod("bound").on("a"))).await;
    let error = server
        .client()
        .release(berth_proto::v1::ReleaseRequest { requeue: true, ..release("bound") })
        .await
        .unwrap_err();
    assert_eq!(error.invalid_fields(), ["spec.nodeName"]);
}
