//! The queues of Kueue, Volcano and KAI.

use berth_engine::{Key, Labels, LocalQueue, Object, Quota, ResourceFlavor};

use crate::queues::{GPU, manifest, queue, quota};
use crate::{object, read, refusal, warned_fields};

pub(crate) fn kueue(kind: &str, spec: &str) -> String {
    manifest("kueue.x-k8s.io/v1beta2", kind, spec)
}

pub(crate) fn cluster_queue(spec: &str) -> String {
    kueue("ClusterQueue", &format!("namespaceSelector: {{}}, {spec}"))
}

/// A quota of GPUs of the flavor `h100`.
pub(crate) fn gpus(amounts: &str) -> String {
    let flavor = format!("{{name: h100, resources: [{{name: {GPU}, {amounts}}}]}}");
    format!("resourceGroups: [{{coveredResources: [{GPU}], flavors: [{flavor}]}}]")
}

fn h100(reserved: i64, deserved: i64, limit: Option<i64>) -> [Quota; 1] {
    [Quota { flavor: Some("h100".into()), ..quota(GPU, reserved, deserved, limit) }]
}

pub(crate) fn volcano(spec: &str) -> String {
    manifest("scheduling.volcano.sh/v1beta1", "Queue", spec)
}

/// With no bound on CPU and memory.
pub(crate) fn kai(gpu: &str, spec: &str) -> String {
    let open = "{quota: -1, limit: -1, overQuotaWeight: 1}";
    manifest(
        "scheduling.run.ai/v2",
        "Queue",
        &format!("resources: {{cpu: {open}, memory: {open}, gpu: {{{gpu}}}}}, {spec}"),
    )
}

#[test]
fn a_cluster_queue_borrows_and_lends_only_within_a_cohort() {
    for (cohort, amounts, expected) in [
        ("cohortName: all", "nominalQuota: 8", h100(0, 8, None)),
        ("cohortName: all", "nominalQuota: 8, borrowingLimit: 4, lendingLimit: 3", h100(5, 8, Some(12))),
        ("cohort: all", "nominalQuota: 8, borrowingLimit: 0, lendingLimit: 0", h100(8, 8, Some(8))),
        ("cohort: all", "nominalQuota: 9E, borrowingLimit: 9E", h100(0, 9 * 10i64.pow(18), Some(i64::MAX))),
        ("cohortName: ''", "nominalQuota: 8", h100(0, 8, Some(8))),
    ] {
        let text = cluster_queue(&format!("{cohort}, {}", gpus(amounts)));
        assert_eq!(queue(&text).quotas, expected, "{text}");
        assert_eq!(queue(&text).parent.as_deref(), cohort.ends_with("all").then_some("all"));
        assert_eq!(read(&text).warnings, [""; 0]);
    }
}

#[test]
fn a_cohort_has_only_its_own_amounts() {
    let top = queue(&kueue("Cohort", &format!("fairSharing: {{weight: 750m}}, {}", gpus("nominalQuota: 8"))));
    assert_eq!((top.parent, top.weight_millis, top.quotas), (None, 750, h100(0, 8, None).to_vec()));
    let inner =
        kueue("Cohort", &format!("parentName: all, {}", gpus("nominalQuota: 2, borrowingLimit: 4, lendingLimit: 6")));
    assert_eq!((queue(&inner).parent, queue(&inner).quotas), (Some("all".into()), h100(0, 2, Some(6)).to_vec()));
    assert_eq!(warned_fields(&inner), ["spec.resourceGroups[0].flavors[0].resources[0].lendingLimit"]);
}

#[test]
fn a_cluster_queue_without_a_namespace_selector_serves_no_namespace() {
    let labels = |team: &str| Labels::from_iter([("kubernetes.io/metadata.name", "a".into()), ("team", team.into())]);
    let serves = |spec| {
        let selector = queue(&kueue("ClusterQueue", spec)).namespace_selector;
        [labels("red"), labels("blue"), Labels::new()].map(|it| selector.as_ref().is_none_or(|own| own.matches(&it)))
    };
    assert_eq!(serves(""), [false; 3]);
    assert_eq!(serves("namespaceSelector: {}"), [true; 3]);
    assert_eq!(serves("namespaceSelector: {matchLabels: {team: red}}"), [true, false, false]);
    assert_eq!(warned_fields(&kueue("ClusterQueue", "")), ["spec.namespaceSelector"]);
}

