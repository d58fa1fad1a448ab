//! Every call carries a request id, as the client's calls do by default, and is timed to the end of its commit.

use std::cell::Cell;
use std::time::{Duration, Instant};

use berth_proto::v1;
use berth_tests::{GPU, pod};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::rig::{BLOCK, RACK, Rig, ZONE, latencies, pods, rounded, time};

const CLUSTER: &str = "default";
const CLIENTS: usize = 64;

pub(crate) async fn calls(rig: &Rig) -> Value {
    let nodes = rig.scaled(5_000);
    rig.add_nodes(CLUSTER, nodes).await;
    one_pod_calls(rig, "warm-up", 1, rig.scaled(200)).await;
    let one = one_pod_calls(rig, "alone", 1, rig.scaled(5_000)).await;
    let many = one_pod_calls(rig, "crowd", CLIENTS, rig.scaled(1_000)).await;
    json!({"nodes": nodes, "one_client": one, "64_clients": many})
}

/// Each client has a connection of its own, and makes its next call when the last is answered.
async fn one_pod_calls(rig: &Rig, prefix: &str, clients: usize, calls_each: usize) -> Value {
    let caller = async |number: usize| {
        let (client, mut samples) = (rig.server.client(), Vec::new());
        for call in 0..calls_each {
            samples.push(time(&client, pods(CLUSTER, [format!("{prefix}-{number}-{call}")])).await);
        }
        samples
    };
    let started = Instant::now();
    let samples = join_all((0..clients).map(caller)).await.concat();
    let rate = samples.len() as f64 / started.elapsed().as_secs_f64();
    let mut report = latencies(samples);
    report["calls_per_s"] = rate.round().into();
    report
}

fn gang_request(name: &str, members: usize, topology: Option<v1::Topology>) -> v1::ScheduleRequest {
    let requests = [(GPU.into(), "8".into()), ("cpu".into(), "32".into())].into();
    let set = v1::PodSet { name: "worker".into(), count: members as u32, requests, ..Default::default() };
    let spec = v1::PodGroupSpec { min_member: members as i32, topology, ..Default::default() };
    let gang = v1::Gang { group: name.into(), spec: Some(spec), pod_sets: vec![set], ..Default::default() };
    v1::ScheduleRequest { gangs: vec![gang], ..Default::default() }
}

pub(crate) async fn gang(rig: &Rig) -> Value {
    let (nodes, members) = (rig.scaled(5_000), rig.scaled(1_000));
    rig.add_nodes(CLUSTER, nodes).await;
    let topology = v1::Topology { levels: [RACK, BLOCK, ZONE].map(Into::into).into(), required: true };
    let mut samples = Vec::new();
    for round in 0..21 {
        let name = format!("train-{round}");
        samples.push(time(&rig.client, gang_request(&name, members, Some(topology.clone()))).await);
        rig.client.release(v1::ReleaseRequest { groups: vec![name], ..Default::default() }).await.unwrap();
    }
    json!({"nodes": nodes, "members": members, "latency": latencies(samples)})
}

pub(crate) async fn large(rig: &mut Rig) -> Value {
    let (nodes, placed, queued) = (rig.scaled(50_000), rig.scaled(1_000_000), rig.scaled(100_000));
    populate(rig, CLUSTER, nodes, placed, queued).await;
    let (loaded, per_pod) = (rig.memory(), microseconds_per_pod(rig, CLUSTER).await);

    rig.server.kill().await;
    let started = Instant::now();
    rig.server.restart().await;
    time(&rig.server.client(), pods(CLUSTER, ["after-restart".into()])).await;
    let (restart, restarted) = (started.elapsed(), rig.memory());

    populate(rig, "tenth", nodes.div_ceil(10), placed / 10, queued / 10).await;
    json!({
        "nodes": nodes, "placed": placed, "queued": queued,
        "memory_when_loaded": loaded,
        "memory_after_restart": restarted,
        "restart_to_first_placement_s": rounded(restart.as_secs_f64()),
        "us_per_pod": per_pod,
        "us_per_pod_at_a_tenth": microseconds_per_pod(rig, "tenth").await,
    })
}

