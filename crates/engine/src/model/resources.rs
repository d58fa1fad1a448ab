//! One resource across all nodes, as columns that kernels can stream through.

use super::{NodeId, NodeSet, saturate};

/// Below this, a percentage of an amount is whole or over 2^-43 from whole, which is more than the kernels' error.
const EXACT_IN_FLOAT: i64 = 1 << 43;

/// Pods are charged only on nodes that offer the resource: elsewhere nothing fits and nothing is scored anyway.
#[derive(Default)]
pub(crate) struct ResourceColumn {
    pub(crate) allocatable: Vec<i64>,
    pub(crate) requested: Vec<i128>,
    /// Like `requested`, with the amounts that scoring assumes for containers that state none.
    pub(crate) assumed: Vec<i128>,
    /// Negative on an overfilled node.
    pub(crate) free: Vec<i64>,
    pub(crate) allocatable_f64: Vec<f64>,
    /// `100 / allocatable`, since division is what a kernel would spend its time on. 0 where there is none.
    pub(crate) percent_of_one: Vec<f64>,
    pub(crate) requested_f64: Vec<f64>,
    pub(crate) assumed_f64: Vec<f64>,
    /// Nodes too large for the `f64` columns to be exact.
    pub(crate) huge: NodeSet,
    pub(crate) total_allocatable: i128,
    pub(crate) total_requested: i128,
}

impl ResourceColumn {
    pub(super) fn grow(&mut self, slots: usize) {
        self.allocatable.resize(slots, 0);
        self.requested.resize(slots, 0);
        self.assumed.resize(slots, 0);
        self.free.resize(slots, 0);
        self.allocatable_f64.resize(slots, 0.0);
        self.percent_of_one.resize(slots, 0.0);
        self.requested_f64.resize(slots, 0.0);
        self.assumed_f64.resize(slots, 0.0);
        self.huge.grow(slots);
    }

    /// Gives the node a new size and no charges.
    pub(super) fn reset(&mut self, node: NodeId, allocatable: i64) {
        self.total_allocatable += i128::from(allocatable) - i128::from(self.allocatable[node]);
        self.allocatable[node] = allocatable;
        self.allocatable_f64[node] = allocatable as f64;
        self.percent_of_one[node] = if allocatable > 0 { 100.0 / allocatable as f64 } else { 0.0 };
        self.huge.set(node, allocatable >= EXACT_IN_FLOAT);
        self.write(node, 0, 0);
    }

    pub(super) fn charge(&mut self, node: NodeId, requested: i128, assumed: i128) {
        if self.allocatable[node] > 0 {
            self.write(node, self.requested[node] + requested, self.assumed[node] + assumed);
        }
    }

    fn write(&mut self, node: NodeId, requested: i128, assumed: i128) {
        self.total_requested += requested - self.requested[node];
        self.requested[node] = requested;
        self.assumed[node] = assumed;
        self.free[node] = saturate(i128::from(self.allocatable[node]) - requested);
        self.requested_f64[node] = saturate(requested) as f64;
        self.assumed_f64[node] = saturate(assumed) as f64;
    }
}
