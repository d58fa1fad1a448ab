//! Searchable history.

use berth_api::ErrorKind;
use berth_proto::Timestamp;
use berth_proto::v1::{Decision, ListDecisionsRequest, ListDecisionsResponse, Outcome};
use maud::{Markup, html};

use crate::layout::{Area, Failure, Page, View};
use crate::link;
use crate::table::Kind::{Name, Short, Text};
use crate::table::{row, table};
use crate::viewer::{PAGE_SIZE, Viewer};
use crate::widgets::{next_page, note, outcome, time, words};

/// How many records the page of a pod or node shows.
const RECENT: i32 = 20;

/// The search form, which is also the query string. Times stay as they were typed.
#[derive(Default)]
pub(crate) struct Search {
    pub(crate) cluster: String,
    pub(crate) namespace: String,
    pub(crate) pod: String,
    pub(crate) group: String,
    pub(crate) node: String,
    pub(crate) caller: String,
    pub(crate) request_id: String,
    /// With none, any.
    pub(crate) outcomes: Vec<String>,
    pub(crate) since: String,
    pub(crate) until: String,
    pub(crate) page: String,
}

fn outcomes() -> impl Iterator<Item = (Outcome, String)> {
    let known = (1..).map_while(|number| Outcome::try_from(number).ok());
    known.map(|outcome| (outcome, outcome.as_str_name().trim_start_matches("OUTCOME_").to_lowercase()))
}

fn invalid(message: String) -> Failure {
    Failure::new(ErrorKind::Invalid, message)
}

/// Reads RFC 3339, a date or time in UTC, or a duration before now.
fn parse_time(field: &str, text: &str) -> Result<Option<jiff::Timestamp>, Failure> {
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    let ago = || jiff::Timestamp::now().checked_sub(berth_duration::parse(text, ..)?).ok();
    match text.parse().ok().or_else(in_utc).or_else(ago) {
        None if !text.is_empty() => {
            Err(invalid(format!("{field}: {text:?} is not a time like 2026-01-31 08:00, or 2h")))
        }
        time => Ok(time),
    }
}

impl Search {
    fn of(viewer: &Viewer) -> Self {
        let names = ["cluster", "namespace", "pod", "group", "node", "caller", "request_id", "since", "until", "page"];
        let [cluster, namespace, pod, group, node, caller, request_id, since, until, page] =
            names.map(|name| viewer.parameter(name));
        let outcomes = viewer.parameters("outcome").flat_map(|list| list.split(','));
        let outcomes = outcomes.map(|name| name.trim().to_lowercase().replace(['-', ' '], "_")).collect();
        // As the command line prints them, and in any letter case.
        let bare = |name: String, kind: &str, slashes: usize| {
            let name = name.to_lowercase();
            name.strip_prefix(kind).filter(|_| name.matches('/').count() == slashes).unwrap_or(&name).to_owned()
        };
        let (pod, group, node) = (bare(pod, "pod/", 2), bare(group, "podgroup/", 2), bare(node, "node/", 1));
        let namespace = namespace.to_lowercase();
        Self { cluster, namespace, pod, group, node, caller, request_id, outcomes, since, until, page }
    }

    /// Each text field's parameter, label, hint and value.
    fn text_fields(&self) -> [(&str, &str, &str, &str); 9] {
        [
            ("cluster", "Cluster", "", &self.cluster),
            ("namespace", "Namespace", "", &self.namespace),
            ("pod", "Pod", "namespace/name", &self.pod),
            ("group", "Gang", "namespace/name", &self.group),
            ("node", "Node", "", &self.node),
            ("caller", "Caller", "", &self.caller),
            ("request_id", "Request id", "", &self.request_id),
            ("since", "Since (UTC)", "2026-01-31 08:00, or 2h", &self.since),
            ("until", "Until (UTC)", "", &self.until),
        ]
    }

    /// Of the first page.
    fn url(&self) -> String {
        let mut filters = self.text_fields().map(|(name, _, _, value)| (name, value)).to_vec();
        filters.extend(self.outcomes.iter().map(|outcome| ("outcome", outcome.as_str())));
        link::history_url(&filters)
    }

