//! The jobs that wait, and why.

use axum::extract::{Path, Query};
use berth_proto::v1::{DiagnoseRequest, Diagnosis, FleetJob, ListFleetJobsRequest, ListQueueRequest, QueueEntry};
use maud::{Markup, html};

use crate::clusters::{Tab, tabs};
use crate::layout::{Area, Failure, Page, View, optional};
use crate::link;
use crate::viewer::{PAGE_SIZE, Paging, Viewer};
use crate::widgets::{badge, fact, next_page, note, time};

pub(crate) async fn of_cluster(viewer: Viewer, Path(cluster): Path<String>, Query(paging): Query<Paging>) -> View {
    let request = ListQueueRequest { page_size: PAGE_SIZE, page_token: paging.page, ..Default::default() };
    let page = viewer.ask(&cluster, request).await?;
    let rows: Vec<_> = page.entries.iter().map(|entry| (entry, link::job(&cluster, &entry.job))).collect();
    let body = html! {
        (tabs(&cluster, Tab::Queue))
        section {
            (table(&rows))
            (next_page(link::cluster_url(&cluster) + "/queue", &page.next_page_token, "Later jobs"))
        }
    };
    Ok(Page::new(Area::Clusters, cluster, body))
}

pub(crate) async fn of_fleet(viewer: Viewer, Query(paging): Query<Paging>) -> View {
    let request = ListFleetJobsRequest { page_size: PAGE_SIZE, page_token: paging.page, with_estimates: false };
    let page = viewer.queries.list_fleet_jobs(&viewer.caller, request).await?;
    let rows: Vec<_> = page.jobs.iter().filter_map(fleet_row).collect();
    let body = html! {
        section {
            p.muted { "These jobs were offered to several clusters. Each goes to the first that has room for it." }
            (table(&rows))
            (next_page("/queue".into(), &page.next_page_token, "Later jobs"))
        }
    };
    Ok(Page::new(Area::FleetQueue, "Fleet queue", body))
}

fn fleet_row(job: &FleetJob) -> Option<(&QueueEntry, Markup)> {
    let (entry, choice) = (job.entry.as_ref()?, job.clusters.as_ref()?);
    let (kind, key) = entry.job.split_once('/')?;
    let filter = if kind == "pod" { "pod" } else { "group" };
    let name = html! {
        a href=(link::history_url(&[(filter, key)])) { (key) }
        br;
        @for wanted in choice.names.iter().chain([&choice.selector]).filter(|text| !text.is_empty()) {
            span.chip { (wanted) }
        }
    };
    Some((entry, name))
}

fn table(rows: &[(&QueueEntry, Markup)]) -> Markup {
    html! {
        @if rows.is_empty() { p.empty { "Nothing waits." } } @else {
            table {
                tr {
                    th.number { "#" } th { "Job" } th.number { "Pods" } th.number { "Priority" } th { "Since (UTC)" }
                    th { "Reason" }
                }
                @for (entry, name) in rows {
                    tr {
                        td.number { (entry.position) }
                        td { (name) }
                        td.number { (entry.pods) }
                        td.number { (entry.priority) }
                        td { (time(entry.queue_time.as_ref())) }
                        td.text { @if entry.holds_room { (badge("warn", "room held")) " " } (entry.message) }
                    }
                }
            }
        }
    }
}

/// The section "Why is it waiting?", or nothing if the job is not in the queue.
pub(crate) async fn diagnosis(viewer: &Viewer, cluster: &str, job: String) -> Result<Markup, Failure> {
    let response = optional(viewer.ask(cluster, DiagnoseRequest { job, ..Default::default() }).await)?;
    Ok(response.and_then(|response| response.diagnosis).map(|it| diagnosis_section(cluster, &it)).unwrap_or_default())
}

fn diagnosis_section(cluster: &str, diagnosis: &Diagnosis) -> Markup {
    html! {
        section {
            h2 { "Why is it waiting?" }
            dl {
                (fact("Place in the queue", diagnosis.position))
                (fact("Members that fit", html! { (diagnosis.members_fit) " of " (diagnosis.members_needed) }))
                (fact("Stopped by quota", &diagnosis.quota))
                (fact("Room is taken by", html! {
                    @for holder in &diagnosis.holders {
                        span.holder title=(holder.resource) {
                            (link::job(cluster, &holder.job)) " " span.muted { (holder.amount) }
                        } " "
                    }
                }))
            }
            @if !diagnosis.message.is_empty() { (note("warn", &diagnosis.message)) }
            ul { @for advice in &diagnosis.advice { li { (advice) } } }
        }
    }
}
