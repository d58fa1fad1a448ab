//! A cluster's gangs, and one of them.

use axum::extract::Path;
use berth_proto::v1::{GetPodGroupRequest, ListPodGroupsRequest, ListPodsRequest, PodGroup};
use maud::{Markup, html};

use crate::layout::{Area, Page, Tab, View, optional};
use crate::table::Kind::{Name, Number, Short};
use crate::table::{row, table};
use crate::viewer::{PAGE_SIZE, Viewer};
use crate::widgets::{fact, next_page, note, phase};
use crate::{amounts, fleet, gang_events, link, pod, waiting};

pub(crate) async fn list(viewer: Viewer, Path(cluster): Path<String>) -> View {
    let request =
        ListPodGroupsRequest { page_size: PAGE_SIZE, page_token: viewer.parameter("page"), ..Default::default() };
    let page = viewer.ask(&cluster, request).await?;
    let rows = page.pod_groups.iter().filter_map(|group| {
        let (name, minimum, it) =
            (link::group(&cluster, &group.group), group.spec.as_ref()?.min_member, group.status.as_ref()?);
        Some(row![name, phase(it.phase()), minimum, it.members, it.placed, it.running, it.succeeded, it.failed])
    });
    #[rustfmt::skip]
    let columns = [
        ("Gang", Name), ("Phase", Short), ("Minimum", Number), ("Members", Number), ("Placed", Number),
        ("Running", Number), ("Succeeded", Number), ("Failed", Number),
    ];
    let body = html! {
        section { (table(columns, rows, "No gangs.")) (next_page(Tab::Gangs.url(&cluster), &page.next_page_token, "More gangs")) }
    };
    Ok(Page::of_cluster(&cluster, Tab::Gangs, body))
}

pub(crate) async fn show(viewer: Viewer, Path((cluster, namespace, name)): Path<(String, String, String)>) -> View {
    let (key, page_token) = (format!("{namespace}/{name}"), viewer.parameter("page"));
    let job = format!("podgroup/{key}");
    let members = ListPodsRequest { group: key.clone(), page_size: PAGE_SIZE, page_token, ..Default::default() };
    let (group, members, diagnosis, events) = tokio::try_join!(
        async { optional(viewer.ask(&cluster, GetPodGroupRequest { group: key.clone(), ..Default::default() }).await) },
        viewer.ask(&cluster, members),
        waiting::diagnosis(&viewer, &cluster, &job),
        gang_events::section(&viewer, &cluster, &key),
    )?;
    let group = group.and_then(|response| response.pod_group);
    let standing = match &group {
        Some(group) => facts(group),
        None => fleet::absence(&viewer, &job, "gang").await?,
    };
    let body = html! {
        (standing)
        (diagnosis)
        (events)
        section {
            h2 { "Members" }
            (pod::list(&cluster, &members.pods))
            (next_page(link::group_url(&cluster, &key), &members.next_page_token, "More members"))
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
            @if !spec.min_resources.is_empty() { p { "Needs at least " (amounts::chips(&spec.min_resources)) } }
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
