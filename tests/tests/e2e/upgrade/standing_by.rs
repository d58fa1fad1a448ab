//! What a replica lets through to an owner that knows nothing of queues.

use berth_tests::{Objects, devices, eventually, manifests, node, pod};
use serde_json::{Value, json};
use tonic::Code;

use super::*;

const SHARING: &str = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration,
                        profiles: [{pluginConfig: [{name: BatchQueue, args: {backfill: true, maxHolds: 4}}]}]}";

async fn released_and_upgraded() -> (Server, Server) {
    let released = Server::builder().binary(released_binary()).args(["--lease-duration", "10m"]).start().await;
    released.apply(node("a")).await;
    let upgraded = Server::builder().database(released.database()).start().await;
    (released, upgraded)
}

fn queue() -> Value {
    json!({"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "Cohort", "metadata": {"name": "team"}})
}

fn volcano_group(labels: Value) -> Value {
    let metadata = json!({"name": "train", "labels": labels});
    json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "metadata": metadata, "spec": {"minMember": 1}})
}

fn profile(text: &str) -> PutProfileRequest {
    PutProfileRequest { config: Some(berth_client::manifest("config.yaml", text.to_owned())), ..Default::default() }
}

/// Gives the objects to every call that takes some.
async fn send_every_way(server: &Server, objects: impl Objects) -> [Result<(), berth_client::Error>; 5] {
    let (client, manifests) = (server.client(), manifests(objects));
    let schedule = ScheduleRequest { manifests: manifests.clone(), ..Default::default() };
    let snapshot =
        [berth_client::manifest("nodes.json", berth_tests::text(node("a")))].into_iter().chain(manifests.clone());
    let sync = SyncRequest { manifests: snapshot.collect(), complete: true, ..Default::default() };
    [
        client.estimate(EstimateRequest { manifests: manifests.clone(), ..Default::default() }).await.map(drop),
        client.schedule(ScheduleRequest { clusters: Some(Default::default()), ..schedule.clone() }).await.map(drop),
        client.schedule(schedule).await.map(drop),
        client.apply(ApplyRequest { manifests, ..Default::default() }).await.map(drop),
        client.sync(futures::stream::iter([sync])).await.map(drop),
    ]
}

#[tokio::test]
async fn queues_and_jobs_that_name_one_are_refused_until_the_last_older_replica_has_gone() {
    let (mut released, upgraded) = released_and_upgraded().await;
    let cases = [
        ((queue(), pod("job")).into_values(), "Queue team"),
        ((devices::class(), pod("job")).into_values(), "DeviceClass gpu"),
        (pod("job").claim("gpu").into_values(), "the devices of Pod default/job"),
        (pod("job").label("berth.dev/queue", "team").into_values(), "the queue team of Pod default/job"),
        (
            (volcano_group(json!({"berth.dev/queue": "team"})), pod("job")).into_values(),
            "the queue team of PodGroup default/train",
        ),
    ];
    for (objects, what) in cases {
        for refusal in send_every_way(&upgraded, objects).await.map(Result::unwrap_err) {
            let expected = format!("{what} cannot be used yet: the replica at {} runs an older", released.address());
            assert!(refusal.code() == Code::FailedPrecondition && refusal.to_string().contains(&expected), "{refusal}");
        }
    }
    let team = Queue { name: "team".into(), spec: Some(Default::default()), ..Default::default() };
    let typed = upgraded.client().create_queue(CreateQueueRequest { queue: Some(team), ..Default::default() }).await;
    assert_eq!(typed.unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(released.pods("default").await, []);

    released.stop().await;
    let apply = ApplyRequest { manifests: manifests(queue()), ..Default::default() };
    eventually("a queue is taken", async || upgraded.client().apply(apply.clone()).await.is_ok()).await;
}

#[tokio::test]
async fn markers_that_the_release_ignores_and_pods_that_already_run_get_through() {
    let (released, upgraded) = released_and_upgraded().await;
    let marked = pod("job").label("kueue.x-k8s.io/queue-name", "main").annotation("volcano.sh/preemptable", "false");
    for result in send_every_way(&upgraded, (volcano_group(json!({})), marked)).await {
        result.unwrap();
    }
    upgraded.apply(pod("running").label("berth.dev/queue", "team").on("a")).await;

    let nodes: Vec<_> = released.pods("default").await.into_iter().map(|pod| pod.node).collect();
    assert_eq!(nodes, ["a", "a"]);
    released.verify().await;
}

#[tokio::test]
async fn a_profile_that_the_release_cannot_read_is_refused_from_a_call_and_from_a_file() {
    let (released, upgraded) = released_and_upgraded().await;
    let expected = "BatchQueue's maxHolds cannot be used yet";
    let refusal = upgraded.client().put_profile(profile(SHARING)).await.unwrap_err();
    assert!(refusal.code() == Code::FailedPrecondition && refusal.to_string().contains(expected), "{refusal}");

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, SHARING).unwrap();
    let refusal =
        Server::builder().database(released.database()).args(["--config"]).args([file.path()]).refusal().await;
    assert!(refusal.contains(expected), "{refusal}");

    let stored = upgraded.client().put_profile(profile(&SHARING.replace(", maxHolds: 4", ""))).await.unwrap();
    assert_eq!(stored.profile.unwrap().version, 1);
    assert_eq!(upgraded.schedule(pod("job")).await[0].outcome(), Outcome::Placed);
}

#[tokio::test]
async fn an_offer_that_the_release_stored_for_a_newer_replica_is_known_as_a_repeat_by_both() {
    let (released, upgraded) = released_and_upgraded().await;
    let (clusters, manifests) = (Some(ClusterChoice::default()), manifests(pod("job")));
    let offer = ScheduleRequest { clusters, manifests, request_id: "once".into(), ..Default::default() };
    let first = upgraded.client().schedule(offer.clone()).await.unwrap();
    for server in [released, upgraded] {
        assert_eq!(server.client().schedule(offer.clone()).await.unwrap(), first);
    }
}

#[tokio::test]
async fn a_caller_that_is_limited_to_queues_is_not_forwarded_to_an_owner_that_would_not_limit_it() {
    const TOKEN: &str = "the-token-of-the-team";
    let access_file = |limit: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let caller = format!("name: team, token: {TOKEN}, roles: [admin], clusters: ['*']{limit}");
        std::fs::write(&file, format!("{{replicaToken: the-token-of-the-replicas, callers: [{{{caller}}}]}}")).unwrap();
        file
    };
    let guarded =
        |file: &tempfile::NamedTempFile| Server::builder().args(["--access-file"]).args([file.path()]).token(TOKEN);
    let (unlimited, limited) = (access_file(""), access_file(", queues: [vision]"));
    let released = guarded(&unlimited).binary(released_binary()).args(["--lease-duration", "10m"]).start().await;
    released.apply(node("a")).await;
    let upgraded = guarded(&limited).database(released.database()).start().await;

    let request = ScheduleRequest { manifests: manifests(pod("job")), ..Default::default() };
    let refusal = upgraded.client().schedule(request).await.unwrap_err();
    assert!(refusal.to_string().contains("limited to queues, cannot be used yet"), "{refusal}");
    assert_eq!(released.pods("default").await, []);
}
