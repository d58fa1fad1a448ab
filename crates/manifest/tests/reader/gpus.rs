//! Parts of a GPU, as KAI, HAMi and Volcano ask for them.

use berth_engine::{GpuFraction, PodSpec};

use crate::queues::GPU;
use crate::{read, refusal, warned_fields};

fn template(annotations: &str, limits: &str, node: &str) -> String {
    format!(
        "metadata: {{name: web, annotations: {{{annotations}}}}},
         spec: {{nodeName: '{node}', containers: [{{}}, {{resources: {{limits: {{{limits}}}}}}}]}}"
    )
}

fn pod(annotations: &str, limits: &str, node: &str) -> String {
    format!("---\n{{apiVersion: v1, kind: Pod, {}}}\n", template(annotations, limits, node))
}

#[track_caller]
fn spec(text: &str) -> PodSpec {
    PodSpec::clone(&read(text).input.pods[0].spec)
}

#[test]
fn kais_annotations_give_a_fraction_on_pods_and_templates() {
    for (annotations, share, count) in [
        ("gpu-fraction: '0.5'", 500, 1),
        ("gpu-fraction: 0.25, gpu-fraction-num-devices: '2'", 250, 2),
        ("gpu-fraction: '0.3333'", 334, 1),
        ("gpu-fraction: '1e-9'", 1, 1),
        ("gpu-fraction: '1', gpu-fraction-num-devices: 32", 1000, 32),
        ("gpu-fraction: '.5', nvidia.com/container.main.gpu-memory.request: 5000Mi", 500, 1),
    ] {
        let template = template(annotations, "", "");
        let job = format!("{{kind: Job, metadata: {{name: web}}, spec: {{template: {{{template}}}}}}}");
        for text in [pod(annotations, "nvidia.com/gpu: 0", ""), pod(annotations, "amd.com/gpu: 1", "a"), job] {
            let PodSpec { gpu_fraction, unsupported, .. } = spec(&text);
            assert_eq!(gpu_fraction, Some(GpuFraction { resource: GPU.into(), share, count }), "{text}");
            assert_eq!(unsupported, [""; 0]);
        }
    }
}

#[test]
fn a_bad_fraction_is_an_error_unless_the_pod_runs_already() {
    let (fraction, count) = ("gpu-fraction", "gpu-fraction-num-devices");
    for (annotations, limits, key, problem) in [
        ("gpu-fraction: '0'", "", fraction, r#"must be a number above 0 and at most 1, not "0""#),
        ("gpu-fraction: '1.0001'", "", fraction, "at most 1"),
        ("gpu-fraction: '66.036'", "", fraction, "at most 1"),
        ("gpu-fraction: '-0.5'", "", fraction, "above 0"),
        ("gpu-fraction: NaN", "", fraction, "must be a number"),
        ("gpu-fraction: ''", "", fraction, "must be a number"),
        ("gpu-fraction: [1]", "", fraction, "a quantity"),
        ("gpu-fraction: '0.5'", "nvidia.com/gpu: 1", fraction, "beside a container's request for nvidia.com/gpu"),
        ("gpu-fraction-num-devices: '2'", "", count, "needs the annotation gpu-fraction"),
        ("gpu-fraction: '0.5', gpu-fraction-num-devices: '0'", "", count, "from 1 to 32"),
        ("gpu-fraction: '0.5', gpu-fraction-num-devices: '33'", "", count, "from 1 to 32"),
        ("gpu-fraction: '0.5', gpu-fraction-num-devices: '1.5'", "", count, "a whole number"),
    ] {
        let (error, field) = (refusal(&pod(annotations, limits, "")), format!("metadata.annotations.{key}"));
        assert!(error.to_string().starts_with(&format!("in.yaml: Pod default/web: {field}: ")), "{error}");
        assert!(error.problem.contains(problem), "{error}");

        let running = pod(annotations, limits, "a");
        assert_eq!((spec(&running), warned_fields(&running)), (spec(&pod("", limits, "a")), vec![field]));
    }
}

#[test]
fn what_needs_another_scheduler_is_unsupported_and_keeps_its_requests() {
    for (annotations, limits, clause) in [
        ("gpu-memory: '2000', gpu-fraction-num-devices: '2'", "", "KAI's gpu-memory is unsupported, since"),
        ("nvidia.com/container.main.gpu-memory.request: 2Gi", "", "KAI's gpu-memory is unsupported, since"),
        ("", "nvidia.com/gpumem: 3000, nvidia.com/gpucores: 30", "needs HAMi's scheduler"),
        ("", "nvidia.com/gpumem-percentage: 50", "nvidia.com/gpumem-percentage is unsupported"),
        ("", "volcano.sh/vgpu-number: 1", "needs Volcano's scheduler"),
        ("", "volcano.sh/gpu-memory: 1024", "volcano.sh/gpu-memory is unsupported"),
    ] {
        let spec = spec(&pod(annotations, &format!("nvidia.com/gpu: 1, {limits}"), ""));
        let [only] = &spec.unsupported[..] else { panic!("{spec:?}") };
        assert!(only.contains(clause) && only.ends_with("use a fraction of a GPU or a ResourceClaim"), "{only}");
        assert_eq!((spec.containers[1].requests.amount(GPU), spec.gpu_fraction), (1000, None));
    }
    assert_eq!(spec(&pod("", "nvidia.com/gpucores: 0", "")).unsupported, [""; 0]);
}
