//! Dynamic resource allocation, through the service.

use std::collections::BTreeSet;

use berth_proto::v1::*;
use berth_tests::devices::{CLASS, DRIVER, claim, class, slice, template};
use berth_tests::{Objects, Server, eventually, gang, manifests, node, placed, pod, queue};
use serde_json::json;
use tonic::Code;

/// Nodes with this many devices each, and the templates `one` and `two`.
async fn cluster(nodes: &[(&str, u32)]) -> Server {
    let server = Server::start().await;
    let nodes: Vec<_> = nodes.iter().map(|(name, count)| (node(name), slice(name, *count))).collect();
    server.apply((nodes, class(), template("one", 1), template("two", 2))).await;
    server
}

fn names<'a>(devices: impl IntoIterator<Item = &'a Device>) -> Vec<String> {
    devices.into_iter().map(|it| format!("{}/{}", it.pool, it.device)).collect()
}

/// The devices that a call gives out.
async fn allocate(server: &Server, objects: impl Objects) -> Vec<String> {
    let decisions = server.schedule(objects).await;
    names(decisions.iter().filter(|it| it.outcome() == Outcome::Placed).flat_map(|it| &it.devices))
}

async fn report_gone(server: &Server, pod: &str) {
    let removed = vec![PodReference { pod: pod.into(), ..Default::default() }];
    server.client().reconcile(ReconcileRequest { removed, ..Default::default() }).await.unwrap();
}

/// The words of each line that a command prints.
async fn rows(server: &Server, args: &[&str]) -> Vec<Vec<String>> {
    let shown = server.cli(args).run().await.success().stdout;
    shown.lines().map(|line| line.split_whitespace().map(Into::into).collect()).collect()
}

#[track_caller]
fn assert_row(rows: &[Vec<String>], words: &[&str]) {
    assert!(rows.iter().any(|row| words.iter().all(|word| row.iter().any(|it| it == word))), "{words:?}: {rows:?}");
}

async fn assert_replays_and_verifies(server: &Server) {
    let report = server.replay(Default::default()).await;
    assert!(report.decisions > 0);
    assert_eq!((report.differences, report.reproduced), (vec![], report.decisions));
    server.verify().await;
}

