//! A call counts for what it becomes in memory, not for its bytes on the wire.

use berth_client::manifest;
use berth_proto::karmada::{Component, ComponentSetsRequest};
use berth_proto::v1::*;
use berth_tests::{Server, costly, eventually, manifests, node, placed, pod};
use prost::Message;
use prost::encoding::bytes;
use serde_json::json;
use tonic::Code;

use super::{assert_memory_stayed_below, block_commits, until_commits_wait, without_retries};
use crate::raw::call;

const SCHEDULE: &str = "/berth.v1.SchedulerService/Schedule";
const APPLY: &str = "/berth.v1.ClusterService/Apply";
const KARMADA: &str = "/github.com.karmada_io.karmada.pkg.estimator.service.Estimator/MaxAvailableComponentSets";
const MIB: usize = 1 << 20;

async fn with_call_memory(mib: &str) -> Server {
    let server = Server::builder().args(["--call-memory", mib]).start().await;
    server.apply(node("a")).await;
    server
}

async fn assert_too_large(server: &Server, what: &str, path: &str, request: Vec<u8>) {
    let status = call(server, path, &[], request).await;
    assert!(status.code() == Code::ResourceExhausted && status.message().contains("--call-memory"), "{what}: {status}");
}

#[tokio::test]
async fn millions_of_empty_items_are_refused_before_they_are_decoded() {
    let server = Server::start().await;
    let reference = DeleteRequest { objects: vec![Default::default()], ..Default::default() }.encode_to_vec();
    let file = SyncRequest { manifests: vec![Default::default()], ..Default::default() }.encode_to_vec();
    for (path, request) in [
        (SCHEDULE, costly::empty_pod_sets(16 * MIB)),
        (SCHEDULE, costly::empty_pod_sets(MIB)),
        ("/berth.v1.ClusterService/Delete", reference.repeat(4 * MIB)),
        ("/berth.v1.ClusterService/Sync", file.repeat(4 * MIB)),
    ] {
        let status = call(&server, path, &[], request).await;
        assert!(status.code() == Code::ResourceExhausted && status.message().contains("too many"), "{path}: {status}");
    }
    assert_memory_stayed_below(&server, 300);
}

#[tokio::test]
async fn a_forwarded_request_is_counted_like_a_direct_one() {
    let server = with_call_memory("16").await;
    let mut envelope = Vec::new();
    bytes::encode(2, &costly::empty_pod_sets(100_000), &mut envelope);
    let status = call(&server, "/berth.internal.Peer/Schedule", &[("berth-on-behalf-of", "anonymous")], envelope).await;
    assert!(status.message().contains("--call-memory"), "{status}");
}

#[tokio::test]
async fn every_way_to_say_many_pods_in_few_bytes_is_counted() {
    let server = with_call_memory("16").await;
    let (gang, deployment) = (costly::gang("g", 10_000), costly::deployment("d", 10_000));
    let in_fleet = ScheduleRequest { clusters: Some(Default::default()), ..gang.clone() };
    let in_new_cluster = ScheduleRequest { cluster: "new".into(), ..gang.clone() };
    let dry_run = ScheduleRequest { dry_run: true, ..in_new_cluster.clone() };
    let applied = ApplyRequest { gangs: gang.gangs.clone(), ..Default::default() };
    let estimate = EstimateRequest { manifests: deployment.manifests.clone(), ..Default::default() };
    let components = vec![Component { replicas: 10_000, ..Default::default() }];
    for (what, path, request) in [
        ("a gang", SCHEDULE, gang.encode_to_vec()),
        ("a Deployment", SCHEDULE, deployment.encode_to_vec()),
        ("long resource names", SCHEDULE, costly::picky_gang("g", 100).encode_to_vec()),
        ("the fleet", SCHEDULE, in_fleet.encode_to_vec()),
        ("a new cluster", SCHEDULE, in_new_cluster.encode_to_vec()),
        ("a dry run", SCHEDULE, dry_run.encode_to_vec()),
        ("Apply", APPLY, applied.encode_to_vec()),
        ("Estimate", "/berth.v1.SchedulerService/Estimate", estimate.encode_to_vec()),
        ("Karmada", KARMADA, ComponentSetsRequest { components, ..Default::default() }.encode_to_vec()),
    ] {
        assert_too_large(&server, what, path, request).await;
    }
    assert_eq!(server.client().list_clusters(Default::default()).await.unwrap().clusters.len(), 1);
    assert_eq!(server.history("default").await, []);
    assert_eq!(server.client().schedule(costly::gang("g", 1_000)).await.unwrap().decisions.len(), 1_000);
}

#[tokio::test]
async fn what_aliases_stand_for_adds_up_over_files_and_templates() {
    let server = with_call_memory("128").await;
    let image = "i".repeat(4000);
    let containers: String = (1..250).map(|index| format!(", {{name: c{index}, image: *i}}")).collect();
    let spec = format!("{{containers: [{{name: c, image: &i {image}}}{containers}]}}");
    let mut templates = costly::gang("g", 1);
    let set = |index| PodSet { name: format!("s{index}"), count: 1, template: spec.clone(), ..Default::default() };
    let file = |index| manifest("m", format!("kind: Pod\nmetadata: {{name: p{index}}}\nspec: {spec}"));
    let files = |count| ApplyRequest { manifests: (0..count).map(file).collect(), ..Default::default() };
    templates.gangs[0].pod_sets = (0..150).map(set).collect();

    server.client().apply(files(1)).await.unwrap();
    assert_too_large(&server, "files", APPLY, files(150).encode_to_vec()).await;
    assert_too_large(&server, "templates", SCHEDULE, templates.encode_to_vec()).await;
}

