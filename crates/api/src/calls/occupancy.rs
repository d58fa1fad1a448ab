//! How full each node is, for the web page's map.

use berth_engine::CPU;
use berth_runtime::CallContext;

use super::read::Read;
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

#[derive(prost::Message)]
pub struct NodeOccupancy {
    #[prost(string, tag = 1)]
    pub node: String,
    #[prost(int64, tag = 2)]
    pub requested: i64,
    #[prost(int64, tag = 3)]
    pub allocatable: i64,
    #[prost(bool, tag = 4)]
    pub unschedulable: bool,
}

impl Read for ReadOccupancy {
    type Reply = Occupancy;
    const NAME: &str = "ReadOccupancy";

    fn read(&self, cx: &mut CallContext) -> Result<Occupancy> {
        let cluster = cx.cluster();
        let mut resource = self.resource.clone();
        if resource.is_empty() {
            let totals = cluster.summary().allocatable;
            let gpus = totals.iter().find(|(name, amount)| is_gpu(name) && **amount > 0);
            resource = gpus.map_or(CPU, |(name, _)| name).to_owned();
        }
        let mut reports = cluster.nodes(&self.after);
        let nodes: Vec<_> = (reports.by_ref().take(NODES_PER_PAGE))
            .map(|report| NodeOccupancy {
                node: report.node.name.to_string(),
                requested: report.requested.amount(&resource),
                allocatable: report.node.allocatable.amount(&resource),
                unschedulable: report.node.unschedulable,
            })
            .collect();
        let next_after = reports.next().and(nodes.last()).map(|last| last.node.clone()).unwrap_or_default();
        Ok(Occupancy { resource, nodes, next_after })
    }
}

pub fn is_gpu(resource: &str) -> bool {
    resource.ends_with("/gpu")
}
