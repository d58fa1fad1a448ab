//! Who used what.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_engine::Time;
use berth_proto::v1::*;
use berth_tests::*;
use tonic::Code;

use crate::calendar::{now, time_of};

const MODEL: &str = "nvidia.com/gpu.product";

/// One run, by the times in the replies that began and ended it.
struct Seen {
    pod: String,
    /// Its queue, GPU model and project.
    group: [String; 3],
    gpus: u32,
    start: Time,
    end: Option<Time>,
}

fn timestamp(time: Time) -> Option<berth_proto::Timestamp> {
    Some(berth_proto::Timestamp { seconds: time.0 / 1_000_000, nanos: (time.0 % 1_000_000) as i32 * 1000 })
}

/// In GPU-microseconds, which are whole numbers.
async fn assert_usage(server: &Server, seen: &[Seen], since: Time, until: Time) {
    let mut expected = BTreeMap::<_, i64>::new();
    for run in seen {
        let micros = run.end.unwrap_or(until).min(until).since(run.start.max(since)).as_micros() as i64;
        *expected.entry(run.group.clone()).or_default() += micros * i64::from(run.gpus);
    }
    let request = GetUsageRequest {
        start_time: timestamp(since),
        end_time: timestamp(until),
        group_by: vec![UsageDimension::Queue.into(), UsageDimension::GpuModel.into()],
        label: "project".into(),
        ..Default::default()
    };
    let rows = server.client().get_usage(request).await.unwrap().rows.into_iter();
    let mut found: BTreeMap<_, _> =
        rows.map(|it| ([it.queue, it.gpu_model, it.label_value], (it.hours[GPU] * 3.6e9).round() as i64)).collect();
    [&mut found, &mut expected].into_iter().for_each(|sums| sums.retain(|_, micros| *micros != 0));
    assert_eq!(found, expected, "from {} to {}", since.0, until.0);
}

async fn finish(server: &Server, run: &mut Seen) {
    let event = JobEvent::Succeeded.into();
    let report = ReportJobRequest { job: format!("pod/{}", run.pod), event, ..Default::default() };
    run.end = Some(time_of(server.client().report_job(report).await.unwrap().decisions[0].time));
}

#[tokio::test]
async fn usage_equals_an_independent_sum_across_retention_and_kill_9() {
    let mut server = Server::builder().args(["--lease-duration", "1s"]).start().await;
    let nodes = ["h100", "a10"].map(|model| node(model).gpus(500).label(MODEL, model));
    server.apply((nodes, queue("vision"), queue("speech"))).await;
    let (mut random, mut seen, began) = (fastrand::Rng::with_seed(15), Vec::<Seen>::new(), now());
    for step in 0..150 {
        let mut running: Vec<_> = seen.iter_mut().filter(|run| run.end.is_none()).collect();
        if random.u8(..5) < 2 && !running.is_empty() {
            finish(&server, running.swap_remove(random.usize(..running.len()))).await;
        } else {
            let (queue, project) = (["vision", "speech"][random.usize(..2)], ["", "p", "q"][random.usize(..3)]);
            let gpus = random.u32(1..=8);
            let job = pod(&format!("job-{step}")).gpus(gpus).queue(queue);
            let it =
                server.submit(if project.is_empty() { job } else { job.label("project", project) }).await.remove(0);
            seen.push(Seen {
                pod: it.pod,
                group: [queue.into(), it.node, project.into()],
                gpus,
                start: time_of(it.time),
                end: None,
            });
        }
        if step % 10 == 0 {
            let mut span = [(); 2].map(|()| Time(random.i64(began.0..=now().0)));
            span.sort();
            assert_usage(&server, &seen, span[0], span[1]).await;
        }
        if step % 50 == 25 {
            // It may die in the midst of counting.
            let client = server.client();
            let counting = tokio::spawn(async move { client.get_usage(GetUsageRequest::default()).await });
            tokio::time::sleep(Duration::from_millis(random.u64(..20))).await;
            server.restart().await;
            counting.abort();
        }
    }

    // Retention must count these before it prunes them.
    for run in seen.iter_mut().filter(|run| run.end.is_none()).skip(3) {
        finish(&server, run).await;
    }
    server.kill().await;
    let server = Server::builder().database(server.database()).args(["--retention", "1s"]).start().await;
    let left =
        "SELECT (SELECT count(*) FROM berth.decisions) + (SELECT count(*) FROM berth.runs WHERE ended_at IS NOT NULL)";
    eventually("the history is pruned", async || server.database().count(left).await == 0).await;
    assert_usage(&server, &seen, Time(0), now()).await;
    for view in ["usage_totals", "usage_by_day"] {
        let runs = format!("SELECT sum(runs)::bigint FROM berth.{view} WHERE resource = '{GPU}'");
        assert_eq!(server.database().count(&runs).await, seen.len() as i64, "{view}");
    }
}

