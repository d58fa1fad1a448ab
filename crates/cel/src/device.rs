//! The variable `device`.

use std::collections::{BTreeMap, HashMap};

use berth_quantity::Quantity;
use cel::common::types::{CelBool, CelInt, CelMap, CelMapKey, CelString};
use cel::common::value::Val;
use smol_str::SmolStr;

use crate::cost::size;
use crate::values::{CelQuantity, CelSemver, SortedMap};

/// The value of a device's attribute.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Attribute {
    Int(i64),
    Bool(bool),
    String(SmolStr),
    /// A text that [`check_version`] refuses is a string to a selector.
    Version(SmolStr),
}

/// Whether `text` is a version by Semantic Versioning 2.0.0, and if not, why.
pub fn check_version(text: &str) -> Result<(), String> {
    match semver::Version::parse(text) {
        Ok(_) => Ok(()),
        Err(error) => Err(format!("not a semantic version such as 1.2.3: {error}")),
    }
}

/// A device as a selector sees it.
#[derive(Debug)]
pub struct Device {
    pub(crate) fields: CelMap<'static>,
    /// In steps.
    pub(crate) size: u64,
}

impl Device {
    /// Names are qualified, as `domain/name`. One that is not is in the driver's domain.
    pub fn new<'a>(
        driver: &str,
        allow_multiple_allocations: bool,
        attributes: impl Iterator<Item = (&'a str, &'a Attribute)>,
        capacity: impl Iterator<Item = (&'a str, Quantity)>,
    ) -> Self {
        let attributes = attributes.map(|(name, attribute)| (name, attribute.to_value()));
        let capacity = capacity.map(|(name, amount)| (name, boxed(CelQuantity(amount))));
        let fields = map([
            ("driver", string(driver)),
            ("allowMultipleAllocations", boxed(CelBool::from(allow_multiple_allocations))),
            ("attributes", by_domain(driver, attributes)),
            ("capacity", by_domain(driver, capacity)),
        ]);
        Self { size: size(&fields), fields }
    }
}

impl Attribute {
    fn to_value(&self) -> Box<dyn Val> {
        match self {
            Self::Int(number) => boxed(CelInt::from(*number)),
            Self::Bool(flag) => boxed(CelBool::from(*flag)),
            Self::String(text) => string(text),
            Self::Version(text) => text.parse().map_or_else(|_| string(text), |version| boxed(CelSemver(version))),
        }
    }
}

fn by_domain<'a>(driver: &str, values: impl Iterator<Item = (&'a str, Box<dyn Val>)>) -> Box<dyn Val> {
    let mut domains = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in values {
        let (domain, name) = name.split_once('/').unwrap_or((driver, name));
        domains.entry(domain).or_default().push((name, value));
    }
    boxed(SortedMap(map(domains.into_iter().map(|(domain, values)| (domain, boxed(map(values)))))))
}

fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Box<dyn Val>)>) -> CelMap<'static> {
    let entries = entries.into_iter().map(|(key, value)| (CelMapKey::String(key.to_owned().into()), value));
    entries.collect::<HashMap<_, _>>().into()
}

fn string(text: &str) -> Box<dyn Val> {
    boxed(CelString::from(text.to_owned()))
}

fn boxed(value: impl Val + 'static) -> Box<dyn Val> {
    Box::new(value)
}
