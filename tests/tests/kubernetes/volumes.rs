use berth_proto::v1::PodState;
use berth_tests::*;
use serde_json::{Value, json};

use crate::scenario::Scenario;

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// A class, named as the scenario, that waits for a consumer, and a claim of it called `data`.
fn class_and_claim(s: &Scenario, provisioner: &str) -> [Value; 2] {
    [
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": s.name},
            "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}),
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": {
            "storageClassName": s.name, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}},
        }}),
    ]
}

fn volume_on(s: &Scenario, node: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": s.name}, "spec": {
        "storageClassName": s.name, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"},
        "local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }})
}

fn with_claim(pod: Pod) -> Pod {
    pod.set("/spec/volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]))
}

async fn claim(s: &Scenario) -> Value {
    s.get("api/v1", "persistentvolumeclaims/data").await
}

async fn until_node_is_selected(s: &Scenario) -> String {
    eventually("a node is selected for the claim", async || {
        claim(s).await["metadata"]["annotations"][SELECTED_NODE].as_str().map(str::to_owned)
    })
    .await
}

#[tokio::test]
async fn an_existing_volume_is_bound_before_its_pod() {
    let s = Scenario::start("static").await;
    let storage = (class_and_claim(&s, "kubernetes.io/no-provisioner"), volume_on(&s, "static-b"));
    s.apply(([s.node("a"), s.node("b")], storage, with_claim(s.pod("database"))));

    s.until_bound(&["database"]).await;

    assert_eq!(claim(&s).await["spec"]["volumeName"], "static");
    assert_eq!(s.get_pod("database").await["spec"]["nodeName"], "static-b");
}

#[tokio::test]
async fn a_gang_waits_whole_for_one_members_volume_to_be_provisioned() {
    let s = Scenario::start("dynamic").await;
    let job = s.gang("train", 1).members(1, with_claim(s.pod("loader")));
    s.apply(([s.node("a"), s.node("b")], class_and_claim(&s, "example.com/disks"), job));
    let node = until_node_is_selected(&s).await;

    // A later pod passes it, so the gang has had its chance to bind.
    s.apply(s.pod("later"));
    s.until_bound(&["later"]).await;
    assert_eq!(s.state_in_berth("train-worker-0").await, Some(PodState::Reserved));

    let mut volume = volume_on(&s, &node);
    volume["spec"]["claimRef"] =
        json!({"namespace": s.name, "name": "data", "uid": claim(&s).await["metadata"]["uid"]});
    s.apply(volume);
    s.until_bound(&["later", "train-loader-0", "train-worker-0"]).await;
    assert_eq!(s.get_pod("train-loader-0").await["spec"]["nodeName"], node);
}

#[tokio::test]
async fn a_reservation_goes_back_when_the_provisioner_declines_or_takes_too_long() {
    let mut s = Scenario::start("declined").await;
    s.apply((s.node("a"), class_and_claim(&s, "example.com/disks"), with_claim(s.pod("database"))));
    until_node_is_selected(&s).await;

    s.kubectl(&format!("annotate pvc data {SELECTED_NODE}-"));
    s.until_unscheduled("database", "cannot be provisioned for this node").await;

    s.end_agent(Signal::SIGTERM).await;
    s.start_agent(&["--bind-timeout=1s"]);
    s.until_unscheduled("database", "claim data was not bound in time").await;
    assert_eq!(s.bound().await, [""; 0]);
}
