//! How pods, workloads and groups name their queue and say how they may be evicted.

use berth_engine::QueueRef::{Berth, Kai, Local, Volcano};
use berth_engine::{Object, PodGroup, PodSpec};
use berth_manifest::labelled_queue;

use crate::{object, read, warned_fields};

const PLUGINS: (&str, &str) = ("scheduling.x-k8s.io/v1alpha1", "minMember: 1");
const VOLCANO: (&str, &str) = ("scheduling.volcano.sh/v1beta1", "minMember: 1");
const NATIVE: (&str, &str) = ("scheduling.k8s.io/v1beta1", "schedulingPolicy: {basic: {}}");

fn pod(metadata: &str) -> String {
    format!("{{kind: Pod, metadata: {{name: a, {metadata}}}, spec: {{containers: [{{}}]}}}}")
}

fn workload(kind: &str, metadata: &str, template: &str) -> String {
    let template = format!("{{metadata: {{{template}}}, spec: {{containers: [{{}}]}}}}");
    format!("{{kind: {kind}, metadata: {{name: a, {metadata}}}, spec: {{selector: {{}}, template: {template}}}}}")
}

fn group_text((version, spec): (&str, &str), metadata: &str) -> String {
    format!("{{apiVersion: {version}, kind: PodGroup, metadata: {{name: g, {metadata}}}, spec: {{{spec}}}}}")
}

#[track_caller]
fn group(dialect: (&str, &str), metadata: &str) -> PodGroup {
    let Object::PodGroup(group) = object(&group_text(dialect, metadata)) else { panic!("not a group") };
    group
}

#[track_caller]
fn spec(text: &str) -> PodSpec {
    PodSpec::clone(&read(text).input.pods[0].spec)
}

#[test]
fn pods_workloads_and_groups_name_a_queue_in_the_same_ways() {
    for (metadata, queue) in [
        ("labels: {berth.dev/queue: a}", Berth("a".into())),
        ("labels: {kueue.x-k8s.io/queue-name: a}", Local("a".into())),
        ("annotations: {scheduling.volcano.sh/queue-name: a}", Volcano("a".into())),
        ("labels: {kai.scheduler/queue: a, berth.dev/queue: ''}", Kai("a".into())),
        ("labels: {kai.scheduler/queue: b, kueue.x-k8s.io/queue-name: c, berth.dev/queue: a}", Berth("a".into())),
        ("labels: {berth.dev/queue: No_Such}", Berth("No_Such".into())),
    ] {
        let queue = Some(queue);
        assert_eq!(spec(&pod(metadata)).queue, queue);
        assert_eq!(read(&pod(metadata)).warnings, [""; 0]);
        if metadata.starts_with("labels") {
            assert_eq!(labelled_queue(&spec(&pod(metadata)).labels), queue);
        }
        for kind in ["Job", "Deployment", "StatefulSet"] {
            assert_eq!(spec(&workload(kind, metadata, "")).queue, queue);
            assert_eq!(spec(&workload(kind, "", metadata)).queue, queue);
        }
        for dialect in [PLUGINS, VOLCANO, NATIVE] {
            assert_eq!(group(dialect, metadata).queue, queue);
        }
    }
    assert_eq!((spec(&pod("")).queue, group(PLUGINS, "").queue), (None, None));
}

#[test]
fn a_volcano_group_is_in_the_queue_of_its_spec_or_else_in_default() {
    let in_ml = (VOLCANO.0, "minMember: 1, queue: ml");
    assert_eq!(group(VOLCANO, "").queue, Some(Volcano("default".into())));
    assert_eq!(group(in_ml, "").queue, Some(Volcano("ml".into())));
    assert_eq!(group(in_ml, "labels: {berth.dev/queue: a}").queue, Some(Berth("a".into())));
    assert_eq!(read(&group_text(in_ml, "annotations: {scheduling.volcano.sh/queue-name: ml}")).warnings, [""; 0]);
}

