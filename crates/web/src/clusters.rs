//! The list of clusters, and one cluster's overview.

use axum::extract::{Path, Query};
use berth_api::ReadOccupancy;
use berth_engine::{CPU, MEMORY, is_gpu};
use berth_proto::v1::{Cluster, GetClusterRequest, ListClustersRequest, ListQuotasRequest, Quota};
use maud::{Markup, html};
use serde::Deserialize;

use crate::layout::{Area, Page, View};
use crate::link;
use crate::occupancy;
use crate::viewer::{PAGE_SIZE, Paging, Viewer};
use crate::widgets::{badge, chips, fact, next_page, note, time, usage};

pub(crate) async fn list(viewer: Viewer, Query(paging): Query<Paging>) -> View {
    let request = ListClustersRequest { page_size: PAGE_SIZE, page_token: paging.page, ..Default::default() };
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
    let scarce = |resource: &str| [CPU, MEMORY].contains(&resource) || is_gpu(resource);
    html! {
        section {
            h2 { (link::cluster(&cluster.name)) " " (badges(cluster)) }
            @if let Some(summary) = &cluster.summary {
                p {
                    (summary.nodes) " nodes · " (summary.placed_pods) " pods placed · "
                    (summary.queued_pods) " waiting"
                }
                (usage(&summary.requested, &summary.allocatable, scarce))
            } @else {
                (note("bad", "The replica that owns this cluster did not answer."))
            }
            p { (chips(&cluster.labels)) }
        }
    }
}

fn badges(cluster: &Cluster) -> Markup {
    html! {
        @if cluster.cordoned { (badge("warn", "cordoned")) " " }
        @if cluster.stale { (badge("bad", "stale")) }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct MapQuery {
    resource: String,
    page: String,
}

pub(crate) async fn show(viewer: Viewer, Path(name): Path<String>, Query(query): Query<MapQuery>) -> View {
    let (cluster, map, quotas) = tokio::try_join!(
        viewer.ask(&name, GetClusterRequest::default()),
        viewer.ask(&name, ReadOccupancy { resource: query.resource, after: query.page }),
        viewer.ask(&name, ListQuotasRequest { page_size: PAGE_SIZE, ..Default::default() }),
    )?;
    let cluster = cluster.cluster.unwrap_or_default();
    let summary = cluster.summary.clone().unwrap_or_default();
    let body = html! {
        (tabs(&name, Tab::Nodes))
        div.columns {
            section {
                dl.figures {
                    (fact("Nodes", summary.nodes))
                    (fact("In use", summary.nodes_used))
                    (fact("Free GPU nodes", summary.free_gpu_nodes))
                    (fact("Pods placed", summary.placed_pods))
                    (fact("Waiting", summary.queued_pods))
                }
                p { (chips(&cluster.labels)) }
                @if cluster.heartbeat_time.is_some() {
                    p.muted { "Last heartbeat " (time(cluster.heartbeat_time.as_ref())) }
                }
            }
            section { (usage(&summary.requested, &summary.allocatable, |_| true)) }
        }
        section { h2 { "Node occupancy" } (occupancy::map(&name, &summary.allocatable, &map)) }
        @if !quotas.quotas.is_empty() {
            section {
                h2 { "Quotas" }
                (quota_table(&quotas.quotas))
                @if !quotas.next_page_token.is_empty() { p.more { code { "berth get quotas" } " lists the rest." } }
            }
        }
    };
    Ok(Page::new(Area::Clusters, name, body).badges(badges(&cluster)))
}

fn quota_table(quotas: &[Quota]) -> Markup {
    html! {
        table {
            tr { th { "Quota" } th { "Used" } th { "Min" } th { "Max" } }
            @for quota in quotas {
                tr {
                    td { (quota.quota) }
                    td { (chips(&quota.used)) }
                    td { (chips(&quota.min)) }
                    td { (chips(&quota.max)) }
                }
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tab {
    Nodes,
    Queue,
    Gangs,
}

pub(crate) fn tabs(cluster: &str, current: Tab) -> Markup {
    let tabs = [(Tab::Nodes, "", "Nodes"), (Tab::Queue, "/queue", "Queue"), (Tab::Gangs, "/podgroups", "Gangs")];
    html! {
        nav.tabs {
            @for (tab, path, name) in tabs {
                a href={ (link::cluster_url(cluster)) (path) } aria-current=[(tab == current).then_some("page")] {
                    (name)
                }
            }
            a href=(link::history_url(&[("cluster", cluster)])) { "History" }
        }
    }
}
