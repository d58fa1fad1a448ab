//! The dialects of PodGroup, and quotas.

use berth_engine::{Key, Object, PodGroup, PreemptionPolicy, QueueRef, Topology};
use berth_manifest::validate_pod_group;

use crate::{object, read, refusal};

const PLUGINS: &str = "scheduling.x-k8s.io/v1alpha1";
const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";
const NATIVE: &str = "scheduling.k8s.io/v1beta1";

fn text(version: &str, annotations: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: {version}, kind: PodGroup, metadata: {{name: g, annotations: {{{annotations}}}}}, spec: {{{spec}}}}}"
    )
}

#[track_caller]
fn group(version: &str, annotations: &str, spec: &str) -> PodGroup {
    let Object::PodGroup(group) = object(&text(version, annotations, spec)) else { panic!("not a group") };
    group
}

#[test]
fn volcanos_minimums_by_task_are_kept() {
    let by_task = group(VOLCANO, "", "minMember: 3, minTaskMember: {ps: 1, worker: 2}").min_per_task;
    assert_eq!(by_task, [("ps", 1), ("worker", 2)].into_iter().collect());
}

#[test]
fn the_three_dialects_make_the_same_gang() {
    let gang = PodGroup { key: Key::new("default", "g"), min_member: 3, ..PodGroup::default() };
    assert_eq!(group(PLUGINS, "", "minMember: 3"), gang);
    let in_default = PodGroup { queue: Some(QueueRef::Volcano("default".into())), ..gang.clone() };
    assert_eq!(group(VOLCANO, "", "minMember: 3, queue: default, minTaskMember: {worker: 3}"), in_default);
    assert_eq!(group(NATIVE, "", "schedulingPolicy: {gang: {minCount: 3}}, disruptionMode: {single: {}}"), gang);
    assert_eq!(group(NATIVE, "", "schedulingPolicy: {basic: {}}").min_member, 0);
}

#[test]
fn a_pod_joins_a_group_in_any_dialect_but_not_two_groups() {
    let pod = |metadata, spec| {
        format!("{{kind: Pod, metadata: {{name: a, {metadata}}}, spec: {{containers: [{{}}], {spec}}}}}")
    };
    let label = "labels: {scheduling.x-k8s.io/pod-group: g}";
    for text in [
        pod(label, ""),
        pod("annotations: {scheduling.k8s.io/group-name: g}", ""),
        pod("", "schedulingGroup: {podGroupName: g}"),
    ] {
        assert_eq!(read(&text).input.pods[0].group(), Some(Key::new("default", "g")));
    }
    assert_eq!(refusal(&pod(label, "schedulingGroup: {podGroupName: h}")).field, "spec.schedulingGroup.podGroupName");
}

#[test]
fn a_minimum_of_zero_is_valid_only_beside_min_resources() {
    assert_eq!(group(PLUGINS, "", "minMember: 0, minResources: {cpu: 1}").minimum(), 1);
    for spec in ["", "minMember: 0", "minMember: 0, minResources: {}", "minMember: -1, minResources: {cpu: 1}"] {
        assert_eq!(refusal(&text(PLUGINS, "", spec)).field, "spec.minMember", "{spec}");
    }
    let typed = PodGroup { key: Key::new("default", "g"), ..PodGroup::default() };
    assert_eq!(validate_pod_group(&typed).unwrap_err().field, "spec.minMember");
    assert_eq!(validate_pod_group(&PodGroup { min_member: 1, ..typed }), Ok(()));
}

