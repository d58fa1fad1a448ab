//! The sharing laws across clusters, and jobs whose cluster falls silent.

use berth_proto::v1::*;
use berth_tests::*;
use futures::future::join_all;
use serde_json::json;

use crate::fleet::{anywhere, cluster, send, training};
use crate::fleet_queue::{names, queued};

async fn held_in(server: &Server) -> Vec<String> {
    let page = server.client().list_fleet_jobs(Default::default()).await.unwrap();
    page.jobs.into_iter().map(|job| job.held_in).collect()
}

async fn first_entry(server: &Server) -> QueueEntry {
    server.client().list_fleet_jobs(Default::default()).await.unwrap().jobs.remove(0).entry.unwrap()
}

/// A gang of two whole nodes waits. West, whose pod ends sooner, holds room for it.
async fn with_held_gang() -> Server {
    let server = Server::start().await;
    for (name, seconds) in [("east", 7200), ("west", 600)] {
        cluster(&server, name, &[8, 8]).await;
        server.configure_backlog(name, "holdAfterSeconds: 0").await;
        server.schedule_in(name, pod(&format!("in-{name}")).gpus(8).runs_for(seconds)).await;
    }
    send(&server, queued(training("train", 2))).await;
    eventually("west holds room", async || held_in(&server).await == ["west"]).await;
    eventually("the hold is on record", async || server.run("get queue --cluster west").await.contains("held")).await;
    server
}

#[tokio::test]
async fn a_large_job_gets_a_hold_where_it_can_start_soonest() {
    let server = with_held_gang().await;
    let elsewhere = server.cli("explain podgroup/default/train --cluster east".split(' ')).run().await;
    assert!(elsewhere.stdout.contains("west: room is held for it there"));
    assert_eq!(send(&server, anywhere(pod("long").gpus(8))).await.cluster, "east");
    assert_eq!(placed(&send(&server, anywhere(pod("longer").gpus(8))).await.decisions), []);
    assert_eq!(send(&server, anywhere(pod("short").gpus(8).runs_for(60))).await.cluster, "west");
    server.run("report succeeded pod/default/short").await;
    server.run("report succeeded pod/default/in-west").await;
    eventually("it leaves the queue", async || names(&server).await.is_empty()).await;
    assert_eq!(server.running("west").await.len(), 2);
    server.verify().await;
}

#[tokio::test]
async fn a_held_job_goes_to_another_cluster_that_has_room_first() {
    let server = with_held_gang().await;
    server.run("report succeeded pod/default/in-east").await;
    eventually("east has it", async || server.running("east").await.len() == 2).await;
    assert_eq!((server.pods("west").await.len(), names(&server).await), (1, vec![]));
}

#[tokio::test]
async fn a_held_job_that_is_suspended_and_resumed_may_still_go_elsewhere() {
    let server = with_held_gang().await;
    server.run("suspend podgroup/default/train").await;
    assert_eq!((first_entry(&server).await.reason(), held_in(&server).await), (Reason::Suspended, vec![String::new()]));
    send(&server, queued(training("next", 2))).await;
    eventually("it blocks no other hold", async || held_in(&server).await == ["", "west"]).await;
    server.run("cancel podgroup/default/next").await;
    server.run("resume podgroup/default/train").await;
    server.run("report succeeded pod/default/in-east").await;
    eventually("east has it", async || server.running("east").await.len() == 2).await;
}

#[tokio::test]
async fn a_held_job_is_listed_with_its_new_priority_and_is_held_again() {
    let server = with_held_gang().await;
    let queue_time = first_entry(&server).await.queue_time;
    server.run("reprioritise podgroup/default/train -7 --cluster west").await;
    let entry = first_entry(&server).await;
    assert_eq!((entry.priority, entry.queue_time), (-7, queue_time));
    eventually("west holds room", async || held_in(&server).await == ["west"]).await;
    server.verify().await;
}

#[tokio::test]
async fn a_held_array_is_suspended_and_resumed_whole() {
    let server = Server::start().await;
    cluster(&server, "west", &[8]).await;
    server.configure_backlog("west", "holdAfterSeconds: 0").await;
    server.schedule_in("west", pod("first").gpus(8).runs_for(600)).await;
    let submit = server.cli("schedule -f - --clusters west --array 3 --max-running 1".split(' '));
    assert_eq!(submit.stdin(text(pod("trial").gpus(8))).run().await.code, 3);
    eventually("west holds room", async || held_in(&server).await == ["west"]).await;
    server.run("suspend array/default/trial").await;
    assert_eq!((first_entry(&server).await.reason(), server.pods("west").await.len()), (Reason::Suspended, 1));
    server.run("resume array/default/trial").await;
    eventually("west has them all again", async || server.pods("west").await.len() == 4).await;
    server.verify().await;
}

#[tokio::test]
async fn a_held_job_can_still_be_cancelled_as_a_fleet_job() {
    let server = with_held_gang().await;
    server.client().cancel_fleet_job(CancelFleetJobRequest { job: "podgroup/default/train".into() }).await.unwrap();
    assert_eq!((server.pods("west").await.len(), names(&server).await), (1, vec![]));
}

