//! Queues, time, usage, devices and search.

use std::time::Duration;

use berth_proto::v1::{GetUsageRequest, ScheduleRequest, UsageDimension};
use berth_tests::*;
use serde_json::json;

use super::{says, words};
use crate::calendar::now;
use crate::fleet::{anywhere, cluster, send, training};

const CLUSTER: &str = "/clusters/default";

/// `vision` borrows, and `later` waits for its job to end.
async fn share(server: &Server) {
    cluster(server, "default", &[8, 8]).await;
    let vision = queue("vision").parent("research").gpus("reserved", 2).gpus("deserved", 4).gpus("limit", 16);
    let spec =
        json!({"start": (now() + Duration::from_secs(5 * 3600)).to_string(), "duration": "1h", "nodes": ["default-0"]});
    let window =
        json!({"apiVersion": "berth.dev/v1", "kind": "Reservation", "metadata": {"name": "window"}, "spec": spec});
    server.apply((queue("research"), vision, queue("speech").parent("research"), window)).await;
    server.submit(gang("train").queue("vision").members(2, pod("worker").gpus(8).runs_for(7200))).await;
    server.submit(pod("later").queue("vision").gpus(8).runs_for(60)).await;
}

#[tokio::test]
async fn every_view_is_served_over_tls_by_a_replica_that_does_not_own_the_cluster() {
    let (authority, database) = (Authority::generate(), Database::fresh().await);
    let owner = Server::builder().tls(&authority).database(&database).start().await;
    share(&owner).await;
    let other = Server::builder().tls(&authority).database(&database).start().await;

    for (path, expected) in [
        ("", "default-1 8 of 8 GPUs"),
        ("/nodes/default-0", "default/train-worker"),
        ("/queues", "vision 16 GPUs 12 2 4 16 8 GPUs"),
        ("/queues", "speech 0 GPUs 0 0 0 none 0"),
        ("/queues/vision", "Running 1 job Waiting 1 job"),
        ("/queue", "default/later in vision"),
        ("/timeline", "default-0 for maintenance · starts in "),
        ("/usage", "GPU-hours"),
        ("/podgroups/default/train", "placed 2 pods"),
        ("/pods/default/later", "Why is it waiting?"),
    ] {
        says(&other, &format!("{CLUSTER}{path}"), expected).await;
    }
    says(&other, "/search?q=LATE", "default/later").await;
}

#[tokio::test]
async fn the_timeline_has_running_work_holds_and_estimated_starts() {
    let (server, timeline) = (Server::start().await, format!("{CLUSTER}/timeline"));
    server.configure_backlog("", "holdAfterSeconds: 0").await;
    share(&server).await;

    says(&server, &timeline, "default/train 16 GPUs in vision · 2 pods · ends in ").await;
    eventually("it has a hold and an estimate", async || {
        let page = words(&server, &timeline).await;
        page.contains("Holds") && page.contains("until it can start") && page.contains("by declared run times")
    })
    .await;
    says(&server, &format!("{timeline}?queue=research"), "default/train").await;
    for nothing in ["Nothing runs.", "Nothing waits."] {
        says(&server, &format!("{timeline}?queue=speech"), nothing).await;
    }
}

#[tokio::test]
async fn usage_over_time_adds_up_to_what_the_api_says() {
    let server = Server::start().await;
    share(&server).await;
    server.submit(pod("urgent").queue("vision").gpus(8).priority(9)).await;
    for expected in ["2 pods being stopped", "default/urgent 1 pod · Nominated"] {
        says(&server, &format!("{CLUSTER}/timeline"), expected).await;
    }
    for job in ["pod/default/later", "pod/default/urgent", "podgroup/default/train"] {
        server.run(&format!("release {job}")).await;
    }

    let request = GetUsageRequest { group_by: vec![UsageDimension::Queue.into()], ..Default::default() };
    let total = server.client().get_usage(request).await.unwrap().rows.remove(0);
    assert_eq!((total.runs, total.evictions), (2, 2));
    for span in ["24h", "30d"] {
        let file = server.get(&format!("{CLUSTER}/usage.csv?span={span}")).await.body;
        let rows: Vec<Vec<_>> =
            file.lines().skip(1).map(|line| line.split(',').map(|it| it.trim_matches('"')).collect()).collect();
        let sum = |column: usize| rows.iter().map(|row| row[column].parse::<f64>().unwrap()).sum::<f64>();
        assert!(rows.iter().all(|row| row[1..3] == ["vision", GPU]), "{file}");
        assert!((sum(3) / total.hours[GPU] - 1.0).abs() < 1e-6 && (sum(4), sum(6)) == (2.0, 2.0), "{file}");
    }
    says(&server, &format!("{CLUSTER}/usage"), "vision: 2 pods").await;
}

#[tokio::test]
async fn work_that_began_before_the_span_counts_in_each_of_its_periods() {
    let server = Server::start().await;
    share(&server).await;
    server.client().get_usage(Default::default()).await.unwrap();
    let earlier = "UPDATE berth.run_rows SET started = started - 50 * 3600000000";
    sqlx::raw_sql(earlier).execute(&mut server.database().connect().await).await.unwrap();

    let file = server.get(&format!("{CLUSTER}/usage.csv?span=24h")).await.body;
    let hours: Vec<_> = file.lines().skip(1).map(|line| line.split(',').nth(3).unwrap()).collect();
    assert_eq!((&hours[..23], hours.len()), (&["\"16.0\""; 23][..], 24), "{file}");
}

#[tokio::test]
async fn a_nodes_devices_are_shown_with_each_pods_share() {
    let server = Server::start().await;
    server
        .apply((
            node("a").gpus(1).label("name", "a"),
            devices::class(),
            devices::slice("a", 2),
            devices::template("one", 1),
        ))
        .await;
    server.apply((node("b"), devices::slice("b", 1))).await;
    let fraction = |name, part| pod(name).annotation("gpu-fraction", part);
    server
        .submit([
            fraction("half", "0.5"),
            fraction("quarter", "0.25"),
            pod("claimant").claim_from("one").set("/spec/nodeSelector/name", "a"),
        ])
        .await;

    for expected in [
        "gpu-0 nvidia.com/gpu 75% default/half 50% default/quarter 25%",
        "gpu-0 gpu.example.com/a 100% default/claimant 100%",
        "gpu-1 gpu.example.com/a 0% free",
    ] {
        says(&server, &format!("{CLUSTER}/nodes/a"), expected).await;
    }
    says(&server, CLUSTER, "Free GPU nodes 1").await;
}

#[tokio::test]
async fn one_search_finds_every_kind_in_every_cluster_and_in_the_fleet_queue() {
    let server = Server::start().await;
    server.apply_in("east", (node("rack-llama-1").gpus(8), queue("llama-team"), training("tune-llama", 1))).await;
    server
        .apply_in(
            "west",
            (node("a"), (0..25).map(|index| pod(&format!("llama-{index}")).namespace("serve")).collect::<Vec<_>>()),
        )
        .await;
    send(&server, ScheduleRequest { queue: true, ..anywhere(training("big-llama", 9)) }).await;

    for (text, expected) in [
        (
            "+LLaMA",
            "east Gangs default/tune-llama Pods default/tune-llama-worker-0 Nodes rack-llama-1 Queues llama-team west",
        ),
        ("llama", "and 5 more"),
        ("llama", "Fleet queue default/big-llama"),
        ("rve/llama-24", "west Pods serve/llama-24 What has gone"),
        ("pod/serve/llama-24", "serve/llama-24"),
        ("group", "No gang, pod"),
    ] {
        says(&server, &format!("/search?q={text}"), expected).await;
    }
}
