//! Reads Kubernetes manifests and scheduler configurations into validated, defaulted engine objects.
//!
//! Text becomes a [`tree::Tree`], whichever of JSON and YAML it was. The modules under `kinds`, `pod` and `config` walk
//! it with a [`field::Field`], which can work out its own path when there is something to report.

mod error;
mod label_selector;
pub mod limits;
mod names;
mod quantity;

use berth_engine::{Config, Input, PodGroup, PodSpec};
pub use error::Error;
pub use label_selector::parse_selector;
pub use names::{validate_label_key, validate_label_value, validate_name, validate_namespace, validate_uid};
pub use quantity::{parse_quantity, validate_resource_name};

/// On a PodGroup: node labels, narrowest first and separated by commas. The gang stays within one domain.
pub const REQUIRED_TOPOLOGY: &str = "berth.dev/required-topology";
/// As [`REQUIRED_TOPOLOGY`], but a gang that fits in no domain spreads out instead of waiting.
pub const PREFERRED_TOPOLOGY: &str = "berth.dev/preferred-topology";

/// JSON or YAML, in UTF-8 or UTF-16: one object, many, or lists of them.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    /// What errors and warnings call it. May be empty.
    pub name: &'a str,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// Whether a Deployment, StatefulSet or Job stands for its pods.
    pub expand_workloads: bool,
    /// For objects that name none.
    pub namespace: &'a str,
    pub max_pods: usize,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { expand_workloads: false, namespace: "default", max_pods: limits::MAX_PODS }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifests {
    /// Pods with equal specs share one.
    pub input: Input,
    /// Each names its file, object and field.
    pub warnings: Vec<String>,
}

pub fn read(_sources: &[Source], _options: Options) -> Result<Manifests, Error> {
    Err(Error::invalid("", "not available yet"))
}

pub fn read_config(_name: &str, _bytes: &[u8]) -> Result<(Config, Vec<String>), Error> {
    Err(Error::invalid("", "not available yet"))
}

pub fn read_pod_template(_name: &str, _bytes: &[u8]) -> Result<(PodSpec, Vec<String>), Error> {
    Err(Error::invalid("", "not available yet"))
}

pub fn validate_pod_group(_group: &PodGroup) -> Result<(), Error> {
    Ok(())
}
