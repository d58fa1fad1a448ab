//! Controllers that stand for their pods.

use std::collections::BTreeSet;

use berth_engine::{Object, Volume};
use berth_manifest::{Options, Source};

use crate::{object, read, refusal};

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

#[test]
fn replica_sets_and_replication_controllers_have_pods_unless_another_controller_owns_them() {
    let set = workload("ReplicaSet", "replicas: 2");
    assert_eq!(pods(&set), ["web-0", "web-1"]);
    assert_eq!(
        pods(&workload("ReplicationController", "").replace("{matchLabels: {app: web}}", "{app: web}")),
        ["web-0"]
    );
    let owned = "{name: web, ownerReferences: [{kind: Deployment, name: other, controller: true}]}";
    assert_eq!(pods(&set.replace("{name: web}", owned)), [""; 0]);
}

#[test]
fn a_cron_job_stands_for_its_next_job() {
    let job = "jobTemplate: {spec: {parallelism: 2, template: {spec: {containers: [{}]}}}}";
    let cron_job = |more| format!("{{kind: CronJob, metadata: {{name: nightly}}, spec: {{{job}, {more}}}}}");
    assert_eq!(pods(&cron_job("")), ["nightly-0", "nightly-1"]);
    assert_eq!(read(&cron_job("suspend: true")).undecided, ["CronJob default/nightly"]);
}

#[test]
fn a_daemon_set_selects_nodes_as_its_controller_does() {
    let sets = read(&workload("DaemonSet", "")).daemon_sets;
    let selects = |spec: &str| {
        let Object::Node(node) = object(&format!("{{kind: Node, metadata: {{name: a}}, spec: {{{spec}}}}}")) else {
            panic!()
        };
        sets[0].selects(&node).then(|| sets[0].pod_for(&node).key.name)
    };
    assert_eq!(selects("taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]"), Some("web-a".into()));
    assert_eq!(selects("taints: [{key: dedicated, effect: NoSchedule}]"), None);
}

#[test]
fn a_job_is_a_gang_by_its_own_policy_or_as_kueues() {
    let minimum = |text: &str| match &read(text).input.objects[..] {
        [Object::PodGroup(group)] => Some(group.min_member),
        _ => None,
    };
    let job = |more: &str| workload("Job", &format!("parallelism: 4, {more}"));
    let kueues = "{name: web, labels: {kueue.x-k8s.io/queue-name: team}}";
    assert_eq!(minimum(&job("")), None);
    assert_eq!(minimum(&job("scheduling: {schedulingPolicy: {gang: {}}}")), Some(4));
    assert_eq!(minimum(&job("scheduling: {schedulingPolicy: {gang: {minCount: 3}}}")), Some(3));
    assert_eq!(minimum(&job("suspend: true").replace("{name: web}", kueues)), Some(4));
}

#[test]
fn a_new_revision_of_a_deployment_has_pods_with_a_hash_of_their_own() {
    let deployment = |image: &str| workload("Deployment", "").replace("[{}]", &format!("[{{image: {image}}}]"));
    let hash = |image| read(&deployment(image)).input.pods[0].spec.labels.get("pod-template-hash").cloned().unwrap();
    assert_ne!(hash("v1"), hash("v2"));
    let owner = "ownerReferences: [{kind: ReplicaSet, name: web-7d9f}]";
    let running =
        format!("---\n{{kind: Pod, metadata: {{name: x, {owner}}}, spec: {{containers: [{{image: v1}}]}}}}\n");
    assert_eq!(pods(&(deployment("v1") + &running)), ["x"]);
    assert_eq!(pods(&(deployment("v2") + &running)), ["x", "web-0"]);
}

#[test]
fn generated_names_differ_by_object_and_by_seed() {
    let text = "---\n{kind: Pod, metadata: {generateName: run-}, spec: {containers: [{}]}}\n".repeat(2);
    let names = |name_seed| {
        let options = Options { expand_workloads: true, name_seed, ..Options::default() };
        let read = berth_manifest::read(&[Source { name: "", bytes: text.as_bytes() }], options).unwrap();
        read.input.pods.into_iter().map(|pod| pod.key.name)
    };
    let all: BTreeSet<_> = names(1).chain(names(1)).chain(names(2)).collect();
    assert!(all.len() == 4 && all.iter().all(|name| name.starts_with("run-") && name.len() == 9), "{all:?}");
}
