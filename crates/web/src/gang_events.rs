//! A gang's history as events. What happened to several members at once is one event.

use berth_proto::v1::{Decision, Outcome};
use maud::{Markup, html};

use crate::amounts::plural;
use crate::history::Search;
use crate::layout::Failure;
use crate::link;
use crate::viewer::Viewer;
use crate::widgets::{instant, outcome, outcome_tone, phase, time};

/// How many records a page sums up, as a rule.
const RECORDS: i32 = 1_000;
/// It reads on so as not to cut an event in two, but no more than this many.
const MOST_RECORDS: usize = 10_000;
/// How many pods an event names for each cause, and how many causes it gives.
const NAMED_PODS: usize = 4;
const NAMED_CAUSES: usize = 16;

pub(crate) async fn section(viewer: &Viewer, cluster: &str, group: &str) -> Result<Markup, Failure> {
    let until = viewer.parameter("until");
    let mut search = Search { cluster: cluster.into(), group: group.into(), until, ..Default::default() };
    let first = search.run(viewer, RECORDS).await?;
    let (mut records, oldest) = (first.decisions, |records: &[Decision]| records.last().and_then(|last| last.time));
    let boundary = oldest(&records);
    search.page = first.next_page_token;
    while !search.page.is_empty() && oldest(&records) == boundary && records.len() < MOST_RECORDS {
        let next = search.run(viewer, RECORDS).await?;
        records.extend(next.decisions);
        search.page = next.next_page_token;
    }
    let has_earlier = oldest(&records) != boundary || !search.page.is_empty();
    let is_cut = has_earlier && oldest(&records) == boundary;
    records.reverse();
    let shown = &records[records.iter().position(|record| record.time == boundary).unwrap_or(0)..];

    let together = |a: &Decision, b: &Decision| (a.time, a.outcome, a.phase) == (b.time, b.outcome, b.phase);
    Ok(html! {
        section {
            h2 { "Events" }
            @if let Some(until) = instant(boundary.as_ref()).filter(|_| has_earlier) {
                p { a href=(link::with_query(link::group_url(cluster, group), &[("until", &until.to_string())])) { "↑ Earlier events" } }
            }
            @if shown.is_empty() { p.empty { "Nothing is on record." } }
            ol.events { @for (index, records) in shown.chunk_by(together).enumerate() { (event(records, is_cut && index == 0)) } }
        }
    })
}

fn event(records: &[Decision], is_cut: bool) -> Markup {
    let (first, mut by_cause): (_, Vec<_>) = (&records[0], records.iter().collect());
    by_cause.sort_by_key(|record| &record.message);
    let causes: Vec<_> = by_cause.chunk_by(|a, b| a.message == b.message).collect();
    let unnamed = records.len() - causes.iter().take(NAMED_CAUSES).map(|it| it.len().min(NAMED_PODS)).sum::<usize>();
    html! {
        li class=(outcome_tone(first.outcome())) {
            p {
                (time(first.time.as_ref())) " "
                @if first.outcome() == Outcome::PhaseChanged { "The gang is " (phase(first.phase())) }
                @else { (outcome(first.outcome())) }
                @if !first.pod.is_empty() { @if is_cut { " at least" } " " (plural(records.len(), "pod")) }
            }
            @for records in causes.iter().take(NAMED_CAUSES) {
                p.cause {
                    @for record in records.iter().take(NAMED_PODS).filter(|record| !record.pod.is_empty()) {
                        a.chip href=(link::decision_url(&record.id)) {
                            (record.pod) @if !record.node.is_empty() { " · " (record.node) }
                        }
                    }
                    " " (records[0].message)
                }
            }
            @if unnamed > 0 {
                p { a href=(link::history_url(&[("cluster", &first.cluster), ("group", &first.group)])) { "and " (unnamed) " more" } }
            }
        }
    }
}
