//! The jobs that wait in a cluster, and why.

use axum::extract::Path;
use berth_proto::v1::{DiagnoseRequest, Diagnosis, ListQueueRequest, QueueEntry};
use maud::{Markup, html};

use crate::layout::{Failure, Page, Tab, View, optional};
use crate::table::Kind::{Name, Number, Short, Text};
use crate::table::{row, table};
use crate::viewer::{PAGE_SIZE, Viewer};
use crate::widgets::{badge, fact, next_page, note, time};
use crate::{amounts, link};

pub(crate) async fn list(viewer: Viewer, Path(cluster): Path<String>) -> View {
    let request = ListQueueRequest { page_size: PAGE_SIZE, page_token: viewer.parameter("page"), ..Default::default() };
    let page = viewer.ask(&cluster, request).await?;
    let name = |entry: &QueueEntry| {
        html! { (link::job(&cluster, &entry.job)) @if !entry.queue.is_empty() { span.muted { " in " } (link::queue(&cluster, &entry.queue)) } }
    };
    let body = html! {
        section {
            @if !page.entries.is_empty() {
                p.muted {
                    "A reason is that of the job's last refusal on record. Its own page says how things stand now, and the "
                    a href=(Tab::Timeline.url(&cluster)) { "timeline" } " when it may start."
                }
            }
            (entries(page.entries.iter().map(|entry| (entry, name(entry)))))
            (next_page(Tab::Waiting.url(&cluster), &page.next_page_token, "Later jobs"))
        }
    };
    Ok(Page::of_cluster(&cluster, Tab::Waiting, body))
}

/// Each comes with what its job is called.
pub(crate) fn entries<'a>(entries: impl Iterator<Item = (&'a QueueEntry, Markup)>) -> Markup {
    let rows = entries.map(|(entry, name)| {
        let reason = html! { @if entry.holds_room { (badge("warn", "room held")) " " } (entry.message) };
        row![name, entry.position, entry.pods, entry.priority, time(entry.queue_time.as_ref()), reason]
    });
    let columns = [
        ("Job", Name),
        ("Place", Number),
        ("Pods", Number),
        ("Priority", Number),
        ("Since (UTC)", Short),
        ("Reason", Text),
    ];
    table(columns, rows, "Nothing waits.")
}

/// The section "Why is it waiting?", or nothing if the job is not in the queue.
pub(crate) async fn diagnosis(viewer: &Viewer, cluster: &str, job: &str) -> Result<Markup, Failure> {
    let response = optional(viewer.ask(cluster, DiagnoseRequest { job: job.into(), ..Default::default() }).await)?;
    Ok(response.and_then(|response| response.diagnosis).map(|it| diagnosis_section(cluster, &it)).unwrap_or_default())
}

fn diagnosis_section(cluster: &str, diagnosis: &Diagnosis) -> Markup {
    html! {
        section #why {
            h2 { "Why is it waiting?" }
            dl {
                (fact("Place in the queue", diagnosis.position))
                (fact("Stopped by quota", link::queue(cluster, &diagnosis.quota)))
                (fact("Room is taken by", html! {
                    @for holder in &diagnosis.holders {
                        @let amount = amounts::with_name(&holder.resource, amounts::parse(&holder.resource, &holder.amount));
                        span.holder { (link::job(cluster, &holder.job)) " " span.muted { (amount) } } " "
                    }
                }))
            }
            @if !diagnosis.message.is_empty() { (note("warn", &diagnosis.message)) }
            ul { @for advice in diagnosis.advice.iter().filter(|it| !diagnosis.message.contains(*it)) { li { (advice) } } }
        }
    }
}
