//! Usage, waits and evictions over time, by queue.

use axum::extract::Path;
use axum::response::IntoResponse;
use berth_api::views::UsageOverTime;
use berth_api::{ErrorKind, Period, PeriodUsage};
use berth_engine::{EPHEMERAL_STORAGE, MEMORY, Time};
use berth_proto::v1::GetClusterRequest;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use maud::{Markup, html};

use crate::chart::{Series, colour, columns};
use crate::layout::{Failure, Page, Tab, View};
use crate::table::Kind::{Name, Number};
use crate::table::{row, table};
use crate::viewer::{PAGE_SIZE, Viewer};
use crate::widgets::{choices, legend, note};
use crate::{amounts, link};

const SPANS: [(&str, Period, usize); 4] =
    [("24h", Period::Hour, 24), ("7d", Period::Day, 7), ("30d", Period::Day, 30), ("90d", Period::Day, 90)];
/// The other queues share one.
const COLOURED_QUEUES: usize = 8;
const NO_QUEUE: &str = "(no queue)";

struct Report {
    usage: UsageOverTime,
    span: &'static str,
    period: Period,
    count: usize,
    resource: String,
    /// That the cluster has.
    resources: Vec<String>,
    /// Empty for all.
    queue: String,
}

impl Report {
    async fn read(viewer: &Viewer, cluster: &str) -> Result<Self, Failure> {
        let summary = viewer.ask(cluster, GetClusterRequest::default()).await?.cluster.and_then(|it| it.summary);
        let resources: Vec<_> = summary.unwrap_or_default().allocatable.into_keys().collect();
        let scarcest = || amounts::scarcest(resources.iter().map(String::as_str));
        let (resource, queue) =
            (viewer.parameters("resource").last().unwrap_or_else(scarcest).to_owned(), viewer.parameter("queue"));
        let (span, period, count) =
            SPANS.into_iter().find(|(name, ..)| *name == viewer.parameter("span")).unwrap_or(SPANS[0]);
        let mut usage = viewer.queries.usage(&viewer.caller, cluster, &resource, (period, count)).await?;
        usage.queues.retain(|name, _| queue.is_empty() || *name == queue);
        if is_in_bytes(&resource) {
            usage.queues.values_mut().flatten().for_each(|period| period.hours /= f64::from(1 << 30));
        }
        Ok(Self { usage, span, period, count, resource, resources, queue })
    }

    fn start_of(&self, period: usize) -> Time {
        Time(self.usage.start.0 + period as i64 * self.period as i64)
    }

    /// The last is still under way.
    fn hours_in(&self, period: usize) -> f64 {
        (self.usage.until.0 - self.start_of(period).0).clamp(1, self.period as i64) as f64 / Period::Hour as i64 as f64
    }

    fn unit(&self) -> String {
        let noun = if is_in_bytes(&self.resource) { Some("GiB") } else { amounts::noun(&self.resource) };
        noun.map_or_else(|| self.resource.clone(), Into::into)
    }
}

fn is_in_bytes(resource: &str) -> bool {
    [MEMORY, EPHEMERAL_STORAGE].contains(&resource) || resource.starts_with("hugepages-")
}

fn sum<'a>(periods: impl IntoIterator<Item = &'a PeriodUsage>) -> PeriodUsage {
    periods.into_iter().fold(PeriodUsage::default(), |sum, it| PeriodUsage {
        hours: sum.hours + it.hours,
        runs: sum.runs + it.runs,
        wait_seconds: sum.wait_seconds + it.wait_seconds,
        evictions: sum.evictions + it.evictions,
    })
}

fn mean_wait(usage: &PeriodUsage) -> f64 {
    usage.wait_seconds / usage.runs.max(1) as f64
}

fn show_wait(seconds: f64) -> String {
    berth_duration::format(seconds.round() as i64)
}

fn rounded(value: f64) -> String {
    if value > 0.0 && value < 1.0 { format!("{value:.3}") } else { format!("{value:.1}") }
}

/// A queue's name, its periods and their sum.
type Total<'a> = (&'a str, &'a [PeriodUsage], PeriodUsage);