#[test]
fn topology_comes_from_an_annotation_or_the_native_field() {
    let topology =
        |levels: &[&str], required| Some(Topology { levels: levels.iter().map(|&it| it.into()).collect(), required });
    let (required, preferred) = ("berth.dev/required-topology: 'rack, zone'", "berth.dev/preferred-topology: rack");
    let native = "schedulingPolicy: {gang: {minCount: 2}}, schedulingConstraints: {topology: [{key: rack}]}";
    assert_eq!(group(PLUGINS, required, "minMember: 2").topology, topology(&["rack", "zone"], true));
    assert_eq!(group(VOLCANO, preferred, "minMember: 2").topology, topology(&["rack"], false));
    assert_eq!(group(NATIVE, "", native).topology, topology(&["rack"], true));

    assert!(refusal(&text(PLUGINS, &format!("{required}, {preferred}"), "minMember: 2")).problem.contains("either"));
    assert!(refusal(&text(NATIVE, preferred, native)).problem.contains("one topology"));
    assert!(
        read(&text(PLUGINS, "berth.dev/require-topology: a", "minMember: 2")).warnings[0].contains("required-topology")
    );
}

#[test]
fn a_constraint_that_cannot_be_honoured_is_never_dropped() {
    for (version, spec, words) in [
        (VOLCANO, "minMember: 3, networkTopology: {highestTierAllowed: 1}", "networkTopology"),
        (VOLCANO, "minMember: 3, subGroupPolicy: [{name: a, networkTopology: {mode: hard}}]", "topology-tiers"),
        (NATIVE, "schedulingPolicy: {basic: {}}, resourceClaims: [{name: a}]", "resourceClaims"),
        (NATIVE, "schedulingPolicy: {basic: {}}, parentCompositePodGroupName: a", "composite"),
    ] {
        assert!(group(version, "", spec).unsupported.concat().contains(words), "{spec}");
    }
    let advice = "minMember: 1, queue: ml, priorityClassName: high, networkTopology: {mode: soft}";
    assert_eq!(read(&text(VOLCANO, "", advice)).warnings.len(), 2);
    assert!(group(VOLCANO, "", advice).unsupported.is_empty());
}

#[test]
fn the_quota_forms_in_volcanos_min_resources_are_not_taken_for_resources() {
    let group =
        group(VOLCANO, "", "minMember: 2, minResources: {cpu: 2, requests.cpu: 2, limits.cpu: 4, count/pods: 2}");
    assert_eq!(group.min_resources, [("cpu", 2000)].into_iter().collect());
}

#[test]
fn a_quota_may_omit_its_max_but_not_set_it_below_its_min() {
    let quota = |spec| format!("{{apiVersion: {PLUGINS}, kind: ElasticQuota, metadata: {{name: q}}, spec: {spec}}}");
    let Object::ElasticQuota(open) = object(&quota("{min: {cpu: 4}}")) else { panic!("not a quota") };
    assert_eq!((open.min.amount("cpu"), open.max.len()), (4000, 0));
    assert_eq!(refusal(&quota("{min: {cpu: 4}, max: {cpu: 3}}")).field, "spec.min.cpu");
}

#[test]
fn a_volcano_group_may_have_an_empty_spec_and_a_native_one_may_never_preempt() {
    assert!(!group(VOLCANO, "", "").is_gang());
    let polite = group(NATIVE, "", "schedulingPolicy: {gang: {minCount: 2}}, preemptionPolicy: Never");
    assert_eq!((polite.preemption_policy, polite.unsupported), (Some(PreemptionPolicy::Never), Vec::new()));
}

#[test]
fn volcanos_tiers_are_the_node_labels_that_an_annotation_lists() {
    let policy = "{name: replica, subGroupSize: 4, minSubGroups: 2, matchLabelKeys: [part], networkTopology: {}}";
    let spec = format!("minMember: 8, networkTopology: {{highestTierName: block}}, subGroupPolicy: [{policy}]");
    let group = group(VOLCANO, "berth.dev/topology-tiers: 'example.com/rack, example.com/block'", &spec);
    let [policy] = &group.sub_group_policies[..] else { panic!("{group:?}") };
    assert_eq!(group.topology.as_ref().unwrap().levels, ["example.com/rack", "example.com/block"]);
    assert_eq!(policy.each.topology.as_ref().unwrap().levels, ["example.com/rack"]);
    assert_eq!((policy.each.minimum, policy.min_count, &policy.label_keys[..]), (4, 2, &["part".into()][..]));
}
