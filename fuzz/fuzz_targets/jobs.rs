//! Any bytes are a list of jobs or are refused in printable words.

#![no_main]

use std::sync::LazyLock;

use berth_engine::Config;
use berth_manifest::{Options, Source};
use berth_simulator::{Jobs, Scenario};

const CLUSTER: &str = "
- {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: 64, memory: 1Ti, nvidia.com/gpu: 8}}}
- {apiVersion: berth.dev/v1, kind: Queue, metadata: {name: vision}}
";

static SCENARIO: LazyLock<[Scenario; 1]> = LazyLock::new(|| {
    let cluster = berth_manifest::read(&[Source { name: "", bytes: CLUSTER.as_bytes() }], Options::default());
    [Scenario::new(Config::default(), cluster.expect("the cluster is valid").input)]
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let messages = match Jobs::read(Source { name: "jobs.csv", bytes }, &*SCENARIO) {
        Ok(jobs) => jobs.warnings(),
        Err(error) => vec![error.to_string()],
    };
    assert_eq!(messages.iter().find(|message| message.contains(char::is_control)), None);
});
