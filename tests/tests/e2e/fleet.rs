//! Scheduling across clusters, and estimates.

use std::collections::{BTreeMap, BTreeSet};

use berth_proto::v1::*;
use berth_tests::*;
use futures::future::join_all;
use sqlx::{Connection, PgConnection};
use tonic::Code;

/// Makes a cluster with one node for each count of GPUs.
pub(crate) async fn cluster(server: &Server, name: &str, gpus: &[u32]) {
    let nodes = gpus.iter().enumerate().map(|(index, gpus)| node(&format!("{name}-{index}")).gpus(*gpus));
    server.apply_in(name, nodes.collect::<Vec<_>>()).await;
}

/// A gang whose members each need a whole node of 8 GPUs.
pub(crate) fn training(name: &str, members: u32) -> berth_tests::Gang {
    gang(name).members(members, pod("worker").gpus(8))
}

/// With no names, to every cluster.
pub(crate) fn offer(objects: impl Objects, names: &[&str], policy: ClusterPolicy) -> ScheduleRequest {
    let names = names.iter().map(ToString::to_string).collect();
    let clusters = Some(ClusterChoice { names, policy: policy.into(), ..Default::default() });
    ScheduleRequest { clusters, manifests: manifests(objects), ..Default::default() }
}

pub(crate) fn anywhere(objects: impl Objects) -> ScheduleRequest {
    offer(objects, &[], ClusterPolicy::Ordered)
}

pub(crate) async fn send(server: &Server, request: ScheduleRequest) -> ScheduleResponse {
    server.client().schedule(request).await.unwrap()
}

pub(crate) async fn cordon(server: &Server, cluster: &str, cordoned: bool) {
    let request = UpdateClusterRequest { cluster: cluster.into(), cordoned: Some(cordoned), ..Default::default() };
    server.client().update_cluster(request).await.unwrap();
}

pub(crate) async fn release(server: &Server, cluster: &str, gang: &str) {
    let request = ReleaseRequest { cluster: cluster.into(), groups: vec![gang.into()], ..Default::default() };
    server.client().release(request).await.unwrap();
}

/// How many pods each cluster has, leaving out those that have none.
pub(crate) async fn pod_counts<'a>(server: &Server, clusters: &[&'a str]) -> Vec<(&'a str, usize)> {
    let counts = join_all(clusters.iter().map(async |cluster| (*cluster, server.pods(cluster).await.len()))).await;
    counts.into_iter().filter(|(_, pods)| *pods > 0).collect()
}

fn losses(verdicts: &[ClusterVerdict]) -> Vec<(&str, ClusterLoss)> {
    verdicts.iter().map(|verdict| (verdict.cluster.as_str(), verdict.loss())).collect()
}

/// Their leases outlast any test, so clusters stay where they are made as long as each replica has as many.
async fn replicas() -> [Server; 2] {
    let database = Database::fresh().await;
    let start = || Server::builder().database(&database).args(["--lease-duration", "5m"]).start();
    [start().await, start().await]
}

/// Until the connection closes, every placing transaction stops at its claim.
async fn block_claims(database: &Database) -> PgConnection {
    let mut connection = database.connect().await;
    sqlx::raw_sql("BEGIN; LOCK berth.fleet_jobs IN EXCLUSIVE MODE").execute(&mut connection).await.unwrap();
    connection
}

async fn wait_for_blocked_claims(database: &Database, count: i64) {
    let blocked =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'";
    eventually("the claims are blocked", async || database.count(blocked).await >= count).await;
}

#[tokio::test]
async fn of_two_clusters_with_equal_free_totals_the_fragmented_one_is_never_chosen() {
    let server = Server::start().await;
    cluster(&server, "a-fragmented", &[4, 4, 4, 4]).await;
    cluster(&server, "b-whole", &[8, 8]).await;
    for policy in [ClusterPolicy::Spread, ClusterPolicy::Pack, ClusterPolicy::Ordered] {
        for names in [&["a-fragmented", "b-whole"][..], &["b-whole", "a-fragmented"], &[]] {
            let response = send(&server, offer(training("train", 2), names, policy)).await;
            assert_eq!((response.cluster.as_str(), placed(&response.decisions).len()), ("b-whole", 2));
            assert_eq!(losses(&response.other_clusters), [("a-fragmented", ClusterLoss::NoFit)]);
            release(&server, "b-whole", "train").await;
        }
    }
    assert_eq!(server.history("a-fragmented").await, []);
}

