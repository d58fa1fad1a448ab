//! Reads Kubernetes manifests and scheduler configurations into validated, defaulted engine objects.
//!
//! `syntax` turns JSON and YAML into one flat tree. `pod`, `kinds`, `workloads` and `config` walk it with a `Field`, which works out
//! its own path when there is something to report, and `reader` gathers what they make.

mod common;
mod config;
mod error;
mod gang_markers;
mod kinds;
mod label_selector;
pub mod limits;
mod markers;
mod meter;
mod names;
mod pod;
mod quantity;
mod reader;
mod syntax;
mod topology_markers;
mod workloads;

use std::borrow::Cow;

use berth_engine::{Config, Input, Labels, ObjectRef, PodSpec};
pub use error::Error;
pub use gang_markers::GROUP_LABELS;
pub use kinds::{HIGHEST_USER_PRIORITY, kind_named, parse_period, validate_pod_group, validate_queue};
pub use label_selector::parse_selector;
pub use markers::{PREFERRED_TOPOLOGY, QUEUE_LABEL, REQUIRED_TOPOLOGY, labelled_queue};
pub use meter::{Meter, OBJECT_BYTES, device_bytes, pod_bytes};
pub use names::{validate_label_key, validate_label_value, validate_name, validate_namespace, validate_uid};
pub use pod::Requests;
pub use quantity::{parse_fractional_quantity, parse_quantity, validate_resource_name};
use syntax::Field;
pub use topology_markers::check_levels;
pub use workloads::DaemonSet;

/// JSON or YAML, in UTF-8 or UTF-16: one object, many, or lists of them.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    /// What errors and warnings call it. May be empty.
    pub name: &'a str,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// Whether a workload stands for its pods, and a `generateName` for a name.
    pub expand_workloads: bool,
    /// The same seed gives the same generated names.
    pub name_seed: u64,
    /// For objects that name none.
    pub namespace: &'a str,
    pub max_pods: usize,
    /// Lists a bad object in [`Manifests::refused`] and goes on, so that it cannot stop the mirroring of a cluster.
    pub skip_invalid: bool,
    /// The pods are reports about pods that may be known already, so one without containers is read for its status.
    pub reports: bool,
    /// Without one, only the [`limits`] bound the memory that is taken.
    pub meter: Option<&'a Meter<'a>>,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            expand_workloads: false,
            name_seed: 0,
            namespace: "default",
            max_pods: limits::MAX_PODS,
            skip_invalid: false,
            reports: false,
            meter: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifests {
    /// Pods with equal specs share one.
    pub input: Input,
    /// Each names its file, object and field.
    pub warnings: Vec<String>,
    pub refused: Vec<Refusal>,
    /// Those whose pods are yet to be made.
    pub daemon_sets: Vec<DaemonSet>,
    /// The objects that hold work and stand for no pod, as `Kind namespace/name`. Each has a warning.
    pub undecided: Vec<String>,
}

/// An object that was left out under [`Options::skip_invalid`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// `None` if its kind or name is what is wrong.
    pub object: Option<ObjectRef>,
    pub error: Error,
}

/// Reads the objects of all the sources, in whatever order they come.
pub fn read(sources: &[Source], options: Options) -> Result<Manifests, Error> {
    validate_namespace(options.namespace).map_err(|problem| Error::invalid("namespace", problem))?;
    reader::Reader::read(sources, options)
}

/// The text of a file, as the readers here see it.
pub fn read_text<'a>(name: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>, Error> {
    syntax::decode(bytes).map_err(|error| error.in_file(name))
}

/// The text of a KubeSchedulerConfiguration, which may be in a ConfigMap among other objects.
pub fn config_text<'a>(name: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>, Error> {
    let text = read_text(name, bytes)?;
    Ok(config::unwrapped(&text).map_err(|error| error.in_file(name))?.map_or(text, Cow::Owned))
}

/// Reads a KubeSchedulerConfiguration, and gives its warnings.
pub fn read_config(name: &str, bytes: &[u8]) -> Result<(Config, Vec<String>), Error> {
    read_document(name, config_text(name, bytes)?.as_bytes(), config::read)
}

/// The first of BatchQueue's keys in a valid configuration that version 0.1 does not know.
pub fn first_sharing_setting(config: &[u8]) -> Option<String> {
    read_document("", config_text("", config).ok()?.as_bytes(), config::first_sharing_setting).ok()?.0
}

/// Reads a pod template (`metadata` and `spec`), a whole pod or a bare pod spec, and gives its warnings.
pub fn read_pod_template(name: &str, bytes: &[u8]) -> Result<(PodSpec, Vec<String>), Error> {
    read_document(name, bytes, pod_template)
}

/// As [`read_pod_template`], for one of a request's many.
pub fn read_metered_pod_template(bytes: &[u8], meter: &Meter) -> Result<(PodSpec, Vec<String>), Error> {
    meter.open(bytes)?;
    read_document("", bytes, |document| {
        meter.keep(document.document_bytes()).map_err(Error::from)?;
        pod_template(document)
    })
}

fn pod_template(document: Field) -> error::Result<PodSpec> {
    let is_bare = document.get("containers").is_list();
    let spec = if is_bare { document } else { document.get("spec") };
    if !spec.get("nodeName").text()?.is_empty() {
        return Err(spec.get("nodeName").invalid("a template cannot name a node; use nodeSelector"));
    }
    let (metadata, none) = (document.get("metadata"), Labels::default());
    if !topology_markers::Layout::read(metadata).is_empty() {
        metadata
            .get("annotations")
            .warn("has Kueue's topology annotations, which are not used here: set the pod set's topology");
    }
    if is_bare { pod::spec(metadata, spec, &none) } else { pod::template(document, &none) }
}

fn read_document<T>(
    name: &str,
    bytes: &[u8],
    read: impl FnOnce(Field) -> error::Result<T>,
) -> Result<(T, Vec<String>), Error> {
    let tree = syntax::only_document(bytes).map_err(|error| error.in_file(name))?;
    let document = Field::root(&tree, 0);
    let result = read(document);
    let warnings = document.take_warnings();
    let value = result.map_err(|error| error.with_likely_cause(&warnings).in_file(name))?;
    Ok((value, warnings.into_iter().map(|warning| warning.in_file(name).to_string()).collect()))
}
