//! The map of a cluster's nodes: one square each, shaded by how full it is.

use berth_api::Occupancy;
use berth_engine::format_amount;
use maud::{Markup, html};

use crate::link;
use crate::widgets::{Quantities, next_page};

/// With more nodes than this, the squares are small.
const DENSE_FROM: usize = 400;

fn shade(requested: i64, allocatable: i64) -> &'static str {
    match (i128::from(requested), i128::from(allocatable)) {
        (0, 0) => "lacks",
        (0, _) => "h0",
        (used, total) if used > total => "over",
        (used, total) if used == total => "h5",
        (used, total) => ["h1", "h2", "h3", "h4"][(used * 4 / total).clamp(0, 3) as usize],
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

pub(crate) fn map(cluster: &str, resources: &Quantities, occupancy: &Occupancy) -> Markup {
    let shown = occupancy.resource.as_str();
    let url = |resource: &str| link::with_query(link::cluster_url(cluster), &[("resource", resource)]);
    html! {
        @for resource in resources.keys() {
            a.chip href=(url(resource)) aria-current=[(resource == shown).then_some("true")] { (resource) }
        }
        @if occupancy.nodes.is_empty() { p.empty { "No nodes." } }
        div.map.dense[occupancy.nodes.len() > DENSE_FROM] {
            @for square in &occupancy.nodes {
                @let (requested, allocatable) = square.amounts(shown);
                a.(shade(requested, allocatable)).closed[square.unschedulable] href=(link::node_url(cluster, &square.node)) title={
                    (square.node) ": " (format_amount(shown, requested))
                    " of " (format_amount(shown, allocatable))
                } {}
            }
        }
        p.legend { @for (class, meaning) in LEGEND { span { i class=(class) {} (meaning) } } }
        (next_page(url(shown), &occupancy.next_after, "More nodes"))
    }
}