#[tokio::test]
async fn queues_take_turns_by_weight_whoever_came_first() {
    let server = Server::start().await;
    server.apply_in("a", (node("n").gpus(0), queue("early"), queue("late").set("/spec/weight", 2))).await;
    for (team, index) in ["early", "late"].into_iter().flat_map(|team| (0..6).map(move |index| (team, index))) {
        send(&server, queued(pod(&format!("{team}-{index}")).gpus(1).queue(team))).await;
    }
    server.apply_in("a", node("n").gpus(6)).await;
    eventually("the node fills", async || server.running("a").await.len() == 6).await;
    assert_eq!(server.running("a").await, ["early-0", "early-1", "late-0", "late-1", "late-2", "late-3"]);
}

#[tokio::test]
async fn a_limit_spans_clusters_whichever_replicas_are_asked() {
    let one = Server::start().await;
    let other = Server::builder().database(one.database()).start().await;
    for name in ["east", "west"] {
        cluster(&one, name, &[64]).await;
        one.apply_in(name, [queue("lab").set("/spec/fleetLimit", json!({GPU: "5"})), queue("vision").parent("lab")])
            .await;
    }
    one.schedule_in("east", pod("direct").gpus(1).queue("lab")).await;
    let offer =
        |index: usize| send([&one, &other][index % 2], queued(pod(&format!("job-{index}")).gpus(2).queue("vision")));
    let responses = join_all((0..8).map(offer)).await;
    let refusals: Vec<_> =
        responses.iter().filter(|it| it.cluster.is_empty()).map(|it| &it.decisions[0].message).collect();
    let expected = "Queue lab has 5 of the 5 nvidia.com/gpu that it may have in all clusters, and the job asks for 2.";
    assert_eq!(refusals, [expected; 6]);
    assert!(one.run("get queues --cluster east").await.contains("Queue lab may have 5 nvidia.com/gpu in all clusters"));
    for (gpus, kind) in [(2, EstimateKind::Unavailable), (6, EstimateKind::Blocked)] {
        let request = anywhere(pod("more").gpus(gpus).queue("vision"));
        let response = send(&one, ScheduleRequest { dry_run: true, with_estimates: true, ..request }).await;
        assert_eq!(Vec::from_iter(response.estimates.iter().map(StartEstimate::kind)), [kind; 2]);
    }

    one.run(&format!(
        "report succeeded pod/{}",
        responses.iter().find(|it| !it.cluster.is_empty()).unwrap().decisions[0].pod
    ))
    .await;
    eventually("one more starts", async || names(&one).await.len() == 5).await;
    assert_eq!(one.running("east").await.len() + one.running("west").await.len(), 3);
}

fn east_first(objects: impl Objects, move_if_stale: bool) -> ScheduleRequest {
    let clusters = ClusterChoice { policy: ClusterPolicy::Ordered.into(), move_if_stale, ..Default::default() };
    ScheduleRequest { clusters: Some(clusters), ..queued(objects) }
}

#[tokio::test]
async fn in_a_stale_cluster_a_lapsed_job_goes_elsewhere_and_a_running_one_only_if_it_opted_in() {
    let server = Server::start().await;
    cluster(&server, "east", &[8]).await;
    cluster(&server, "west", &[8]).await;
    send(&server, east_first(pod("stays").gpus(1), false)).await;
    send(&server, east_first(pod("moves").gpus(1), true)).await;
    let reservation_timeout = Some(berth_proto::Duration { seconds: 4, nanos: 0 });
    send(&server, ScheduleRequest { reservation_timeout, ..east_first(pod("lapses").gpus(1), false) }).await;
    server.run("cluster set east --stale-after 1ms").await;
    eventually("two have moved", async || server.running("west").await == ["lapses", "moves"]).await;
    assert_eq!(server.running("east").await, ["stays"]);

    // The cluster is back, and had started all three.
    server.run("cluster set east --stale-after 1h").await;
    let node = server.pods("east").await.remove(0).node;
    server
        .apply_in("east", ["lapses", "moves", "stays"].map(|name| pod(name).gpus(1).on(&node).phase("Running")))
        .await;
    let evicted: Vec<_> = server.pods("east").await.into_iter().map(|pod| pod.evicted).collect();
    assert_eq!(evicted, [true, true, false]);
    assert_eq!(server.replay(ReplayRequest { cluster: "east".into(), ..Default::default() }).await.different, 0);
    server.verify().await;
}

#[tokio::test]
async fn a_cordoned_cluster_starts_no_nominee_until_it_is_uncordoned() {
    let server = Server::start().await;
    server.apply((node("a").gpus(8), pod("low").gpus(8).on("a"))).await;
    server.submit(pod("urgent").gpus(8).priority(9)).await;
    server.run("cluster set default --cordon").await;
    server.run("delete pod/default/low").await;
    assert_eq!(server.pods("default").await[0].state(), PodState::Nominated);
    server.run("cluster set default --uncordon").await;
    eventually("it starts", async || server.running("default").await == ["urgent"]).await;
    assert_eq!(server.replay(ReplayRequest::default()).await.different, 0);
}
