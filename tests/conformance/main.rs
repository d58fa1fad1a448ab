//! Compares the reader and the engine with answers recorded from kube-scheduler. See docs/compatibility.md.

mod configurations;
mod decisions;
mod devices;
mod differences;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use berth_engine::{Candidate, Cluster, Command, Config, Context, Decision, Input, Schedule, Time};
use berth_manifest::{Options, Source};
use serde_json::Value;

/// The variable that names a folder of cases to use instead of the recorded ones.
const OTHER_CASES: &str = "BERTH_CONFORMANCE_CASES";

type Scores = BTreeMap<String, i64>;

fn recorded(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("conformance").join(name)
}

/// The folder of each case.
fn cases() -> impl Iterator<Item = PathBuf> {
    let folder = std::env::var_os(OTHER_CASES).map_or_else(|| recorded("cases"), PathBuf::from);
    std::fs::read_dir(folder).unwrap().map(|case| case.unwrap().path())
}

fn contents(path: &Path) -> Vec<u8> {
    std::fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn input(bytes: &[u8]) -> Input {
    berth_manifest::read(&[Source { name: "", bytes }], Options::default()).unwrap().input
}

/// Judges each pod alone against the cluster, listing every feasible node.
fn judge_each(config: &Config, cluster: Input, pods: Input) -> Vec<Decision> {
    let now = Time(1_800_000_000_000_000);
    let mut state = Cluster::default();
    state.execute(&Command::Apply(cluster), &Context::new(config, now, 1)).unwrap();
    let context = Context { candidates: usize::MAX, ..Context::new(config, now, 2) };
    let judge = |pod| {
        let schedule = Schedule { input: Input { objects: Vec::new(), pods: vec![pod] }, ..Schedule::default() };
        state.preview(&Command::Schedule(schedule), &context).unwrap().answered().next().unwrap().clone()
    };
    pods.pods.into_iter().map(judge).collect()
}

// A plugin that is skipped and one that scores 0 say the same, so both of these leave out zeros.
fn given_scores(candidate: &Candidate) -> Scores {
    candidate.scores.iter().filter(|(_, score)| *score != 0).map(|(name, score)| (name.to_string(), *score)).collect()
}

fn recorded_scores(scores: &Value) -> Scores {
    let mut scores: Scores = serde_json::from_value(scores.clone()).unwrap();
    scores.retain(|_, score| *score != 0);
    scores
}
