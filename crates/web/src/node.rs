//! One node, and the pods on it.

use axum::extract::{Path, Query};
use berth_proto::v1::{GetNodeRequest, ListPodsRequest};
use maud::html;

use crate::layout::{Area, Page, View, optional};
use crate::viewer::{PAGE_SIZE, Paging, Viewer};
use crate::widgets::{badge, chips, fact, next_page, note, pod_table, usage};
use crate::{history, link};

pub(crate) async fn show(
    viewer: Viewer,
    Path((cluster, name)): Path<(String, String)>,
    Query(paging): Query<Paging>,
) -> View {
    let pods =
        ListPodsRequest { node: name.clone(), page_size: PAGE_SIZE, page_token: paging.page, ..Default::default() };
    let (node, pods, recent) = tokio::try_join!(
        async { optional(viewer.ask(&cluster, GetNodeRequest { node: name.clone(), ..Default::default() }).await) },
        viewer.ask(&cluster, pods),
        history::recent(
            &viewer,
            history::Search { cluster: cluster.clone(), node: name.clone(), ..Default::default() }
        ),
    )?;
    let node = node.and_then(|response| response.node);
    let body = html! {
        @if let Some(node) = &node {
            div.columns {
                section { (usage(&node.requested, &node.allocatable, |_| true)) }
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
        section {
            h2 { "Pods" }
            (pod_table(&cluster, &pods.pods))
            (next_page(link::node_url(&cluster, &name), &pods.next_page_token, "More pods"))
        }
        (recent)
    };
    let badges = html! { @if node.is_some_and(|node| node.unschedulable) { (badge("warn", "cordoned")) } };
    Ok(Page::new(Area::Clusters, name, body).within(&cluster, "node").badges(badges))
}
