//! How soon freed room is given out, with a long backlog in many queues.

use std::time::{Duration, Instant};

use berth_proto::v1;
use berth_tests::{gang, pod, queue};
use serde_json::{Value, json};

use crate::rig::{Rig, latencies};

const CLUSTER: &str = "default";
const RELEASES: usize = 400;
/// A release of eight GPUs can place eight jobs. After this much silence, it has placed its last.
const SILENCE: Duration = Duration::from_millis(50);
/// Long enough ago for every job to be due a hold.
const CREATED: &str = "2020-01-01T00:00:00Z";

/// Every queue borrows, and every tenth is headed by a gang that never fits. The time runs from sending a release until a
/// watcher is told of the next placement.
pub(crate) async fn queues(rig: &Rig) -> Value {
    let (nodes, queues, waiting) = (rig.scaled(5_000), rig.scaled(1_000), rig.scaled(200_000));
    let team = |index: usize| format!("team-{}", index % queues);
    let job = |name: &str, index: usize, gpus: u32| {
        let pod = pod(&format!("{name}-{index}")).set("/metadata/creationTimestamp", CREATED);
        pod.gpus(gpus).queue(&team(index))
    };
    rig.add_nodes(CLUSTER, nodes).await;
    rig.add(CLUSTER, queues, |index| queue(&team(index)).gpus("deserved", 24)).await;
    rig.add(CLUSTER, nodes, |index| job("running", index, 8).on(&format!("node-{index}"))).await;
    let blocked = |index: usize| gang(&format!("blocked-{index}")).members(4, job("member", 10 * index, 9));
    rig.add(CLUSTER, queues.div_ceil(10), blocked).await;
    rig.add(CLUSTER, waiting, |index| job("waiting", index, 1 << (index / queues % 4))).await;
    rig.wait_until_idle().await;

    let mut placements = rig
        .client
        .watch(v1::WatchPlacementsRequest { outcomes: vec![v1::Outcome::Placed.into()], ..Default::default() });
    let (mut samples, mut placed) = (Vec::new(), 0);
    for index in 0..RELEASES.min(nodes) {
        while let Ok(news) = tokio::time::timeout(SILENCE, placements.next()).await {
            placed += news.unwrap().decisions.len();
        }
        let pods = vec![v1::PodReference { pod: format!("running-{index}"), ..Default::default() }];
        let (started, release) =
            (Instant::now(), rig.client.release(v1::ReleaseRequest { pods, ..Default::default() }));
        let next = async {
            loop {
                let news = placements.next().await.unwrap().decisions.len();
                if news > 0 {
                    return (news, started.elapsed());
                }
            }
        };
        let (released, (news, elapsed)) = tokio::join!(release, next);
        released.unwrap();
        placed += news;
        samples.push(elapsed);
    }
    json!({"nodes": nodes, "queues": queues, "waiting_jobs": waiting, "placed": placed, "latency": latencies(samples)})
}
