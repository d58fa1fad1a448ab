//! The fleet queue, and one of its jobs.

use axum::extract::Path;
use berth_proto::v1::{
    ClusterLoss, ClusterVerdict, DiagnoseRequest, FleetJob, GetFleetJobResponse, ListFleetJobsRequest,
};
use maud::{Markup, html};

use crate::layout::{Area, Failure, Page, View, optional};
use crate::table::Kind::{Name, Short, Text};
use crate::table::{row, table};
use crate::viewer::{PAGE_SIZE, Viewer};
use crate::widgets::{badge, fact, next_page, note, time, words};
use crate::{history, link, waiting};

pub(crate) async fn list(viewer: Viewer) -> View {
    let request =
        ListFleetJobsRequest { page_size: PAGE_SIZE, page_token: viewer.parameter("page"), with_estimates: false };
    let page = viewer.queries.list_fleet_jobs(&viewer.caller, request).await?;
    let entries = page.jobs.iter().filter_map(|job| {
        job.entry.as_ref().map(|entry| (entry, html! { (link::fleet_job(&entry.job)) br; (offered_to(job)) }))
    });
    let body = html! {
        section {
            p.muted { "These jobs were offered to several clusters. Each goes to the first that has room for it." }
            (waiting::entries(entries))
            (next_page("/queue".into(), &page.next_page_token, "Later jobs"))
        }
    };
    Ok(Page::new(Area::FleetQueue, "Fleet queue", body))
}

fn offered_to(job: &FleetJob) -> Markup {
    let wanted = job.clusters.iter().flat_map(|choice| choice.names.iter().chain([&choice.selector]));
    let wanted: Vec<_> = wanted.filter(|text| !text.is_empty()).collect();
    html! { @for it in &wanted { span.chip { (it) } } @if wanted.is_empty() { span.chip { "any cluster" } } }
}

pub(crate) async fn show(viewer: Viewer, Path((kind, namespace, name)): Path<(String, String, String)>) -> View {
    let (key, mut search) = (format!("{namespace}/{name}"), history::Search::default());
    *(if kind == "pod" { &mut search.pod } else { &mut search.group }) = key.clone();
    let (mut response, recent) = tokio::try_join!(
        async {
            optional(viewer.queries.get_fleet_job(&viewer.caller, format!("{kind}/{key}")).await.map_err(Into::into))
        },
        history::recent(&viewer, search),
    )?;
    if let Some(GetFleetJobResponse { job: Some(FleetJob { held_in, .. }), verdicts }) = &mut response
        && let Some(verdict) = verdicts.iter_mut().find(|verdict| verdict.cluster == *held_in)
        && let Ok(answer) =
            viewer.ask(held_in, DiagnoseRequest { job: format!("{kind}/{key}"), ..Default::default() }).await
    {
        verdict.message = format!("{}. {}", verdict.message, answer.diagnosis.unwrap_or_default().message);
    }
    let waits =
        response.as_ref().and_then(|it| Some((it.job.as_ref()?, it.job.as_ref()?.entry.as_ref()?, &it.verdicts)));
    let body = html! {
        @if let Some((job, entry, each)) = waits {
            section { dl {
                (fact("Place in the fleet queue", entry.position))
                (fact("Pods", entry.pods))
                (fact("Priority", entry.priority))
                (fact("Queue", &entry.queue))
                (fact("Since (UTC)", time(entry.queue_time.as_ref())))
                (fact("Caller", &job.caller))
                (fact("Offered to", offered_to(job)))
                (fact("Room is held in", link::cluster(&job.held_in)))
            } }
            section #why {
                h2 { "Why is it waiting?" }
                // Unless it only quotes a cluster's verdict.
                @if !entry.message.is_empty() && !entry.message.starts_with("0/") { (note("warn", &entry.message)) }
                (verdicts(each, "No cluster matches its offer."))
            }
        } @else {
            (note("muted", "It does not wait in the fleet queue now. Its history says where it went."))
        }
        (recent)
    };
    let badges = html! { @if waits.is_some() { (badge("warn", "waits for a cluster")) } };
    Ok(Page::new(Area::FleetQueue, key, body).badges(badges))
}

pub(crate) fn verdicts(verdicts: &[ClusterVerdict], if_empty: &str) -> Markup {
    let loss = |loss: ClusterLoss| {
        let tone = match loss {
            ClusterLoss::Unspecified => return html! {},
            ClusterLoss::Outranked => "info",
            ClusterLoss::NoFit | ClusterLoss::Unavailable => "bad",
            _ => "warn",
        };
        badge(tone, &words(loss.as_str_name(), "CLUSTER_LOSS_"))
    };
    let rows = verdicts.iter().map(|it| row![link::cluster(&it.cluster), loss(it.loss()), it.message]);
    table([("Cluster", Name), ("Verdict", Short), ("Reason", Text)], rows, if_empty)
}

/// For the page of a pod or gang that its cluster does not have.
pub(crate) async fn absence(viewer: &Viewer, job: &str, noun: &str) -> Result<Markup, Failure> {
    Ok(match viewer.queries.waits_in_fleet_queue(&viewer.caller, job).await? {
        true => note(
            "warn",
            html! { "It is in no cluster yet, and " a href=(link::fleet_job_url(job)) { "waits in the fleet queue" } "." },
        ),
        false => note("muted", format!("The cluster has no {noun} of this name now.")),
    })
}
