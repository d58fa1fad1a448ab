//! The forms in which people bring the same objects.

use berth_engine::{Key, Kind, ObjectRef};
use berth_manifest::{Options, Source};

use crate::{pod, read, read_bytes, refusal};

const CLEAN: &str = "\
apiVersion: v1
kind: Pod
metadata: {name: a}
spec:
  containers: [{name: main, image: app}]
---
apiVersion: v1
kind: Pod
metadata: {name: b}
spec:
  containers: [{name: main, image: app}]
";

#[test]
fn every_form_of_a_file_reads_as_the_clean_one() {
    let body = |name| format!(r#""metadata": {{"name": "{name}"}}, "spec": {{"containers": [{{"image": "app"}}]}}"#);
    let [bare_a, bare_b] = ["a", "b"].map(|name| format!("{{{}}}", body(name)));
    let [a, b] = ["a", "b"].map(|name| format!(r#"{{"apiVersion": "v1", "kind": "Pod", {}}}"#, body(name)));
    let forms = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("# pods\n---\n---\n{CLEAN}---\n# nothing\n---\n{{}}\n...\n"),
        format!(r#"{{"apiVersion": "v1", "items": [{a}, {b}], "kind": "List"}}"#),
        format!(r#"{{"apiVersion": "v1", "items": [{bare_a}, {b}], "kind": "PodList"}}"#),
        format!(r#"{{"kind": "PodList", "apiVersion": "v1", "items": [{a}, {bare_b}]}}"#),
        format!(r#"{{"kind": "List", "items": [{{"kind": "PodList", "items": [{bare_a}]}}, {b}]}}"#),
        format!(r#"{a} {{"kind": "NodeList", "items": null}} {b}"#),
        format!("[{a}, {b}]"),
        format!("{a}\n{b}\n"),
        format!("{a}\n---\n{b}\n"),
        format!("{CLEAN}---\n{CLEAN}"),
        "kind: List\nitems:\n- &a {kind: Pod, metadata: {name: a}, spec: {containers: [{image: app}]}}\n\
         - <<: *a\n  metadata: {name: b}\n"
            .into(),
    ];
    for form in forms {
        assert_eq!(read(&form), read(CLEAN), "{form}");
    }
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(order).collect();
        assert_eq!(read_bytes(&bytes).unwrap(), read(CLEAN));
    }
}

#[test]
fn pods_with_equal_specs_share_one() {
    let pods = read(CLEAN).input.pods;
    assert!(std::sync::Arc::ptr_eq(&pods[0].spec, &pods[1].spec));
}

#[test]
fn an_error_names_file_object_and_field() {
    let error = refusal(&pod("containers: [{}, {resources: {limits: {nvidia.com/gpu: 1gi}}}]"));
    assert_eq!(
        error.to_string(),
        r#"in.yaml: Pod default/web: spec.containers[1].resources.limits["nvidia.com/gpu"]: "1gi" is not a quantity; did you mean "1Gi"?"#
    );
}

#[test]
fn an_object_without_a_name_is_told_by_its_position() {
    let error = refusal(&format!("{CLEAN}---\nkind: Node\nmetadata: {{}}"));
    assert_eq!(error.to_string(), "in.yaml: Node (object 3): metadata.name: a name is required");
}

#[test]
fn a_fault_in_any_line_of_json_is_told_by_its_line() {
    let nodes = ["a", "b"].map(|name| format!(r#"{{"kind": "Node", "metadata": {{"name": "{name}"}}}}"#)).join("\n");
    assert_eq!(read(&format!("{nodes}\n\n")).input.objects.len(), 2);
    for fault in [r#"{"kind": "#, r#""unclosed}"#, "nullx", "}", r#"{"a": 1, "a": 2}"#] {
        let problem = refusal(&format!("{nodes}\n{fault}")).problem;
        assert!(problem.starts_with("invalid JSON") && problem.contains("at line 3"), "{fault}: {problem}");
    }
}

#[test]
fn what_is_no_manifest_is_refused() {
    for (text, words) in [
        ("just words", "expected a map"),
        ("metadata: {name: a}", "kind: is required"),
        ("kind: pod", "is spelt Pod"),
        ("kind: DEPLOYMENT", "Deployment (object 1): kind: is spelt Deployment"),
        ("kind: PodGroup.", "is not a kind"),
        (r#"{"kind": "Pod", "#, "invalid JSON"),
        (r#"{"kind": "Pod", "kind": "Node"}"#, "given twice"),
        ("kind: Pod\nkind: Node", "invalid YAML"),
        ("kind: [", "invalid YAML"),
        ("kind: Pod\0", "NUL"),
    ] {
        assert!(refusal(text).to_string().contains(words), "{}", refusal(text));
    }
    assert!(read_bytes(b"kind: \xff").unwrap_err().problem.contains("UTF-8"));
}

#[test]
fn an_empty_file_gets_a_warning_but_an_empty_list_does_not() {
    assert_eq!(read("# nothing\n---\n").warnings, ["in.yaml: the file is empty"]);
    assert_eq!(read(r#"{"kind": "List", "items": []}"#).warnings, [""; 0]);
}

#[test]
fn the_same_object_with_two_bodies_is_refused() {
    let error = refusal(&format!("{CLEAN}---\n{}", CLEAN.replace("app", "other")));
    assert_eq!(error.to_string(), "in.yaml: Pod default/a: is given twice, with different contents");
}

#[test]
fn other_kinds_are_skipped_with_one_note_each() {
    let read = read("kind: Secret\n---\nkind: Secret\n---\n{apiVersion: serving.knative.dev/v1, kind: Service}");
    assert_eq!(read.input, Default::default());
    assert_eq!(read.warnings.len(), 2);
    assert!(read.warnings[0].starts_with(r#"in.yaml: skipped 2 of kind "Secret""#), "{:?}", read.warnings);
}

#[test]
fn a_lenient_read_leaves_out_only_the_bad_objects() {
    let text = format!("{{kind: PodGroup, metadata: {{name: g}}}}\n---\n{{kind: Node}}\n---\n{CLEAN}");
    let options = Options { skip_invalid: true, namespace: "team", ..Options::default() };
    let read = berth_manifest::read(&[Source { name: "", bytes: text.as_bytes() }], options).unwrap();
    assert_eq!(read.input.pods.len(), 2);
    let refused: Vec<_> = read.refused.into_iter().map(|refusal| refusal.object).collect();
    assert_eq!(refused, [Some(ObjectRef { kind: Kind::PodGroup, key: Key::new("team", "g") }), None]);
}

#[test]
fn secrets_are_neither_kept_nor_quoted() {
    let text = "kind: Pod\nmetadata: {name: a, annotations: {note: hunter2}}\n\
                spec: {containers: [{env: [{name: KEY, value: hunter2}], args: [hunter2]}]}";
    assert!(!format!("{:?}", read(text)).contains("hunter2"));
    assert!(!refusal(&format!("{text}]")).to_string().contains("hunter2"));
}
