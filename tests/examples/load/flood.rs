//! Requests that stand for far more memory than their bytes, in waves, while another cluster takes one pod a call.

use std::cell::Cell;
use std::time::{Duration, Instant};

use berth_proto::v1;
use berth_tests::costly;
use berth_tests::raw::call_at;
use bytes::Bytes;
use futures::future::join_all;
use prost::Message;
use serde_json::{Value, json};
use tonic::Code;

use crate::rig::{Rig, latencies, pods, rounded, time};

const QUIET: &str = "quiet";
const CLUSTERS: usize = 6;
const SCHEDULE: &str = "/berth.v1.SchedulerService/Schedule";
const LIST_PODS: &str = "/berth.v1.ClusterService/ListPods";
const MIB: usize = 1 << 20;

/// An RPC's path and its encoded request.
type Call = (&'static str, Bytes);

pub(crate) async fn flood(rig: &Rig) -> Value {
    rig.add_nodes(QUIET, rig.scaled(5_000)).await;
    for number in 0..CLUSTERS {
        rig.add_nodes(&cluster(number), rig.scaled(100)).await;
    }
    let is_over = Cell::new(false);
    let quiet = async {
        let mut samples = Vec::new();
        for call in (0..).take_while(|_| !is_over.get()) {
            samples.push(time(&rig.client, pods(QUIET, [format!("pod-{call}")])).await);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        samples
    };
    let loud = async {
        let mut reports = Vec::new();
        for (name, calls) in tokio::task::spawn_blocking(waves).await.unwrap() {
            let mut report = send(rig, calls).await;
            (report["wave"], report["memory"]) = (name.into(), rig.memory());
            reports.push(report);
        }
        is_over.set(true);
        reports
    };
    let (samples, waves) = tokio::join!(quiet, loud);
    let slowest = |key| waves.iter().filter_map(|wave| wave[key].as_f64()).fold(0.0, f64::max);
    json!({
        "slowest_refusal_s": slowest("slowest_refusal_s"),
        "slowest_served_s": slowest("slowest_served_s"),
        "one_pod_calls": latencies(samples),
        "waves": waves,
    })
}

fn cluster(number: usize) -> String {
    format!("loud-{}", number % CLUSTERS)
}

fn waves() -> Vec<(&'static str, Vec<Call>)> {
    let to_each = |count: usize, request: v1::ScheduleRequest| -> Vec<Call> {
        let to = |number| v1::ScheduleRequest { cluster: cluster(number), ..request.clone() };
        (0..count).map(|number| (SCHEDULE, to(number).encode_to_vec().into())).collect()
    };
    let queued = |request| v1::ScheduleRequest { queue: true, ..request };
    let empty = |count, mib: usize| vec![(SCHEDULE, Bytes::from(costly::empty_pod_sets(mib * MIB / 2))); count];
    let listing = v1::ListPodsRequest { cluster: cluster(0), page_size: 10_000, ..Default::default() };
    let mut waves = vec![
        ("32 MiB of empty pod sets", empty(4, 32)),
        ("12 MiB of empty pod sets", empty(8, 12)),
        ("3 MiB of empty pod sets", empty(8, 3)),
        ("1 MiB of empty pod sets", empty(8, 1)),
        ("gangs of 60,000 with 250 long resource names", to_each(6, queued(costly::picky_gang("picky", 60_000)))),
        ("a gang of 4,000 with those names, queued", to_each(1, queued(costly::picky_gang("picky", 4_000)))),
        ("pages of its pods", vec![(LIST_PODS, listing.encode_to_vec().into()); 32]),
        ("gangs of 200,000", to_each(6, costly::gang("large", 200_000))),
        ("Deployments of 200,000", to_each(6, costly::deployment("large", 200_000))),
    ];
    waves.push(("all of these", waves.iter().flat_map(|(_, calls)| calls.clone()).collect()));
    // One after another, until what they leave waiting has the next refused.
    let one_each = to_each(CLUSTERS, queued(costly::gang("queued", 200_000)));
    waves.extend(one_each.into_iter().map(|call| ("a gang of 200,000, queued", vec![call])));
    waves
}

/// Makes the calls at once, each on a connection of its own and without retries. They have a thread to themselves, so
/// that moving their bytes does not count as the server's delay of the one-pod calls.
async fn send(rig: &Rig, calls: Vec<Call>) -> Value {
    let address = rig.server.address().to_owned();
    let answers = tokio::task::spawn_blocking(move || {
        let timed = async |(path, message): Call| {
            let started = Instant::now();
            (call_at(&address, path, &[], message).await, started.elapsed())
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(join_all(calls.into_iter().map(timed)))
    });
    let (served, refused): (Vec<_>, Vec<_>) =
        answers.await.unwrap().into_iter().partition(|(status, _)| status.code() == Code::Ok);
    for (status, _) in &refused {
        assert!(matches!(status.code(), Code::ResourceExhausted | Code::InvalidArgument), "{status:?}");
    }
    let slowest = |answers: &[(_, Duration)]| answers.iter().map(|it| it.1).max().map(|it| rounded(it.as_secs_f64()));
    json!({
        "served": served.len(), "slowest_served_s": slowest(&served),
        "refused": refused.len(), "slowest_refusal_s": slowest(&refused),
        "a_refusal": refused.first().map(|(status, _)| status.message()),
    })
}