#[tokio::test]
async fn two_hundred_concurrent_gangs_over_ten_clusters_leave_nothing_double_booked_and_no_gang_split() {
    let replicas = &replicas().await;
    let first = &replicas[0];
    let names: Vec<_> = (0..10).map(|index| format!("c{index}")).collect();
    // Room for 15 gangs of 3 in each, and two nodes to tempt a 16th.
    join_all(names.iter().zip(replicas.iter().cycle()).map(|(name, replica)| cluster(replica, name, &[8; 47]))).await;

    let clients = replicas.each_ref().map(Server::client);
    let policies = [ClusterPolicy::Spread, ClusterPolicy::Pack, ClusterPolicy::Ordered];
    let calls = (0..200).map(|n| clients[n % 2].schedule(offer(training(&format!("g{n}"), 3), &[], policies[n % 3])));
    let mut promised = BTreeSet::new();
    let responses: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
    for response in &responses {
        let assignments = placed(&response.decisions);
        assert_eq!(assignments.len(), if response.cluster.is_empty() { 0 } else { 3 });
        promised.extend(
            assignments.iter().map(|(pod, node)| (response.cluster.clone(), pod.to_string(), node.to_string())),
        );
    }

    let mut stored = BTreeSet::new();
    let mut homes = BTreeMap::<_, Vec<_>>::new();
    for name in &names {
        for pod in first.pods(name).await {
            homes.entry(pod.group).or_default().push(name);
            stored.insert((name.clone(), pod.pod, pod.node));
        }
    }
    assert_eq!(stored, promised);
    let fell_to_the_next = |it: &ScheduleResponse| {
        !it.cluster.is_empty() && it.other_clusters.iter().any(|other| other.loss() == ClusterLoss::Filled)
    };
    assert!(responses.iter().any(fell_to_the_next));
    assert_eq!(homes.len(), 150, "a gang is refused only when every cluster is full");
    assert!(homes.values().all(|home| *home == [home[0]; 3]));
    assert_eq!(stored.iter().map(|(_, _, node)| node).collect::<BTreeSet<_>>().len(), 450);
    first.verify().await;
}

#[tokio::test]
async fn the_policy_ranks_the_clusters_that_fit_and_the_record_says_why_the_others_lost() {
    let server = Server::start().await;
    for (name, busy) in [("busy", 6), ("empty", 0), ("half", 4)] {
        server.apply_in(name, (node("n").gpus(8), pod("resident").gpus(busy).on("n"))).await;
    }
    let names = ["half", "empty", "busy"];
    let try_out = async |policy| {
        send(&server, ScheduleRequest { dry_run: true, ..offer(pod("p").gpus(1), &names, policy) }).await.cluster
    };
    assert_eq!(try_out(ClusterPolicy::Spread).await, "empty");
    assert_eq!(try_out(ClusterPolicy::Pack).await, "busy");
    assert_eq!(try_out(ClusterPolicy::Ordered).await, "half");
    assert_eq!(pod_counts(&server, &names).await, [("half", 1), ("empty", 1), ("busy", 1)]);

    let response = send(&server, offer(pod("p").gpus(3), &names, ClusterPolicy::Pack)).await;
    assert_eq!(losses(&response.other_clusters), [("empty", ClusterLoss::Outranked), ("busy", ClusterLoss::NoFit)]);
    let why = "fits, but it is emptier: 0% of nvidia.com/gpu against 50% of nvidia.com/gpu in half";
    assert_eq!(response.other_clusters[0].message, why);
    let record = server.client().get_decision(GetDecisionRequest { id: response.decisions[0].id.clone() }).await;
    assert_eq!(record.unwrap().decision.unwrap().other_clusters, response.other_clusters);
}

