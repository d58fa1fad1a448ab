//! Controllers that stand for their pods.

use berth_engine::Volume;
use berth_manifest::{Options, Source};

use crate::{read, refusal};

pub(crate) fn workload(kind: &str, spec: &str) -> String {
    format!(
        "---\n{{kind: {kind}, metadata: {{name: web}}, spec: {{selector: {{matchLabels: {{app: web}}}},
           template: {{metadata: {{labels: {{app: web}}}}, spec: {{containers: [{{}}]}}}}, {spec}}}}}\n"
    )
}

fn pods(text: &str) -> Vec<String> {
    read(text).input.pods.iter().map(|pod| pod.key.name.to_string()).collect()
}

fn objects(text: &str) -> Vec<String> {
    read(text).input.objects.iter().map(|object| object.reference().to_string()).collect()
}

#[test]
fn a_deployment_becomes_pods_of_a_replica_set() {
    let deployment = workload("Deployment", "replicas: 2");
    assert_eq!(pods(&deployment), ["web-0", "web-1"]);
    assert_eq!(objects(&deployment), ["ReplicaSet default/web"]);
    assert_eq!(read(&deployment).input.pods[0].spec.owners[0].kind, "ReplicaSet");
    assert_eq!(pods(&workload("Deployment", "")), ["web-0"]);
}

#[test]
fn a_stateful_set_brings_a_claim_for_each_pod() {
    let claim = "{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    let set = workload("StatefulSet", &format!("ordinals: {{start: 5}}, volumeClaimTemplates: [{claim}]"));
    assert_eq!(pods(&set), ["web-5"]);
    assert_eq!(objects(&set), ["StatefulSet default/web", "PersistentVolumeClaim default/data-web-5"]);
    assert_eq!(read(&set).input.pods[0].spec.volumes, [Volume::Claim("data-web-5".into())]);
}

#[test]
fn a_job_has_the_pods_that_would_run_at_once() {
    assert_eq!(pods(&workload("Job", "parallelism: 5, completions: 2")).len(), 2);
    assert_eq!(pods(&workload("Job", "completions: 9")).len(), 1);
    assert_eq!(pods(&workload("Job", "suspend: true")).len(), 0);
    assert_eq!(read(&workload("Job", "activeDeadlineSeconds: 60")).input.pods[0].spec.run_seconds, Some(60));
}

#[test]
fn a_workload_whose_pods_are_in_the_input_adds_none() {
    for (kind, owner) in [
        ("Deployment", "ReplicaSet, name: web-7d9f"),
        ("StatefulSet", "StatefulSet, name: web"),
        ("Job", "Job, name: web"),
    ] {
        let pod = format!(
            "---\n{{kind: Pod, metadata: {{name: x, ownerReferences: [{{kind: {owner}}}]}}, spec: {{containers: [{{}}]}}}}\n"
        );
        assert_eq!(pods(&(workload(kind, "") + &pod)), ["x"], "{kind}");
    }
}

#[test]
fn workloads_of_two_kinds_may_share_a_name() {
    assert_eq!(pods(&(workload("Job", "") + &workload("StatefulSet", ""))), ["web-job-0", "web-0"]);
}

#[test]
fn a_selector_must_match_its_template() {
    assert_eq!(refusal(&workload("Deployment", "").replacen("app: web", "app: db", 1)).field, "spec.selector");
}

#[test]
fn without_expansion_a_deployment_is_skipped_with_a_note() {
    let text = workload("Deployment", "");
    let read = berth_manifest::read(&[Source { name: "", bytes: text.as_bytes() }], Options::default()).unwrap();
    assert_eq!(read.input, Default::default());
    assert!(read.warnings[0].contains("only plan and schedule"));
}
