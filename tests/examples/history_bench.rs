//! Fills a cluster's history through a real server on its embedded database, then times questions about it.
//!
//! ```text
//! history_bench BERTH [SCALE]
//! ```
//!
//! Scale 1 is 1,000,000 decisions on 5,000 nodes. Each round schedules a gang of 100 and 400 lone pods. Once the
//! cluster has 20 pods a node, each round also releases the oldest round's pods.

use std::collections::VecDeque;
use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use berth_client::Client;
use berth_proto::v1::replay_response::Event;
use berth_proto::v1::{
    ApplyRequest, Decision, ExplainRequest, ListDecisionsRequest, PodReference, ReleaseRequest, ScheduleRequest,
};
use berth_tests::*;
use sqlx::{Connection, PgConnection};

const GANG: u32 = 100;
const LONE_PODS: u32 = 400;
const PODS_PER_NODE: usize = 20;
const EXPLANATIONS: usize = 21;

#[tokio::main]
async fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (Some(berth), Ok(scale)) = (arguments.first(), arguments.get(1).map_or(Ok(1.0), |text| text.parse::<f64>()))
    else {
        eprintln!("usage: history_bench BERTH [SCALE]");
        return ExitCode::from(2);
    };
    let (nodes, decisions) = ((5_000.0 * scale).max(50.0) as usize, (1_000_000.0 * scale) as usize);

    let home = scratch();
    let postgres = berth_embedded::Embedded::start(home.path()).await.unwrap();
    let address = format!("127.0.0.1:{}", free_port());
    let mut serve = supervised(berth);
    serve.args(["serve", "--listen", &address, "--http-listen", "127.0.0.1:0", "--database-url", &postgres.url()]);
    let mut server = serve.stderr(Stdio::null()).spawn().unwrap();
    let client = Client::new(address).unwrap();
    eventually("the server answers", async || client.list_clusters(Default::default()).await.is_ok()).await;

    let started = Instant::now();
    let samples = fill(&client, nodes, decisions).await;
    let filling = started.elapsed();
    let mut sql = PgConnection::connect(&postgres.url()).await.unwrap();
    let (stored, bytes): (i64, i64) = sqlx::query_as(
        "SELECT (SELECT count(*) FROM berth.decisions), sum(pg_total_relation_size(oid))::bigint
         FROM pg_class WHERE relnamespace = 'berth'::regnamespace AND relkind = 'r'",
    )
    .fetch_one(&mut sql)
    .await
    .unwrap();
    println!("{stored} decisions on {nodes} nodes, stored in {filling:.1?}");

    let mut met = verdict("bytes a decision, all tables and indexes", (bytes / stored) as f64, 1000.0);
    met &= time_pages(&client, &samples).await;
    met &= time_explanations(&client, &samples).await;
    met &= time_whole_history(&client).await;
    server.kill().await.unwrap();
    postgres.stop().await;
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns one gang member's placement from each round, oldest first.
async fn fill(client: &Client, nodes: usize, decisions: usize) -> Vec<Decision> {
    let node = |index| node(&format!("node-{index:05}")).label("zone", &format!("zone-{}", index % 5)).gpus(8);
    let cluster: Vec<_> = (0..nodes).map(node).collect();
    client.apply(ApplyRequest { manifests: manifests(cluster), ..Default::default() }).await.unwrap();

    let mut random = fastrand::Rng::with_seed(1);
    let (mut stored, mut samples, mut running) = (0, Vec::new(), VecDeque::new());
    while stored < decisions {
        let job = format!("job-{:05}", samples.len());
        let mut shape = |name: &str| {
            pod(name).cpu(&format!("{}m", 250 * random.u32(1..8))).memory(&format!("{}Gi", random.u32(1..8)))
        };
        let lone: Vec<_> = (0..LONE_PODS).map(|index| shape(&format!("{job}-service-{index}"))).collect();
        let manifests = manifests((gang(&job).members(GANG, shape("worker")), lone));
        let answers = client.schedule(ScheduleRequest { manifests, ..Default::default() }).await.unwrap().decisions;
        assert_eq!(placed(&answers).len(), answers.len());
        stored += answers.len();
        samples.push(answers[random.usize(..GANG as usize)].clone());
        running.push_back(answers.into_iter().map(|it| PodReference { pod: it.pod, uid: it.uid }).collect::<Vec<_>>());

        if running.len() * (GANG + LONE_PODS) as usize > nodes * PODS_PER_NODE {
            let pods = running.pop_front().unwrap();
            stored += pods.len();
            client.release(ReleaseRequest { pods, ..Default::default() }).await.unwrap();
        }
    }
    samples
}

async fn time_pages(client: &Client, samples: &[Decision]) -> bool {
    let mut random = fastrand::Rng::with_seed(2);
    let pages = (samples.len() * 2).clamp(100, 1000);
    let mut met = true;
    for filter in ["pod", "group", "node"] {
        let mut times = Vec::new();
        for _ in 0..pages {
            let sample = random.choice(samples).unwrap().clone();
            let page = ListDecisionsRequest { cluster: "default".into(), ..Default::default() };
            let request = match filter {
                "pod" => ListDecisionsRequest { pod: sample.pod, ..page },
                "group" => ListDecisionsRequest { group: sample.group, ..page },
                _ => ListDecisionsRequest { node: sample.node, ..page },
            };
            let started = Instant::now();
            assert!(!client.list_decisions(request).await.unwrap().decisions.is_empty());
            times.push(started.elapsed());
        }
        times.sort();
        println!("     page by {filter}, median: {:.1?}", times[pages / 2]);
        met &= verdict(&format!("ms for a page by {filter}, p99"), milliseconds(times[pages * 99 / 100]), 10.0);
    }
    met
}

async fn time_explanations(client: &Client, samples: &[Decision]) -> bool {
    let mut times = Vec::new();
    for step in 0..EXPLANATIONS {
        let decision_id = samples[step * (samples.len() - 1) / (EXPLANATIONS - 1)].id.clone();
        let started = Instant::now();
        let explanation = client.explain(ExplainRequest { decision_id, ..Default::default() }).await.unwrap();
        times.push(started.elapsed());
        assert!(explanation.discrepancy.is_empty() && !explanation.nodes.is_empty(), "{}", explanation.discrepancy);
    }
    println!("     Explain, oldest: {:.0?}, newest: {:.0?}", times[0], times[EXPLANATIONS - 1]);
    times.sort();
    println!("     Explain, median of {EXPLANATIONS} across history: {:.0?}", times[EXPLANATIONS / 2]);
    verdict("ms for the slowest Explain", milliseconds(times[EXPLANATIONS - 1]), 1000.0)
}

async fn time_whole_history(client: &Client) -> bool {
    let started = Instant::now();
    let is_sound = client.verify(Default::default()).await.unwrap().ok;
    println!("     Verify: {:.1?}, {}", started.elapsed(), if is_sound { "passed" } else { "FAILED" });

    let started = Instant::now();
    let mut events = client.replay(Default::default()).await.unwrap();
    loop {
        if let Some(Event::Report(report)) = events.message().await.unwrap().unwrap().event {
            println!(
                "     Replay: {:.1?}, {} of {} reproduced",
                started.elapsed(),
                report.reproduced,
                report.decisions
            );
            return is_sound && report.different == 0;
        }
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

fn verdict(measure: &str, value: f64, limit: f64) -> bool {
    println!("{} {measure}: {value:.1} (target: under {limit})", if value < limit { "ok  " } else { "MISS" });
    value < limit
}