#[test]
fn a_stopped_or_closed_queue_is_paused() {
    for (policy, paused) in [("None", false), ("Hold", true), ("HoldAndDrain", true)] {
        assert_eq!(queue(&cluster_queue(&format!("stopPolicy: {policy}"))).paused, paused);
        let local = LocalQueue { key: Key::new("default", "q"), queue: "team".into(), paused };
        let text = kueue("LocalQueue", &format!("clusterQueue: team, stopPolicy: {policy}"));
        assert_eq!(object(&text), Object::LocalQueue(local));
    }
    for (state, paused) in [("Open", false), ("Closing", true), ("Closed", true)] {
        assert_eq!(queue(&volcano("").replace("spec:", &format!("status: {{state: {state}}}, spec:"))).paused, paused);
    }
}

#[test]
fn a_flavor_is_its_node_labels() {
    let flavor = ResourceFlavor { name: "q".into(), node_labels: Labels::from_iter([("model", "h100".into())]) };
    assert_eq!(object(&kueue("ResourceFlavor", "nodeLabels: {model: h100}")), Object::ResourceFlavor(flavor));
}

#[test]
fn volcanos_amounts_are_read_as_its_scheduler_reads_them() {
    let text = volcano(
        "weight: 4, parent: research, guarantee: {resource: {nvidia.com/gpu: 2, cpu: 4}},
         deserved: {nvidia.com/gpu: 8}, capability: {nvidia.com/gpu: 16, cpu: 0, a.b/fpga: 0}",
    );
    let read = queue(&text);
    assert_eq!((read.weight_millis, read.parent), (4000, Some("research".into())));
    assert_eq!(
        read.quotas,
        [quota("a.b/fpga", 0, 0, Some(0)), quota("cpu", 4000, 4000, None), quota(GPU, 2, 8, Some(16))]
    );

    let above = volcano("guarantee: {resource: {cpu: 3}}, deserved: {cpu: 4}, capability: {cpu: 2}");
    assert_eq!(queue(&above).quotas, [quota("cpu", 2000, 2000, Some(2000))]);
    assert_eq!(warned_fields(&above), ["spec.guarantee.resource.cpu", "spec.deserved.cpu"]);
}

#[test]
fn a_volcano_queue_is_below_root_unless_it_says_otherwise() {
    let plain = queue(&volcano("weight: 0"));
    assert_eq!((plain.parent, plain.weight_millis), (Some("root".into()), 1000));
    assert_eq!(queue(&volcano("").replace("name: q", "name: root")).parent, None);
}

#[test]
fn kai_counts_in_millicores_and_megabytes_and_minus_one_is_unlimited() {
    let text = manifest(
        "scheduling.run.ai/v2",
        "Queue",
        "parentQueue: research, resources: {gpu: {quota: 4, limit: -1, overQuotaWeight: 2.5},
         cpu: {quota: -1, limit: 4000}, memory: {quota: 4096, limit: 8192}}",
    );
    let memory = quota("memory", 0, 4_096_000_000, Some(8_192_000_000));
    assert_eq!(queue(&text).quotas, [quota(GPU, 0, 4, None), quota("cpu", 0, 4000, Some(4000)), memory]);
    assert_eq!((queue(&text).parent, queue(&text).weight_millis), (Some("research".into()), 2500));
    assert_eq!(read(&text).warnings, [""; 0]);
    assert_eq!(queue(&kai("limit: -1", "")).quotas[1], quota("cpu", 0, i64::MAX, None));
    assert_eq!(queue(&kai("quota: 4, lendingLimit: 1, limit: -1", "")).quotas[0], quota(GPU, 3, 4, None));
}

