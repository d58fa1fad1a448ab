//! Costs at the usual size and at ten times it. A cost that grows more than [`MOST_GROWTH`] times is a failure.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_proto::v1;
use berth_tests::{eventually, gang, manifests, node, placed, pod, queue};
use serde_json::{Value, json};

use crate::rig::{Rig, rounded};

const MOST_GROWTH: f64 = 15.0;
/// Objects in each call of a steady load, and in each page.
const STEP: usize = 100;
const REPEATS: u32 = 20;

/// By what was measured.
type Costs = BTreeMap<&'static str, Duration>;

/// `measure` gets an empty cluster's name and a size. Panics after printing the report if a cost has grown too much.
async fn compare(rig: &Rig, usual: usize, measure: impl AsyncFn(&Rig, &str, usize) -> Costs) -> Value {
    let usual = rig.scaled(usual);
    let (small, large) = (measure(rig, "usual", usual).await, measure(rig, "tenfold", 10 * usual).await);
    let ms = |cost: Duration| rounded(cost.as_secs_f64() * 1e3);
    let ratio = |name: &str| large[name].div_duration_f64(small[name]);
    let mut report = json!({"sizes": [usual, 10 * usual]});
    for name in small.keys() {
        report[name] = json!({"ms": [ms(small[name]), ms(large[name])], "ratio": rounded(ratio(name))});
    }
    assert!(small.keys().all(|name| ratio(name) <= MOST_GROWTH), "a cost grew over {MOST_GROWTH} times: {report:#}");
    report
}

/// The workers' CPU time for one call.
async fn worker_time<T>(rig: &Rig, call: impl AsyncFn() -> T) -> Duration {
    let before = rig.cpu_time("berth-worker");
    for _ in 0..REPEATS {
        call().await;
    }
    (rig.cpu_time("berth-worker") - before) / REPEATS
}

