//! A year of runs is written to the log and counted, and the server is asked about it.

use std::time::{Duration, Instant, SystemTime};

use berth_engine::{CPU, Command, Effects, Ending, Key, MEMORY, PODS, RunEvent, RunStart, RunTerms, Time};
use berth_proto::v1::{self, UsageDimension};
use berth_store::{Batch, Entry, Origin, Replica};
use berth_tests::GPU;
use serde_json::{Value, json};

use crate::rig::{Rig, latencies, rounded};

const CLUSTER: &str = "year";
const YEAR: i64 = 365 * 86_400 * 1_000_000;
const PODS_IN_A_JOB: usize = 10;
/// A job ends once this many more have begun.
const AT_ONCE: usize = 300;

pub(crate) async fn usage(rig: &Rig) -> Value {
    let (store, jobs) = (rig.store().await, rig.scaled(5_000_000) / PODS_IN_A_JOB);
    let mut head = store.ensure_cluster(CLUSTER).await.unwrap().head;
    let writer = Replica::new(rig.server.address());
    let lease = store.acquire(CLUSTER, &writer, Duration::from_secs(600)).await.unwrap().unwrap();
    let start = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as i64 - YEAR;
    let counting = Instant::now();
    for step in Vec::from_iter(0..jobs + AT_ONCE).chunks(500) {
        let time = |job: usize| Time(start + YEAR / (jobs + AT_ONCE) as i64 * job as i64);
        let entries: Vec<_> = step.iter().map(|job| entry(*job, jobs, time(*job))).collect();
        head = store.commit(&lease, &head, &Batch::encode(CLUSTER, &entries, &[], None)).await.unwrap();
        store.count_usage(CLUSTER, head.revision, head.time).await.unwrap();
    }
    store.release(&lease).await.unwrap();
    let micros_a_run = counting.elapsed().as_secs_f64() * 1e6 / (jobs * PODS_IN_A_JOB) as f64;

    // Both ends are within an hour, so that single runs are read as well as sums.
    let timestamp = |micros: i64| Some(berth_proto::Timestamp { seconds: micros / 1_000_000, nanos: 1000 });
    let year = v1::GetUsageRequest {
        cluster: CLUSTER.into(),
        start_time: timestamp(start + 1_000_000),
        end_time: timestamp(start + YEAR - 600_000_000),
        ..Default::default()
    };
    let by = |dimensions: &[UsageDimension], label: &str| v1::GetUsageRequest {
        group_by: dimensions.iter().map(|dimension| (*dimension).into()).collect(),
        label: label.into(),
        ..year.clone()
    };
    let mut report = json!({"runs": jobs * PODS_IN_A_JOB, "logging_and_counting_us_a_run": rounded(micros_a_run)});
    for (name, request) in [
        ("by_queue", by(&[UsageDimension::Queue], "")),
        ("by_namespace_and_model", by(&[UsageDimension::Namespace, UsageDimension::GpuModel], "")),
        ("by_label", by(&[], "project")),
    ] {
        let mut samples = Vec::new();
        for _ in 0..5 {
            let asked = Instant::now();
            let rows = rig.client.get_usage(request.clone()).await.unwrap().rows;
            samples.push(asked.elapsed());
            assert!(rows.iter().map(|row| row.runs).sum::<u64>() as usize > jobs * PODS_IN_A_JOB * 99 / 100);
        }
        report[name] = latencies(samples);
    }
    let mib = |table| async move { rounded(rig.sql(table).await / 1_048_576.0) };
    report["runs_mib"] = mib("SELECT pg_total_relation_size('berth.run_rows')::float8").await.into();
    report["sums_mib"] = mib("SELECT pg_total_relation_size('berth.usage_sums')::float8").await.into();
    report
}

/// Begins one job and ends an earlier one. There are 50 queues, two GPU models and 100 projects.
fn entry(job: usize, jobs: usize, time: Time) -> Entry {
    let mut random = fastrand::Rng::with_seed(job as u64);
    let pods = |job: usize, team: u32| {
        (0..PODS_IN_A_JOB).map(move |pod| Key::new(format!("team-{team}"), format!("job-{job}-{pod}")))
    };
    let (team, gpus) = (random.u32(..50), 1_i64 << random.u32(..4));
    let terms = RunTerms {
        queue: format!("team-{team}").into(),
        submitter: "platform".into(),
        gpu_model: ["h100", "a10"][random.usize(..2)].into(),
        requests: [(CPU, gpus * 8000), (MEMORY, gpus << 35), (GPU, gpus * 1000), (PODS, 1)].into_iter().collect(),
        labels: [("project", format!("project-{team}-{}", random.u8(..2)).into())].into_iter().collect(),
        ..RunTerms::default()
    };
    let starts = pods(job, team).map(|pod| RunStart { pod, node: "node".into(), ..RunStart::default() }).collect();
    let mut runs = Vec::from_iter((job < jobs).then(|| RunEvent::Began(Box::new(terms), starts)));
    if let Some(earlier) = job.checked_sub(AT_ONCE) {
        let team = fastrand::Rng::with_seed(earlier as u64).u32(..50);
        runs.extend(pods(earlier, team).map(|pod| RunEvent::Ended(pod, Ending::Finished, 0)));
    }
    Entry {
        revision: job as u64 + 1,
        origin: Origin { time, ..Origin::default() },
        engine_version: berth_engine::ENGINE_VERSION,
        command: Command::RecordUse,
        effects: Effects { runs, ..Effects::default() },
        passed_over: Vec::new(),
    }
}