#[tokio::test]
async fn a_large_call_is_refused_for_now_while_another_has_the_memory_even_if_that_was_cancelled() {
    let server = with_call_memory("16").await;
    server.apply_in("other", node("a")).await;
    let (client, lock) = (without_retries(&server), block_commits(&server, "default").await);
    tokio::select! {
        answer = client.schedule(costly::gang("first", 3_000)) => panic!("it cannot commit: {answer:?}"),
        () = until_commits_wait(&server, 1) => {}
    }
    eventually("the call has ended", async || server.metric("berth_calls_in_flight").await == 0.0).await;

    let second = ScheduleRequest { cluster: "other".into(), ..costly::gang("second", 3_000) };
    let refusal = client.schedule(second.clone()).await.unwrap_err();
    assert!(refusal.code() == Code::ResourceExhausted && refusal.is_transient(), "{refusal:?}");
    assert_eq!(placed(&server.schedule_in("other", pod("small")).await), [("default/small", "a")]);

    drop(lock);
    assert_eq!(server.client().schedule(second).await.unwrap().decisions.len(), 3_000);
}

#[tokio::test]
async fn pods_that_wait_leave_less_for_large_calls_until_they_are_gone() {
    let server = with_call_memory("16").await;
    let client = without_retries(&server);
    for name in ["a", "b"] {
        server.client().schedule(ScheduleRequest { queue: true, ..costly::gang(name, 2_500) }).await.unwrap();
    }
    let large = ScheduleRequest { dry_run: true, ..costly::gang("large", 3_600) };
    let refusal = eventually("a large call is refused", async || client.schedule(large.clone()).await.err()).await;
    assert!(refusal.is_transient() && refusal.to_string().contains("waiting pods"), "{refusal:?}");

    client.release(ReleaseRequest { groups: vec!["a".into(), "b".into()], ..Default::default() }).await.unwrap();
    server.client().schedule(large).await.unwrap();
}

#[tokio::test]
async fn a_snapshot_may_be_larger_than_the_memory_for_calls() {
    let server = with_call_memory("16").await;
    let running = |index: usize| pod(&format!("p{index}")).on("a");
    let part = move |number: usize| SyncRequest {
        manifests: manifests((0..2_000).map(|index| running(2_000 * number + index)).collect::<Vec<_>>()),
        complete: number == 9,
        ..Default::default()
    };
    let reply = server.client().sync(futures::stream::iter((0..10).map(part))).await.unwrap();
    assert_eq!(reply.applied["Pod"], 20_000);
}

#[tokio::test]
async fn long_reasons_are_cut_and_so_are_the_pages_that_list_them() {
    let server = with_call_memory("1024").await;
    let client = server.client();
    let reply = client.schedule(ScheduleRequest { queue: true, ..costly::picky_gang("g", 600) }).await.unwrap();
    let first = &reply.decisions[0];
    assert!(first.message.contains("1 Insufficient ddd") && first.message.ends_with("more reason(s)."), "{first:?}");
    assert!(reply.decisions.iter().all(|decision| decision.encoded_len() < 9_000));

    let pods = client.list_pods(ListPodsRequest { page_size: 10_000, ..Default::default() }).await.unwrap();
    assert!(pods.encoded_len() < 4 * MIB && !pods.next_page_token.is_empty());
    let history = client.list_decisions(ListDecisionsRequest { page_size: 1_000, ..Default::default() }).await.unwrap();
    assert!(history.encoded_len() < 4 * MIB && !history.next_page_token.is_empty());

    let names = |pods: Vec<String>| std::collections::BTreeSet::from_iter(pods).len();
    assert_eq!(names(server.pods("default").await.into_iter().map(|pod| pod.pod).collect()), 600);
    let refusals = server.history("default").await.into_iter().filter(|it| it.outcome() == Outcome::Unschedulable);
    assert_eq!(names(refusals.map(|decision| decision.pod).collect()), 600);

    let explained = client.explain(ExplainRequest { pod: first.pod.clone(), ..Default::default() }).await.unwrap();
    assert!(explained.nodes[0].detail.len() <= 512, "{:?}", explained.nodes[0]);
}

#[tokio::test]
async fn a_call_with_very_many_long_refusals_keeps_the_later_ones_brief() {
    let server = with_call_memory("1024").await;
    let gates: Vec<_> = (0..1_000).map(|index| json!({"name": format!("example.com/gate-{index}")})).collect();
    let mut request = ScheduleRequest { queue: true, ..costly::gang("g", 5_000) };
    request.gangs[0].pod_sets[0].template =
        json!({"containers": [{"name": "c"}], "schedulingGates": gates}).to_string();

    let decisions = server.client().schedule(request).await.unwrap().decisions;
    let (first, last) = (&decisions[0], &decisions[4_999]);
    assert_eq!((first.message.len(), last.message.len()), (4096, 512));
    assert!(last.message.starts_with("Scheduling is blocked due to") && last.message.ends_with("..."));
    let stored = server.client().get_pod(GetPodRequest { pod: last.pod.clone(), ..Default::default() }).await.unwrap();
    assert_eq!(stored.pod.unwrap().message, last.message);
}
