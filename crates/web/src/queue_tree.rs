//! The tree of queues, with each one's use drawn against what it may have.

use std::collections::BTreeSet;

use axum::extract::Path;
use berth_proto::v1::{GetQueueRequest, ListQueuesRequest, Queue, QueueBudgetStatus, QueueResourceStatus, QueueStatus};
use maud::{Markup, html};

use crate::amounts::{self, plural};
use crate::layout::{Area, Page, Tab, View};
use crate::link;
use crate::table::Kind::{Name, Number, Picture, Short};
use crate::table::{row, table};
use crate::viewer::Viewer;
use crate::widgets::{badge, bar, chips, choices, fact, legend, length, next_page, note, percent, time, words};

const PAGE_SIZE: i32 = 250;
/// How many levels the style sheet indents.
const DEEPEST: u32 = 6;
const LEGEND: [(&str, &str); 5] = [
    ("owned", "used"),
    ("borrowed", "borrowed"),
    ("reserved", "reserved"),
    ("tick deserved", "deserved"),
    ("tick limit", "limit"),
];

pub(crate) async fn list(viewer: Viewer, Path(cluster): Path<String>) -> View {
    let request =
        ListQueuesRequest { page_size: PAGE_SIZE, page_token: viewer.parameter("page"), ..Default::default() };
    let page = viewer.ask(&cluster, request).await?;
    let queues: Vec<_> = page.queues.iter().filter_map(|queue| Some((queue, queue.status.as_ref()?))).collect();
    let resources: BTreeSet<_> =
        queues.iter().flat_map(|(_, status)| &status.resources).map(|it| it.name.as_str()).collect();
    let shown = viewer.parameters("resource").last().unwrap_or_else(|| amounts::scarcest(resources.iter().copied()));
    let url = |resource: &str| link::with_query(Tab::Queues.url(&cluster), &[("resource", resource)]);

    let unnamed = QueueResourceStatus { name: shown.into(), ..Default::default() };
    let rows = queues.iter().flat_map(|(queue, status)| {
        let mut kinds: Vec<_> = status.resources.iter().filter(|it| it.name == shown).collect();
        kinds.extend(kinds.is_empty().then_some(&unnamed));
        kinds.into_iter().map(|it| (html! { (indented(&cluster, queue, status)) (chips(&it.node_labels)) }, it))
    });
    let body = html! {
        section {
            @if queues.is_empty() {
                p.empty { "The cluster has no queues, so jobs go by priority and age alone." }
            } @else {
                (choices("Resource", resources.iter().map(|it| (*it, amounts::name(it))), shown, url))
                @if resources.contains(shown) || resources.is_empty() { (shares("Queue", rows)) } @else {
                    p.empty { "No queue here uses the resource “" (shown) "”, or has an amount of it." }
                }
                (next_page(url(shown), &page.next_page_token, "More queues"))
            }
        }
    };
    Ok(Page::of_cluster(&cluster, Tab::Queues, body))
}

fn indented(cluster: &str, queue: &Queue, status: &QueueStatus) -> Markup {
    html! {
        span class={ "level l" (status.depth.min(DEEPEST)) } { (link::queue(cluster, &queue.name)) " " (badges(status)) }
    }
}

fn badges(status: &QueueStatus) -> Markup {
    html! {
        @if !status.obstacle.is_empty() { (badge("bad", "stopped")) " " }
        @if status.budgets.iter().any(|budget| budget.spent) { (badge("warn", "budget spent")) }
    }
}

/// Each row comes with what it is called.
fn shares<'a>(heading: &str, rows: impl Iterator<Item = (Markup, &'a QueueResourceStatus)>) -> Markup {
    let rows = rows.map(|(name, it)| {
        let [used, reserved, deserved, waiting] =
            [&it.used, &it.reserved, &it.deserved, &it.waiting].map(|quantity| amounts::parse(&it.name, quantity));
        let limit = (!it.limit.is_empty()).then(|| amounts::parse(&it.name, &it.limit));
        let number = |amount| if amount == i64::MAX { "all".into() } else { amounts::number(&it.name, amount) };
        let borrowed = html! { @if used > deserved { (badge("warn", &number(used - deserved))) } @else { "0" } };
        let (picture, used) = (gauge(used, reserved, deserved, limit), amounts::with_unit(&it.name, used));
        row![
            name,
            picture,
            used,
            borrowed,
            number(reserved),
            number(deserved),
            limit.map_or("none".into(), number),
            amounts::with_unit(&it.name, waiting)
        ]
    });
    #[rustfmt::skip]
    let columns = [
        (heading, Name), ("", Picture), ("Used", Number), ("Borrowed", Number), ("Reserved", Number),
        ("Deserved", Number), ("Limit", Number), ("Waits for", Number),
    ];
    html! { (table(columns, rows, "It uses nothing, and has no amounts of its own.")) (legend(LEGEND)) }
}