#[tokio::test]
async fn an_allocation_is_in_the_answer_the_pod_the_history_and_explain() {
    let server = cluster(&[("a", 3)]).await;
    let answer = server.schedule((claim("pair", 2), pod("web").claim("pair"))).await.remove(0);
    let expected = ["gpu-0", "gpu-1"].map(|device| Device {
        claim: "default/pair".into(),
        claim_entry: "pair".into(),
        request: "gpus".into(),
        driver: DRIVER.into(),
        pool: "a".into(),
        device: device.into(),
        ..Default::default()
    });
    assert_eq!(answer.devices, expected);
    assert_eq!(server.pods("default").await[0].devices, expected);
    assert_eq!(server.history("default").await[0].devices, expected);
    assert_eq!(server.schedule(pod("web").claim("pair")).await[0].devices, expected);
    let request = ExplainRequest { decision_id: answer.id.clone(), ..Default::default() };
    let explained = server.client().explain(request).await.unwrap();
    assert_eq!((explained.discrepancy.as_str(), explained.decision.unwrap().devices), ("", expected.into()));

    assert_row(&rows(&server, &["get", "pods"]).await, &["default/web", "gpu-0,gpu-1"]);
    assert_row(&rows(&server, &["history"]).await, &["default/web", "gpu-0,gpu-1"]);
    assert_row(&rows(&server, &["explain", "pod/web"]).await, &["default/pair", "gpus", DRIVER, "a", "gpu-1"]);
    let nodes = rows(&server, &["get", "nodes"]).await;
    let column = nodes[0].iter().position(|heading| *heading == CLASS.to_uppercase()).expect("a column for the class");
    assert_eq!(nodes[1][column], "2/3");
    for path in ["/clusters/default/pods/default/web".into(), format!("/decisions/{}", answer.id)] {
        let page = server.get(&path).send().await.unwrap().body;
        assert!(page.contains(r#">gpu-1</td><td class="name" data-label="Pool">a</td>"#), "{page}");
    }
}

#[tokio::test]
async fn allocations_survive_a_stop_a_checkpoint_and_a_kill() {
    let mut server = cluster(&[("a", 4)]).await;
    assert_eq!(allocate(&server, pod("first").claim_from("two")).await, ["a/gpu-0", "a/gpu-1"]);
    assert!(server.stop().await.success());
    server.restart().await;
    let store = berth_store::Store::connect(&server.database().url()).await.unwrap();
    store.checkpoint("default", &store.existing_cluster("default").await.unwrap().head).await.unwrap();
    assert_eq!(allocate(&server, pod("second").claim_from("one")).await, ["a/gpu-2"]);
    let before = server.pods("default").await;

    server.kill().await;
    server.restart().await;

    assert_eq!(server.pods("default").await, before);
    assert_eq!(allocate(&server, pod("large").claim_from("two")).await, [""; 0]);
    assert_eq!(allocate(&server, pod("last").claim_from("one")).await, ["a/gpu-3"]);
    assert_replays_and_verifies(&server).await;
}

#[tokio::test]
async fn a_gang_that_half_fits_leaves_no_allocation() {
    let server = cluster(&[("a", 2), ("b", 2)]).await;
    let refused = server.schedule(gang("large").members(3, pod("w").claim_from("two"))).await;
    assert_eq!((refused.len(), placed(&refused)), (3, vec![]));
    assert!(refused.iter().all(|decision| decision.devices.is_empty()));

    let given = allocate(&server, gang("fits").members(2, pod("w").claim_from("two"))).await;
    assert_eq!(BTreeSet::from_iter(given), ["a/gpu-0", "a/gpu-1", "b/gpu-0", "b/gpu-1"].map(String::from).into());
    assert_replays_and_verifies(&server).await;
}

#[tokio::test]
async fn a_shared_claim_is_freed_with_its_last_pod() {
    let mut server = cluster(&[("a", 1)]).await;
    let sharers = (claim("common", 1), pod("first").claim("common"), pod("second").claim("common"));
    assert_eq!(allocate(&server, sharers).await, ["a/gpu-0", "a/gpu-0"]);

    report_gone(&server, "first").await;
    server.restart().await;
    assert_eq!(allocate(&server, pod("other").claim_from("one")).await, [""; 0]);
    report_gone(&server, "second").await;
    assert_eq!(allocate(&server, pod("other").claim_from("one")).await, ["a/gpu-0"]);
    assert_replays_and_verifies(&server).await;
}

#[tokio::test]
async fn preemption_frees_devices() {
    let server = cluster(&[("a", 2)]).await;
    server.schedule(pod("kept").priority(5).claim_from("one")).await;
    assert_eq!(allocate(&server, pod("low").claim_from("one")).await, ["a/gpu-1"]);

    let request = ScheduleRequest {
        manifests: manifests(pod("high").priority(9).claim_from("one")),
        queue: true,
        ..Default::default()
    };
    let nomination = server.client().schedule(request).await.unwrap().decisions.remove(0);
    assert_eq!((nomination.outcome(), nomination.victims), (Outcome::Nominated, vec!["default/low".into()]));
    report_gone(&server, "low").await;

    let high = async || server.pods("default").await.into_iter().find(|it| it.pod == "default/high").unwrap();
    eventually("the preemptor is placed", async || high().await.node == "a").await;
    assert_eq!(names(&high().await.devices), ["a/gpu-1"]);
    assert_replays_and_verifies(&server).await;
}

#[tokio::test]
async fn a_queues_limit_by_class_holds_and_is_shown() {
    let server = cluster(&[("a", 8)]).await;
    let resource = format!("{CLASS}.deviceclass.resource.k8s.io/devices");
    server.apply(queue("team").set("/spec/resources", json!([{"name": resource, "limit": "3"}]))).await;
    let job = |name, template| pod(name).queue("team").claim_from(template);

    assert_eq!(allocate(&server, job("first", "two")).await.len(), 2);
    let refused = server.schedule(job("second", "two")).await.remove(0);
    assert_eq!((refused.outcome(), refused.reason()), (Outcome::Unschedulable, Reason::Quota));
    let queues = rows(&server, &["get", "queues"]).await;
    let cell = |heading| &queues[1][queues[0].iter().position(|it| it == heading).unwrap()];
    assert_eq!(["RESOURCE", "LIMIT", "USED"].map(cell), [&resource, "3", "2"]);
    assert_eq!(allocate(&server, job("third", "one")).await.len(), 1);
    assert_replays_and_verifies(&server).await;
}

#[tokio::test]
async fn estimate_counts_copies_by_devices() {
    let server = cluster(&[("a", 5), ("b", 3)]).await;
    let copies = async || {
        let request = EstimateRequest { manifests: manifests(pod("w").claim_from("two")), ..Default::default() };
        server.client().estimate(request).await.unwrap().estimates[0].copies
    };
    assert_eq!(copies().await, 3);
    assert_eq!(allocate(&server, pod("taker").claim_from("two")).await.len(), 2);
    assert_eq!(copies().await, 2);
}

#[tokio::test]
async fn a_malformed_selector_is_refused_with_its_position_and_stores_nothing() {
    let server = cluster(&[("a", 1)]).await;
    let revision = async || server.client().get_cluster(Default::default()).await.unwrap().cluster.unwrap().revision;
    let before = revision().await;
    let mut broken = claim("broken", 1);
    broken["spec"]["devices"]["requests"][0]["exactly"]["selectors"] = json!([{"cel": {"expression": "true && oops"}}]);
    let request = ScheduleRequest { manifests: manifests((node("b"), broken, pod("p"))), ..Default::default() };

    let error = server.client().schedule(request).await.unwrap_err();

    let place =
        "ResourceClaim default/broken: spec.devices.requests[0].exactly.selectors[0].cel.expression: line 1, column 9";
    assert!(error.code() == Code::InvalidArgument && error.to_string().contains(place), "{error}");
    assert_eq!(revision().await, before);
    assert_eq!(allocate(&server, pod("p").claim_from("one")).await, ["a/gpu-0"]);
}

#[tokio::test]
async fn a_typed_pod_set_claims_devices_through_its_template() {
    let server = cluster(&[("a", 2)]).await;
    let template = "{containers: [{}], resourceClaims: [{name: gpu, resourceClaimTemplateName: one}]}".into();
    let pod_sets = vec![PodSet { name: "w".into(), count: 2, template, ..Default::default() }];
    let gangs = vec![Gang { group: "default/train".into(), pod_sets, ..Default::default() }];
    let decisions = server.client().schedule(ScheduleRequest { gangs, ..Default::default() }).await.unwrap().decisions;
    assert_eq!(names(decisions.iter().flat_map(|it| &it.devices)), ["a/gpu-0", "a/gpu-1"]);
}

#[tokio::test]
async fn a_slice_that_is_deleted_or_missing_from_a_snapshot_offers_nothing() {
    let server = cluster(&[("a", 1), ("b", 1), ("c", 1)]).await;
    let snapshot = (["a", "b", "c"].map(node), slice("a", 1), slice("b", 1), class(), template("one", 1));
    let sync = SyncRequest { manifests: manifests(snapshot), complete: true, ..Default::default() };
    server.client().sync(futures::stream::iter([sync])).await.unwrap();
    server.cli(["delete", "resourceslice/a"]).run().await.success();
    assert_eq!(allocate(&server, ["x", "y"].map(|name| pod(name).claim_from("one"))).await, ["b/gpu-0"]);
    assert_replays_and_verifies(&server).await;
}

#[tokio::test]
async fn a_job_for_any_cluster_brings_its_template_to_the_one_with_devices() {
    let server = Server::start().await;
    server.apply_in("plain", (node("a"), class())).await;
    server.apply_in("rich", (node("b"), class(), slice("b", 2))).await;
    let manifests = manifests((template("own", 2), pod("roam").claim_from("own")));
    let request = ScheduleRequest { manifests, clusters: Some(Default::default()), ..Default::default() };
    let response = server.client().schedule(request).await.unwrap();
    assert_eq!(response.cluster, "rich");
    assert_eq!(names(&response.decisions[0].devices), ["b/gpu-0", "b/gpu-1"]);
}
