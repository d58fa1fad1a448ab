//! Any bytes are read or refused in printable words, and the engine can take whatever is read.

#![no_main]

use berth_engine::{Cluster, Command, Config, Context, IfUnplaced, Schedule, Time};
use berth_manifest::{Options, Source, read, read_config, read_pod_template};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut messages = Vec::new();
    messages.extend(read_config("", bytes).err().map(|error| error.to_string()));
    messages.extend(read_pod_template("", bytes).err().map(|error| error.to_string()));

    // One bad object must not hide the others from the engine.
    let options = Options { expand_workloads: true, skip_invalid: true, max_pods: 100, ..Options::default() };
    match read(&[Source { name: "", bytes }], options) {
        Ok(read) => {
            messages.extend(read.warnings);
            messages.extend(read.refused.iter().map(|refusal| refusal.error.to_string()));
            let (mut cluster, config) = (Cluster::default(), Config::default());
            let request = Schedule { input: read.input, if_unplaced: IfUnplaced::Queue, ..Schedule::default() };
            let outcome = cluster.execute(&Command::Schedule(request), &Context::new(&config, Time(0), 1));
            messages.extend(outcome.err().map(|error| error.to_string()));
            assert_eq!(cluster.check(), [""; 0]);
        }
        Err(error) => messages.push(error.to_string()),
    }
    assert_eq!(messages.iter().find(|message| message.contains(char::is_control)), None);
});
