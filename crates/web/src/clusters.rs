//! The list of clusters, and one cluster's overview.

use std::collections::BTreeSet;

use axum::extract::Path;
use berth_api::views::ReadOccupancy;
use berth_proto::v1::{Cluster, ClusterSummary, GetClusterRequest, ListClustersRequest, ListQuotasRequest, Quota};
use maud::{Markup, html};

use crate::amounts::{self, Quantities, plural, usage};
use crate::layout::{Area, Page, Tab, View};
use crate::table::Kind::{Name, Number, Short};
use crate::table::{row, table};
use crate::viewer::{PAGE_SIZE, Viewer};
use crate::widgets::{badge, chips, fact, next_page, note, time};
use crate::{link, occupancy};

pub(crate) async fn list(viewer: Viewer) -> View {
    let request =
        ListClustersRequest { page_size: PAGE_SIZE, page_token: viewer.parameter("page"), ..Default::default() };
    let page = viewer.queries.list_clusters(&viewer.caller, request).await?;
    let body = html! {
        @if page.clusters.is_empty() {
            section { p.empty { "No clusters yet. Make one with " code { "berth apply -f nodes.yaml" } "." } }
        }
        div.columns { @for cluster in &page.clusters { (card(cluster)) } }
        (next_page("/".into(), &page.next_page_token, "More clusters"))
    };
    Ok(Page::new(Area::Clusters, "Clusters", body))
}

fn card(cluster: &Cluster) -> Markup {
    html! {
        section {
            h2 { (link::cluster(&cluster.name)) " " (badges(cluster)) }
            @if let Some(summary) = &cluster.summary {
                p {
                    (plural(summary.nodes, "node")) " · " (plural(summary.placed_pods, "pod")) " placed · "
                    (summary.queued_pods) " waiting"
                }
                (load(cluster, summary, amounts::is_scarce))
            } @else {
                (note("bad", "The replica that owns this cluster did not answer."))
            }
            p { (chips(&cluster.labels)) }
        }
    }
}

/// Nothing is free in a cluster that takes no new work.
fn load(cluster: &Cluster, summary: &ClusterSummary, shown: fn(&str) -> bool) -> Markup {
    let (is_closed, unknown) = (cluster.cordoned || cluster.stale, Quantities::new());
    html! {
        @if is_closed { (note("warn", "It takes no new work, so its waiting jobs stay as they are.")) }
        (usage(&summary.requested, &summary.allocatable, if is_closed { &unknown } else { &summary.free }, shown))
    }
}

fn badges(cluster: &Cluster) -> Markup {
    html! {
        @if cluster.cordoned { (badge("warn", "cordoned")) " " }
        @if cluster.stale { (badge("bad", "stale")) }
    }
}

pub(crate) async fn show(viewer: Viewer, Path(name): Path<String>) -> View {
    let (cluster, map, quotas) = tokio::try_join!(
        viewer.ask(&name, GetClusterRequest::default()),
        viewer.ask(&name, ReadOccupancy { resource: viewer.parameter("resource"), after: viewer.parameter("page") }),
        viewer.ask(&name, ListQuotasRequest { page_size: PAGE_SIZE, ..Default::default() }),
    )?;
    let cluster = cluster.cluster.unwrap_or_default();
    let summary = cluster.summary.clone().unwrap_or_default();
    let body = html! {
        div.columns {
            section {
                dl.figures {
                    (fact("Nodes", summary.nodes))
                    (fact("In use", summary.nodes_used))
                    (fact("Free GPU nodes", summary.free_gpu_nodes))
                    (fact("Pods placed", summary.placed_pods))
                    (fact("Pods waiting", summary.queued_pods))
                }
                p.muted { "Room on a node that is cordoned or lost does not count as free." }
                p { (chips(&cluster.labels)) }
                @if cluster.heartbeat_time.is_some() {
                    p.muted { "Last heartbeat " (time(cluster.heartbeat_time.as_ref())) }
                }
            }
            @if !summary.allocatable.is_empty() {
                section { (load(&cluster, &summary, |_| true)) }
            }
        }
        (occupancy::section(&viewer, &name, &summary.allocatable, &map))
        @if !quotas.quotas.is_empty() {
            section {
                h2 { "Quotas" }
                (quota_table(&name, &quotas.quotas))
                @if !quotas.next_page_token.is_empty() { p.more { a href=(Tab::Queues.url(&name)) { "All quotas →" } } }
            }
        }
    };
    Ok(Page::of_cluster(&name, Tab::Nodes, body).badges(badges(&cluster)))
}

fn quota_table(cluster: &str, quotas: &[Quota]) -> Markup {
    let rows_of = |quota: &Quota| {
        let mut resources: BTreeSet<_> = quota.min.keys().chain(quota.max.keys()).map(String::as_str).collect();
        resources.extend(resources.is_empty().then_some(berth_engine::PODS));
        let row = |resource: &str| {
            let amount = |of: &Quantities| amounts::with_unit(resource, amounts::of(of, resource));
            let max = if quota.max.contains_key(resource) { amount(&quota.max) } else { "no limit".into() };
            row![
                link::queue(cluster, &quota.quota),
                amounts::name(resource),
                amount(&quota.used),
                amount(&quota.min),
                max
            ]
        };
        resources.into_iter().map(row).collect::<Vec<_>>()
    };
    let columns = [("Quota", Name), ("Resource", Short), ("Used", Number), ("Min", Number), ("Max", Number)];
    table(columns, quotas.iter().flat_map(rows_of), "")
}
