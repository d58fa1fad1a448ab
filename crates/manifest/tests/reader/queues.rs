//! Berth's own Queue, and how the kinds of queue are told apart.

use berth_engine::{Key, Kind, Object, ObjectRef, Queue, QueueSource, Quota};
use berth_manifest::{Options, Source, kind_named, validate_queue};

use crate::{object, read, refusal};

pub(crate) const GPU: &str = "nvidia.com/gpu";

pub(crate) fn manifest(version: &str, kind: &str, spec: &str) -> String {
    format!("---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: q}}, spec: {{{spec}}}}}\n")
}

#[track_caller]
pub(crate) fn queue(text: &str) -> Queue {
    let Object::Queue(queue) = object(text) else { panic!("not a queue") };
    queue
}

/// GPUs are given whole.
pub(crate) fn quota(resource: &str, reserved: i64, deserved: i64, limit: Option<i64>) -> Quota {
    let amount = |whole| berth_engine::join_amount(resource, whole, 0);
    let (reserved, deserved, limit) = (amount(reserved), amount(deserved), limit.map(amount));
    Quota { resource: resource.into(), reserved, deserved, limit, ..Quota::default() }
}

fn own(spec: &str) -> String {
    manifest("berth.dev/v1", "Queue", spec)
}

#[test]
fn every_field_of_a_queue_is_read() {
    let text = own("parent: research, weight: 3, namespaces: [vision], minRunSeconds: 600, paused: true, resources: [
        {name: nvidia.com/gpu, nodeLabels: {example.com/gpu-model: h100}, reserved: '8', deserved: '32', limit: '64'},
        {name: nvidia.com/gpu, limit: 100}, {name: cpu, deserved: 1.5}, {name: pods, limit: 0}]");
    let node_labels = [("example.com/gpu-model", "h100".into())].into_iter().collect();
    let expected = Queue {
        name: "q".into(),
        parent: Some("research".into()),
        weight_millis: 3000,
        namespaces: vec!["vision".into()],
        quotas: vec![
            Quota { node_labels, ..quota(GPU, 8, 32, Some(64)) },
            quota(GPU, 0, 0, Some(100)),
            quota("cpu", 0, 1500, None),
            quota("pods", 0, 0, Some(0)),
        ],
        min_run_seconds: Some(600),
        paused: true,
        ..Queue::default()
    };
    assert_eq!(queue(&text), expected);
    assert_eq!(read(&text).warnings, [""; 0]);
}

#[test]
fn a_queue_needs_only_a_name_and_deserves_what_it_reserves() {
    let bare = Queue { name: "q".into(), ..Queue::default() };
    assert_eq!(queue("{apiVersion: berth.dev/v1, kind: Queue, metadata: {name: q}}"), bare);
    let reserving = queue(&own("resources: [{name: memory, reserved: 1Ki}]"));
    assert_eq!(reserving.quotas, [quota("memory", 1024, 1024, None)]);
}

#[test]
fn a_weight_is_kept_in_thousandths_and_only_zero_is_zero() {
    for (weight, millis) in [("0", 0), ("0.25", 250), ("'1.5'", 1500), ("0.0001", 1), ("1000000", 1_000_000_000)] {
        assert_eq!(queue(&own(&format!("weight: {weight}"))).weight_millis, millis, "{weight}");
    }
}

