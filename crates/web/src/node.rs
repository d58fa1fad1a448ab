//! One node, with its devices and its pods.

use axum::extract::Path;
use berth_api::views::{DeviceUse, Devices, ReadDevices};
use berth_proto::v1::{GetNodeRequest, ListPodsRequest};
use maud::{Markup, html};

use crate::amounts::{Quantities, usage};
use crate::chart::colour;
use crate::layout::{Area, Page, View, optional};
use crate::table::Kind::{Name, Number, Picture, Text};
use crate::table::{row, table};
use crate::viewer::{PAGE_SIZE, Viewer};
use crate::widgets::{chips, fact, length, next_page, note};
use crate::{history, link, occupancy, pod};

pub(crate) async fn show(viewer: Viewer, Path((cluster, name)): Path<(String, String)>) -> View {
    let page_token = viewer.parameter("page");
    let pods = ListPodsRequest { node: name.clone(), page_size: PAGE_SIZE, page_token, ..Default::default() };
    let (node, pods, recent) = tokio::try_join!(
        async { optional(viewer.ask(&cluster, GetNodeRequest { node: name.clone(), ..Default::default() }).await) },
        viewer.ask(&cluster, pods),
        history::recent(
            &viewer,
            history::Search { cluster: cluster.clone(), node: name.clone(), ..Default::default() }
        ),
    )?;
    // An owner of an earlier release knows of no devices.
    let devices = viewer.ask(&cluster, ReadDevices { node: name.clone() }).await.unwrap_or_default();
    let node = node.and_then(|response| response.node);
    let body = html! {
        @if let Some(node) = &node {
            div.columns {
                section { (usage(&node.requested, &node.allocatable, &Quantities::new(), |_| true)) }
                @if !(node.labels.is_empty() && node.taints.is_empty()) {
                    section { dl {
                        (fact("Labels", chips(&node.labels)))
                        (fact("Taints", html! { @for taint in &node.taints { span.chip { (taint) } } }))
                    } }
                }
            }
        } @else {
            (note("muted", "The cluster has no node of this name now."))
        }
        @if devices.count > 0 { (device_section(&cluster, &devices)) }
        section {
            h2 { "Pods" }
            (pod::list(&cluster, &pods.pods))
            (next_page(link::node_url(&cluster, &name), &pods.next_page_token, "More pods"))
        }
        (recent)
    };
    let badges = occupancy::badges(node.is_some_and(|node| node.unschedulable), false);
    Ok(Page::new(Area::Clusters, name, body).within(&cluster, "node").badges(badges))
}

fn device_section(cluster: &str, Devices { devices, count }: &Devices) -> Markup {
    let share = |thousandths: i64| format!("{}%", thousandths as f64 / 10.0);
    let rows = devices.iter().map(|device| {
        let users = html! {
            @for (index, it) in device.shares.iter().enumerate() {
                span.holder { i.swatch.(colour(index)) {} (link::pod(cluster, &it.pod)) " " span.muted { (share(it.thousandths)) } } " "
            }
            @if device.shares.is_empty() {
                span.muted { @if device.thousandths == 0 { "free" } @else { "held by no pod that runs on this node" } }
            }
        };
        row![html! { (device.name) " " span.muted { (device.source) } }, shares(device), share(device.thousandths), users]
    });
    html! {
        section {
            h2 { "Devices" }
            (table([("Device", Name), ("Shares", Picture), ("Taken", Number), ("By", Text)], rows, ""))
            @if *count > devices.len() as u64 { p.more.muted { "The first " (devices.len()) " of " (count) } }
            p.muted { "A GPU that the node offers as a resource is listed only while pods share it." }
        }
    }
}

/// Pods that share a claim each have all of it, so the segments stop at what is taken.
fn shares(device: &DeviceUse) -> Markup {
    let segments = device.shares.iter().scan(0, |end, share| {
        let start = std::mem::replace(end, (*end + share.thousandths).min(device.thousandths));
        Some([start, *end - start].map(|thousandths| length(thousandths as f64 / 10.0)))
    });
    html! {
        svg.lane aria-hidden="true" {
            rect.others width=(length(device.thousandths as f64 / 10.0)) height="100%" {}
            @for (index, [x, width]) in segments.enumerate() { rect.segment.(colour(index)) x=(x) width=(width) height="100%" {} }
        }
    }
}