/// Each has a scale of its own, or a team's would vanish beside its department's.
fn gauge(used: i64, reserved: i64, deserved: i64, limit: Option<i64>) -> Markup {
    let marks = [("deserved", Some(deserved).filter(|it| *it > 0)), ("limit", limit)];
    let marks = marks.into_iter().filter_map(|(class, amount)| Some((class, amount.filter(|it| *it < i64::MAX)?)));
    let scale = marks.clone().map(|(_, amount)| amount).fold(used, i64::max);
    // A mark at the end must stay in the picture.
    let at = |amount| length(percent(amount, scale) * 0.98);
    html! {
        svg.gauge aria-hidden="true" {
            rect.track y="3" width="100%" height="10" {}
            rect.borrowed y="3" width=(at(used)) height="10" {}
            rect.owned y="3" width=(at(used.min(deserved))) height="10" {}
            rect.reserved y="15" width=(at(reserved)) height="3" {}
            @for (class, amount) in marks { rect class=(class) x=(at(amount)) width="2" height="100%" {} }
        }
    }
}

pub(crate) async fn show(viewer: Viewer, Path((cluster, name)): Path<(String, String)>) -> View {
    let queue = viewer
        .ask(&cluster, GetQueueRequest { queue: name.clone(), ..Default::default() })
        .await?
        .queue
        .unwrap_or_default();
    let source = words(queue.source().as_str_name(), "QUEUE_SOURCE_");
    let (spec, status) = (queue.spec.unwrap_or_default(), queue.status.unwrap_or_default());
    let its =
        |tab: Tab, text: &str| html! { a href=(link::with_query(tab.url(&cluster), &[("queue", &name)])) { (text) } };
    let resources =
        status.resources.iter().map(|it| (html! { (amounts::name(&it.name)) " " (chips(&it.node_labels)) }, it));
    let body = html! {
        section {
            dl {
                (fact("Parent", link::queue(&cluster, &spec.parent)))
                (fact("Source", source))
                (fact("Weight in force", status.effective_weight))
                (fact("Running", plural(status.running_jobs, "job")))
                (fact("Waiting", plural(status.waiting_jobs, "job")))
                (fact("Minimum run time", spec.min_run_time.map(|it| berth_duration::format(it.seconds)).unwrap_or_default()))
                (fact("Namespaces", html! { @for namespace in &spec.namespaces { span.chip { (namespace) } } }))
                (fact("Limit in all clusters", amounts::chips(&spec.fleet_limit)))
                (fact("Over time", html! { (its(Tab::Timeline, "Timeline")) " · " (its(Tab::Usage, "Usage")) }))
            }
            @if !status.obstacle.is_empty() { (note("bad", &status.obstacle)) }
        }
        section { h2 { "Resources " span.muted { "with those of the queues below it" } } (shares("Resource", resources)) }
        @if !status.budgets.is_empty() { section { h2 { "Budgets" } (budgets(&status.budgets)) } }
    };
    Ok(Page::new(Area::Clusters, &name, body).within(&cluster, "queue").badges(badges(&status)))
}

fn budgets(budgets: &[QueueBudgetStatus]) -> Markup {
    let rows = budgets.iter().filter_map(|status| {
        let budget = status.budget.as_ref()?;
        let [used, all] = [&status.used_hours, &budget.hours].map(|hours| amounts::parse(&budget.resource, hours));
        let hours =
            format!("{} of {}", amounts::number(&budget.resource, used), amounts::number(&budget.resource, all));
        Some(row![
            amounts::name(&budget.resource),
            bar(percent(used, all)),
            hours,
            budget.period,
            time(status.end_time.as_ref())
        ])
    });
    table(
        [("Resource", Name), ("", Picture), ("Hours used", Number), ("Period", Short), ("Renewed (UTC)", Short)],
        rows,
        "",
    )
}