pub(crate) async fn show(viewer: Viewer, Path(cluster): Path<String>) -> View {
    let report = Report::read(&viewer, &cluster).await?;
    let Report { usage, span, resource, resources, queue, .. } = &report;
    let url = |path: &str, span: &str, resource: &str, queue: &str| {
        link::with_query(Tab::Usage.url(&cluster) + path, &[("span", span), ("resource", resource), ("queue", queue)])
    };
    let mut totals: Vec<Total> =
        usage.queues.iter().map(|(name, periods)| (name.as_str(), &periods[..], sum(periods))).collect();
    totals.sort_by(|a, b| b.2.hours.total_cmp(&a.2.hours));
    let rows = totals.iter().take(PAGE_SIZE as usize).map(|(name, _, total)| {
        let name =
            html! { @if name.is_empty() { (NO_QUEUE) } @else { a href=(url("", span, resource, name)) { (name) } } };
        let wait = if total.runs == 0 { "none started".into() } else { show_wait(mean_wait(total)) };
        row![name, rounded(total.hours), total.runs, wait, total.evictions]
    });
    let hours = format!("{}-hours", report.unit());
    let headings =
        [("Queue", Name), (&hours, Number), ("Pods started", Number), ("Mean wait", Number), ("Pods evicted", Number)];
    let body = html! {
        section {
            @if !queue.is_empty() {
                p {
                    "Work in " (link::queue(&cluster, queue)) " itself, without the queues below it. "
                    a href=(url("", span, resource, "")) { "Show all" }
                }
            }
            (choices("Span", SPANS.map(|(name, ..)| (name, name.to_owned())), span, |span| url("", span, resource, queue)))
            (choices("Resource", resources.iter().map(|it| (it.as_str(), amounts::name(it))), resource, |it| url("", span, it, queue)))
            p { a href=(url(".csv", span, resource, queue)) { "Download as CSV" } }
            @for warning in &usage.warnings { (note("warn", warning)) }
        }
        (charts(&report, &totals))
        section {
            h2 { "By queue " @if totals.len() > PAGE_SIZE as usize { span.muted { "the " (PAGE_SIZE) " largest of " (totals.len()) "; the CSV has all" } } }
            (table(headings, rows, "Nothing ran in this span."))
        }
    };
    Ok(Page::of_cluster(&cluster, Tab::Usage, body))
}

fn charts<'a>(report: &Report, totals: &[Total<'a>]) -> Markup {
    let (coloured, others) = totals.split_at(totals.len().min(COLOURED_QUEUES));
    let mut groups: Vec<_> = (coloured.chunks(1).enumerate())
        .map(|(index, queue)| (if queue[0].0.is_empty() { NO_QUEUE } else { queue[0].0 }, colour(index), queue))
        .collect();
    groups.extend((!others.is_empty()).then(|| ("other queues", "others".into(), others)));
    let series = |(name, class, queues): &(&'a str, String, &[Total]), value: &dyn Fn(usize, &PeriodUsage) -> f64| {
        let values =
            (0..report.count).map(|period| value(period, &sum(queues.iter().map(|(_, periods, _)| &periods[period]))));
        Series { name, class: class.clone(), values: values.collect() }
    };
    let stacked = |value: &dyn Fn(usize, &PeriodUsage) -> f64| {
        groups.iter().map(|group| series(group, value)).collect::<Vec<_>>()
    };
    let label = |period| {
        let time = jiff::Timestamp::from_microsecond(report.start_of(period).0).unwrap_or_default();
        time.strftime(if report.period == Period::Hour { "%b %-d %H:%M" } else { "%b %-d" }).to_string()
    };
    let (labels, unit): (Vec<_>, _) = ((0..report.count).map(label).collect(), report.unit());
    let each =
        html! { span.muted { @if report.period == Period::Hour { "each hour (UTC)" } @else { "each day (UTC)" } } };
    let in_use = |value: f64| {
        if unit == "GiB" { format!("{} GiB", rounded(value)) } else { amounts::plural(rounded(value), &unit) }
    };
    let waits = [series(&("mean wait", "waits".into(), totals), &|_, usage| mean_wait(usage))];
    html! {
        section {
            h2 { "Mean use " (each) }
            (columns(&stacked(&|period, usage| usage.hours / report.hours_in(period)), &labels, in_use, "None was used."))
            (legend(groups.iter().map(|(name, class, _)| (class, name))))
        }
        div.columns {
            section { h2 { "Mean wait of the pods started " (each) } (columns(&waits, &labels, show_wait, "No pod had to wait.")) }
            section {
                h2 { "Pods evicted " (each) }
                (columns(&stacked(&|_, usage| usage.evictions as f64), &labels, |count| amounts::plural(count, "pod"), "Nothing was evicted."))
            }
        }
    }
}

/// No cell can be a formula, since the names of queues and resources start with a letter or a digit.
pub(crate) async fn csv(viewer: Viewer, Path(cluster): Path<String>) -> Result<impl IntoResponse, Failure> {
    let report = Report::read(&viewer, &cluster).await?;
    let write = || -> csv::Result<Vec<u8>> {
        let mut file = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
        file.write_record(["start", "queue", "resource", "hours", "runs", "wait_seconds", "evictions"])?;
        for (queue, periods) in &report.usage.queues {
            for (index, it) in periods.iter().enumerate().filter(|(_, it)| **it != PeriodUsage::default()) {
                let start = report.start_of(index).to_string();
                file.serialize((start, queue, &report.resource, it.hours, it.runs, it.wait_seconds, it.evictions))?;
            }
        }
        Ok(file.into_inner().map_err(|error| error.into_error())?)
    };
    let file = write().map_err(|error| Failure::new(ErrorKind::Internal, error.to_string()))?;
    Ok((
        [(CONTENT_TYPE, "text/csv; charset=utf-8"), (CONTENT_DISPOSITION, r#"attachment; filename="usage.csv""#)],
        file,
    ))
}