/// The longest that a small read takes while `work` goes on.
async fn longest_stall(rig: &Rig, cluster: &str, work: impl Future) -> Duration {
    let (client, longest) = (rig.server.client(), Cell::new(Duration::ZERO));
    let request = v1::GetNodeRequest { cluster: cluster.into(), node: "node-0".into() };
    client.get_node(request.clone()).await.unwrap();
    let is_done = Cell::new(false);
    let read = async {
        while !is_done.get() {
            let started = Instant::now();
            client.get_node(request.clone()).await.unwrap();
            longest.set(longest.get().max(started.elapsed()));
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::join!(read, async {
        work.await;
        is_done.set(true);
    });
    longest.get()
}

async fn wait_until_tried(rig: &Rig, cluster: &str, pod: &str) {
    let request = v1::GetPodRequest { cluster: cluster.into(), pod: pod.into() };
    while rig.client.get_pod(request.clone()).await.unwrap().pod.unwrap().reason() == v1::Reason::Unspecified {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// For every 20 pods that run, there is a node and a pod that waits. All the pods are in ten queues.
pub(crate) async fn pauses(rig: &Rig) -> Value {
    compare(rig, 20_000, async |rig, cluster, pods| {
        let nodes = pods.div_ceil(20);
        let in_queue = |name: String, index: usize| pod(&name).queue(&format!("team-{}", index % 10));
        let running = |index| in_queue(format!("running-{index}"), index).on(&format!("node-{}", index % nodes));
        rig.add_nodes(cluster, nodes).await;
        rig.add(cluster, 10, |index| queue(&format!("team-{index}")).gpus("deserved", 8)).await;
        rig.add(cluster, pods, |index| running(index).cpu("100m")).await;
        rig.add(cluster, nodes, |index| in_queue(format!("waiting-{index}"), index).gpus(9)).await;
        let last = format!("waiting-{}", nodes - 1);
        wait_until_tried(rig, cluster, &last).await;
        let mut costs = reads(rig, cluster, &last).await;

        let verify = async {
            let request = v1::VerifyRequest { cluster: cluster.into() };
            assert!(rig.client.verify(request).await.unwrap().ok);
        };
        costs.insert("stall_in_verify", longest_stall(rig, cluster, verify).await);

        let checkpoints = || rig.server.metric(r#"berth_stage_duration_seconds_count{stage="checkpoint"}"#);
        let change_until_checkpoint = async {
            let (before, mut round) = (checkpoints().await, 0);
            while checkpoints().await == before {
                round += 1;
                rig.add(cluster, STEP, |index| running(index).cpu(&format!("{}m", 100 + round % 2))).await;
            }
        };
        costs.insert("stall_in_checkpoint", longest_stall(rig, cluster, change_until_checkpoint).await);
        costs
    })
    .await
}

async fn reads(rig: &Rig, cluster: &str, waiting_pod: &str) -> Costs {
    let (client, cluster, page_size) = (&rig.client, || cluster.to_owned(), STEP as i32);
    let get_cluster = async || client.get_cluster(v1::GetClusterRequest { cluster: cluster() }).await.unwrap();
    let get_pod =
        async || client.get_pod(v1::GetPodRequest { cluster: cluster(), pod: waiting_pod.into() }).await.unwrap();
    let list_nodes = async || {
        client.list_nodes(v1::ListNodesRequest { cluster: cluster(), page_size, ..Default::default() }).await.unwrap()
    };
    let list_queue = async || {
        client.list_queue(v1::ListQueueRequest { cluster: cluster(), page_size, ..Default::default() }).await.unwrap()
    };
    let list_queues =
        async || client.list_queues(v1::ListQueuesRequest { cluster: cluster(), ..Default::default() }).await.unwrap();
    let overview = async || assert_eq!(rig.server.get(&format!("/clusters/{}", cluster())).await.status, 200);
    Costs::from([
        ("worker_for_get_cluster", worker_time(rig, get_cluster).await),
        ("worker_for_get_waiting_pod", worker_time(rig, get_pod).await),
        ("worker_for_list_nodes", worker_time(rig, list_nodes).await),
        ("worker_for_list_queue", worker_time(rig, list_queue).await),
        ("worker_for_list_queues", worker_time(rig, list_queues).await),
        ("worker_for_overview_page", worker_time(rig, overview).await),
    ])
}

/// Jobs that no node can take, each with a label of its own and one of 64 sizes. Behind them come jobs that get room.
pub(crate) async fn fleet_queue(rig: &Rig) -> Value {
    let submitted = Cell::new(0);
    compare(rig, 999, async |rig, cluster, jobs| {
        let submit = async |job: berth_tests::Pod| {
            let clusters = Some(v1::ClusterChoice { selector: "pool=gpu".into(), ..Default::default() });
            let request =
                v1::ScheduleRequest { manifests: manifests(job), clusters, queue: true, ..Default::default() };
            assert_ne!(rig.client.schedule(request).await.unwrap().fleet_job, "");
        };
        let set_labels = [("pool".into(), "gpu".into())].into();
        let label = v1::UpdateClusterRequest { cluster: cluster.into(), set_labels, ..Default::default() };
        rig.client.update_cluster(label).await.unwrap();
        let submit_until = async |count: usize| {
            for index in submitted.replace(count)..count {
                let name = format!("large-{index}");
                submit(pod(&name).label("job", &name).cpu(&format!("{}", 1 + index * 37 % 64)).gpus(9)).await;
            }
        };
        let timed = STEP.min(jobs);
        submit_until(jobs - timed).await;
        let (started, cpu) = (Instant::now(), rig.cpu_time(""));
        submit_until(jobs).await;
        let (submitting, cpu) = (started.elapsed() / timed as u32, (rig.cpu_time("") - cpu) / timed as u32);

        let mut placements = Vec::new();
        for round in 0..9 {
            let name = format!("{cluster}-{round}");
            submit(pod(&name).gpus(8)).await;
            rig.server.apply_in(cluster, node(&name).gpus(8)).await;
            let (started, request) = (Instant::now(), v1::GetPodRequest { cluster: cluster.into(), pod: name });
            eventually("the job is placed", async || rig.client.get_pod(request.clone()).await.is_ok()).await;
            placements.push(started.elapsed());
        }
        placements.sort();

        let started = Instant::now();
        for _ in 0..REPEATS {
            let request = v1::ListFleetJobsRequest { page_size: STEP as i32, ..Default::default() };
            rig.client.list_fleet_jobs(request).await.unwrap();
        }
        Costs::from([
            ("list_a_page", started.elapsed() / REPEATS),
            ("place", placements[placements.len() / 2]),
            ("submit", submitting),
            ("submit_server_cpu", cpu),
        ])
    })
    .await
}

/// One-GPU pods wait behind a gang that never fits. Each release must go to the first of them, and not to a newcomer.
pub(crate) async fn backlog(rig: &Rig) -> Value {
    compare(rig, 2_000, async |rig, cluster, pods| {
        const GPUS: usize = 64;
        let name = |index: usize| format!("pod-{index:05}");
        rig.add_nodes(cluster, GPUS / 8).await;
        rig.add(cluster, GPUS, |index| pod(&name(index)).gpus(1)).await;
        rig.server.apply_in(cluster, gang("blocked").members(9, pod("worker").gpus(8))).await;

        let cpu = rig.cpu_time("berth-worker");
        let fill = async {
            for start in (GPUS..GPUS + pods).step_by(STEP) {
                rig.add(cluster, STEP, |index| pod(&name(start + index)).gpus(1)).await;
            }
            wait_until_tried(rig, cluster, &name(GPUS + pods - 1)).await;
        };
        let stall_in_filling = longest_stall(rig, cluster, fill).await;
        let (filling, cpu) = (rig.cpu_time("berth-worker") - cpu, rig.cpu_time("berth-worker"));

        let free_room = async {
            for index in 0..GPUS {
                let pods = vec![v1::PodReference { pod: name(index), ..Default::default() }];
                let release = v1::ReleaseRequest { cluster: cluster.into(), pods, ..Default::default() };
                let newcomer = rig.server.schedule_in(cluster, pod("newcomer").gpus(1));
                let (released, refusal) = tokio::join!(rig.client.release(release), newcomer);
                released.unwrap();
                assert_eq!(placed(&refusal), []);
                let next = v1::GetPodRequest { cluster: cluster.into(), pod: name(GPUS + index) };
                let has_node = async || !rig.client.get_pod(next.clone()).await.unwrap().pod.unwrap().node.is_empty();
                eventually("the first pod that waits is placed", has_node).await;
            }
        };
        Costs::from([
            ("stall_in_filling", stall_in_filling),
            ("stall_in_releasing", longest_stall(rig, cluster, free_room).await),
            ("worker_for_filling", filling),
            ("worker_for_a_release", (rig.cpu_time("berth-worker") - cpu) / GPUS as u32),
        ])
    })
    .await
}