#[tokio::test]
async fn waits_evictions_and_lost_work_go_to_the_submitter_and_outlast_the_cluster() {
    let server = Server::start().await;
    server.apply(node("a").gpus(8)).await;
    server.submit(pod("low").namespace("lab").gpus(8)).await;
    let submitted = time_of(server.submit(pod("high").gpus(8).priority(9)).await[0].time);
    tokio::time::sleep(Duration::from_secs(1)).await;
    server.run("report failed pod/lab/low").await;
    let history = server.history("default").await;
    let terms = |outcome| history.iter().rfind(|it| it.outcome() == outcome).unwrap().terms.clone().unwrap();
    let (low, high) = (terms(Outcome::Released), terms(Outcome::Placed));
    assert_eq!((high.priority, high.requests[GPU].as_str(), time_of(high.submit_time)), (9, "8", submitted));
    server.run("cluster delete default --force").await;

    let usage = server.cli("usage --by namespace,caller -o json".split(' ')).run().await.success();
    let rows = serde_json::from_str::<GetUsageResponse>(&usage.stdout).unwrap().rows;
    let counts: Vec<_> =
        rows.iter().map(|it| (it.namespace.as_str(), it.caller.as_str(), it.runs, it.evictions)).collect();
    assert_eq!(counts, [("default", "anonymous", 1, 0), ("lab", "anonymous", 1, 1)]);
    assert!((rows[0].wait_seconds - time_of(high.start_time).since(submitted).as_secs_f64()).abs() < 1e-7);
    let ran = time_of(low.end_time).since(time_of(low.start_time)).as_secs();
    assert_eq!((rows[1].lost_hours[GPU] * 3600.0).round() as u64, 8 * ran);

    let csv = server.run("usage --by namespace -o csv").await;
    assert!(csv.starts_with(r#""namespace","runs","wait_seconds","evictions","nvidia.com/gpu hours""#), "{csv}");
    assert!(server.run("usage").await.starts_with("QUEUE   NVIDIA.COM/GPU HOURS"));
}

#[tokio::test]
async fn a_queue_with_no_usage_of_its_own_gets_a_warning() {
    let server = Server::start().await;
    server.apply((node("a").gpus(8), queue("lab"), queue("vision").parent("lab"))).await;
    server.submit(pod("train").gpus(8).queue("vision")).await;
    let usage_of = async |queue: &str| {
        server.client().get_usage(GetUsageRequest { queue: queue.into(), ..Default::default() }).await.unwrap()
    };
    let (parent, child) = (usage_of("lab").await, usage_of("vision").await);
    assert!(
        parent.rows.is_empty() && parent.warnings[0].contains("no usage was counted under the queue lab"),
        "{parent:?}"
    );
    assert_eq!((child.rows.len(), child.warnings.len()), (1, 0));
}

#[tokio::test]
async fn a_bad_question_names_its_field() {
    let server = Server::start().await;
    let (start_time, end_time) = (timestamp(Time(2_000_000)), timestamp(Time(1_000_000)));
    for (request, code, expected) in [
        (GetUsageRequest { start_time, end_time, ..Default::default() }, Code::InvalidArgument, "end_time"),
        (GetUsageRequest { group_by: vec![99], ..Default::default() }, Code::InvalidArgument, "group_by"),
        (GetUsageRequest { label: "a b".into(), ..Default::default() }, Code::InvalidArgument, "label"),
        (GetUsageRequest { cluster: "nowhere".into(), ..Default::default() }, Code::NotFound, "nowhere"),
    ] {
        let error = server.client().get_usage(request).await.unwrap_err();
        assert!(error.code() == code && error.to_string().contains(expected), "{error}");
    }
}
