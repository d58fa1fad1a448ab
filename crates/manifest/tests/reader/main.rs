//! The reader, through its public functions.

mod configuration;
mod devices;
mod foreign_queues;
mod fuzz;
mod gang_markers;
mod gpus;
mod groups;
mod job_kinds;
mod limits;
mod markers;
mod pods;
mod queues;
mod scalars;
mod syntax;
mod upstream_faults;
mod workloads;

use berth_engine::{Config, Object, PodSpec};
use berth_manifest::{Error, Manifests, Options, Source};

fn read_bytes(bytes: &[u8]) -> Result<Manifests, Error> {
    let options = Options { expand_workloads: true, ..Options::default() };
    berth_manifest::read(&[Source { name: "in.yaml", bytes }], options)
}

#[track_caller]
fn read(text: &str) -> Manifests {
    read_bytes(text.as_bytes()).unwrap()
}

#[track_caller]
fn refusal(text: &str) -> Error {
    read_bytes(text.as_bytes()).unwrap_err()
}

/// The field that each warning names, after its file and object.
#[track_caller]
fn warned_fields(text: &str) -> Vec<String> {
    read(text).warnings.iter().map(|warning| warning.split(": ").nth(2).unwrap().into()).collect()
}

/// A pod named `web`, with these fields in its spec.
fn pod(spec: &str) -> String {
    format!("{{apiVersion: v1, kind: Pod, metadata: {{name: web, labels: {{app: web, rev: a}}}}, spec: {{{spec}}}}}")
}

#[track_caller]
fn spec(fields: &str) -> PodSpec {
    PodSpec::clone(&read(&pod(fields)).input.pods[0].spec)
}

#[track_caller]
fn object(text: &str) -> Object {
    read(text).input.objects.remove(0)
}

fn config_text(body: &str) -> String {
    format!("apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n{body}")
}

fn config(body: &str) -> Result<(Config, Vec<String>), Error> {
    berth_manifest::read_config("", config_text(body).as_bytes())
}
