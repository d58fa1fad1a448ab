//! Typed gangs and groups in queues.

use berth_client::Error;
use berth_proto::v1::*;
use berth_tests::{GPU, Server, node, placed, pod, queue};
use serde_json::{Value, json};
use tonic::Code;

use super::{assert_refused, job, schedule, status};

/// With one member that asks for a GPU.
fn set(name: &str, mut fields: Value) -> Value {
    (fields["name"], fields["count"], fields["requests"]) = (name.into(), 1.into(), json!({GPU: "1"}));
    fields
}

async fn submit(server: &Server, gang: Value) -> Result<Vec<Decision>, Error> {
    let request = ScheduleRequest { gangs: vec![serde_json::from_value(gang).unwrap()], ..Default::default() };
    Ok(server.client().schedule(request).await?.decisions)
}

#[tokio::test]
async fn a_typed_gang_names_its_queue_by_a_set_a_label_or_its_spec() {
    let server = Server::start().await;
    server.apply((node("n").gpus(8), queue("a").gpus("limit", 4), queue("b"))).await;
    let (plain, in_a) = (set("plain", json!({})), set("a", json!({"queue": "a"})));
    for gang in [
        json!({"group": "field", "podSets": [plain, in_a]}),
        json!({"group": "label", "podSets": [set("a", json!({"labels": {"berth.dev/queue": "a"}}))]}),
        json!({"group": "spec", "spec": {"minMember": 1, "queue": "a"}, "podSets": [plain]}),
    ] {
        submit(&server, gang).await.unwrap();
    }
    assert_eq!(status(&server, "a").await.resources[0].used, "4");
    let over = submit(&server, json!({"group": "over", "podSets": [in_a]})).await.unwrap();
    assert_eq!(over[0].reason(), Reason::Quota);

    for (sets, text) in [
        (json!([in_a, set("b", json!({"queue": "b"}))]), "gangs[0].pod_sets[1].queue"),
        (json!([set("x", json!({"queue": "Not One"}))]), "gangs[0].pod_sets[0].queue"),
        (json!([set("x", json!({"checkpointInterval": "0s"}))]), "gangs[0].pod_sets[0].checkpoint_interval"),
        (json!([set("x", json!({"queue": "missing"}))]), "Queue missing does not exist"),
    ] {
        assert_refused(submit(&server, json!({"group": "bad", "podSets": sets})).await, Code::InvalidArgument, text);
    }
}

#[tokio::test]
async fn halves_of_a_gpu_share_a_device_and_are_charged_by_share() {
    let server = Server::start().await;
    server.apply((node("n").gpus(2), queue("a").gpus("limit", 2))).await;
    let gang = |name: &str, gpus: &str| json!({"group": name, "podSets": [{"name": "w", "count": 1, "queue": "a", "requests": {GPU: gpus}}]});
    let estimate = async |gpus| {
        let gangs = vec![serde_json::from_value(gang("more", gpus)).unwrap()];
        server.client().estimate(EstimateRequest { gangs, ..Default::default() }).await.unwrap().estimates[0].copies
    };
    // Two to a GPU, though five would fit in the sum of both.
    assert_eq!(estimate("0.4").await, 4);

    let mut decisions = submit(&server, gang("first", "0.5")).await.unwrap();
    decisions.extend(submit(&server, gang("second", "500m")).await.unwrap());
    let annotated = pod("third").queue("a").annotation("gpu-fraction", "0.5");
    decisions.extend(server.client().schedule(schedule(annotated)).await.unwrap().decisions);
    let devices: Vec<_> = decisions.iter().flat_map(|it| &it.devices).map(|it| (&*it.pool, &*it.device)).collect();
    assert_eq!(devices, [("n", "gpu-0"), ("n", "gpu-0"), ("n", "gpu-1")]);
    assert_eq!(status(&server, "a").await.resources[0].used, "1.5");
    assert_eq!((estimate("0.25").await, estimate("1").await), (2, 0));

    let problem = "is neither a whole number nor a fraction below 1";
    assert_refused(submit(&server, gang("bad", "1.5")).await, Code::InvalidArgument, problem);
}

#[tokio::test]
async fn a_typed_gang_that_is_not_preemptible_does_not_borrow() {
    let server = Server::start().await;
    server.apply((node("n").gpus(8), queue("a").gpus("deserved", 1))).await;
    server.schedule(job("first", "a").annotation("berth.dev/preemptible", "false")).await;
    for (group, of_set, of_group, placements) in
        [("set", Some(false), None, 0), ("group", None, Some(false), 0), ("both", Some(true), Some(false), 1)]
    {
        let spec = json!({"minMember": 1, "queue": "a", "preemptible": of_group});
        let gang = json!({"group": group, "spec": spec, "podSets": [set("w", json!({"preemptible": of_set}))]});
        assert_eq!(placed(&submit(&server, gang).await.unwrap()).len(), placements, "{group}");
    }
}

#[tokio::test]
async fn an_update_that_omits_a_groups_queue_and_protection_keeps_them() {
    let server = Server::start().await;
    server.apply(queue("a")).await;
    let client = server.client();
    let group = |spec: Value| Some(serde_json::from_value(json!({"group": "train", "spec": spec})).unwrap());
    let create = |spec| client.create_pod_group(CreatePodGroupRequest { pod_group: group(spec), ..Default::default() });
    let update = async |spec| {
        let request = UpdatePodGroupRequest { pod_group: group(spec), ..Default::default() };
        let spec = client.update_pod_group(request).await.unwrap().pod_group.unwrap().spec.unwrap();
        (spec.queue, spec.preemptible)
    };

    assert_refused(create(json!({"minMember": 1, "queue": "b"})).await, Code::InvalidArgument, "pod_group.spec.queue");
    create(json!({"minMember": 1, "queue": "a", "preemptible": false})).await.unwrap();
    assert_eq!(update(json!({"minMember": 2})).await, (Some("a".into()), Some(false)));
    assert_eq!(update(json!({"minMember": 2, "queue": "", "preemptible": true})).await, (None, Some(true)));
}
