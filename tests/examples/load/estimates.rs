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
const WITHOUT_ESTIMATES: Duration = Duration::from_secs(3);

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
    let calls_for = async |length: Duration| {
        let ends = Instant::now() + length;
        one_pod_calls(&|| Instant::now() > ends).await
    };
    let (mut without, mut during, mut between, mut refreshes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        // Otherwise the server counts a minute's usage at once, and that decides the p99 of whichever part it falls in.
        rig.client.get_usage(Default::default()).await.unwrap();
        // The page is listed here too, so that only its estimates make the difference.
        without.extend(tokio::join!(calls_for(WITHOUT_ESTIMATES), first_page(false)).0);
        let (asked, is_answered) = (Instant::now(), Cell::new(false));
        let refresh = async {
            first_page(true).await;
            is_answered.set(true);
            asked.elapsed()
        };
        let is_over = || is_answered.get();
        let (samples, took) = tokio::join!(one_pod_calls(&is_over), refresh);
        during.extend(samples);
        refreshes.push(took);
        // A forecast is reused for as long as it took, however often estimates are asked for.
        between.extend(calls_for(took).await);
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
        "one_pod_calls_without_estimates": latencies(without),
        "one_pod_calls_with_estimates": latencies([&during[..], &between].concat()),
        "of_those_during_forecasts": latencies(during),
    })
}
