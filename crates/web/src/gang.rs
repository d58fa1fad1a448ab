//! A cluster's gangs, and one gang's timeline.

use axum::extract::{Path, Query};
use berth_proto::v1::{
    Decision, GetPodGroupRequest, ListPodGroupsRequest, ListPodsRequest, Outcome, PodGroup, PodGroupStatus,
};
use maud::{Markup, html};
use serde::Deserialize;

use crate::clusters::{Tab, tabs};
use crate::history::Search;
use crate::layout::{Area, Page, View, optional};
use crate::viewer::{PAGE_SIZE, Paging, Viewer};
use crate::widgets::{chips, fact, next_page, note, outcome, outcome_tone, phase, pod_table, time};
use crate::{link, queue};

/// How many records one page of a timeline sums up.
const TIMELINE_RECORDS: i32 = 1_000;
/// How many pods an event names.
const NAMED_PODS: usize = 4;

pub(crate) async fn list(viewer: Viewer, Path(cluster): Path<String>, Query(paging): Query<Paging>) -> View {
    let request = ListPodGroupsRequest { page_size: PAGE_SIZE, page_token: paging.page, ..Default::default() };
    let page = viewer.ask(&cluster, request).await?;
    let body = html! {
        (tabs(&cluster, Tab::Gangs))
        section {
            @if page.pod_groups.is_empty() { p.empty { "No gangs." } } @else {
                table {
                    tr {
                        th { "Gang" } th { "Phase" }
                        @for heading in ["Minimum", "Members", "Placed", "Running", "Succeeded", "Failed"] {
                            th.number { (heading) }
                        }
                    }
                    @for group in &page.pod_groups {
                        @if let (Some(spec), Some(status)) = (&group.spec, &group.status) {
                            tr {
                                td { (link::group(&cluster, &group.group)) }
                                td { (phase(status.phase())) }
                                td.number { (spec.min_member) }
                                @let PodGroupStatus { members, placed, running, succeeded, failed, .. } = status;
                                @for count in [members, placed, running, succeeded, failed] {
                                    td.number { (count) }
                                }
                            }
                        }
                    }
                }
            }
            (next_page(link::cluster_url(&cluster) + "/podgroups", &page.next_page_token, "More gangs"))
        }
    };
    Ok(Page::new(Area::Clusters, cluster, body))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct GangQuery {
    /// Of the members.
    page: String,
    /// Of the timeline.
    earlier: String,
}

pub(crate) async fn show(
    viewer: Viewer,
    Path((cluster, namespace, name)): Path<(String, String, String)>,
    Query(query): Query<GangQuery>,
) -> View {
    let key = format!("{namespace}/{name}");
    let members =
        ListPodsRequest { group: key.clone(), page_size: PAGE_SIZE, page_token: query.page, ..Default::default() };
    let search = Search { cluster: cluster.clone(), group: key.clone(), page: query.earlier, ..Default::default() };
    let (group, members, diagnosis, records) = tokio::try_join!(
        async { optional(viewer.ask(&cluster, GetPodGroupRequest { group: key.clone(), ..Default::default() }).await) },
        viewer.ask(&cluster, members),
        queue::diagnosis(&viewer, &cluster, format!("podgroup/{key}")),
        search.run(&viewer, TIMELINE_RECORDS),
    )?;
    let group = group.and_then(|response| response.pod_group);
    let url = link::group_url(&cluster, &key);
    let body = html! {
        @if let Some(group) = &group { (facts(group)) } @else {
            (note("muted", "The cluster has no gang of this name now."))
        }
        (diagnosis)
        section {
            h2 { "Timeline" }
            @if !records.next_page_token.is_empty() {
                p {
                    a href=(link::with_query(url.clone(), &[("earlier", &records.next_page_token)])) {
                        "↑ Earlier events"
                    }
                }
            }
            (timeline(records.decisions))
        }
        section {
            h2 { "Members" }
            (pod_table(&cluster, &members.pods))
            (next_page(url, &members.next_page_token, "More members"))
        }
    };
    let badges = group.and_then(|group| group.status).map(|status| phase(status.phase())).unwrap_or_default();
    Ok(Page::new(Area::Clusters, key, body).within(&cluster, "gang").badges(badges))
}

fn facts(group: &PodGroup) -> Markup {
    let (spec, status) = (group.spec.clone().unwrap_or_default(), group.status.clone().unwrap_or_default());
    html! {
        section {
            dl.figures {
                (fact("Minimum", spec.min_member))
                (fact("Members", status.members))
                (fact("Placed", status.placed))
                (fact("Running", status.running))
                (fact("Succeeded", status.succeeded))
                (fact("Failed", status.failed))
            }
            @if !spec.min_resources.is_empty() { p { "Needs at least " (chips(&spec.min_resources)) } }
            @if let Some(topology) = &spec.topology {
                p {
                    @if topology.required { "Must stay within " } @else { "Prefers to stay within " }
                    @for level in &topology.levels { span.chip { (level) } }
                }
            }
            @for condition in &status.conditions {
                (note("bad", html! { (condition.r#type) ": " (condition.message) }))
            }
        }
    }
}

/// Oldest first. What happened to several members at once is one event.
fn timeline(mut newest_first: Vec<Decision>) -> Markup {
    newest_first.reverse();
    let together =
        |a: &Decision, b: &Decision| (a.time, a.outcome, a.reason, a.phase) == (b.time, b.outcome, b.reason, b.phase);
    html! {
        @if newest_first.is_empty() { p.empty { "Nothing is on record." } }
        ol.timeline { @for records in newest_first.chunk_by(together) { (event(&records[0], records)) } }
    }
}

fn event(first: &Decision, records: &[Decision]) -> Markup {
    html! {
        li class=(outcome_tone(first.outcome())) {
            p {
                (time(first.time.as_ref())) " "
                @if first.outcome() == Outcome::PhaseChanged { "The gang is " (phase(first.phase())) }
                @else { (outcome(first.outcome())) }
                @if !first.pod.is_empty() { " " (records.len()) @if records.len() == 1 { " pod" } @else { " pods" } }
            }
            @if !first.message.is_empty() { p { (first.message) } }
            @if !first.pod.is_empty() {
                p {
                    @for record in records.iter().take(NAMED_PODS) {
                        a.chip href=(link::decision_url(&record.id)) {
                            (record.pod) @if !record.node.is_empty() { " · " (record.node) }
                        }
                    }
                    @if records.len() > NAMED_PODS {
                        a href=(link::history_url(&[("cluster", &first.cluster), ("group", &first.group)])) {
                            "and " (records.len() - NAMED_PODS) " more"
                        }
                    }
                }
            }
        }
    }
}
