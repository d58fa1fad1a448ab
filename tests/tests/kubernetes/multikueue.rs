//! The MultiKueue dispatcher. The test writes what Kueue would, under Kueue's field manager.

use berth_tests::*;
use serde_json::{Value, json};

use crate::definitions::{KUEUE, kueue_workload, read_only};
use crate::scenario::Scenario;

fn object(kind: &str, name: &str, field: &str, content: Value) -> Value {
    json!({"apiVersion": KUEUE, "kind": kind, "metadata": {"name": name}, field: content})
}

/// With quota and a check that is pending, and `more`.
fn write_status(s: &Scenario, workload: &str, more: &[(&str, &str)]) {
    let mut status = json!({
        "admission": {"clusterQueue": "all"},
        "conditions": [{"type": "QuotaReserved", "status": "True"}],
        "admissionChecks": [{"name": "dispatch", "state": "Pending"}],
    });
    more.iter().for_each(|(field, value)| status[field] = json!(value));
    let apply = format!("apply --server-side --subresource=status --field-manager=kueue-admission -n {} -f -", s.name);
    s.plane.kubectl(&apply, &object("Workload", workload, "status", status).to_string()).unwrap();
}

/// Of one pod with 8 GPUs.
fn submit(s: &Scenario, name: &str) {
    let template = json!({"spec": {"containers": [{"name": "main", "resources": {"limits": {GPU: 8}}}]}});
    s.apply(object("Workload", name, "spec", json!({"podSets": [{"name": "main", "count": 1, "template": template}]})));
    write_status(s, name, &[]);
}

async fn status(s: &Scenario, workload: &str) -> Value {
    s.get(&format!("apis/{KUEUE}"), &format!("workloads/{workload}")).await["status"].take()
}

async fn until_nominated(s: &Scenario, workload: &str) -> Value {
    let nominated = async || Some(status(s, workload).await["nominatedClusterNames"].take()).filter(Value::is_array);
    eventually(&format!("{workload} has a nomination"), nominated).await
}

#[tokio::test]
async fn a_workload_is_nominated_to_a_cluster_where_its_pods_fit_and_kueue_can_then_admit_it() {
    let s = Scenario::alone("multikueue").await;
    let [checks, configs] = ["AdmissionCheck", "MultiKueueConfig"].map(|kind| read_only(KUEUE, kind, "Cluster"));
    s.define([kueue_workload(), checks, configs]);
    let check = json!({"controllerName": "kueue.x-k8s.io/multikueue", "parameters": {"name": "workers"}});
    s.apply([
        object("AdmissionCheck", "dispatch", "spec", check),
        object("MultiKueueConfig", "workers", "spec", json!({"clusters": ["unknown", "scattered", "east", "west"]})),
    ]);
    s.berth.apply_in("scattered", ["a", "b", "c"].map(|name| node(name).gpus(4))).await;
    for cluster in ["east", "west"] {
        s.berth.apply_in(cluster, node("a").gpus(8)).await;
    }
    let _dispatcher = s.spawn_dispatcher(&[]);

    submit(&s, "first");
    assert_eq!(until_nominated(&s, "first").await, json!(["east"]));
    assert_eq!(status(&s, "first").await["admission"]["clusterQueue"], "all");
    submit(&s, "second");
    assert_eq!(until_nominated(&s, "second").await, json!(["west"]));
    submit(&s, "third");
    assert!(s.until_event("third", "FailedScheduling").await.contains("Insufficient nvidia.com/gpu"));

    write_status(&s, "first", &[("clusterName", "east")]);
    assert_eq!(status(&s, "first").await["nominatedClusterNames"], Value::Null);
    s.kubectl("delete workloads.kueue.x-k8s.io second");
    assert_eq!(until_nominated(&s, "third").await, json!(["west"]));
    s.undefine();
}