/// The pods belong to 1,000 apps. Those that wait ask for more GPUs than any node has.
async fn populate(rig: &Rig, cluster: &str, nodes: usize, placed: usize, queued: usize) {
    let of_app = |name: String, index: usize| {
        let app = index % 1_000;
        let pod = pod(&name).uid(&format!("00000000-0000-4000-8000-{index:012}")).label("app", &format!("app-{app}"));
        pod.cpu(&format!("{}m", 100 + app)).memory("1Gi")
    };
    let running = |index| of_app(format!("running-{index}"), index).on(&format!("node-{}", index % nodes));
    rig.add_nodes(cluster, nodes).await;
    rig.add(cluster, placed, |index| running(index).phase("Running")).await;
    rig.add(cluster, queued, |index| of_app(format!("waiting-{index}"), placed + index).gpus(9)).await;
    let last = v1::GetPodRequest { cluster: cluster.into(), pod: format!("waiting-{}", queued - 1) };
    while rig.client.get_pod(last.clone()).await.unwrap().pod.unwrap().reason() == v1::Reason::Unspecified {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// The median of five calls.
async fn microseconds_per_pod(rig: &Rig, cluster: &str) -> f64 {
    let (count, mut samples) = (rig.scaled(2_000), Vec::new());
    for round in 0..5 {
        let request = pods(cluster, (0..count).map(|index| format!("timed-{round}-{index}")));
        samples.push(time(&rig.server.client(), request).await);
    }
    samples.sort();
    rounded(samples[2].as_secs_f64() * 1e6 / count as f64)
}

pub(crate) async fn churn(rig: &Rig, duration: Duration) -> Value {
    const CHURNERS: usize = 8;
    const PODS_PER_CALL: usize = 10;
    let (nodes, calls_alive) = (rig.scaled(5_000), rig.scaled(250));
    rig.add_nodes(CLUSTER, nodes).await;
    let (placed, started) = (Cell::new(0), Instant::now());

    let churner = async |number: usize| {
        let client = rig.server.client();
        let names = |call: usize| (0..PODS_PER_CALL).map(move |index| format!("pod-{number}-{call}-{index}"));
        for call in (0..).take_while(|_| started.elapsed() < duration) {
            time(&client, pods(CLUSTER, names(call))).await;
            placed.set(placed.get() + PODS_PER_CALL);
            if let Some(oldest) = call.checked_sub(calls_alive) {
                let pods = names(oldest).map(|pod| v1::PodReference { pod, ..Default::default() }).collect();
                client.release(v1::ReleaseRequest { pods, ..Default::default() }).await.unwrap();
            }
        }
    };
    let sampler = async {
        let mut tenths = Vec::new();
        for tenth in 1..=10 {
            tokio::time::sleep_until((started + duration * tenth / 10).into()).await;
            let rate = placed.take() as f64 * 10.0 / duration.as_secs_f64();
            tenths.push(json!({"pods_per_s": rate.round(), "rss_mib": rig.memory()["rss_mib"]}));
        }
        tenths
    };
    let (_, tenths) = tokio::join!(join_all((0..CHURNERS).map(churner)), sampler);
    let alive = CHURNERS * PODS_PER_CALL * calls_alive;
    json!({"nodes": nodes, "pods_alive": alive, "seconds": duration.as_secs(), "tenths": tenths})
}

pub(crate) async fn fleet(rig: &Rig) -> Value {
    const CLUSTERS: usize = 100;
    const MEMBERS: usize = 8;
    let nodes = rig.scaled(1_000).max(MEMBERS);
    for cluster in 0..CLUSTERS {
        rig.add_nodes(&format!("cluster-{cluster}"), nodes).await;
    }
    let mut samples = Vec::new();
    for round in 0..rig.scaled(1_000) {
        let request = gang_request(&format!("train-{round}"), MEMBERS, None);
        samples.push(time(&rig.client, v1::ScheduleRequest { clusters: Some(Default::default()), ..request }).await);
    }
    json!({"clusters": CLUSTERS, "nodes_each": nodes, "members": MEMBERS, "latency": latencies(samples)})
}

pub(crate) async fn storage(rig: &Rig) -> Value {
    rig.add_nodes(CLUSTER, rig.scaled(5_000)).await;
    let in_bulk = async {
        for call in 0..10 {
            let names = (0..rig.scaled(10_000)).map(|index| format!("bulk-{call}-{index}"));
            time(&rig.client, pods(CLUSTER, names)).await;
        }
    };
    json!({
        "large_calls": cost(rig, in_bulk).await,
        "one_pod_calls_from_64_clients": cost(rig, one_pod_calls(rig, "crowd", CLIENTS, rig.scaled(1_000))).await,
        "one_pod_calls_from_one_client": cost(rig, one_pod_calls(rig, "alone", 1, rig.scaled(5_000))).await,
    })
}

/// What `work` adds to the database for each decision, checkpoints and request ids included.
async fn cost(rig: &Rig, work: impl Future) -> Value {
    const METERS: [&str; 4] = [
        "SELECT count(*)::float8 FROM berth.decisions",
        "SELECT count(*)::float8 FROM (SELECT FROM berth.decision_rows UNION ALL SELECT FROM berth.batches
         UNION ALL SELECT FROM berth.decision_blocks UNION ALL SELECT FROM berth.block_names
         UNION ALL SELECT FROM berth.requests UNION ALL SELECT FROM berth.checkpoint_chunks) stored",
        "SELECT (pg_current_wal_insert_lsn() - '0/0')::float8",
        "SELECT pg_database_size(current_database())::float8",
    ];
    let before = join_all(METERS.map(|meter| rig.sql(meter))).await;
    work.await;
    let after = join_all(METERS.map(|meter| rig.sql(meter))).await;
    let [decisions, rows, wal, disk] = std::array::from_fn(|meter| after[meter] - before[meter]);
    json!({
        "decisions": decisions,
        "rows_each": rounded(rows / decisions),
        "wal_bytes_each": (wal / decisions).round(),
        "disk_bytes_each": (disk / decisions).round(),
    })
}
