//! Seeded mutation of valid input. Nothing may panic, every message must be printable, and the engine must be able to
//! take whatever the reader lets through. `BERTH_FUZZ_ROUNDS` makes the run longer.

use std::path::Path;

use berth_engine::{Cluster, Command, Config, Context, Input, Object, Schedule, Time};
use berth_manifest::{parse_quantity, parse_selector, read_config, read_pod_template};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::foreign_queues::{cluster_queue, gpus, kai, kueue, volcano};
use crate::queues::manifest;
use crate::workloads::workload;
use crate::{config_text, pod, read_bytes};

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "", "-", "+", ".", "e", "E", "Ei", "9999999999999999999", "é", "\u{0}", "\u{feff}", "\n", "\t", " ", ",", "(", ")",
    "!", "=", "in", "{", "}", "[", "]", "\"", "'", ": ", "&a ", "*a", "<<: ", "!!binary ", "? ", "\n---\n", "\\u0000", "#",
];

/// Calls `test` with a generator for each round, and names the round that fails.
fn rounds(per_unit: u64, test: impl Fn(&mut Rng)) {
    let units = std::env::var("BERTH_FUZZ_ROUNDS").map_or(250, |text| text.parse().unwrap());
    for seed in 0..units * per_unit {
        let run = std::panic::AssertUnwindSafe(|| test(&mut Rng::with_seed(seed)));
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed}");
    }
}

fn pick<'a, T>(rng: &mut Rng, items: &'a [T]) -> &'a T {
    &items[rng.usize(..items.len())]
}

fn garble(rng: &mut Rng, text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = (start + rng.usize(..4)).min(bytes.len());
        bytes.splice(start..end, pick(rng, TOKENS).bytes());
    }
    bytes
}

/// Replaces one value, somewhere inside, with an awkward one.
fn distort(rng: &mut Rng, value: &mut Value) {
    let mut children: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(map) => map.values_mut().collect(),
        _ => Vec::new(),
    };
    if !children.is_empty() && rng.u8(..12) > 0 {
        let chosen = rng.usize(..children.len());
        return distort(rng, children[chosen]);
    }
    let awkward = json!([
        null,
        true,
        0,
        -1,
        0.5,
        i32::MAX,
        u64::MAX,
        1e300,
        "",
        "0",
        "50E",
        "a",
        "\u{0}",
        [],
        {},
        [{}],
        [value, value]
    ]);
    *value = pick(rng, awkward.as_array().unwrap()).clone();
}

/// One file from each of the conformance cases.
fn corpus(file: &str) -> Vec<Value> {
    let cases = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/conformance/cases")).unwrap();
    let mut paths: Vec<_> = cases.map(|case| case.unwrap().path().join(file)).collect();
    paths.sort();
    paths.iter().map(|path| serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()).collect()
}

#[track_caller]
fn printable<T>(result: Result<T, impl ToString>) -> Option<T> {
    let message = result.as_ref().err().map(ToString::to_string);
    assert!(message.as_ref().is_none_or(|text| text.len() < 2000 && !text.contains(char::is_control)), "{message:?}");
    result.ok()
}

fn schedule(config: &Config, input: Input) {
    let mut cluster = Cluster::default();
    let command = Command::Schedule(Schedule { input, ..Schedule::default() });
    printable(cluster.execute(&command, &Context::new(config, Time(0), 1)));
    assert_eq!(cluster.check(), [""; 0]);
}

#[test]
fn garbled_quantities_and_selectors_are_read_or_refused() {
    rounds(40, |rng| {
        let seed = *pick(rng, &["1.5Gi", "100m", "12e-3", "500MB", "a in (b, c), !d", "a/b!=c,e>1"]);
        let text = String::from_utf8_lossy(&garble(rng, seed)).into_owned();
        assert!(printable(parse_quantity("cpu", &text)).is_none_or(|amount| amount >= 0), "{text}");
        printable(parse_selector(&text));
    });
}

