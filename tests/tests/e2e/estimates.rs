//! When a waiting job will start.

use std::time::Duration;

use berth_proto::v1::*;
use berth_tests::*;

use crate::calendar::time_of;
use crate::fleet::{anywhere, cluster, send};
use crate::fleet_queue::queued;

async fn estimates(server: &Server) -> Vec<StartEstimate> {
    let page = server.client().list_queue(ListQueueRequest { with_estimates: true, ..Default::default() }).await;
    page.unwrap().entries.into_iter().map(|entry| entry.estimate.unwrap()).collect()
}

#[tokio::test]
async fn every_waiting_job_has_an_estimate_in_the_queue_and_in_explain() {
    let server = Server::start().await;
    server.apply(node("a").gpus(8)).await;
    let started = time_of(server.submit(pod("running").gpus(8).runs_for(3600)).await[0].time);
    server.submit([pod("next").gpus(8), pod("last").gpus(8), pod("huge").gpus(9)]).await;

    let estimates = estimates(&server).await;
    let kinds: Vec<_> = estimates.iter().map(StartEstimate::kind).collect();
    assert_eq!(kinds, [EstimateKind::Declared, EstimateKind::UnknownEnd, EstimateKind::Blocked]);
    assert_eq!(time_of(estimates[0].start_time), started + Duration::from_secs(3600));
    assert_eq!(estimates[0].waits_for, ["pod/default/running"]);

    let (table, explanation) = (server.run("get queue").await, server.run("explain pod/default/next").await);
    assert!(table.contains("in 59m") && table.contains("blocked"), "{table}");
    assert!(explanation.contains("by declared run times.\n  It waits for pod/default/running"), "{explanation}");
}

#[tokio::test]
async fn a_cluster_that_changes_while_it_is_copied_gives_the_same_estimates() {
    let server = Server::start().await;
    server.apply((0..1_500).map(|index| node(&format!("idle-{index}"))).collect::<Vec<_>>()).await;
    server.apply(node("z").gpus(8)).await;
    let started = time_of(server.submit(pod("running").gpus(8).runs_for(3600)).await[0].time);
    server.submit(pod("next").gpus(8)).await;

    let changing = async {
        for index in 0.. {
            server.submit(pod(&format!("small-{index}"))).await;
        }
    };
    tokio::select! {
        () = changing => unreachable!(),
        estimates = estimates(&server) => {
            assert_eq!(time_of(estimates[0].start_time), started + Duration::from_secs(3600));
        }
    }
}

#[tokio::test]
async fn where_no_end_is_declared_like_jobs_in_the_history_tell() {
    let server = Server::start().await;
    server.apply(node("a").gpus(8)).await;
    let earlier = time_of(server.submit(pod("earlier").gpus(8)).await[0].time);
    tokio::time::sleep(Duration::from_secs(5)).await;
    server.submit([pod("running").gpus(8), pod("next").gpus(8)]).await;
    server.run("report succeeded pod/default/earlier").await;

    let estimate = estimates(&server).await.remove(0);
    let history = server.history("default").await;
    let last = |outcome| time_of(history.iter().rfind(|it| it.outcome() == outcome).unwrap().time);
    assert_eq!(estimate.kind(), EstimateKind::History);
    assert_eq!(time_of(estimate.start_time), last(Outcome::Placed) + last(Outcome::Released).since(earlier));
}

#[tokio::test]
async fn a_dry_run_and_the_fleet_queue_estimate_by_cluster() {
    let server = Server::start().await;
    for (name, seconds) in [("east", 7200), ("west", 600)] {
        cluster(&server, name, &[8]).await;
        server.schedule_in(name, pod("running").gpus(8).runs_for(seconds)).await;
    }
    cluster(&server, "small", &[4]).await;
    let request = ScheduleRequest { dry_run: true, with_estimates: true, ..anywhere(pod("new").gpus(8)) };
    let estimates = send(&server, request).await.estimates;
    let by_cluster: Vec<_> = estimates.iter().map(|it| (it.cluster.as_str(), it.kind())).collect();
    assert_eq!(
        by_cluster,
        [("west", EstimateKind::Declared), ("east", EstimateKind::Declared), ("small", EstimateKind::Blocked)]
    );
    assert_eq!(server.pods("west").await.len(), 1);

    send(&server, queued(pod("new").gpus(8))).await;
    let page =
        server.client().list_fleet_jobs(ListFleetJobsRequest { with_estimates: true, ..Default::default() }).await;
    assert_eq!(page.unwrap().jobs.remove(0).entry.unwrap().estimate.as_ref(), Some(&estimates[0]));
}

#[tokio::test]
async fn a_job_in_the_fleet_queue_is_explained_without_a_cluster_and_has_no_estimate_while_suspended() {
    let server = Server::start().await;
    cluster(&server, "east", &[8]).await;
    server.schedule_in("east", pod("running").gpus(8).runs_for(600)).await;
    send(&server, queued(pod("lone").gpus(8))).await;
    send(&server, queued(gang("train").members(2, pod("member").gpus(4)))).await;
    for job in ["pod/default/lone", "podgroup/default/train"] {
        let explanation = server.run(&format!("explain {job}")).await;
        for part in ["waits in the fleet queue", "\n  east: ", "It should start in ", "waits for pod/default/running"] {
            assert!(explanation.contains(part), "{explanation}");
        }
        server.run(&format!("suspend {job}")).await;
        assert!(server.run(&format!("explain {job}")).await.contains("Suspended"));
        let asked = server.client().get_fleet_job(GetFleetJobRequest { job: job.into(), with_estimate: true }).await;
        assert_eq!(asked.unwrap().job.unwrap().entry.unwrap().estimate.unwrap().kind(), EstimateKind::Unavailable);
    }
}
