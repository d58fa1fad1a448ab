//! Every view of the web page, in a large cluster that is full and has work waiting.

use std::time::{Duration, Instant};

use berth_proto::v1;
use berth_tests::{gang, manifests, pod, queue};
use serde_json::{Value, json};

use crate::rig::{Rig, latencies, pods};

const CLUSTER: &str = "default";
const DEPARTMENTS: usize = 20;

pub(crate) async fn pages(rig: &Rig, stay: bool) -> Value {
    let (nodes, teams) = (rig.scaled(5_000), rig.scaled(1_000 - DEPARTMENTS));
    let team = |index: usize| format!("team-{}", index % teams);
    rig.add_nodes(CLUSTER, nodes).await;
    rig.add(CLUSTER, DEPARTMENTS, |index| queue(&format!("department-{index}"))).await;
    let amounts =
        |index| queue(&team(index)).gpus("reserved", 4).gpus("deserved", 16 + 8 * (index % 4) as u32).gpus("limit", 64);
    rig.add(CLUSTER, teams, |index| amounts(index).parent(&format!("department-{}", index % DEPARTMENTS))).await;
    let job = |name: &str, index: usize| {
        let seconds = fastrand::Rng::with_seed(index as u64).u32(600..86_400);
        pod(&format!("{name}-{index}")).gpus(4).runs_for(seconds).queue(&team(index))
    };
    rig.add(CLUSTER, 2 * nodes, |index| job("running", index).on(&format!("node-{}", index / 2))).await;
    rig.add(CLUSTER, teams, |index| job("waiting", index)).await;
    rig.server.submit(gang("wide").members(rig.scaled(1_200) as u32, pod("worker").cpu("100m"))).await;
    let clusters = Some(Default::default());
    let roaming = manifests(gang("roam").members(8, pod("worker").gpus(8)));
    rig.client
        .schedule(v1::ScheduleRequest { manifests: roaming, clusters, queue: true, ..Default::default() })
        .await
        .unwrap();
    let batch = pods(CLUSTER, (0..rig.scaled(10_000)).map(|index| format!("pod-{index}")));
    let last = rig.client.schedule(batch).await.unwrap().decisions.pop().unwrap().id;
    spread_runs_over_a_day(rig).await;
    // Lets the backlog have its first tries.
    tokio::time::sleep(Duration::from_secs(5)).await;

    #[rustfmt::skip]
    let views = [
        "", "/nodes/node-7", "/queues", "/queues/team-0", "/queue", "/pods/default/waiting-0", "/podgroups",
        "/podgroups/default/wide", "/usage", "/usage?span=30d", "/usage.csv", "/timeline",
    ];
    let others =
        ["/", "/queue", "/queue/podgroup/default/roam", "/search?q=-7", "/history", &format!("/decisions/{last}")];
    let mut report = json!({});
    for path in others.map(String::from).into_iter().chain(views.map(|view| format!("/clusters/{CLUSTER}{view}"))) {
        let mut samples = Vec::new();
        for _ in 0..21 {
            let started = Instant::now();
            assert_eq!(rig.server.get(&path).await.status, 200, "{path}");
            samples.push(started.elapsed());
        }
        report[path] = latencies(samples);
    }
    if stay {
        eprintln!("{report:#}\n{}", rig.server.http_url());
        tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await.unwrap();
    }
    report
}

/// So that the queues have usage in many hours. Triggers keep the sums in step.
async fn spread_runs_over_a_day(rig: &Rig) {
    rig.client.get_usage(Default::default()).await.unwrap();
    let update = "WITH moved AS (UPDATE berth.run_rows SET started = started - id % 23 * 3600000000 RETURNING 1)
        SELECT count(*)::float8 FROM moved";
    assert!(rig.sql(update).await > 0.0);
}
