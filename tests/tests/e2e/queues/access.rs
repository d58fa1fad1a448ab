//! Callers that are limited to queues.

use berth_client::{Client, Error};
use berth_proto::v1::*;
use berth_tests::{Database, Objects, Server, devices, eventually, gang, manifests, node, placed, pod, queue, quota};
use serde_json::json;
use tonic::Code;

use super::{assert_refused, job, schedule, status};
use crate::access::{RESEARCHER, guarded, token};
use crate::fleet::{anywhere, pod_counts};
use crate::raw::{call, every_rpc};

/// The researcher has `research`, and so `vision` and `speech`. `ads` has a running pod and a running gang.
async fn shared(server: &Server) -> Client {
    let queues = [
        queue("research"),
        queue("vision").parent("research").gpus("limit", 4).set("/spec/namespaces", json!(["default", "lab"])),
        queue("speech").parent("research"),
        queue("ads"),
    ];
    server.apply((node("n").gpus(8), queues)).await;
    let (lone, train) = (job("theirs", "ads"), gang("their-gang").members(1, job("w", "ads")));
    server.schedule((lone, train, pod("unqueued").namespace("other"))).await;
    researcher(server)
}

fn researcher(server: &Server) -> Client {
    server.client_builder().token(token(RESEARCHER)).build().unwrap()
}

async fn apply(client: &Client, objects: impl Objects) -> Result<ApplyResponse, Error> {
    client.apply(ApplyRequest { manifests: manifests(objects), ..Default::default() }).await
}

async fn report(client: &Client, objects: impl Objects) -> Result<ReconcileResponse, Error> {
    client.reconcile(ReconcileRequest { observed: manifests(objects), ..Default::default() }).await
}

async fn delete(client: &Client, kind: &str, namespace: &str, name: &str) -> Result<DeleteResponse, Error> {
    let object = ObjectReference { kind: kind.into(), namespace: namespace.into(), name: name.into(), uid: "".into() };
    client.delete(DeleteRequest { objects: vec![object], ..Default::default() }).await
}

fn pods(name: &str) -> Vec<PodReference> {
    vec![PodReference { pod: name.into(), ..Default::default() }]
}

async fn revision(server: &Server) -> u64 {
    server.client().get_cluster(Default::default()).await.unwrap().cluster.unwrap().revision
}

#[track_caller]
fn assert_denied<T: std::fmt::Debug>(result: Result<T, Error>, text: &str) {
    assert_refused(result, Code::PermissionDenied, text);
}

#[tokio::test]
async fn a_limited_caller_takes_its_own_work_through_its_life() {
    let server = guarded().start().await;
    let client = shared(&server).await;
    let train = gang("train").namespace("other").members(2, job("w", "speech"));
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "main"}]}});
    let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": "lab"},
                     "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template}});
    let work = (train.clone(), job("lone", "speech"), pod("at-home").namespace("lab"), web);

    assert_eq!(placed(&client.schedule(schedule(work.clone())).await.unwrap().decisions).len(), 5);
    client.schedule(schedule(work)).await.unwrap();
    report(&client, train.pods().into_iter().map(|pod| pod.on("n").phase("Running")).collect::<Vec<_>>())
        .await
        .unwrap();
    client.release(ReleaseRequest { pods: pods("lone"), requeue: true, ..Default::default() }).await.unwrap();
    // A report need not repeat the labels.
    report(&client, pod("train-w-0").namespace("other").on("n").phase("Succeeded")).await.unwrap();
    client.release(ReleaseRequest { groups: vec!["other/train".into()], ..Default::default() }).await.unwrap();
    assert_eq!(delete(&client, "Pod", "", "lone").await.unwrap().deleted, 1);
    assert_eq!(status(&server, "research").await.running_jobs, 2);

    apply(&client, gang("empty").min_member(1).queue("speech")).await.unwrap();
    assert_eq!(delete(&client, "PodGroup", "", "empty").await.unwrap().deleted, 1);
    server.verify().await;
}

