//! The kinds of `resource.k8s.io`, for dynamic resource allocation.
//!
//! Sizes are Kubernetes' own limits. Where its releases differ, the largest is taken.

mod claim;
mod selectors;
mod slice;
mod values;

use std::sync::Arc;

use berth_engine::{ClaimSpec, DeviceClass, Name};
use foldhash::HashSet;

use self::selectors::Selectors;
use self::values::opaque_configs;
use crate::error::{Result, quoted};
use crate::names::validate_label_key;
use crate::syntax::Field;

pub(super) const GROUP: &str = "resource.k8s.io";
/// They have the same fields.
const VERSIONS: [&str; 2] = ["v1", "v1beta2"];

const OBJECT_FIELDS: &[&str] = &["apiVersion", "kind", "metadata", "spec", "status"];

/// Reads the objects of one input, and keeps one copy of what they repeat.
#[derive(Default)]
pub(crate) struct DeviceReader {
    selectors: Selectors,
    claim_specs: HashSet<Arc<ClaimSpec>>,
    /// Of drivers, attributes and capacities.
    names: HashSet<Name>,
}

impl DeviceReader {
    pub(super) fn class(&mut self, name: Name, object: Field) -> Result<DeviceClass> {
        let spec = object.known(OBJECT_FIELDS)?.get("spec").known(&["selectors", "config", "extendedResourceName"])?;
        opaque_configs(spec.get("config"), &["opaque"])?;
        Ok(DeviceClass {
            name,
            selectors: self.selectors.read(spec.get("selectors"))?,
            extended_resource: spec.get("extendedResourceName").optional_name(validate_extended_resource)?,
            created: object.get("metadata").get("creationTimestamp").time()?,
        })
    }

    fn shared_name(&mut self, text: &str) -> Name {
        self.names.get(text).cloned().unwrap_or_else(|| {
            let name = Name::from(text);
            self.names.insert(name.clone());
            name
        })
    }
}

/// Why an object that says which devices are free is not read. It is skipped and not refused, as the first release did.
pub(crate) fn unread_device_type(api_version: &str, kind: &str) -> Option<&'static str> {
    let Some((GROUP, version)) = api_version.split_once('/') else { return None };
    if kind == "DeviceTaintRule" {
        return Some("it is unsupported, so its devices count as untainted; put the taint in the ResourceSlice");
    }
    (super::find(kind, Some(GROUP)).is_some() && !VERSIONS.contains(&version))
        .then_some("this version is unsupported, so what it offers or takes is not counted; use resource.k8s.io/v1")
}

fn validate_extended_resource(name: &str) -> Result<(), String> {
    validate_label_key(name)?;
    if name.contains('/') && !name.contains("kubernetes.io/") && !name.starts_with("requests.") {
        return Ok(());
    }
    Err(format!("{} is not an extended resource: give it a domain of its own, as in example.com/gpu", quoted(name)))
}
