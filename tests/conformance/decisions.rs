//! Feasible nodes, scores, victims and refusals, pod by pod.

use std::collections::BTreeMap;
use std::path::Path;

use berth_engine::{Decision, Outcome};
use serde_json::Value;

use crate::devices::is_missed_by_capacity_bug;
use crate::{OTHER_CASES, cases, contents, given_scores, input, judge_each, recorded_scores};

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

#[derive(Default)]
struct Tally {
    total: usize,
    /// They match only without the nodes that a known bug of kube-scheduler misses.
    known: usize,
    faults: Vec<String>,
}

fn check(case: &Path, tally: &mut Tally) {
    let file = |name| contents(&case.join(name));
    let (config, _) = berth_manifest::read_config("config.json", &file("config.json")).unwrap();
    let (cluster, pods) = (input(&file("cluster.json")), input(&file("pods.json")));
    let decisions = judge_each(&config, cluster.clone(), pods.clone());
    let answers: Vec<Value> = serde_json::from_slice(&file("expected.json")).unwrap();
    assert_eq!(decisions.len(), answers.len(), "{}", case.display());
    tally.total += answers.len();
    for ((expected, mut actual), pod) in answers.iter().zip(decisions).zip(&pods.pods) {
        let Some(fault) = difference(expected, &actual) else { continue };
        let feasible = actual.candidates.len();
        actual.candidates.retain(|it| {
            expected["scores"].get(it.node.as_str()).is_some()
                || !is_missed_by_capacity_bug(&config, &cluster, pod, &it.node)
        });
        actual.node = actual.candidates.first().map(|best| best.node.clone());
        if actual.candidates.len() < feasible && difference(expected, &actual).is_none() {
            tally.known += 1;
        } else {
            tally.faults.push(format!("{} {}: {fault}", case.file_name().unwrap().display(), expected["pod"]));
        }
    }
}

#[test]
fn every_recorded_decision_is_reproduced_but_for_the_capacity_bug() {
    let mut tally = Tally::default();
    cases().for_each(|case| check(&case, &mut tally));
    let Tally { total, known, mut faults } = tally;
    faults.sort();
    println!("{} of {total} decisions match kube-scheduler; {known} show its bug", total - known - faults.len());
    assert!(total > 0 && faults.is_empty(), "{} of {total} differ:\n{}", faults.len(), faults.join("\n"));
    if std::env::var_os(OTHER_CASES).is_none() {
        assert_eq!(known, 20);
    }
}