#[tokio::test]
async fn a_limited_caller_changes_no_other_work_and_no_other_object() {
    let server = guarded().start().await;
    let client = shared(&server).await;
    server.apply(gang("their-empty").min_member(1).queue("ads")).await;
    let before = revision(&server).await;

    for (objects, text) in [
        (job("new", "ads").into_values(), "Pod default/new would be in the queue ads"),
        (job("new", "missing").into_values(), "the queue missing"),
        (pod("new").namespace("other").into_values(), "in no queue"),
        ((job("mine", "vision"), job("new", "ads")).into_values(), "the queue ads"),
        (job("theirs", "vision").uid("another").into_values(), "Pod default/theirs is in the queue ads"),
        (job("unqueued", "speech").namespace("other").into_values(), "is in no queue"),
        (job("new", "vision").group("their-gang").into_values(), "the queue ads"),
        (job("new", "vision").group("their-empty").into_values(), "the queue ads"),
        (gang("new").queue("ads").members(1, job("w", "vision")).into_values(), "the queue ads"),
        (gang("their-gang").min_member(1).queue("vision").into_values(), "the queue ads"),
        (gang("their-empty").min_member(1).queue("vision").into_values(), "the queue ads"),
        (queue("vision").parent("research").into_values(), "not Queue vision"),
        (queue("new").parent("research").into_values(), "not Queue new"),
        (quota("other").min_gpus(8).into_values(), "not ElasticQuota"),
        (node("n").gpus(80).into_values(), "not Node n"),
    ] {
        assert_denied(apply(&client, objects.clone()).await, text);
        assert_denied(client.schedule(schedule(objects.clone())).await, text);
        assert_denied(client.schedule(ScheduleRequest { dry_run: true, ..schedule(objects) }).await, text);
    }
    for (api, kind, spec) in [
        ("kueue.x-k8s.io/v1beta2", "LocalQueue", json!({"clusterQueue": "ads"})),
        ("kueue.x-k8s.io/v1beta2", "ResourceFlavor", json!({})),
        ("v1", "Namespace", json!({})),
    ] {
        let object = json!({"apiVersion": api, "kind": kind, "metadata": {"name": "new"}, "spec": spec});
        assert_denied(apply(&client, object).await, kind);
    }
    for (kind, name) in
        [("Pod", "theirs"), ("PodGroup", "their-gang"), ("PodGroup", "their-empty"), ("Queue", "speech"), ("Node", "n")]
    {
        assert_denied(delete(&client, kind, "", name).await, "researcher is limited to the queue research");
    }
    for request in [
        ReleaseRequest { pods: pods("theirs"), ..Default::default() },
        ReleaseRequest { pods: pods("theirs"), requeue: true, ..Default::default() },
        ReleaseRequest { groups: vec!["their-gang".into()], ..Default::default() },
    ] {
        assert_denied(client.release(request).await, "the queue ads");
    }
    assert_denied(report(&client, pod("theirs").phase("Succeeded")).await, "the queue ads");
    assert_denied(client.reconcile(ReconcileRequest { removed: pods("theirs"), ..Default::default() }).await, "ads");
    let request = DeletePodGroupRequest { group: "their-empty".into(), ..Default::default() };
    assert_denied(client.delete_pod_group(request).await, "the queue ads");

    assert_eq!(revision(&server).await, before);
}