    pub(crate) async fn run(&self, viewer: &Viewer, page_size: i32) -> Result<ListDecisionsResponse, Failure> {
        if let Some(unknown) = self.outcomes.iter().find(|given| outcomes().all(|(_, name)| name != **given)) {
            return Err(invalid(format!("outcome: {unknown:?} is not an outcome")));
        }
        let (since, until) = (parse_time("since", &self.since)?, parse_time("until", &self.until)?);
        if let Some((since, until)) = since.zip(until).filter(|(since, until)| since > until) {
            return Err(invalid(format!("since: {since:.0} is after until, {until:.0}")));
        }
        let timestamp =
            |time: jiff::Timestamp| Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() };
        let wanted = outcomes().filter(|(_, name)| self.outcomes.is_empty() || self.outcomes.contains(name));
        let request = ListDecisionsRequest {
            cluster: self.cluster.clone(),
            namespace: self.namespace.clone(),
            pod: self.pod.clone(),
            group: self.group.clone(),
            node: self.node.clone(),
            caller: self.caller.clone(),
            request_id: self.request_id.clone(),
            outcomes: wanted.map(|(outcome, _)| outcome.into()).collect(),
            start_time: since.map(timestamp),
            end_time: until.map(timestamp),
            page_size,
            page_token: self.page.clone(),
        };
        Ok(viewer.queries.list_decisions(&viewer.caller, request).await?)
    }

    fn form(&self) -> Markup {
        html! {
            form.filters action="/history" {
                @for (name, label, hint, value) in self.text_fields() {
                    label { (label) input name=(name) value=(value) placeholder=(hint); }
                }
                button { "Search" }
                fieldset {
                    legend { "Only these outcomes" }
                    @for (outcome, name) in outcomes() {
                        label {
                            input type="checkbox" name="outcome" value=(name) checked[self.outcomes.contains(&name)];
                            (words(outcome.as_str_name(), "OUTCOME_"))
                        }
                    }
                }
            }
        }
    }

    /// A bare name is easily taken to mean any namespace.
    fn nothing_found(&self) -> String {
        let is_bare = |name: &String| !name.is_empty() && !name.contains('/');
        match self.namespace.is_empty() && (is_bare(&self.pod) || is_bare(&self.group)) {
            true => "Nothing is on record in the namespace default. For another, fill in Namespace.".into(),
            false => "Nothing is on record.".into(),
        }
    }

    fn results(&self, page: &ListDecisionsResponse) -> Markup {
        html! { (records(&page.decisions, &self.nothing_found())) (next_page(self.url(), &page.next_page_token, "Older")) }
    }
}

pub(crate) async fn search(viewer: Viewer) -> View {
    let search = Search::of(&viewer);
    let body = match search.run(&viewer, PAGE_SIZE).await {
        Ok(page) => html! { section { (search.form()) } section { (search.results(&page)) } },
        // The form stays, so that the mistake can be mended.
        Err(Failure { kind: ErrorKind::Invalid | ErrorKind::NotFound, message }) => {
            html! { section { (search.form()) (note("bad", message)) } }
        }
        Err(failure) => return Err(failure),
    };
    Ok(Page::new(Area::History, "History", body))
}

/// A section with the latest records that `search` finds.
pub(crate) async fn recent(viewer: &Viewer, search: Search) -> Result<Markup, Failure> {
    let page = search.run(viewer, RECENT).await?;
    Ok(html! { section { h2 { "History" } (search.results(&page)) } })
}

fn records(decisions: &[Decision], if_empty: &str) -> Markup {
    let rows = decisions.iter().enumerate().map(|(index, it)| {
        let subject =
            if it.pod.is_empty() { link::group(&it.cluster, &it.group) } else { link::pod(&it.cluster, &it.pod) };
        let repeats = index > 0 && !it.message.is_empty() && it.message == decisions[index - 1].message;
        let message = html! { @if repeats { span.muted { "as above" } } @else { (it.message) } };
        let id = html! { a href=(link::decision_url(&it.id)) { (it.id) } };
        row![time(it.time.as_ref()), id, outcome(it.outcome()), subject, link::node(&it.cluster, &it.node), message]
    });
    let columns = [
        ("Time (UTC)", Short),
        ("Decision", Short),
        ("Outcome", Short),
        ("Pod or gang", Name),
        ("Node", Name),
        ("Reason", Text),
    ];
    table(columns, rows, if_empty)
}
