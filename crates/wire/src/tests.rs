use berth_engine::{DecisionId, GpuFraction, Job, Key, Object, Time};
use berth_proto::v1;

use super::*;

fn set(name: &str, count: u32) -> v1::PodSet {
    let requests = [("nvidia.com/gpu".into(), "8".into()), ("cpu".into(), "1.5".into())].into();
    v1::PodSet { name: name.into(), count, requests, ..Default::default() }
}

fn gang(pod_sets: impl Into<Vec<v1::PodSet>>) -> v1::Gang {
    v1::Gang { group: "ml/train".into(), pod_sets: pod_sets.into(), ..Default::default() }
}

fn read(gang: v1::Gang) -> Result<Read, Invalid> {
    read_input(&[], &[gang], Workloads::Keep, &Default::default())
}

/// Whether the gang is too large, and the field path that a caller sees.
fn refusal(gang: v1::Gang) -> (bool, String) {
    let invalid = read(gang).unwrap_err();
    (invalid.is_past_limit(), invalid.field().into())
}

#[test]
fn pod_sets_become_named_members_that_share_a_spec_and_are_all_needed() {
    let input = read(gang([set("launcher", 1), set("worker", 2)])).unwrap().input;
    let names: Vec<_> = input.pods.iter().map(|pod| pod.key.to_string()).collect();
    assert_eq!(names, ["ml/train-launcher-0", "ml/train-worker-0", "ml/train-worker-1"]);
    assert!(std::sync::Arc::ptr_eq(&input.pods[1].spec, &input.pods[2].spec));
    assert_eq!(input.pods[0].group(), Some(Key::new("ml", "train")));
    assert_eq!(input.pods[0].spec.containers[0].requests.amount("cpu"), 1500);
    assert!(matches!(&input.objects[..], [Object::PodGroup(group)] if group.min_member == 3));
}

fn requesting<const N: usize>(requests: [(&str, &str); N]) -> v1::Gang {
    gang([v1::PodSet { requests: requests.map(|(name, text)| (name.into(), text.into())).into(), ..set("w", 1) }])
}

#[test]
fn less_than_one_gpu_is_a_fraction() {
    for (text, share) in [("0.5", 500), ("500m", 500), ("1n", 1), ("0.9999", 1000)] {
        let spec = read(requesting([("amd.com/gpu", text), ("cpu", "0.5")])).unwrap().input.pods.remove(0).spec;
        assert_eq!(spec.gpu_fraction, Some(GpuFraction { resource: "amd.com/gpu".into(), share, count: 1 }));
        assert_eq!(spec.containers[0].requests, [("cpu", 500)].into_iter().collect());
    }
    let whole = read(requesting([("amd.com/gpu", "1")])).unwrap().input.pods.remove(0).spec;
    assert_eq!((&whole.gpu_fraction, whole.containers[0].requests.amount("amd.com/gpu")), (&None, 1000));
}