#[tokio::test]
async fn a_limited_caller_gets_no_more_than_its_work_was_placed_with() {
    let server = guarded().start().await;
    let client = shared(&server).await;
    let (mine, train) = (job("mine", "vision"), gang("train").namespace("other").queue("speech").members(1, pod("w")));
    client.schedule(schedule((mine.clone(), train.clone()))).await.unwrap();
    let waits = job("waits", "speech").namespace("other").gpus(9);
    client.schedule(ScheduleRequest { queue: true, forbid_preemption: true, ..schedule(waits.clone()) }).await.unwrap();
    let before = server.pods("default").await;

    for (pod, text) in [
        (job("new", "vision").gpus(8).on("n"), "Berth has not placed it"),
        (waits.on("n"), "Berth has not placed it"),
        (mine.clone().on("elsewhere"), "Berth has not placed it"),
        (mine.clone().on("n").gpus(8), "ask for more"),
        (mine.clone().on("n").priority(10), "higher priority"),
        (mine.clone().on("n").annotation("berth.dev/preemptible", "false"), "less preemptible"),
        (mine.clone().on("n").queue("speech"), "move to another queue"),
        (mine.clone().on("n").queue("ads"), "the queue ads"),
    ] {
        assert_denied(apply(&client, pod.clone()).await, text);
        assert_denied(report(&client, pod).await, text);
    }
    let anew = ReconcileRequest { removed: pods("mine"), observed: manifests(mine.on("n")), ..Default::default() };
    assert_denied(client.reconcile(anew).await, "Berth has not placed it");
    assert_denied(apply(&client, pod("waits").namespace("other").gpus(1)).await, "would be in no queue");
    assert_denied(apply(&client, gang("train").namespace("other").min_member(1)).await, "would be in no queue");
    assert_denied(apply(&client, train.annotation("berth.dev/preemptible", "false")).await, "less preemptible");
    assert_denied(delete(&client, "PodGroup", "other", "train").await, "would be in no queue");

    assert_eq!(server.pods("default").await, before);
    server.verify().await;
}

#[tokio::test]
async fn a_limited_caller_sends_new_claims_with_its_pods_and_writes_no_status() {
    let server = guarded().start().await;
    let client = shared(&server).await;
    let allocated = |name| {
        let mut claim = devices::claim(name, 1);
        let result = json!({"request": "gpus", "driver": devices::DRIVER, "pool": "n", "device": "gpu-0"});
        claim["status"] = json!({"allocation": {"devices": {"results": [result]}}});
        claim
    };
    server.apply((devices::class(), devices::slice("n", 4), allocated("taken"))).await;
    let mine = || job("mine", "vision");
    let work = (devices::claim("own", 1), devices::template("each", 1), mine().claim("own").claim_from("each"));
    assert_eq!(client.schedule(schedule(work.clone())).await.unwrap().decisions[0].devices.len(), 2);
    apply(&client, work).await.unwrap();
    let running = || mine().claim("own").claim_from("each").on("n");
    report(&client, running()).await.unwrap();
    client.schedule(schedule(job("plain", "vision"))).await.unwrap();
    let before = revision(&server).await;

    let mut admin = devices::claim("new", 1);
    admin["spec"]["devices"]["requests"][0]["exactly"]["adminAccess"] = true.into();
    let passed_off = json!([{"name": "each", "resourceClaimName": "taken"}]);
    for (objects, text) in [
        (devices::slice("n", 8).into_values(), "not ResourceSlice n"),
        (json!({"kind": "DeviceClass", "metadata": {"name": "any"}}).into_values(), "not DeviceClass any"),
        (devices::claim("unused", 1).into_values(), "not ResourceClaim default/unused"),
        ((devices::template("each", 2), mine().claim_from("each")).into_values(), "not ResourceClaimTemplate"),
        ((devices::claim("taken", 1), mine().claim("taken")).into_values(), "not ResourceClaim default/taken"),
        ((allocated("own"), mine().claim("own")).into_values(), "not ResourceClaim default/own"),
        ((allocated("new"), mine().claim("new")).into_values(), "give ResourceClaim default/new a status"),
        ((admin, mine().claim("new")).into_values(), "admin access"),
        (mine().claim_from("each").set("/status/resourceClaimStatuses", passed_off).into_values(), "would give it"),
        (job("plain", "vision").on("n").claim("taken").into_values(), "other devices"),
        (running().set("/status/resourceClaimStatuses", json!([{"name": "each"}])).into_values(), "other devices"),
    ] {
        assert_denied(apply(&client, objects).await, text);
    }
    assert_denied(delete(&client, "ResourceClaim", "", "taken").await, "not ResourceClaim default/taken");
    assert_eq!(revision(&server).await, before);
}