#[test]
fn a_mistake_in_a_queue_is_refused_with_its_field() {
    for (spec, field, words) in [
        ("wieght: 2", "spec.wieght", r#""weight""#),
        ("weight: -1", "spec.weight", "negative"),
        ("weight: 1000001", "spec.weight", "at most 1000000"),
        ("parent: q", "spec.parent", "its own parent"),
        ("parent: Research", "spec.parent", "not a valid name"),
        ("namespaces: [a, b.c]", "spec.namespaces[1]", "not a valid name"),
        ("minRunSeconds: -1", "spec.minRunSeconds", "from 0"),
        ("paused: maybe", "spec.paused", "true or false"),
        ("resources: [{limit: 1}]", "spec.resources[0].name", "required"),
        ("resources: [{name: gpu}]", "spec.resources[0].name", "nvidia.com/gpu"),
        ("resources: [{name: cpu, limits: 1}]", "spec.resources[0].limits", r#""limit""#),
        ("resources: [{name: cpu, deserved: -1}]", "spec.resources[0].deserved", "negative"),
        ("resources: [{name: a.b/fpga, limit: 0.5}]", "spec.resources[0].limit", "whole"),
        ("resources: [{name: cpu, reserved: 2, deserved: 1}]", "spec.resources[0].reserved", "2 is more than deserved"),
        ("resources: [{name: cpu, reserved: 2, limit: 1}]", "spec.resources[0].reserved", "2 is more than limit"),
        ("resources: [{name: cpu, deserved: 2, limit: 1}]", "spec.resources[0].deserved", "2 is more than limit"),
        ("resources: [{name: cpu}, {name: cpu, nodeLabels: {}}]", "spec.resources[1].name", "twice"),
        ("resources: [{name: cpu, nodeLabels: {a: b c}}]", "spec.resources[0].nodeLabels.a", "label value"),
    ] {
        let error = refusal(&own(spec));
        assert_eq!((error.object.as_str(), error.field.as_str()), ("Queue q", field));
        assert!(error.problem.contains(words), "{error}");
    }
    assert_eq!(refusal(&own("").replace("spec", "specs")).field, "specs");
    assert_eq!(refusal(&own("").replace("name: q", "name: q, parent: p")).field, "metadata.parent");
    assert_eq!(refusal(&own("").replace("v1", "v2")).field, "apiVersion");
}

#[test]
fn a_queue_with_more_quotas_than_a_cluster_may_have_is_past_a_limit() {
    let quotas = |count| {
        own(&format!("resources: [{}]", (0..count).map(|n| format!("{{name: a.b/r{n}}},")).collect::<String>()))
    };
    assert_eq!(queue(&quotas(Queue::MOST_QUOTA_KINDS)).quotas.len(), Queue::MOST_QUOTA_KINDS);
    assert!(refusal(&quotas(Queue::MOST_QUOTA_KINDS + 1)).past_limit);
}

#[test]
fn a_typed_queue_is_checked_as_a_manifest_is() {
    let valid = Queue { name: "q".into(), quotas: vec![quota(GPU, 1, 2, Some(2))], ..Queue::default() };
    assert_eq!(validate_queue(&valid), Ok(()));
    for (queue, field) in [
        (Queue { name: "Q".into(), ..valid.clone() }, "metadata.name"),
        (Queue { weight_millis: u32::MAX, ..valid.clone() }, "spec.weight"),
        (Queue { min_run_seconds: Some(u32::MAX), ..valid.clone() }, "spec.minRunSeconds"),
        (Queue { quotas: vec![quota(GPU, -1, 0, None)], ..valid.clone() }, "spec.resources[0].reserved"),
        (Queue { quotas: vec![quota(GPU, 0, 3, Some(2))], ..valid.clone() }, "spec.resources[0].deserved"),
    ] {
        assert_eq!(validate_queue(&queue).unwrap_err().field, field);
    }
}

#[test]
fn queues_are_told_apart_by_their_api_group() {
    for (version, kind, source) in [
        ("berth.dev/v1", "Queue", QueueSource::Berth),
        ("scheduling.volcano.sh/v1beta1", "Queue", QueueSource::Volcano),
        ("scheduling.run.ai/v2", "Queue", QueueSource::Kai),
        ("kueue.x-k8s.io/v1beta1", "ClusterQueue", QueueSource::ClusterQueue),
        ("kueue.x-k8s.io/v1beta2", "Cohort", QueueSource::Cohort),
    ] {
        assert_eq!(queue(&manifest(version, kind, "")).source, source);
    }
    for kind in ["Queue", "ClusterQueue", "LocalQueue"] {
        let other = read(&manifest("rabbitmq.com/v1beta1", kind, "vhost: a"));
        assert!(other.input.objects.is_empty() && other.warnings[0].contains("does not read it"), "{kind}");
    }
}

#[test]
fn two_kinds_of_queue_cannot_share_a_name() {
    let error = refusal(&(own("") + &manifest("kueue.x-k8s.io/v1beta2", "Cohort", "")));
    assert_eq!((error.object.as_str(), error.field.as_str()), ("Cohort q", "metadata.name"));
}

#[test]
fn kueues_kinds_are_named_as_queues_when_deleted_or_refused() {
    let kinds = ["clusterqueue", "Cohort", "queue", "localqueue", "resourceflavor", "workload"].map(kind_named);
    let [queue, local, flavor] = [Kind::Queue, Kind::LocalQueue, Kind::ResourceFlavor].map(Some);
    assert_eq!(kinds, [queue, queue, queue, local, flavor, None]);

    let bad = manifest("kueue.x-k8s.io/v1beta2", "ClusterQueue", "stopPolicy: Halt");
    let options = Options { skip_invalid: true, ..Options::default() };
    let refused = berth_manifest::read(&[Source { name: "", bytes: bad.as_bytes() }], options).unwrap().refused;
    assert_eq!(refused[0].object, Some(ObjectRef { kind: Kind::Queue, key: Key::global("q") }));
    assert_eq!(refused[0].error.object, "ClusterQueue q");
    assert_eq!(refusal(&bad.replace("ClusterQueue", "clusterQueue")).problem, "is spelt ClusterQueue");
}

#[test]
fn the_example_tree_divides_the_gpus_of_the_example_cluster() {
    let examples =
        [include_str!("../../../../examples/cluster.yaml"), include_str!("../../../../examples/queues/tree.yaml")];
    let read = read(&examples.join("---\n"));
    assert_eq!(read.warnings, [""; 0]);
    let (mut gpus, mut deserved) = (0, 0);
    for object in &read.input.objects {
        match object {
            Object::Node(node) => gpus += node.allocatable.amount(GPU),
            Object::Queue(queue) if queue.parent.is_none() => deserved += queue.quotas[0].deserved,
            _ => {}
        }
    }
    assert_eq!((gpus, deserved), (32_000, 32_000));
}
