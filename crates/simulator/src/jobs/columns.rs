//! What the headings of a jobs file mean.

use std::collections::BTreeMap;

use berth_engine::{CPU, MEMORY, Name, PODS};

use crate::Scenario;
use crate::error::suggestion;
use crate::units::class_resource;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Column {
    Name,
    Queue,
    Submit,
    Duration,
    Limit,
    Members,
    Checkpoint,
    Priority,
    Preemptible,
    Namespace,
    NodeSelector,
    Tolerations,
    Resource(Name),
    /// Of the DeviceClass with this name.
    Devices(Name),
    /// No heading, as when each line ends in a separator. Its cells must be empty.
    Unnamed,
    /// Such as remarks.
    Ignored,
}

pub(super) const FIXED: [(&str, Column); 12] = [
    ("name", Column::Name),
    ("queue", Column::Queue),
    ("submit", Column::Submit),
    ("duration", Column::Duration),
    ("limit", Column::Limit),
    ("members", Column::Members),
    ("checkpoint", Column::Checkpoint),
    ("priority", Column::Priority),
    ("preemptible", Column::Preemptible),
    ("namespace", Column::Namespace),
    ("node_selector", Column::NodeSelector),
    ("tolerations", Column::Tolerations),
];

impl Column {
    /// Ignores letter case, and how words are joined.
    pub(super) fn fixed(heading: &str) -> Option<Self> {
        let letters = |text: &str| text.replace([' ', '_', '-'], "").to_ascii_lowercase();
        let heading = letters(heading);
        FIXED.into_iter().find(|(name, _)| letters(name) == heading).map(|(_, column)| column)
    }

    /// A heading is a resource only if the cluster offers that. One that looks like a misspelt column is an error.
    pub(super) fn named(heading: &str, offered: &BTreeMap<Name, Self>) -> Result<Self, String> {
        let in_any_case = || offered.iter().find(|(name, _)| name.eq_ignore_ascii_case(heading)).map(|it| it.1);
        let resource = || offered.get(heading).or_else(in_any_case).cloned();
        let valid = || offered.keys().map(|name| name.as_str()).chain(FIXED.iter().map(|(name, _)| *name));
        match Self::fixed(heading).or_else(resource) {
            Some(column) => Ok(column),
            None if heading.is_empty() => Ok(Self::Unnamed),
            None if !looks_meant(heading, valid()) => Ok(Self::Ignored),
            None => Err(format!(
                "it is neither a column of a jobs file nor a resource that the cluster offers{}",
                suggestion(heading, valid())
            )),
        }
    }

    pub(super) fn is_required(&self) -> bool {
        matches!(self, Self::Name | Self::Submit | Self::Duration)
    }
}

/// The resources that a job could ask for in any of the scenarios, each with its column.
pub(super) fn offered(scenarios: &[Scenario]) -> BTreeMap<Name, Column> {
    let amounts = scenarios.iter().flat_map(Scenario::nodes).flat_map(|node| node.allocatable.iter());
    let classes = || scenarios.iter().flat_map(Scenario::device_classes);
    let served = classes().filter_map(|class| class.extended_resource.as_ref());
    let resources = amounts.map(|(resource, _)| resource).filter(|resource| *resource != PODS).chain(served);
    let devices = classes().map(|class| (class_resource(&class.name), Column::Devices(class.name.clone())));
    resources.map(|resource| (resource.clone(), Column::Resource(resource.clone()))).chain(devices).collect()
}

/// Whether a heading has the form of a resource's name, or is a valid one misspelt, cut short or added to.
fn looks_meant<'a>(heading: &str, valid: impl Iterator<Item = &'a str>) -> bool {
    let heading = heading.chars().take(80).collect::<String>().to_lowercase();
    let resembles = |name: &str| {
        let is_extended = name != "name" && heading.contains(name);
        strsim::osa_distance(&heading, name) <= name.len().div_ceil(4) || name.starts_with(&heading) || is_extended
    };
    let mut names =
        valid.filter_map(|name| name.rsplit('/').next()).chain([CPU, MEMORY, "gpu", "hugepages", "storage"]);
    heading.contains('/') || names.any(resembles)
}
