//! How full each node is.

use berth_engine::{NodeReport, join_amount, split_amount};
use berth_runtime::CallContext;

use crate::calls::read::Read;
use crate::error::Result;

const NODES_PER_PAGE: usize = 10_000;

/// Reads one resource of each node. ListNodes would carry every label of thousands of nodes.
#[derive(prost::Message)]
pub struct ReadOccupancy {
    /// If empty: GPUs where there are any, or else CPUs.
    #[prost(string, tag = 1)]
    pub resource: String,
    #[prost(string, tag = 2)]
    pub after: String,
}

#[derive(prost::Message)]
pub struct Occupancy {
    #[prost(string, tag = 1)]
    pub resource: String,
    #[prost(message, repeated, tag = 2)]
    pub nodes: Vec<NodeOccupancy>,
    #[prost(string, tag = 3)]
    pub next_after: String,
}

/// Version 0.1 counts devices whole, so a part of one has a field of its own.
#[derive(prost::Message)]
pub struct NodeOccupancy {
    #[prost(string, tag = 1)]
    pub node: String,
    #[prost(int64, tag = 2)]
    requested: i64,
    #[prost(int64, tag = 3)]
    allocatable: i64,
    #[prost(bool, tag = 4)]
    pub unschedulable: bool,
    #[prost(int64, tag = 5)]
    requested_thousandths: i64,
    #[prost(bool, tag = 6)]
    pub is_lost: bool,
}

impl NodeOccupancy {
    fn of(NodeReport { node, requested }: &NodeReport, resource: &str) -> Self {
        let (requested, requested_thousandths) = split_amount(resource, requested.amount(resource));
        let (allocatable, _) = split_amount(resource, node.allocatable.amount(resource));
        let (node, unschedulable, is_lost) = (node.name.to_string(), node.unschedulable, node.is_lost());
        Self { node, requested, allocatable, unschedulable, requested_thousandths, is_lost }
    }

    /// What is requested and what is allocatable, in the engine's unit.
    pub fn amounts(&self, resource: &str) -> (i64, i64) {
        (join_amount(resource, self.requested, self.requested_thousandths), join_amount(resource, self.allocatable, 0))
    }
}

impl Read for ReadOccupancy {
    type Reply = Occupancy;
    const NAME: &str = "ReadOccupancy";

    fn read(&self, cx: &mut CallContext) -> Result<Occupancy> {
        let cluster = cx.cluster();
        let resource = super::resource::or_scarcest(&self.resource, cluster);
        let mut reports = cluster.nodes(&self.after);
        let nodes: Vec<_> =
            (reports.by_ref().take(NODES_PER_PAGE)).map(|report| NodeOccupancy::of(&report, &resource)).collect();
        let next_after = reports.next().and(nodes.last()).map(|last| last.node.clone()).unwrap_or_default();
        Ok(Occupancy { resource, nodes, next_after })
    }
}

#[test]
fn whole_gpus_pass_between_replicas_as_in_version_0_1() {
    let gpus = |amount| [("a.b/gpu", amount)].into_iter().collect();
    let node = berth_engine::Node { allocatable: gpus(8000), ..Default::default() };
    let sent = NodeOccupancy::of(&NodeReport { node, requested: gpus(2500) }, "a.b/gpu");
    assert_eq!(((sent.requested, sent.allocatable), sent.amounts("a.b/gpu")), ((2, 8), (2500, 8000)));
}