#[test]
fn garbled_text_is_read_or_refused() {
    let seeds = [
        pod("containers: [&a {resources: {limits: {cpu: 1}}}, {<<: *a}]"),
        workload("StatefulSet", "replicas: 2"),
        config_text("profiles:\n- plugins:\n    score:\n      enabled:\n      - name: NodeAffinity\n"),
        r#"{"items": [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}, {}], "kind": "NodeList"}"#
            .into(),
    ];
    rounds(2, |rng| {
        let seed = pick(rng, &seeds);
        let bytes = garble(rng, seed);
        printable(read_bytes(&bytes));
        printable(read_config("", &bytes));
        printable(read_pod_template("", &bytes));
    });
}

#[test]
fn distorted_objects_are_refused_or_safe_to_schedule() {
    let (clusters, pods) = (corpus("cluster.json"), corpus("pods.json"));
    rounds(2, |rng| {
        let case = rng.usize(..clusters.len());
        let mut objects = Vec::new();
        for (list, count) in [(&clusters[case], 12), (&pods[case], 2)] {
            objects.extend(rng.choose_multiple(list["items"].as_array().unwrap(), count).into_iter().cloned());
        }
        let chosen = rng.usize(..objects.len());
        distort(rng, &mut objects[chosen]);
        if let Some(read) = printable(read_bytes(json!(objects).to_string().as_bytes())) {
            schedule(&Config::default(), read.input);
        }
    });
}

#[test]
fn distorted_queues_are_refused_or_have_their_amounts_in_order() {
    let kueues = gpus("nominalQuota: 8, borrowingLimit: 4, lendingLimit: 2");
    let queues = [
        manifest("berth.dev/v1", "Queue", "weight: 2, resources: [{name: cpu, reserved: 1, deserved: 2, limit: 3}]"),
        cluster_queue(&format!("cohortName: all, {kueues}")),
        kueue("Cohort", &format!("parentName: all, {kueues}")),
        volcano("weight: 2, guarantee: {resource: {cpu: 1}}, deserved: {cpu: 2}, capability: {cpu: 3}"),
        kai("quota: 2, limit: 3, lendingLimit: 1, overQuotaWeight: 1", "reclaimMinRuntime: 1m"),
    ];
    let queues = queues.map(|text| serde_saphyr::from_str::<Value>(&text).unwrap());
    rounds(8, |rng| {
        let mut queue = pick(rng, &queues).clone();
        distort(rng, &mut queue["spec"]);
        let Some(read) = printable(read_bytes(queue.to_string().as_bytes())) else { return };
        let [Object::Queue(queue)] = &read.input.objects[..] else { panic!("not a queue") };
        for quota in &queue.quotas {
            assert!([0, quota.reserved, quota.deserved, quota.limit.unwrap_or(i64::MAX)].is_sorted(), "{quota:?}");
        }
        schedule(&Config::default(), read.input);
    });
}

#[test]
fn distorted_configurations_are_refused_or_safe_to_schedule_with() {
    let configs = corpus("config.json");
    let input = crate::read(crate::upstream_faults::CLUSTER).input;
    rounds(4, |rng| {
        let mut config = pick(rng, &configs).clone();
        distort(rng, &mut config["profiles"]);
        if let Some((config, _)) = printable(read_config("", config.to_string().as_bytes())) {
            schedule(&config, input.clone());
        }
    });
}

#[test]
fn a_pod_reads_the_same_after_its_near_twin_as_alone() {
    let pods = corpus("pods.json");
    rounds(2, |rng| {
        let list = pick(rng, &pods)["items"].as_array().unwrap();
        let first = pick(rng, list);
        let mut twin = first.clone();
        distort(rng, &mut twin);
        let Some(name) = twin.pointer_mut("/metadata/name") else { return };
        *name = json!("twin");
        let spec_of_twin = |list: Value| {
            let pods = read_bytes(list.to_string().as_bytes()).ok()?.input.pods;
            pods.into_iter().find(|pod| pod.key.name == "twin").map(|pod| pod.spec)
        };
        assert_eq!(spec_of_twin(json!([first, twin])), spec_of_twin(json!([twin])));
    });
}
