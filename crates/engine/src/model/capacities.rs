//! The storage capacity within reach of each node.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::{Model, NodeId};
use crate::{Kind, Name, Object};

/// Columns by storage class, and the versions of the catalog and the nodes that they hold for.
#[derive(Default)]
pub(super) struct Capacities(RefCell<((u64, u64), HashMap<Name, Column>)>);

/// Filled as nodes are asked about, so that a pod which looks at one node pays for one.
type Column = Arc<[OnceLock<Option<i64>>]>;

/// The capacities of one storage class.
pub(crate) struct ClassCapacity<'a> {
    model: &'a Model,
    class: &'a Name,
    column: Column,
}

impl Model {
    pub(crate) fn capacity_of<'a>(&'a self, class: &'a Name) -> ClassCapacity<'a> {
        let (versions, columns) = &mut *self.capacities.0.borrow_mut();
        let current = (self.catalog.version, self.nodes.object_log.position());
        if std::mem::replace(versions, current) != current {
            columns.clear();
        }
        let empty = || (0..self.nodes.slots()).map(|_| OnceLock::new()).collect();
        ClassCapacity { model: self, class, column: columns.entry(class.clone()).or_insert_with(empty).clone() }
    }
}

impl ClassCapacity<'_> {
    /// The largest volume that could be provisioned for the node.
    pub(crate) fn largest(&self, node: NodeId) -> Option<i64> {
        *self.column[node].get_or_init(|| {
            let labels = &self.model.nodes[node].labels;
            let within_reach = |object: &Object| {
                let Object::CSIStorageCapacity(capacity) = object else { return None };
                capacity.largest.filter(|_| capacity.node_topology.as_ref().is_some_and(|nodes| nodes.matches(labels)))
            };
            self.model.catalog.candidates(Kind::CSIStorageCapacity, self.class, labels).filter_map(within_reach).max()
        })
    }
}
