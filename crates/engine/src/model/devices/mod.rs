//! Devices for dynamic resource allocation: what is offered to each node, and which claims have it.

mod charges;
mod claims;
mod inventory;
mod request;
mod selectors;
mod upkeep;
mod usage;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

pub(crate) use claims::{Claims, Source, named_claims};
use foldhash::HashMap;
pub(crate) use inventory::{DeviceId, Inventory};
pub(crate) use request::Request;
pub(crate) use usage::{Assumed, Usage};

use super::{NodeId, Signature};
use crate::{DeviceClass, Name};

/// A whole device or GPU, in the thousandths that shares are counted in.
pub(crate) const WHOLE: i64 = 1000;

#[derive(Default)]
pub(crate) struct Devices {
    pub(crate) inventory: Inventory,
    pub(crate) claims: Claims,
    classes: BTreeMap<Name, Class>,
    /// The class that serves each extended resource.
    serving: HashMap<Name, Name>,
    /// What each node can reach, in the order that it is tried.
    by_node: Vec<Vec<DeviceId>>,
    stale_nodes: BTreeSet<NodeId>,
    classes_are_stale: bool,
    /// Filled as requests ask, hence the cells.
    verdicts: RefCell<selectors::Verdicts>,
    most_charged: RefCell<HashMap<Signature, i64>>,
}

pub(crate) struct Class {
    pub(crate) object: DeviceClass,
    /// What its devices are counted as.
    pub(crate) resource: Name,
    /// It has a device whose use bears on more than one node.
    pub(crate) is_networked: bool,
}

impl Devices {
    /// False for a cluster that makes no use of dynamic resource allocation.
    pub(crate) fn has_any(&self) -> bool {
        self.has_classes() || self.classes_are_stale || !self.claims.is_empty()
    }

    pub(crate) fn has_classes(&self) -> bool {
        !self.classes.is_empty()
    }

    pub(crate) fn class(&self, name: &str) -> Option<&Class> {
        self.classes.get(name)
    }

    /// The class whose devices a pod gets for this extended resource, on nodes that do not offer it themselves.
    pub(crate) fn class_serving(&self, resource: &str) -> Option<&Class> {
        if self.classes.is_empty() {
            return None;
        }
        let named = self.serving.get(resource).map(Name::as_str);
        self.class(named.or_else(|| resource.strip_prefix(DeviceClass::IMPLICIT_RESOURCE))?)
    }

    /// The class whose devices are counted as this resource.
    pub(crate) fn class_counted_as(&self, resource: &str) -> Option<&Class> {
        self.class(resource.strip_suffix(DeviceClass::CHARGED_RESOURCE)?)
    }

    pub(crate) fn on_node(&self, node: NodeId) -> &[DeviceId] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }
}