#[tokio::test]
async fn a_cluster_that_needs_no_preemption_comes_first_and_a_quota_counts() {
    let server = Server::start().await;
    server.apply_in("a-taken", (node("n").gpus(8), pod("low").gpus(8).on("n"))).await;
    server.apply_in("b-capped", (node("n").gpus(8), quota("default").min_gpus(4).max_gpus(4))).await;
    cluster(&server, "c-free", &[8]).await;

    let first = send(&server, anywhere(pod("first").gpus(8).priority(10))).await;
    assert_eq!(first.cluster, "c-free");
    assert_eq!(
        losses(&first.other_clusters),
        [("a-taken", ClusterLoss::NeedsPreemption), ("b-capped", ClusterLoss::NoFit)]
    );
    assert_eq!(server.history("a-taken").await, []);

    let second = || anywhere(pod("second").gpus(8).priority(10));
    assert_eq!(send(&server, ScheduleRequest { forbid_preemption: true, ..second() }).await.cluster, "");
    let evicting = send(&server, second()).await;
    assert_eq!((evicting.cluster.as_str(), evicting.decisions[0].outcome()), ("a-taken", Outcome::Nominated));
    assert_eq!(evicting.decisions[0].victims, ["default/low"]);
}

#[tokio::test]
async fn cordoned_stale_and_unselected_clusters_get_nothing() {
    let server = Server::start().await;
    for (name, region) in [("cordoned", "eu"), ("far", "us"), ("stale", "eu"), ("well", "eu")] {
        cluster(&server, name, &[8, 8]).await;
        server.cli(["cluster", "set", name, "--label", &format!("region={region}")]).run().await.success();
    }
    cordon(&server, "cordoned", true).await;
    server.cli(["cluster", "set", "stale", "--stale-after", "1s"]).run().await.success();
    let get = async || server.client().get_cluster(GetClusterRequest { cluster: "stale".into() }).await.unwrap();
    eventually("the cluster is stale", async || get().await.cluster.unwrap().stale).await;

    let in_eu = |gang| {
        let arguments = ["schedule", "-f", "-", "--cluster-selector", "region=eu", "-o", "json"];
        server.cli(arguments).stdin(text(training(gang, 2))).run()
    };
    let first = in_eu("first").await.success().json();
    assert_eq!(first["decisions"][0]["cluster"], "well");
    assert_eq!(first["otherClusters"][0]["loss"], "CLUSTER_LOSS_CORDONED");
    assert_eq!(first["otherClusters"][1]["loss"], "CLUSTER_LOSS_STALE");
    assert_eq!(in_eu("second").await.code, 3);
    let closed = send(&server, offer(pod("p"), &["cordoned", "stale", "unknown"], ClusterPolicy::Spread)).await;
    assert_eq!(closed.decisions[0].outcome(), Outcome::Unschedulable);
    assert_eq!(closed.other_clusters[2].loss(), ClusterLoss::Unavailable);
    assert_eq!(pod_counts(&server, &["cordoned", "far", "stale", "well"]).await, [("well", 2)]);
}

#[tokio::test]
async fn a_refusal_by_every_cluster_is_recorded_reserves_nothing_and_replays() {
    let server = Server::start().await;
    cluster(&server, "a", &[8]).await;
    cluster(&server, "b", &[4]).await;
    let request = ScheduleRequest { request_id: "once".into(), ..anywhere((pod("small"), training("train", 2))) };
    let response = send(&server, request.clone()).await;
    assert_eq!((response.cluster.as_str(), placed(&response.decisions)), ("", vec![]));
    assert_eq!(losses(&response.other_clusters), [("a", ClusterLoss::NoFit), ("b", ClusterLoss::NoFit)]);
    assert_eq!(response.decisions[0].reason(), Reason::Withdrawn);
    assert_eq!(pod_counts(&server, &["a", "b"]).await, []);

    let history = server.history("a").await;
    assert_eq!(history.iter().map(Decision::outcome).collect::<Vec<_>>(), [Outcome::Unschedulable; 3]);
    assert_eq!(losses(&history[1].other_clusters), [("b", ClusterLoss::NoFit)]);
    server.cli(["replay", "--cluster", "a"]).run().await.success();
    cluster(&server, "b", &[8, 8]).await;
    assert_eq!(send(&server, request).await, response, "the same id gets the first result");
}