#[test]
fn any_other_part_of_a_device_is_refused() {
    for (gang, resource, problem) in [
        (requesting([("a.b/gpu", "1.5")]), "a.b/gpu", r#""1.5" is neither a whole number nor a fraction below 1"#),
        (requesting([("a.b/gpu", "1.9999")]), "a.b/gpu", "is neither"),
        (requesting([("a.b/gpu", "-0.5")]), "a.b/gpu", "is negative"),
        (requesting([("a.b/fpga", "0.5")]), "a.b/fpga", "is not a whole number"),
        (requesting([("a.b/gpu", "0.5"), ("c.d/gpu", "0.5")]), "c.d/gpu", "and a.b/gpu is one"),
    ] {
        let invalid = read(gang).unwrap_err();
        assert_eq!(invalid.field(), format!("gangs[0].pod_sets[0].requests[{resource}]"));
        assert!(invalid.to_string().contains(problem), "{invalid}");
    }
}

#[test]
fn a_pod_set_with_a_virtual_gpu_is_unsupported() {
    let spec = read(requesting([("volcano.sh/vgpu-number", "1")])).unwrap().input.pods.remove(0).spec;
    assert!(spec.unsupported[0].starts_with("volcano.sh/vgpu-number is unsupported"));
}

#[test]
fn a_gangs_own_fields_override_its_templates() {
    let template = "spec: {priority: 1, activeDeadlineSeconds: 5, containers: [{name: main, image: trainer}]}";
    let run_time = Some(berth_proto::Duration { seconds: 59, nanos: 1 });
    let set = v1::PodSet { name: "w".into(), count: 1, template: template.into(), run_time, ..Default::default() };
    let input = read(v1::Gang { priority: Some(7), ..gang([set]) }).unwrap().input;
    let spec = &input.pods[0].spec;
    assert_eq!((spec.priority, spec.run_seconds), (Some(7), Some(60)));
    assert_eq!(spec.containers[0].image, "trainer");
}

#[test]
fn a_count_of_four_billion_is_refused_before_any_member_is_made() {
    assert_eq!(refusal(gang([set("a", u32::MAX), set("b", u32::MAX)])), (true, "gangs".into()));
}

#[test]
fn a_bad_gang_is_refused_with_the_path_of_its_field() {
    let with_minimum = |min_member| v1::Gang {
        spec: Some(v1::PodGroupSpec { min_member, ..Default::default() }),
        ..gang([set("a", 1)])
    };
    let memory = v1::PodSet { requests: [("memory".into(), "500MB".into())].into(), ..set("a", 1) };
    let cases = [
        (gang([]), "gangs[0].pod_sets"),
        (gang([set("a", 1), set("b", 0)]), "gangs[0].pod_sets[1].count"),
        (gang([set("a\0", 1)]), "gangs[0].pod_sets[0].name"),
        (gang([set(&"a".repeat(250), 1)]), "gangs[0].pod_sets[0].name"),
        (gang([set("a", 1), set("a", 1)]), "gangs"),
        (gang([memory]), "gangs[0].pod_sets[0].requests[memory]"),
        (gang([v1::PodSet { template: "spec: {}".into(), ..set("a", 1) }]), "gangs[0].pod_sets[0].requests"),
        (with_minimum(0), "gangs[0].spec.min_member"),
        (with_minimum(-1), "gangs[0].spec.min_member"),
    ];
    for (gang, field) in cases {
        assert_eq!(refusal(gang), (false, field.into()));
    }
}

#[test]
fn a_printed_quantity_reads_back_as_the_same_amount() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let amount = (random.i64(0..) >> random.u32(0..63)) & (i64::MAX << random.u32(0..40));
        for resource in ["cpu", "memory", "nvidia.com/gpu"] {
            let text = values::quantity(resource, amount);
            assert_eq!(berth_manifest::parse_fractional_quantity(resource, &text), Ok(amount), "{text} of {resource}");
        }
    }
    assert_eq!(values::quantity("memory", 1536 << 20), "1536Mi");
}

#[test]
fn ids_jobs_and_times_survive_the_round_trip() {
    let id = DecisionId { revision: 12, position: 3 };
    assert_eq!(parse_decision_id("id", &decision_id("eu.west-1", id)), Ok(("eu.west-1", id)));
    let job = Job::Gang(Key::new("ml", "train"));
    assert_eq!(parse_job("job", &job.to_string()), Ok(job));
    for time in [Time(-1), Time(0), Time(1_798_000_000_123_456)] {
        assert_eq!(parse_time("time", &timestamp(time)), Ok(time));
    }
}

#[test]
fn malformed_ids_and_times_are_refused() {
    for id in ["", "12.0", ":1.0", "a:1", "a:-1.0", "a:1.4294967295", "a:18446744073709551615.0", "a\0:1.0"] {
        assert!(parse_decision_id("id", id).is_err(), "{id:?}");
    }
    assert!(parse_time("time", &berth_proto::Timestamp { seconds: i64::MAX, nanos: 0 }).is_err());
    assert!(parse_duration("span", &berth_proto::Duration { seconds: -1, nanos: 0 }).is_err());
}

#[test]
fn a_profile_is_stored_as_the_same_text_whatever_its_encoding() {
    let text = "# é\napiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n";
    let marked = format!("\u{feff}{text}");
    let little = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.into(), marked.into_bytes(), little, big] {
        assert_eq!(read_profile("config.yaml", &bytes).unwrap().0, text);
    }
}

#[test]
fn a_sets_fields_override_its_templates_markers() {
    let template = r#"{"metadata": {"labels": {"berth.dev/queue": "old"}, "annotations":
        {"berth.dev/preemptible": "true", "berth.dev/checkpoint-seconds": "5"}}, "spec": {"containers": [{"name": "a"}]}}"#;
    let plain = v1::PodSet { name: "w".into(), count: 1, template: template.into(), ..Default::default() };
    let checkpoint_interval = Some(berth_proto::Duration { seconds: 600, nanos: 0 });
    let overriding = v1::PodSet { queue: "new".into(), preemptible: Some(false), checkpoint_interval, ..plain.clone() };

    for (set, queue, preemptible, seconds) in [(plain, "old", true, 5), (overriding, "new", false, 600)] {
        let gang = v1::Gang { group: "train".into(), pod_sets: vec![set], ..Default::default() };
        let spec = read_input(&[], &[gang], Workloads::Keep, &Default::default()).unwrap().input.pods.remove(0).spec;
        assert_eq!(spec.queue, Some(berth_engine::QueueRef::Berth(queue.into())));
        assert_eq!((spec.preemptible, spec.checkpoint_seconds), (Some(preemptible), Some(seconds)));
    }
}
