//! The results of the search box.

use berth_api::ErrorKind;
use berth_api::views::{Found, Names};
use maud::{Markup, html};

use crate::layout::{Failure, Page, View};
use crate::link;
use crate::viewer::Viewer;
use crate::widgets::note;

pub(crate) async fn show(viewer: Viewer) -> View {
    let text = viewer.parameter("q");
    // As the command line names them.
    let name =
        ["pod/", "podgroup/", "node/", "queue/"].iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(&text);
    let body = match name.is_empty() {
        true => html! { section { p.empty { "Type any part of a name into the search box." } } },
        false => match viewer.queries.search(&viewer.caller, name).await.map_err(Failure::from) {
            Ok(found) => results(name, &found),
            Err(Failure { kind: ErrorKind::Invalid, message }) => note("bad", message),
            Err(failure) => return Err(failure),
        },
    };
    Ok(Page::new(None, "Search", body).searched(text))
}

fn results(text: &str, Found { clusters, fleet_jobs, has_more_fleet_jobs }: &Found) -> Markup {
    let is_empty = fleet_jobs.is_empty() && clusters.iter().flat_map(|(_, kinds)| kinds).all(Vec::is_empty);
    let in_history = |filter, noun| html! { a href=(link::history_url(&[(filter, text)])) { (noun) } };
    html! {
        @for (cluster, kinds) in clusters {
            @match kinds {
                None => (note("bad", format!("The cluster {cluster} did not answer, so it was not searched."))),
                Some(kinds) if kinds.is_empty() => {}
                Some(kinds) => section { h2 { (link::cluster(cluster)) } div.columns { @for names in kinds { (kind(cluster, names)) } } },
            }
        }
        @if !fleet_jobs.is_empty() {
            section {
                h2 { a href="/queue" { "Fleet queue" } }
                ul.found {
                    @for job in fleet_jobs { li { (link::fleet_job(job)) } }
                    @if *has_more_fleet_jobs { li.muted { "and more; type more of the name" } }
                }
            }
        }
        @if is_empty { section { p.empty { "No gang, pod, node or queue has “" (text) "” in its name now." } } }
        p.muted {
            "What has gone is in the history, by its whole name: as a " (in_history("node", "node")) " or, with its namespace, as a "
            (in_history("pod", "pod")) " or a " (in_history("group", "gang")) "."
        }
    }
}

fn kind(cluster: &str, Names { kind, names, count }: &Names) -> Markup {
    let (heading, link): (_, fn(&str, &str) -> Markup) = match kind.as_str() {
        "PodGroup" => ("Gangs", link::group),
        "Pod" => ("Pods", link::pod),
        "Node" => ("Nodes", link::node),
        _ => ("Queues", link::queue),
    };
    html! {
        div {
            h3 { (heading) }
            ul.found {
                @for name in names { li { (link(cluster, name)) } }
                @if *count > names.len() as u64 { li.muted { "and " (count - names.len() as u64) " more; type more of the name" } }
            }
        }
    }
}
