//! The map of a cluster's nodes: one square each, shaded by how full it is.

use berth_engine::{CPU, format_amount};
use maud::{Markup, html};
use tonic::Status;

use super::link;
use super::widgets::{Quantities, next_page};
use crate::services::Read;
use crate::worker::Turn;

const NODES_PER_PAGE: usize = 10_000;
/// With more nodes than this, the squares are small.
const DENSE_FROM: usize = 400;

/// Reads one resource of each node. ListNodes would carry every label of thousands of nodes.
#[derive(prost::Message)]
pub(crate) struct ReadOccupancy {
    /// If empty: GPUs where there are any, or else CPUs.
    #[prost(string, tag = 1)]
    pub(super) resource: String,
    #[prost(string, tag = 2)]
    pub(super) after: String,
}

#[derive(prost::Message)]
pub(crate) struct Occupancy {
    #[prost(string, tag = 1)]
    resource: String,
    #[prost(message, repeated, tag = 2)]
    nodes: Vec<Square>,
    #[prost(string, tag = 3)]
    next_after: String,
}

#[derive(prost::Message)]
struct Square {
    #[prost(string, tag = 1)]
    node: String,
    #[prost(int64, tag = 2)]
    requested: i64,
    #[prost(int64, tag = 3)]
    allocatable: i64,
    #[prost(bool, tag = 4)]
    unschedulable: bool,
}

impl Read for ReadOccupancy {
    type Reply = Occupancy;
    const NAME: &str = "ReadOccupancy";

    fn read(&self, turn: &mut Turn) -> Result<Occupancy, Status> {
        let cluster = turn.cluster();
        let mut resource = self.resource.clone();
        if resource.is_empty() {
            let totals = cluster.summary().allocatable;
            let gpus = totals.iter().find(|(name, amount)| is_gpu(name) && **amount > 0);
            resource = gpus.map_or(CPU, |(name, _)| name).to_owned();
        }
        let mut reports = cluster.nodes(&self.after);
        let nodes: Vec<_> = (reports.by_ref().take(NODES_PER_PAGE))
            .map(|report| Square {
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

pub(super) fn is_gpu(resource: &str) -> bool {
    resource.ends_with("/gpu")
}

impl Square {
    fn shade(&self) -> &'static str {
        match (i128::from(self.requested), i128::from(self.allocatable)) {
            (0, 0) => "lacks",
            (0, _) => "h0",
            (used, total) if used > total => "over",
            (used, total) if used == total => "h5",
            (used, total) => ["h1", "h2", "h3", "h4"][(used * 4 / total).clamp(0, 3) as usize],
        }
    }
}

const LEGEND: [(&str, &str); 9] = [
    ("h0", "free"),
    ("h1", "under 25%"),
    ("h2", "under 50%"),
    ("h3", "under 75%"),
    ("h4", "under 100%"),
    ("h5", "full"),
    ("over", "overfilled"),
    ("lacks", "has none"),
    ("closed", "cordoned"),
];

pub(super) fn map(cluster: &str, resources: &Quantities, occupancy: &Occupancy) -> Markup {
    let shown = occupancy.resource.as_str();
    let url = |resource: &str| link::with_query(link::cluster_url(cluster), &[("resource", resource)]);
    html! {
        @for resource in resources.keys() {
            a.chip href=(url(resource)) aria-current=[(resource == shown).then_some("true")] { (resource) }
        }
        @if occupancy.nodes.is_empty() { p.empty { "No nodes." } }
        div.map.dense[occupancy.nodes.len() > DENSE_FROM] {
            @for square in &occupancy.nodes {
                a.(square.shade()).closed[square.unschedulable] href=(link::node_url(cluster, &square.node)) title={
                    (square.node) ": " (format_amount(shown, square.requested))
                    " of " (format_amount(shown, square.allocatable))
                } {}
            }
        }
        p.legend { @for (class, meaning) in LEGEND { span { i class=(class) {} (meaning) } } }
        (next_page(url(shown), &occupancy.next_after, "More nodes"))
    }
}