#[test]
fn what_a_kai_queue_leaves_out_is_zero() {
    let text = kai("quota: 4", "");
    assert_eq!((&queue(&text).quotas[0], queue(&text).weight_millis), (&quota(GPU, 0, 0, Some(0)), 0));
    assert_eq!(warned_fields(&text), ["spec.resources.gpu.limit", "spec.resources.gpu.quota"]);
}

#[test]
fn a_kai_queue_has_the_weight_of_the_first_resource_that_it_can_borrow() {
    let weighted = |gpu_limit| {
        let resources = format!(
            "resources: {{gpu: {{limit: {gpu_limit}, overQuotaWeight: 3}}, cpu: {{limit: -1, overQuotaWeight: 2}},
             memory: {{limit: -1, overQuotaWeight: 2}}}}"
        );
        let text = manifest("scheduling.run.ai/v2", "Queue", &resources);
        (queue(&text).weight_millis, warned_fields(&text).len())
    };
    assert_eq!([weighted(8), weighted(0)], [(3000, 2), (2000, 0)]);
}

#[test]
fn the_longer_of_kais_minimum_run_times_applies() {
    for (spec, seconds, warned) in [
        ("", None, None),
        ("preemptMinRuntime: 1h30m, reclaimMinRuntime: 90m0s", Some(5400), None),
        ("preemptMinRuntime: '0', reclaimMinRuntime: 1500ms", Some(2), Some("spec.reclaimMinRuntime")),
        ("preemptMinRuntime: 10m", Some(600), Some("spec.preemptMinRuntime")),
    ] {
        let text = kai("limit: -1", spec);
        assert_eq!(queue(&text).min_run_seconds, seconds, "{spec}");
        assert_eq!(warned_fields(&text), warned.as_slice(), "{spec}");
    }
}

