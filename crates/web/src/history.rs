//! Searchable history.

use axum::extract::Query;
use berth_api::ErrorKind;
use berth_proto::Timestamp;
use berth_proto::v1::{Decision, ListDecisionsRequest, ListDecisionsResponse, Outcome};
use maud::{Markup, html};
use serde::Deserialize;

use crate::layout::{Area, Failure, Page, View};
use crate::link;
use crate::viewer::{PAGE_SIZE, Viewer};
use crate::widgets::{next_page, note, outcome, time, words};

/// How many records the page of a pod or node shows.
const RECENT: i32 = 20;

/// The search form, which is also the query string.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Search {
    pub(crate) cluster: String,
    pub(crate) namespace: String,
    pub(crate) pod: String,
    pub(crate) group: String,
    pub(crate) node: String,
    pub(crate) caller: String,
    pub(crate) request_id: String,
    pub(crate) outcome: String,
    pub(crate) since: String,
    pub(crate) until: String,
    pub(crate) page: String,
}

fn outcomes() -> impl Iterator<Item = (Outcome, String)> {
    let known = (1..).map_while(|number| Outcome::try_from(number).ok());
    known.map(|outcome| (outcome, outcome.as_str_name().trim_start_matches("OUTCOME_").to_lowercase()))
}

/// Reads RFC 3339, or what a browser's date field gives, as UTC.
fn instant(field: &str, text: &str) -> Result<Option<Timestamp>, Failure> {
    if text.is_empty() {
        return Ok(None);
    }
    let as_utc = |_| jiff::tz::Offset::UTC.to_timestamp(text.parse()?);
    match text.parse::<jiff::Timestamp>().or_else(as_utc) {
        Ok(time) => Ok(Some(Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() })),
        Err(_) => {
            Err(Failure::new(ErrorKind::Invalid, format!("{field}: {text:?} is not a time like 2026-01-31T08:00")))
        }
    }
}

impl Search {
    /// Each text field's parameter, label, hint and value.
    fn text_fields(&self) -> [(&str, &str, &str, &str); 7] {
        [
            ("cluster", "Cluster", "", &self.cluster),
            ("namespace", "Namespace", "", &self.namespace),
            ("pod", "Pod", "namespace/name", &self.pod),
            ("group", "Gang", "namespace/name", &self.group),
            ("node", "Node", "", &self.node),
            ("caller", "Caller", "", &self.caller),
            ("request_id", "Request id", "", &self.request_id),
        ]
    }

    /// Of the first page.
    fn url(&self) -> String {
        let mut filters = self.text_fields().map(|(name, _, _, value)| (name, value)).to_vec();
        filters.extend([("outcome", self.outcome.as_str()), ("since", &self.since), ("until", &self.until)]);
        link::history_url(&filters)
    }

    pub(crate) async fn run(&self, viewer: &Viewer, page_size: i32) -> Result<ListDecisionsResponse, Failure> {
        let wanted = outcomes().filter(|(_, name)| self.outcome.is_empty() || self.outcome == *name);
        let request = ListDecisionsRequest {
            cluster: self.cluster.trim().into(),
            namespace: self.namespace.trim().into(),
            pod: self.pod.trim().into(),
            group: self.group.trim().into(),
            node: self.node.trim().into(),
            caller: self.caller.clone(),
            request_id: self.request_id.clone(),
            outcomes: wanted.map(|(outcome, _)| outcome.into()).collect(),
            start_time: instant("since", &self.since)?,
            end_time: instant("until", &self.until)?,
            page_size,
            page_token: self.page.clone(),
        };
        if request.outcomes.is_empty() {
            return Err(Failure::new(ErrorKind::Invalid, format!("outcome: {:?} is not an outcome", self.outcome)));
        }
        Ok(viewer.queries.list_decisions(&viewer.caller, request).await?)
    }

    fn form(&self) -> Markup {
        html! {
            form.filters action="/history" {
                @for (name, label, hint, value) in self.text_fields() {
                    label { (label) input name=(name) value=(value) placeholder=(hint); }
                }
                label {
                    "Outcome"
                    select name="outcome" {
                        option value="" { "any" }
                        @for (outcome, name) in outcomes() {
                            option value=(name) selected[name == self.outcome] {
                                (words(outcome.as_str_name(), "OUTCOME_"))
                            }
                        }
                    }
                }
                label { "Since (UTC)" input type="datetime-local" name="since" value=(self.since); }
                label { "Until (UTC)" input type="datetime-local" name="until" value=(self.until); }
                button { "Search" }
            }
        }
    }
}

pub(crate) async fn search(viewer: Viewer, Query(search): Query<Search>) -> View {
    let results = match search.run(&viewer, PAGE_SIZE).await {
        Ok(page) => html! { (table(&page.decisions)) (next_page(search.url(), &page.next_page_token, "Older")) },
        // The form stays, so that the mistake can be mended.
        Err(Failure { kind: ErrorKind::Invalid, message }) => note("bad", message),
        Err(failure) => return Err(failure),
    };
    Ok(Page::new(Area::History, "History", html! { section { (search.form()) } section { (results) } }))
}

/// A section with the latest records that `search` finds.
pub(crate) async fn recent(viewer: &Viewer, search: Search) -> Result<Markup, Failure> {
    let page = search.run(viewer, RECENT).await?;
    Ok(html! {
        section { h2 { "History" } (table(&page.decisions)) (next_page(search.url(), &page.next_page_token, "Older")) }
    })
}

fn table(decisions: &[Decision]) -> Markup {
    html! {
        @if decisions.is_empty() { p.empty { "Nothing is on record." } } @else {
            table {
                tr { th { "Time (UTC)" } th { "Decision" } th { "Outcome" } th { "Pod or gang" } th { "Node" } th {} }
                @for (index, decision) in decisions.iter().enumerate() {
                    tr {
                        td { (time(decision.time.as_ref())) }
                        td { a href=(link::decision_url(&decision.id)) { (decision.id) } }
                        td { (outcome(decision.outcome())) }
                        td {
                            @if decision.pod.is_empty() { (link::group(&decision.cluster, &decision.group)) }
                            @else { (link::pod(&decision.cluster, &decision.pod)) }
                        }
                        td { (link::node(&decision.cluster, &decision.node)) }
                        td.text {
                            @let repeats = index > 0 && decision.message == decisions[index - 1].message;
                            @if repeats && !decision.message.is_empty() {
                                span.muted { "as above" }
                            } @else { (decision.message) }
                        }
                    }
                }
            }
        }
    }
}
