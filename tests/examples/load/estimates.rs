//! Start estimates for a long backlog, refreshed again and again while the cluster takes one pod a call.

use std::cell::Cell;
use std::time::{Duration, Instant};

use berth_proto::v1;
use berth_tests::{gang, pod, queue};
use serde_json::{Value, json};

use crate::rig::{Rig, latencies, pods, rounded, time};

const CLUSTER: &str = "default";
const QUEUES: usize = 20;
const ROUNDS: usize = 10;
const LEAST_PAUSE: Duration = Duration::from_secs(3);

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
    rig.wait_until_idle().await;

    let call = Cell::new(0);
    let one_pod_calls = async |is_over: &dyn Fn() -> bool| {
        let mut samples = Vec::new();
        while !is_over() {
            samples.push(time(&rig.client, pods(CLUSTER, [format!("pod-{}", call.replace(call.get() + 1))])).await);
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        samples
    };
    let first_page = async |with_estimates| {
        let request = v1::ListQueueRequest { page_size: 1, with_estimates, ..Default::default() };
        rig.client.list_queue(request).await.unwrap()
    };
    let (mut alone, mut beside, mut refreshes) = (Vec::new(), Vec::new(), Vec::<Duration>::new());
    for _ in 0..ROUNDS {
        // A forecast is reused for as long as it took, so only after that does a call start another.
        let pause_ends = Instant::now() + refreshes.last().map_or(LEAST_PAUSE, |last| LEAST_PAUSE.max(*last));
        let is_over = || Instant::now() > pause_ends;
        // The page is listed here too, so that only its estimates make the difference.
        alone.extend(tokio::join!(one_pod_calls(&is_over), first_page(false)).0);
        let (asked, is_answered) = (Instant::now(), Cell::new(false));
        let refresh = async {
            first_page(true).await;
            is_answered.set(true);
            refreshes.push(asked.elapsed());
        };
        let is_over = || is_answered.get();
        beside.extend(tokio::join!(one_pod_calls(&is_over), refresh).0);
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
        "one_pod_calls_during_refreshes": latencies(beside),
    })
}