#[test]
fn a_setting_that_berth_does_not_honour_gets_a_warning_that_names_it() {
    let in_cohort = |spec| cluster_queue(&format!("cohortName: all, {spec}"));
    let annotated = |key| volcano("").replace("name: q", &format!("name: q, annotations: {{{key}: a}}"));
    for (text, field) in [
        (in_cohort("queueingStrategy: StrictFIFO"), "spec.queueingStrategy"),
        (in_cohort("stopPolicy: HoldAndDrain"), "spec.stopPolicy"),
        (in_cohort("admissionChecks: [provision]"), "spec.admissionChecks"),
        (in_cohort("admissionChecksStrategy: {admissionChecks: [{name: a}]}"), "spec.admissionChecksStrategy"),
        (in_cohort("admissionScope: {admissionMode: UsageBasedAdmissionFairSharing}"), "admissionMode"),
        (in_cohort("flavorFungibility: {whenCanBorrow: TryNextFlavor}"), "whenCanBorrow"),
        (in_cohort("flavorFungibility: {whenCanPreempt: MayStopSearch}"), "whenCanPreempt"),
        (in_cohort("flavorFungibility: {preference: PreemptionOverBorrowing}"), "preference"),
        (in_cohort("preemption: {withinClusterQueue: Never}"), "withinClusterQueue"),
        (in_cohort("preemption: {reclaimWithinCohort: LowerPriority}"), "reclaimWithinCohort"),
        (in_cohort("preemption: {borrowWithinCohort: {policy: LowerPriority}}"), "borrowWithinCohort.policy"),
        (in_cohort("resourceGroups: [{flavors: [{name: a}, {name: b}]}]"), "flavors"),
        (in_cohort("fairSharing: {wieght: 2}"), "wieght"),
        (kueue("LocalQueue", "clusterQueue: a, fairSharing: {weight: 2}"), "spec.fairSharing.weight"),
        (kueue("ResourceFlavor", "nodeTaints: [{key: spot, effect: NoSchedule}]"), "spec.nodeTaints"),
        (kueue("ResourceFlavor", "tolerations: [{operator: Exists}]"), "spec.tolerations"),
        (kueue("ResourceFlavor", "topologyName: racks"), "spec.topologyName"),
        (volcano("reclaimable: false"), "spec.reclaimable"),
        (volcano("priority: 5"), "spec.priority"),
        (volcano("dequeueStrategy: fifo"), "spec.dequeueStrategy"),
        (volcano("affinity: {nodeGroupAffinity: {}}"), "spec.affinity"),
        (volcano("extendClusters: [{name: a}]"), "spec.extendClusters"),
        (volcano("type: yarn"), "spec.type"),
        (annotated("volcano.sh/hierarchy"), r#"hierarchy"]"#),
        (annotated("volcano.sh/nodegroup-resource-limits"), r#"limits"]"#),
        (kai("limit: -1", "priority: 200"), "spec.priority"),
        (kai("limit: -1", "").replace("name: q", "name: q, labels: {kai.scheduler/node-pool: a}"), r#"pool"]"#),
    ] {
        let warned = warned_fields(&text);
        assert!(warned.len() == 1 && warned[0].ends_with(field), "{text}: {warned:?}");
    }
}

#[test]
fn a_setting_that_says_what_berth_does_gets_no_warning() {
    for text in [
        cluster_queue(
            "cohortName: all, queueingStrategy: BestEffortFIFO, stopPolicy: Hold, admissionChecks: [],
             flavorFungibility: {whenCanBorrow: Borrow, whenCanPreempt: TryNextFlavor},
             preemption: {withinClusterQueue: LowerPriority, reclaimWithinCohort: Any,
                          borrowWithinCohort: {policy: Never}}",
        ),
        cluster_queue("preemption: {reclaimWithinCohort: Never}"),
        kueue("LocalQueue", "clusterQueue: a, fairSharing: {weight: '1'}"),
        kueue("ResourceFlavor", "nodeTaints: []"),
        volcano("reclaimable: true, priority: 0, dequeueStrategy: traverse, guarantee: {}, affinity: {}"),
        kai("limit: -1", "priority: 100, displayName: Vision"),
    ] {
        assert_eq!(read(&text).warnings, [""; 0]);
    }
}

#[test]
fn a_queue_that_cannot_be_read_is_refused_with_its_field() {
    let in_cohort = |amounts| cluster_queue(&format!("cohortName: all, {}", gpus(amounts)));
    for (text, field, words) in [
        (in_cohort("nominalQuota: -1"), "nominalQuota", "negative"),
        (in_cohort("borrowingLimit: 1"), "nominalQuota", "required"),
        (in_cohort("nominalQuota: 1, lendingLimit: 2"), "lendingLimit", "more than"),
        (in_cohort("nominalQuota: 1}, {name: nvidia.com/gpu, nominalQuota: 2"), "resources[1].name", "twice"),
        (in_cohort("nominalQuota: 1").replace("[nvidia", "[cpu, nvidia"), "flavors[0].resources", r#""cpu""#),
        (cluster_queue(&gpus("nominalQuota: 1, borrowingLimit: 1")), "borrowingLimit", "cohort"),
        (cluster_queue("cohortName: q"), "spec.cohortName", "own name"),
        (kueue("Cohort", "parentName: q"), "spec.parentName", "its own parent"),
        (kueue("LocalQueue", ""), "spec.clusterQueue", "required"),
        (volcano("parent: q"), "spec.parent", "its own parent"),
        (volcano("capability: {memory: 4GB}"), "spec.capability.memory", "not a quantity"),
        (kai("limit: -2", ""), "spec.resources.gpu.limit", "-1"),
        (kai("limit: 4Gi", ""), "spec.resources.gpu.limit", "without a unit"),
        (kai("limit: -1", "reclaimMinRuntime: soon"), "spec.reclaimMinRuntime", "duration"),
    ] {
        let error = refusal(&text);
        assert!(error.field.ends_with(field) && error.problem.contains(words), "{text}: {error}");
    }
}

#[test]
fn a_queue_of_any_project_may_deserve_a_part_of_a_gpu() {
    for text in [
        manifest("berth.dev/v1", "Queue", "resources: [{name: nvidia.com/gpu, deserved: 1.5}]"),
        cluster_queue(&gpus("nominalQuota: 1500m")),
        volcano("deserved: {nvidia.com/gpu: 1.4999}"),
        kai("quota: 1.5, limit: -1", ""),
    ] {
        assert_eq!(queue(&text).quotas[0].deserved, 1500, "{text}");
    }
}