#[test]
fn a_workloads_queue_comes_before_its_templates_unless_only_the_template_has_berths_label() {
    let queue = |own: &str, template: &str| {
        spec(&workload("Job", &format!("labels: {{{own}: outer}}"), &format!("labels: {{{template}: inner}}"))).queue
    };
    assert_eq!(queue("kai.scheduler/queue", "kai.scheduler/queue"), Some(Kai("outer".into())));
    assert_eq!(queue("berth.dev/queue", "berth.dev/queue"), Some(Berth("outer".into())));
    assert_eq!(queue("kai.scheduler/queue", "berth.dev/queue"), Some(Berth("inner".into())));
}

#[test]
fn pods_workloads_and_groups_say_in_the_same_ways_whether_they_are_preemptible() {
    for (metadata, preemptible) in [
        ("", None),
        ("annotations: {berth.dev/preemptible: 'false'}", Some(false)),
        ("annotations: {berth.dev/preemptible: true, volcano.sh/preemptable: 'false'}", Some(true)),
        ("labels: {volcano.sh/preemptable: 'False'}", Some(false)),
        ("annotations: {volcano.sh/preemptable: false}", Some(false)),
        ("annotations: {volcano.sh/preemptable: '1'}, labels: {volcano.sh/preemptable: 'false'}", Some(true)),
        ("labels: {kai.scheduler/preemptibility: preemptible}", Some(true)),
        ("labels: {kai.scheduler/preemptibility: non-preemptible}", Some(false)),
    ] {
        assert_eq!(spec(&pod(metadata)).preemptible, preemptible, "{metadata}");
        assert_eq!(spec(&workload("Job", metadata, "")).preemptible, preemptible, "{metadata}");
        assert_eq!(group(VOLCANO, metadata).preemptible, preemptible, "{metadata}");
        assert_eq!(read(&pod(metadata)).warnings, [""; 0]);
    }
}

#[test]
fn a_templates_annotations_come_before_its_workloads() {
    let outer = "annotations: {berth.dev/checkpoint-seconds: '600', berth.dev/preemptible: 'true'}";
    let inner = "annotations: {berth.dev/checkpoint-seconds: 60, berth.dev/preemptible: 'false'}";
    let markers = |template| {
        let spec = spec(&workload("Job", outer, template));
        (spec.checkpoint_seconds, spec.preemptible)
    };
    assert_eq!([markers(""), markers(inner)], [(Some(600), Some(true)), (Some(60), Some(false))]);
}

#[test]
fn a_marker_that_is_unreadable_or_misplaced_is_a_warning() {
    for (section, key, value, preemptible) in [
        ("annotations", "volcano.sh/preemptable", "'yes'", Some(false)),
        ("annotations", "volcano.sh/preemptable", "[a]", Some(false)),
        ("labels", "kai.scheduler/preemptibility", "semi-preemptible", Some(false)),
        ("labels", "kai.scheduler/preemptibility", "never", None),
        ("annotations", "scheduling.volcano.sh/queue-name", "7", None),
        ("annotations", "berth.dev/preemptible", "maybe", None),
        ("annotations", "berth.dev/preemptable", "'false'", None),
        ("labels", "berth.dev/preemptible", "'false'", None),
        ("annotations", "berth.dev/queue", "a", None),
        ("annotations", "berth.dev/checkpoint-seconds", "10m", None),
        ("annotations", "berth.dev/checkpoint-seconds", "'0'", None),
        ("annotations", "berth.dev/required-topology", "rack", None),
    ] {
        let text = pod(&format!("{section}: {{{key}: {value}}}"));
        assert_eq!(warned_fields(&text), [format!("metadata.{section}[{key:?}]")]);
        let PodSpec { queue, preemptible: read, checkpoint_seconds, .. } = spec(&text);
        assert_eq!((queue, read, checkpoint_seconds), (None, preemptible, None), "{text}");
    }
    assert_eq!(warned_fields(&workload("Job", "labels: [a]", "")), ["metadata.labels"]);
    assert_eq!(warned_fields(&group_text(PLUGINS, "annotations: {berth.dev/checkpoint-seconds: '60'}")).len(), 1);
}

#[test]
fn a_job_that_names_the_queues_of_two_projects_is_told_which_is_not_used() {
    let text = pod("labels: {kai.scheduler/queue: b, kueue.x-k8s.io/queue-name: a}");
    assert_eq!(spec(&text).queue, Some(Local("a".into())));
    assert_eq!(warned_fields(&text), [r#"metadata.labels["kai.scheduler/queue"]"#]);
}
