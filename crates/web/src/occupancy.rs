//! A cluster's nodes: a map with a square for each, shaded by how full it is, and a list beside it.

use berth_api::views::{NodeOccupancy, Occupancy};
use maud::{Markup, html};

use crate::amounts::{self, Quantities, part_of};
use crate::link;
use crate::table::Kind::{Name, Number};
use crate::table::{row, table};
use crate::viewer::Viewer;
use crate::widgets::{badge, choices, legend, next_page};

/// How many nodes the list shows at once.
const LISTED: usize = 25;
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
    ("closed", "cordoned or lost"),
];

pub(crate) fn section(viewer: &Viewer, cluster: &str, resources: &Quantities, occupancy: &Occupancy) -> Markup {
    let (shown, nodes) = (occupancy.resource.as_str(), &occupancy.nodes[..]);
    let url = |resource: &str| link::with_query(link::cluster_url(cluster), &[("resource", resource)]);
    let list_url = |first: usize| {
        link::with_query(url(shown), &[("page", &viewer.parameter("page")), ("from", &first.to_string())]) + "#nodes"
    };
    let first = viewer.parameter("from").parse().unwrap_or(0).min(nodes.len().saturating_sub(1));
    let listed = &nodes[first..nodes.len().min(first + LISTED)];
    let rows = listed.iter().map(|node| {
        let (requested, allocatable) = node.amounts(shown);
        row![
            html! { (link::node(cluster, &node.node)) " " (badges(node.unschedulable, node.is_lost)) },
            part_of(shown, requested, allocatable)
        ]
    });
    html! {
        section #nodes {
            h2 { "Nodes" }
            @if nodes.is_empty() { p.empty { "No nodes." } } @else {
                (choices("Resource", resources.keys().map(|it| (it.as_str(), amounts::name(it))), shown, url))
                div.beside {
                    div { (map(cluster, shown, nodes)) (legend(LEGEND)) }
                    div {
                        (table([("Node", Name), ("Requested", Number)], rows, ""))
                        p.more {
                            @if first > 0 { a href=(list_url(first.saturating_sub(LISTED))) { "← Earlier" } " · " }
                            span.muted { (first + 1) " to " (first + listed.len()) " of " (nodes.len()) }
                            @if first + LISTED < nodes.len() { " · " a href=(list_url(first + LISTED)) { "Later →" } }
                        }
                    }
                }
                (next_page(url(shown), &occupancy.next_after, "More nodes"))
            }
        }
    }
}

pub(crate) fn badges(is_cordoned: bool, is_lost: bool) -> Markup {
    html! { @if is_cordoned { (badge("warn", "cordoned")) " " } @if is_lost { (badge("bad", "lost")) } }
}

/// The keyboard passes over its thousands of links, and reaches the nodes by the list.
fn map(cluster: &str, resource: &str, nodes: &[NodeOccupancy]) -> Markup {
    html! {
        div.map.dense[nodes.len() > DENSE_FROM] aria-hidden="true" {
            @for square in nodes {
                @let (requested, allocatable) = square.amounts(resource);
                a.(shade(requested, allocatable)).closed[square.unschedulable || square.is_lost] tabindex="-1"
                    href=(link::node_url(cluster, &square.node))
                    title={ (square.node) ": " (part_of(resource, requested, allocatable)) } {}
            }
        }
    }
}
