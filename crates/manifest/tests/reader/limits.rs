//! Input past a stated limit.

use berth_manifest::limits::{MAX_DEPTH, MAX_ENTRIES, MAX_WARNINGS};
use berth_manifest::{Options, Source};

use crate::workloads::workload;
use crate::{pod, read, refusal};

#[test]
fn billions_of_replicas_are_refused_before_any_is_made() {
    let error = refusal(&workload("Deployment", "replicas: 2000000000"));
    assert!(error.past_limit && error.object == "Deployment default/web", "{error}");
    assert_eq!(refusal(&workload("Deployment", "replicas: 4000000000")).field, "spec.replicas");
}

#[test]
fn one_pod_too_many_is_refused_even_by_a_lenient_read() {
    let pods = |count| {
        (0..count).map(|n| format!("---\n{}\n", pod("containers: [{}]").replace("name: web", &format!("name: p{n}"))))
    };
    let read = |count| {
        let options = Options { max_pods: 3, skip_invalid: true, ..Options::default() };
        berth_manifest::read(&[Source { name: "", bytes: pods(count).collect::<String>().as_bytes() }], options)
    };
    assert_eq!(read(3).unwrap().input.pods.len(), 3);
    assert!(read(4).unwrap_err().past_limit);
}

#[test]
fn deep_nesting_is_refused() {
    let nested = |key: &str, depth| format!("{{{key}: \"Secret\", \"a\": {}{}}}", "[".repeat(depth), "]".repeat(depth));
    for key in ["\"kind\"", "kind"] {
        assert_eq!(read(&nested(key, MAX_DEPTH - 1)).warnings.len(), 1);
        for depth in [MAX_DEPTH + 1, 100_000] {
            assert!(refusal(&nested(key, depth)).past_limit, "{}", refusal(&nested(key, depth)));
        }
    }
}

#[test]
fn aliases_that_multiply_are_refused() {
    let mut text = format!("a0: &a0 {}\n", "x".repeat(10_000));
    for level in 1..12 {
        text += &format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9));
    }
    assert!(refusal(&text).past_limit, "{}", refusal(&text));
}

#[test]
fn an_endless_list_is_refused() {
    let text = format!(
        r#"{{"kind": "Pod", "metadata": {{"name": "a"}}, "spec": {{"containers": [{}{{}}]}}}}"#,
        "{},".repeat(MAX_ENTRIES)
    );
    assert!(refusal(&text).past_limit);
}

#[test]
fn warnings_and_quotations_stay_short() {
    let strays: String = (0..500).map(|n| format!("stray{n}: 1, ")).collect();
    let warnings = read(&pod(&format!("{strays} containers: [{{{strays}}}]"))).warnings;
    assert_eq!(warnings.len(), MAX_WARNINGS + 1);
    assert!(refusal(&pod(&format!("containers: [{{}}], nodeName: {}", "a".repeat(4000)))).to_string().len() < 300);
}
