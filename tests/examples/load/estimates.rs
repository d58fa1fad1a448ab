//! Start estimates for a long backlog, refreshed without pause while the cluster takes one pod a call.

use std::cell::Cell;
use std::time::{Duration, Instant};

use berth_proto::v1;
use berth_tests::{gang, pod, queue};
use serde_json::{Value, json};

use crate::rig::{Rig, latencies, pods, rounded, time};

const CLUSTER: &str = "default";
const QUEUES: usize = 20;
const ROUNDS: usize = 4;
const ROUND: Duration = Duration::from_secs(5);

pub(crate) async fn estimates(rig: &Rig) -> Value {
    let (nodes, waiting) = (rig.scaled(5_000), rig.scaled(10_000));
    rig.add_nodes(CLUSTER, nodes).await;
    rig.add(CLUSTER, QUEUES, |index| queue(&format!("team-{index}")).gpus("deserved", (nodes * 8 / QUEUES) as u32))
        .await;
    let job = |name: &str, index: usize, gpus: u32| {
        let seconds = fastrand::Rng::with_seed(index as u64).u32(600..86_400);
        pod(&format!("{name}-{index}")).gpus(gpus).runs_for(seconds).queue(&format!("team-{}", index % QUEUES))
    };
    rig.add(CLUSTER, 2 * nodes, |index| job("running", index, 4).on(&format!("node-{}", index / 2))).await;
    let gangs = waiting / 20;
    rig.add(CLUSTER, waiting - gangs, |index| job("waiting", index, 1 << (index / QUEUES % 4))).await;
    rig.add(CLUSTER, gangs, |index| gang(&format!("gang-{index}")).members(4, job("member", index, 8))).await;
    // Lets the backlog have its first tries.
    tokio::time::sleep(ROUND).await;

    let call = Cell::new(0);
    let one_pod_calls = async || {
        let (started, mut samples) = (Instant::now(), Vec::new());
        while started.elapsed() < ROUND {
            samples.push(time(&rig.client, pods(CLUSTER, [format!("pod-{}", call.replace(call.get() + 1))])).await);
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        samples
    };
    let list = async |page_size| {
        let request = v1::ListQueueRequest { page_size, with_estimates: true, ..Default::default() };
        rig.client.list_queue(request).await.unwrap()
    };
    let (mut alone, mut beside, mut refreshes) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        alone.extend(one_pod_calls().await);
        let refresh = async {
            let started = Instant::now();
            while started.elapsed() < ROUND {
                let asked = Instant::now();
                list(1).await;
                refreshes.push(asked.elapsed());
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        beside.extend(tokio::join!(one_pod_calls(), refresh).0);
    }

    let (mut request, mut dated) = (v1::ListQueueRequest { with_estimates: true, ..Default::default() }, 0);
    loop {
        let page = rig.client.list_queue(request.clone()).await.unwrap();
        dated += page.entries.iter().flat_map(|entry| &entry.estimate).filter(|it| it.start_time.is_some()).count();
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    json!({
        "waiting_jobs": waiting,
        "with_a_start_time": dated,
        "slowest_refresh_s": rounded(refreshes.iter().max().unwrap().as_secs_f64()),
        "one_pod_calls": latencies(alone),
        "one_pod_calls_beside_refreshes": latencies(beside),
    })
}