#[tokio::test]
async fn a_limited_admin_reads_everything_and_has_no_call_that_concerns_the_whole_cluster() {
    let server = guarded().start().await;
    let client = shared(&server).await;
    assert_eq!(client.list_pods(Default::default()).await.unwrap().pods.len(), 3);
    assert_eq!(client.list_queues(Default::default()).await.unwrap().queues.len(), 4);

    let bearer = format!("Bearer {}", token(RESEARCHER));
    let mut denied = Vec::new();
    for rpc in every_rpc() {
        let status = call(&server, &rpc.path, &[("authorization", &bearer)], rpc.request("default", None)).await;
        if status.message().contains("concerns the whole cluster") && status.code() == Code::PermissionDenied {
            denied.push(rpc.name);
        }
    }
    denied.sort();
    let expected = "CreateQueue DeleteCluster DeleteQueue Heartbeat PutProfile Sync UpdateCluster UpdateQueue";
    assert_eq!(denied.join(" "), expected);
}

#[tokio::test]
async fn the_limit_follows_the_tree_as_it_is_now_on_every_replica() {
    let database = Database::fresh().await;
    let owner = guarded().database(&database).start().await;
    shared(&owner).await;
    let replicas = [owner, guarded().database(&database).start().await];

    for (index, replica) in replicas.iter().enumerate() {
        let (client, name) = (researcher(replica), format!("job-{index}"));
        replica.apply(queue("speech").parent("research")).await;
        client.schedule(schedule(job(&name, "speech"))).await.unwrap();
        replica.apply(queue("speech").parent("ads")).await;
        assert_denied(delete(&client, "Pod", "", &name).await, "the queue speech");
        assert_denied(client.schedule(anywhere(job("offered", "speech"))).await, "the queue speech");
    }
    let forwards = "berth_stage_duration_seconds_count{stage=\"forward\"}";
    assert!(replicas[0].metric(forwards).await + replicas[1].metric(forwards).await > 0.0);
}

#[tokio::test]
async fn the_limit_applies_in_the_fleet_queue() {
    let server = guarded().start().await;
    let client = researcher(&server);
    server.apply_in("a", (node("n").gpus(8), queue("vision"))).await;
    server.apply_in("b", [queue("research"), queue("vision").parent("research")]).await;
    let queued = |pod| ScheduleRequest { queue: true, ..anywhere(pod) };
    let cancel = |job: &str| client.cancel_fleet_job(CancelFleetJobRequest { job: format!("pod/default/{job}") });

    assert_denied(client.schedule(queued(pod("unqueued"))).await, "in no queue");
    for name in ["mine", "withdrawn"] {
        let response = client.schedule(queued(job(name, "vision"))).await.unwrap();
        assert_eq!(response.fleet_job, format!("pod/default/{name}"));
    }
    cancel("withdrawn").await.unwrap();
    server.client().schedule(queued(pod("theirs").gpus(9))).await.unwrap();
    assert_denied(cancel("theirs").await, "may use others");
    assert_denied(client.schedule(queued(job("theirs", "vision"))).await, "may use others");

    // It comes later than the researcher's, which was tried in a too by the time that this one is placed.
    server.client().schedule(queued(pod("later").cpu("100"))).await.unwrap();
    server.apply_in("a", node("large").cpu("100")).await;
    eventually("the later job is placed", async || !server.pods("a").await.is_empty()).await;
    server.apply_in("b", node("n").gpus(1)).await;
    eventually("b takes the job", async || pod_counts(&server, &["a", "b"]).await == [("a", 1), ("b", 1)]).await;
    assert_eq!(server.pods("b").await[0].pod, "default/mine");
}
