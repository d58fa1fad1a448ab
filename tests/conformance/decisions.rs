//! Feasible nodes, scores, victims and refusals, pod by pod.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use berth_engine::{Decision, Outcome};
use serde_json::Value;

use crate::{contents, given_scores, input, judge_each, recorded, recorded_scores};

fn first_sentence(message: &str) -> &str {
    message.split(". ").next().unwrap_or(message).trim_end_matches('.')
}

fn difference(expected: &Value, actual: &Decision) -> Option<String> {
    let node = actual.node.as_deref();
    if let Some(message) = expected["message"].as_str() {
        let (want, got) = (first_sentence(message), first_sentence(&actual.message));
        return (node.is_some() || want != got).then(|| format!("want {want:?}, got {:?}", node.unwrap_or(got)));
    }
    let Some(scores) = expected["scores"].as_object() else {
        let victims: Vec<String> = serde_json::from_value(expected["victims"].clone()).unwrap_or_default();
        let outcome = if victims.is_empty() { Outcome::Placed } else { Outcome::Nominated };
        let want = (outcome, expected["node"].as_str(), victims);
        let mut got = (actual.outcome, node, actual.victims.iter().map(ToString::to_string).collect::<Vec<_>>());
        got.2.sort();
        return (want != got).then(|| format!("want {want:?}, got {got:?} {}", actual.message));
    };
    let want: BTreeMap<_, _> = scores.iter().map(|(node, scores)| (node.as_str(), recorded_scores(scores))).collect();
    let got: BTreeMap<_, _> = actual.candidates.iter().map(|it| (it.node.as_str(), given_scores(it))).collect();
    if !want.keys().eq(got.keys()) {
        return Some(format!("want the nodes {:?}, got {:?} {}", want.keys(), got.keys(), actual.message));
    }
    if let Some((node, scores)) = want.iter().find(|(node, scores)| got[*node] != **scores) {
        return Some(format!("on {node} want {scores:?}, got {:?}", got[node]));
    }
    // kube-scheduler breaks ties at random, so any of the best nodes is right.
    let total = |node: &str| want[node].values().sum::<i64>();
    (node.map(total) != want.keys().map(|node| total(node)).max()).then(|| format!("{node:?} is not among the best"))
}

/// How many pods the case has, and what differs.
fn check(case: &Path) -> (usize, Vec<String>) {
    let file = |name| contents(&case.join(name));
    let (config, _) = berth_manifest::read_config("config.json", &file("config.json")).unwrap();
    let decisions = judge_each(&config, input(&file("cluster.json")), input(&file("pods.json")));
    let answers: Vec<Value> = serde_json::from_slice(&file("expected.json")).unwrap();
    assert_eq!(decisions.len(), answers.len(), "{}", case.display());
    let name = case.file_name().unwrap().display();
    let faults = answers.iter().zip(&decisions).filter_map(|(expected, actual)| {
        difference(expected, actual).map(|fault| format!("{name} {}: {fault}", expected["pod"]))
    });
    (answers.len(), faults.collect())
}

#[test]
fn every_recorded_decision_is_reproduced() {
    let folder = std::env::var_os("BERTH_CONFORMANCE_CASES").map_or_else(|| recorded("cases"), PathBuf::from);
    let (mut total, mut faults) = (0, Vec::new());
    for case in std::fs::read_dir(folder).unwrap() {
        let (count, found) = check(&case.unwrap().path());
        total += count;
        faults.extend(found);
    }
    faults.sort();
    println!("{} of {total} decisions match kube-scheduler", total - faults.len());
    assert!(total > 0 && faults.is_empty(), "{} of {total} differ:\n{}", faults.len(), faults.join("\n"));
}
