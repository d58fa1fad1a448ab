//! Times one gang across 100 clusters of 1,000 nodes, and the web page at 5,000 nodes.
//!
//! `cargo build --release && cargo bench -p berth-tests --bench fleet`

use std::time::{Duration, Instant};

use berth_proto::v1::{ClusterChoice, ScheduleRequest};
use berth_tests::*;

const CLUSTERS: usize = 100;
const GANGS: usize = 500;
const PAGE_LOADS: usize = 50;

fn nodes(count: usize) -> Vec<Node> {
    (0..count).map(|index| node(&format!("node-{index}")).gpus(8)).collect()
}

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let at = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
    println!("{what}: p50 {:.1} ms, p99 {:.1} ms, of {}", at(50), at(99), times.len());
}

async fn one_gang_across_all(server: &Server) {
    for index in 0..CLUSTERS {
        server.apply_in(&format!("cluster-{index}"), nodes(1_000)).await;
    }
    let (client, mut times) = (server.client(), Vec::new());
    for index in 0..GANGS {
        // Each asks for another amount of CPU, so that no cluster has its verdicts cached.
        let worker = pod("worker").gpus(8).cpu(&format!("{}m", 1_000 + index));
        let manifests = manifests(gang(&format!("gang-{index}")).members(16, worker));
        let request = ScheduleRequest { clusters: Some(ClusterChoice::default()), manifests, ..Default::default() };
        let started = Instant::now();
        let response = client.schedule(request).await.unwrap();
        times.push(started.elapsed());
        assert_eq!((placed(&response.decisions).len(), response.other_clusters.len()), (16, CLUSTERS - 1));
    }
    report("a gang of 16 across 100 clusters of 1,000 nodes", times);
}

async fn pages(server: &Server) {
    server.apply(nodes(5_000)).await;
    let pods: Vec<_> = (0..10_000).map(|index| pod(&format!("pod-{index}")).gpus(1 + index % 4)).collect();
    let last = server.schedule(pods).await.pop().unwrap().id;
    for path in ["/clusters/default", "/clusters/default/nodes/node-7", "/history", &format!("/decisions/{last}")] {
        let mut times = Vec::new();
        for _ in 0..PAGE_LOADS {
            let started = Instant::now();
            assert_eq!(server.get(path).await.status, 200);
            times.push(started.elapsed());
        }
        report(&format!("{path} at 5,000 nodes"), times);
    }
}

#[tokio::main]
async fn main() {
    one_gang_across_all(&Server::start().await).await;
    pages(&Server::start().await).await;
}
