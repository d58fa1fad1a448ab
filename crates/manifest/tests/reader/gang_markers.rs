//! Gangs and topologies that pods declare by labels and annotations.

use berth_engine::{Object, PodGroup};

use crate::{read, warned_fields};

fn pod(name: &str, labels: &str, annotations: &str) -> String {
    let metadata = format!("name: {name}, labels: {{{labels}}}, annotations: {{{annotations}}}");
    format!("---\n{{kind: Pod, metadata: {{{metadata}}}, spec: {{containers: [{{}}]}}}}\n")
}

#[track_caller]
fn only_group(text: &str) -> PodGroup {
    let input = read(text).input;
    let [Object::PodGroup(group)] = &input.objects[..] else { panic!("{:?}", input.objects) };
    assert!(input.pods.iter().all(|pod| pod.group().as_ref() == Some(&group.key)));
    group.clone()
}

const KUEUE_NAME: &str = "kueue.x-k8s.io/pod-group-name: g";
const KUEUE_COUNT: &str = "kueue.x-k8s.io/pod-group-total-count: '3'";

#[test]
fn each_projects_markers_make_one_gang() {
    for (labels, annotations) in [
        (KUEUE_NAME, KUEUE_COUNT),
        ("pod-group.scheduling.sigs.k8s.io/name: g, pod-group.scheduling.sigs.k8s.io/min-available: '3'", ""),
        ("", "gang.scheduling.koordinator.sh/name: g, gang.scheduling.koordinator.sh/min-available: '3'"),
        ("applicationId: g", r#"yunikorn.apache.org/task-groups: '[{"name": "w", "minMember": 3}]'"#),
    ] {
        let group = only_group(&(pod("a", labels, annotations) + &pod("b", labels, annotations)));
        assert_eq!((group.key.name.as_str(), group.min_member), ("g", 3), "{labels} {annotations}");
    }
}

#[test]
fn a_pod_group_in_the_input_comes_before_what_its_pods_declare() {
    let given =
        "---\n{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: g}, spec: {minMember: 2}}\n";
    let member = pod("a", KUEUE_NAME, KUEUE_COUNT);
    for text in [given.to_owned() + &member, member + given] {
        assert_eq!(only_group(&text).min_member, 2);
    }
}

#[test]
fn a_marker_that_has_no_effect_is_named() {
    for (labels, annotation) in [
        ("", "gang.scheduling.koordinator.sh/groups: '[]'"),
        ("", KUEUE_COUNT),
        ("", KUEUE_NAME),
        (KUEUE_NAME, "kueue.x-k8s.io/pod-group-total-count: many"),
        ("", "kueue.x-k8s.io/podset-required-topology: rack"),
        ("", "yunikorn.apache.org/task-group-name: w"),
    ] {
        let fields = warned_fields(&pod("a", labels, annotation));
        assert!(fields.len() == 1 && fields[0].contains(annotation.split(':').next().unwrap()), "{fields:?}");
    }
}

#[test]
fn kueues_topology_annotations_put_a_pod_in_its_set_and_its_slice() {
    let topology =
        "kueue.x-k8s.io/podset-required-topology: block, kueue.x-k8s.io/podset-slice-required-topology: rack,
        kueue.x-k8s.io/podset-slice-size: '2'";
    let labels = format!("{KUEUE_NAME}, kueue.x-k8s.io/pod-group-pod-index: '3'");
    let input = read(&pod("a", &labels, &format!("{KUEUE_COUNT}, {topology}"))).input;
    let sub_groups = input.pods[0].spec.sub_groups.iter();
    let found: Vec<_> =
        sub_groups.map(|it| (&*it.name, it.minimum, &*it.topology.as_ref().unwrap().levels[0])).collect();
    assert_eq!(found, [("main", 0, "block"), ("main[2..4]", 2, "rack")]);
}

#[test]
fn of_two_minimums_for_one_gang_the_larger_counts() {
    let [small, large] =
        [("a", "2"), ("b", "3")].map(|(name, count)| pod(name, KUEUE_NAME, &KUEUE_COUNT.replace('3', count)));
    for text in [small.clone() + &large, large + &small] {
        assert_eq!((only_group(&text).min_member, read(&text).warnings.len()), (3, 1));
    }
}

#[test]
fn the_annotation_that_the_agent_writes_is_known() {
    assert_eq!(read(&pod("a", "", "berth.dev/gpus: '0'")).warnings, [""; 0]);
}
