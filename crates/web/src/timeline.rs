//! Running work, holds, advance reservations and estimated starts, on one axis of time.

use axum::extract::Path;
use berth_api::views::{ReadTimeline, Timeline};
use berth_proto::Timestamp;
use berth_proto::v1::{AdvanceReservation, EstimateKind, ListReservationsRequest, QueueEntry, Reason};
use maud::{Markup, html};

use crate::amounts::{self, plural};
use crate::layout::{Page, Tab, View};
use crate::link;
use crate::viewer::Viewer;
use crate::widgets::{choices, legend, length, note, percent};

const HOUR: i64 = 3600;
/// How far ahead the axis reaches. It reaches half as far back.
const SPANS: [(&str, i64); 5] =
    [("1h", HOUR), ("6h", 6 * HOUR), ("24h", 24 * HOUR), ("7d", 168 * HOUR), ("30d", 720 * HOUR)];
const NAMED_NODES: usize = 3;
const MOST_RESERVATIONS: i32 = 50;
const LEGEND: [(&str, &str); 7] = [
    ("ran", "has run"),
    ("will-run", "until its declared end"),
    ("open-ended", "no declared end"),
    ("waits", "waits"),
    ("tick starts", "estimated start"),
    ("held", "hold"),
    ("booked", "reservation"),
];

/// In seconds.
#[derive(Clone, Copy)]
struct Axis {
    now: i64,
    ahead: i64,
}

impl Axis {
    fn at(self, seconds: i64) -> f64 {
        percent(seconds - self.now + self.ahead / 2, self.ahead * 3 / 2).clamp(0.0, 100.0)
    }

    /// Without an end, it goes on to the edge.
    fn bar(self, class: &str, start: i64, end: Option<i64>) -> Markup {
        let (start, end) = (self.at(start), end.map_or(100.0, |end| self.at(end)));
        html! { @if end > start { rect class=(class) x=(length(start)) width=(length((end - start).max(0.4))) height="100%" {} } }
    }

    /// `in 2h`, or `5m ago`.
    fn when(self, seconds: i64) -> String {
        match seconds - self.now {
            0 => "now".into(),
            ahead @ 1.. => format!("in {}", berth_duration::format(ahead)),
            back => format!("{} ago", berth_duration::format(-back)),
        }
    }

    fn row(self, name: Markup, details: impl maud::Render, bars: Markup) -> Markup {
        html! {
            li {
                div { (name) " " span.muted { (details) } }
                svg.lane aria-hidden="true" { (bars) rect.now x=(length(self.at(self.now))) width="1" height="100%" {} }
            }
        }
    }

    fn section(self, heading: &str, aside: String, rows: Vec<Markup>, if_empty: &str) -> Markup {
        html! {
            section {
                h2 { (heading) " " span.muted { (aside) } }
                @if rows.is_empty() { p.empty { (if_empty) } } @else {
                    ol.lanes {
                        li aria-hidden="true" {
                            div {}
                            div.axis { @for step in -1..=2 { span { (self.when(self.now + step * self.ahead / 2)) } } }
                        }
                        @for row in rows { (row) }
                    }
                }
            }
        }
    }
}

fn seconds(time: Option<Timestamp>) -> Option<i64> {
    time.map(|time| time.seconds)
}

pub(crate) async fn show(viewer: Viewer, Path(cluster): Path<String>) -> View {
    let (queue, resource) = (viewer.parameter("queue"), viewer.parameter("resource"));
    let (timeline, mut reservations) = tokio::try_join!(
        viewer.ask(&cluster, ReadTimeline { resource: resource.clone(), queue: queue.clone() }),
        viewer.ask(&cluster, ListReservationsRequest { page_size: MOST_RESERVATIONS, ..Default::default() }),
    )?;
    reservations.reservations.sort_by_key(|it| seconds(it.start_time));
    let now = seconds(timeline.now).unwrap_or_default();
    let asked = SPANS.into_iter().find(|(name, _)| *name == viewer.parameter("span"));
    let (span, ahead) = asked.unwrap_or_else(|| fitting_span(&timeline, now));
    let axis = Axis { now, ahead };
    let url = |span: &str| {
        link::with_query(Tab::Timeline.url(&cluster), &[("queue", &queue), ("resource", &resource), ("span", span)])
    };
    let first = |has_more: bool, count: usize| if has_more { format!("the first {count}") } else { String::new() };
    let booked = reservations.reservations.iter().map(|it| reservation(axis, it)).collect::<Vec<_>>();
    let body = html! {
        section {
            @if !queue.is_empty() {
                p { "Work in " (link::queue(&cluster, &queue)) " and below it. " a href=(Tab::Timeline.url(&cluster)) { "Show all" } }
            }
            (choices("Time ahead", SPANS.map(|(name, _)| (name, name.to_owned())), span, url))
            (legend(LEGEND))
        }
        (running(axis, &cluster, &timeline))
        @if !timeline.holds.is_empty() {
            (axis.section("Holds", first(timeline.has_more_holds, timeline.holds.len()), holds(axis, &cluster, &timeline), ""))
        }
        @if !booked.is_empty() {
            (axis.section("Reservations", first(!reservations.next_page_token.is_empty(), booked.len()), booked, ""))
        }
        @match timeline.estimates_age_seconds {
            None if !timeline.waiting.is_empty() => (note("info", "Starts are being estimated. Load the page again in a few seconds.")),
            Some(age @ 1..) => (note("info", format!("These estimates are {} old. Newer ones are being made.", berth_duration::format(age as i64)))),
            _ => {}
        }
        @let waiting = timeline.waiting.iter().map(|entry| waiting(axis, &cluster, entry, timeline.is_closed)).collect();
        (axis.section("Waiting", first(timeline.has_more_waiting, timeline.waiting.len()), waiting, "Nothing waits."))
    };
    Ok(Page::of_cluster(&cluster, Tab::Timeline, body))
}