#[tokio::test]
async fn a_gang_offered_again_and_again_on_any_replica_stays_in_one_cluster_until_it_ends() {
    let first = Server::start().await;
    let second = Server::builder().database(first.database()).start().await;
    let mut names = ["a", "b", "c", "d"];
    join_all(names.iter().zip([&first, &second].iter().cycle()).map(|(name, at)| cluster(at, name, &[8; 4]))).await;

    // Each call prefers another cluster, under an id of its own.
    let calls = (0..16).map(|n| {
        names.rotate_left(1);
        send([&first, &second][n / 2 % 2], offer(training("train", 2), &names, ClusterPolicy::Ordered))
    });
    let responses = join_all(calls.collect::<Vec<_>>()).await;
    let (home, assignments) = (responses[0].cluster.as_str(), placed(&responses[0].decisions));
    assert!(responses.iter().all(|response| response.cluster == home && placed(&response.decisions) == assignments));
    assert_eq!(pod_counts(&first, &names).await, [(home, 2)]);

    let other = names.into_iter().find(|name| *name != home).unwrap();
    let elsewhere = |members| offer(training("train", members), &[other], ClusterPolicy::Spread);
    assert_eq!(placed(&send(&second, elsewhere(2)).await.decisions), assignments);
    let grown = second.client().schedule(elsewhere(3)).await.unwrap_err();
    assert_eq!(grown.code(), Code::FailedPrecondition);

    release(&first, home, "train").await;
    assert_eq!(send(&second, elsewhere(2)).await.cluster, other);
    assert_eq!(pod_counts(&first, &names).await, [(other, 2)]);
}

#[tokio::test]
async fn a_silent_cluster_delays_only_the_gang_that_it_may_have() {
    let [near, far] = replicas().await;
    cluster(&near, "near", &[8, 8]).await;
    cluster(&far, "far", &[8, 8]).await;
    let far_first = |gang| offer(training(gang, 1), &["far", "near"], ClusterPolicy::Ordered);
    assert_eq!(send(&near, far_first("old")).await.cluster, "far");

    far.signal(Signal::SIGSTOP);
    let (old, new) = tokio::join!(send(&near, far_first("old")), async {
        let new = send(&near, far_first("new")).await;
        far.signal(Signal::SIGCONT);
        new
    });
    assert_eq!((new.cluster.as_str(), losses(&new.other_clusters)), ("near", vec![("far", ClusterLoss::Unavailable)]));
    assert_eq!(old.cluster, "far");
    assert_eq!(pod_counts(&near, &["far", "near"]).await, [("far", 1), ("near", 1)]);
}

#[tokio::test]
async fn a_gang_that_was_scheduled_in_one_cluster_is_found_there() {
    let server = Server::start().await;
    cluster(&server, "a", &[8]).await;
    cluster(&server, "b", &[8]).await;
    server.schedule_in("b", training("train", 1)).await;
    assert_eq!(send(&server, anywhere(training("train", 1))).await.cluster, "b");
    assert_eq!(pod_counts(&server, &["a", "b"]).await, [("b", 1)]);
}

#[tokio::test]
async fn of_two_clusters_that_reach_their_commit_with_the_same_gang_one_loses() {
    let server = Server::start().await;
    cluster(&server, "a", &[8, 8]).await;
    cluster(&server, "b", &[8, 8]).await;
    let (client, block) = (server.client(), block_claims(server.database()).await);
    // Requests that begin with different jobs do not wait for each other in the server.
    let rival = |name| client.schedule(offer((pod(name), training("train", 2)), &[name], ClusterPolicy::Spread));
    let (a, b, ()) = tokio::join!(rival("a"), rival("b"), async {
        wait_for_blocked_claims(server.database(), 2).await;
        block.close().await.unwrap();
    });
    let ((Ok(won), Err(lost)) | (Err(lost), Ok(won))) = (a, b) else { panic!("both won, or both lost") };
    assert_eq!(lost.code(), Code::FailedPrecondition, "{lost}");
    assert_eq!(pod_counts(&server, &["a", "b"]).await, [(won.cluster.as_str(), 3)]);
    server.verify().await;
}

#[tokio::test]
async fn a_crash_in_the_placing_transaction_and_a_retry_leave_the_gang_in_one_cluster() {
    let mut server = Server::builder().args(["--lease-duration", "1s"]).start().await;
    cluster(&server, "a", &[8, 8]).await;
    cluster(&server, "b", &[8, 8]).await;
    let request =
        ScheduleRequest { request_id: "job-1".into(), ..offer(training("train", 2), &[], ClusterPolicy::Spread) };
    let (client, block) = (server.client(), block_claims(server.database()).await);
    let (response, ()) = tokio::join!(client.schedule(request.clone()), async {
        wait_for_blocked_claims(server.database(), 1).await;
        server.kill().await;
        block.close().await.unwrap();
        server.restart().await;
    });
    let response = response.unwrap();

    server.restart().await;
    assert_eq!(send(&server, request.clone()).await, response);
    let renamed = send(&server, ScheduleRequest { request_id: "job-2".into(), ..request }).await;
    assert_eq!(placed(&renamed.decisions), placed(&response.decisions));
    assert_eq!(pod_counts(&server, &["a", "b"]).await, [(response.cluster.as_str(), 2)]);
}

