//! Queues are cluster-scoped, so every agent would see them, and these tests run alone.

use berth_proto::v1::{PutProfileRequest, QueueSource};
use berth_tests::*;
use serde_json::{Value, json};

use crate::definitions::{KUEUE, VOLCANO, read_only, volcano_queue};
use crate::scenario::{Scenario, condition};

async fn tree(s: &Scenario) -> Vec<(String, QueueSource)> {
    let queues = s.berth.client().list_queues(Default::default()).await.unwrap().queues;
    queues.iter().map(|queue| (queue.name.clone(), queue.source())).collect()
}

async fn until_tree(s: &Scenario, names: &[&str]) {
    eventually(&format!("Berth's queues are {names:?}"), async || tree(s).await.iter().map(|it| &it.0).eq(names)).await;
}

async fn until_status(s: &Scenario, object: &str, holds: impl Fn(&Value) -> bool) {
    let read = || serde_json::from_str::<Value>(&s.kubectl(&format!("get {object} -o json"))).unwrap();
    eventually(&format!("{object} has its status"), async || holds(&read()["status"])).await;
}

#[tokio::test]
async fn a_queue_that_berth_refuses_stops_nothing_and_comes_right_later() {
    let mut s = Scenario::alone("tree").await;
    s.berth.apply(queue("own")).await;
    s.start_agent(&[]);
    s.apply((s.node("a"), s.pod("first")));
    s.until_bound(&["first"]).await;
    until_tree(&s, &["own"]).await;

    let child = queue("child").parent("parent").gpus("limit", 1).set("/spec/weight", 0.5);
    s.apply((child, queue("sibling"), s.pod("job").gpus(1).queue("child"), s.pod("second")));
    s.until_bound(&["first", "second"]).await;
    s.until_unscheduled("job", "Queue child does not exist").await;
    until_tree(&s, &["own", "sibling"]).await;
    eventually("the queue has an event", async || {
        s.plane.kubectl("get events -n default", "").unwrap().contains("Queue parent does not exist")
    })
    .await;

    s.apply(queue("parent"));
    s.until_bound(&["first", "job", "second"]).await;
    s.apply(s.pod("over").gpus(1).queue("child"));
    s.until_unscheduled("over", "limit").await;
    until_status(&s, "queues.berth.dev child", |status| {
        status["runningJobs"] == 1 && status["waitingJobs"] == 1 && status["resources"].to_string().contains(GPU)
    })
    .await;

    s.kubectl("delete queues.berth.dev --all");
    until_tree(&s, &["own", "parent", "child"]).await;
    s.apply(s.pod("third"));
    s.until_bound(&["first", "job", "second", "third"]).await;
    s.remove_pods("over job");
    until_tree(&s, &["own"]).await;
    assert!(!s.agent_log().contains("starting over"), "{}", s.agent_log());
}

#[tokio::test]
async fn other_projects_queues_are_mirrored_once_their_definitions_are_installed() {
    let mut s = Scenario::alone("foreign").await;
    s.start_agent(&[]);
    let flavors = json!([{"name": "any", "resources": [{"name": GPU, "nominalQuota": 1}]}]);
    let groups = json!([{"coveredResources": [GPU], "flavors": flavors}]);
    let objects = [
        (KUEUE, "ClusterQueue", "kueue", json!({"namespaceSelector": {}, "resourceGroups": groups})),
        (KUEUE, "Cohort", "pool", json!({})),
        (KUEUE, "LocalQueue", "local", json!({"clusterQueue": "kueue"})),
        (KUEUE, "ResourceFlavor", "any", json!({})),
        (VOLCANO, "Queue", "volcano", json!({})),
        ("scheduling.run.ai/v2", "Queue", "kai", json!({})),
    ];
    s.define(objects.clone().map(|(api, kind, ..)| match api {
        VOLCANO => volcano_queue(),
        _ => read_only(api, kind, if kind == "LocalQueue" { "Namespaced" } else { "Cluster" }),
    }));
    let object = |(api, kind, name, spec): (&str, &str, &str, Value)| json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec});
    s.apply(objects.map(object));
    until_tree(&s, &["kai", "kueue", "pool", "root", "volcano"]).await;

    let job = |name| s.pod(name).gpus(1).label("kueue.x-k8s.io/queue-name", "local");
    s.apply((s.node("a"), job("within")));
    s.until_bound(&["within"]).await;
    s.apply(job("over"));
    s.until_unscheduled("over", "limit").await;

    s.apply(object((KUEUE, "ClusterQueue", "pool", json!({}))));
    let replaced = ("pool".to_owned(), QueueSource::KueueClusterQueue);
    eventually("the queue takes the cohort's name", async || tree(&s).await.contains(&replaced)).await;

    s.apply(s.pod("lava").gpus(2).queue("volcano"));
    until_status(&s, "queues.scheduling.volcano.sh volcano", |status| status["allocated"][GPU] == "2").await;

    s.remove_pods("lava over within");
    s.undefine();
    until_tree(&s, &[]).await;
}

#[tokio::test]
async fn a_gang_that_stays_below_its_minimum_is_evicted_and_told_why() {
    let mut s = Scenario::without_agent("short").await;
    let plugin = json!({"name": "BatchQueue", "args": {"replacementTimeoutSeconds": 1}});
    let config = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
                        "profiles": [{"schedulerName": s.name, "pluginConfig": [plugin]}]});
    let config = Some(berth_client::manifest("config", config.to_string()));
    s.berth.client().put_profile(PutProfileRequest { config, ..Default::default() }).await.unwrap();
    s.start_agent(&[]);
    s.apply((s.node("a"), s.node("b"), s.gang("train", 2)));
    s.until_bound(&["train-worker-0", "train-worker-1"]).await;

    s.remove_pods("train-worker-1");

    let note = s.until_event("train-worker-0", "GangBelowMinimum").await;
    assert!(note.contains("only 1 of the 2 members") && !note.contains("Preempted"), "{note}");
    let deleted = eventually("the member is deleted", async || {
        Some(s.get_pod("train-worker-0").await).filter(|pod| pod["metadata"]["deletionTimestamp"].is_string())
    });
    assert_eq!(condition(&deleted.await, "DisruptionTarget")["reason"], "GangBelowMinimum");
}