/// The shortest that has the declared ends and the estimated starts.
fn fitting_span(timeline: &Timeline, now: i64) -> (&'static str, i64) {
    let starts = timeline.waiting.iter().map(|entry| entry.estimate.as_ref().and_then(|it| it.start_time));
    let latest = timeline.running.iter().map(|job| job.end).chain(starts).filter_map(seconds).max().unwrap_or(now);
    SPANS.into_iter().find(|(_, ahead)| now + ahead >= latest).unwrap_or(SPANS[SPANS.len() - 1])
}

fn running(axis: Axis, cluster: &str, Timeline { resource, running, running_count, .. }: &Timeline) -> Markup {
    let rows = running.iter().map(|job| {
        let (start, end) = (seconds(job.start).unwrap_or(axis.now), seconds(job.end));
        let ending = match end {
            _ if job.leaving > 0 => format!("{} being stopped", plural(job.leaving, "pod")),
            Some(end) if end < axis.now => format!("should have ended {}", axis.when(end)),
            Some(end) => format!("ends {}", axis.when(end)),
            None => "no declared end".into(),
        };
        let queue = if job.queue.is_empty() { String::new() } else { format!(" in {}", job.queue) };
        let details =
            format!("{}{queue} · {} · {ending}", amounts::with_unit(resource, job.amount), plural(job.pods, "pod"));
        let ahead = axis.bar(if end.is_some() { "will-run" } else { "open-ended" }, axis.now, end);
        axis.row(link::job(cluster, &job.job), details, html! { (axis.bar("ran", start, Some(axis.now))) (ahead) })
    });
    let aside = match *running_count > running.len() as u64 {
        true => format!("the {} of {running_count} jobs that have most {}", running.len(), amounts::name(resource)),
        false => String::new(),
    };
    axis.section("Running", aside, rows.collect(), "Nothing runs.")
}

fn holds(axis: Axis, cluster: &str, Timeline { resource, holds, .. }: &Timeline) -> Vec<Markup> {
    let rows = holds.iter().map(|hold| {
        let place = if hold.nodes == 0 { "of quota".into() } else { format!("on {}", plural(hold.nodes, "node")) };
        let end = seconds(hold.end).map(|end| format!(" · ends {}", axis.when(end))).unwrap_or_default();
        let details = format!("{} {place}, {}{end}", amounts::with_unit(resource, hold.amount), hold.purpose);
        axis.row(
            link::job(cluster, &hold.job),
            details,
            axis.bar("held", seconds(hold.start).unwrap_or(axis.now), seconds(hold.end)),
        )
    });
    rows.collect()
}

fn reservation(axis: Axis, it: &AdvanceReservation) -> Markup {
    let [start, end] = [it.start_time, it.end_time].map(|time| seconds(time).unwrap_or(axis.now));
    let whose = if it.queues.is_empty() { "maintenance".into() } else { it.queues.join(", ") };
    let details = html! {
        @if (1..=NAMED_NODES).contains(&it.nodes.len()) { (it.nodes.join(", ")) } @else { (plural(it.nodes.len(), "node")) }
        " for " (whose) " · " @if start > axis.now { "starts " (axis.when(start)) ", " }
        "ends " (axis.when(end)) @if !it.problem.is_empty() { " · " span.bad { (it.problem) } }
    };
    axis.row(html! { (it.name) }, details, axis.bar("booked", start, Some(end)))
}

fn waiting(axis: Axis, cluster: &str, entry: &QueueEntry, is_closed: bool) -> Markup {
    // A nomination or a cordon is a fact, and the last forecast may be older.
    let is_decided =
        is_closed || matches!(entry.reason(), Reason::Preemption | Reason::Reclaim | Reason::Consolidation);
    let estimate = entry.estimate.as_ref().filter(|_| !is_decided);
    let start = estimate.and_then(|it| seconds(it.start_time)).map(|start| start.max(axis.now));
    let outlook = match (estimate, start) {
        _ if is_decided => format!(" · {}", entry.message),
        (Some(estimate), Some(start)) => {
            format!(" · starts {}, {}", axis.when(start), berth_wire::estimate_basis(estimate))
        }
        (Some(estimate), None) if estimate.kind() == EstimateKind::Unavailable => " · no estimate yet".into(),
        (Some(estimate), None) => format!(" · no estimate: {}", berth_wire::estimate_basis(estimate)),
        (None, _) => String::new(),
    };
    let bars = html! {
        (axis.bar("waits", seconds(entry.queue_time).unwrap_or(axis.now), start.or(Some(axis.now))))
        @if let Some(start) = start.filter(|start| *start <= axis.now + axis.ahead) {
            rect.starts x=(length(axis.at(start).min(99.0))) width="4" height="100%" {}
        }
    };
    axis.row(link::job(cluster, &entry.job), format!("{}{outlook}", plural(entry.pods, "pod")), bars)
}