#[tokio::test]
async fn the_rows_of_jobs_that_have_ended_are_swept_away() {
    let mut server = Server::start().await;
    cluster(&server, "a", &[8, 8]).await;
    send(&server, anywhere((training("ended", 1), training("running", 1)))).await;
    release(&server, "a", "ended").await;
    server.stop().await;
    server.restart().await;
    let rows = async || server.database().count("SELECT count(*) FROM berth.fleet_jobs").await;
    eventually("a row is gone", async || rows().await < 2).await;
    let kept = "SELECT count(*) FROM berth.fleet_jobs WHERE job = 'podgroup/default/running'";
    assert_eq!(server.database().count(kept).await, 1);
}

#[tokio::test]
async fn a_bad_offer_is_refused_with_its_field() {
    let server = Server::start().await;
    cluster(&server, "a", &[8]).await;
    let selecting = |selector: &str| ScheduleRequest {
        clusters: Some(ClusterChoice { selector: selector.into(), ..Default::default() }),
        ..anywhere(pod("p"))
    };
    for (request, code, words) in [
        (ScheduleRequest { cluster: "a".into(), ..anywhere(pod("p")) }, Code::InvalidArgument, "not both"),
        (offer(pod("p"), &["a", "a"], ClusterPolicy::Pack), Code::InvalidArgument, "clusters.names[1]"),
        (offer(pod("p"), &["a\0"], ClusterPolicy::Pack), Code::InvalidArgument, "clusters.names[0]"),
        (selecting("region in (eu"), Code::InvalidArgument, "clusters.selector"),
        (selecting("region=mars"), Code::FailedPrecondition, "no cluster"),
        (anywhere((pod("p"), node("n"))), Code::InvalidArgument, "Node n"),
        (anywhere(pod("p").on("a-0")), Code::InvalidArgument, "Pod default/p"),
        (anywhere(quota("default")), Code::InvalidArgument, "no pod"),
    ] {
        let error = server.client().schedule(request).await.unwrap_err();
        assert!(error.code() == code && error.to_string().contains(words), "{words}: {error}");
    }
    assert_eq!(server.pods("a").await, []);
}

#[tokio::test]
async fn an_estimate_counts_whole_copies_in_each_cluster_and_says_what_limits_them() {
    let server = Server::start().await;
    cluster(&server, "closed", &[8; 4]).await;
    cordon(&server, "closed", true).await;
    cluster(&server, "fragmented", &[4; 10]).await;
    server
        .apply_in(
            "rationed",
            (["a", "b", "c", "d"].map(|it| node(it).gpus(8)), quota("default").min_gpus(16).max_gpus(16)),
        )
        .await;
    cluster(&server, "whole", &[8; 5]).await;

    let request = EstimateRequest { manifests: manifests(training("train", 2)), ..Default::default() };
    let everywhere = EstimateRequest { clusters: Some(ClusterChoice::default()), ..request.clone() };
    let estimates = server.client().estimate(everywhere).await.unwrap().estimates;
    let copies: Vec<_> = estimates.iter().map(|it| (it.cluster.as_str(), it.copies)).collect();
    assert_eq!(copies, [("closed", 0), ("fragmented", 0), ("rationed", 1), ("whole", 2)]);
    assert!(estimates[0].message.contains("cordoned"));
    assert!(estimates[1].message.contains("Insufficient nvidia.com/gpu"), "{estimates:?}");
    assert_eq!(estimates[2].reason(), Reason::Quota);

    let one = server.client().estimate(EstimateRequest { cluster: "whole".into(), ..request }).await.unwrap();
    assert_eq!(one.estimates, estimates[3..]);
    let arguments = ["estimate", "-f", "-", "--cluster", "fragmented", "-o", "json"];
    let output = server.cli(arguments).stdin(text(pod("p").gpus(3))).run().await.success();
    assert_eq!(output.json()["estimates"][0]["copies"], 10);
    assert_eq!(server.history("whole").await, []);
}
