//! The frame around every view, and the page that an error becomes.

use axum::response::{Html, IntoResponse, Response};
use berth_api::ErrorKind;
use http::StatusCode;
use maud::{DOCTYPE, Markup, html};

use crate::link;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Area {
    Clusters,
    FleetQueue,
    History,
}

/// The views of one cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tab {
    Nodes,
    Queues,
    Waiting,
    Timeline,
    Usage,
    Gangs,
}

const TABS: [(Tab, &str, &str); 6] = [
    (Tab::Nodes, "", "Nodes"),
    (Tab::Queues, "/queues", "Queues"),
    (Tab::Waiting, "/queue", "Waiting"),
    (Tab::Timeline, "/timeline", "Timeline"),
    (Tab::Usage, "/usage", "Usage"),
    (Tab::Gangs, "/podgroups", "Gangs"),
];

impl Tab {
    pub(crate) fn url(self, cluster: &str) -> String {
        link::cluster_url(cluster) + TABS[self as usize].1
    }
}

pub(crate) struct Page {
    area: Option<Area>,
    title: String,
    tab: Option<Tab>,
    trail: Option<Markup>,
    badges: Markup,
    /// What the search box has in it.
    searched: String,
    body: Markup,
}

impl Page {
    pub(crate) fn new(area: impl Into<Option<Area>>, title: impl Into<String>, body: Markup) -> Self {
        let (tab, trail, badges, searched) = Default::default();
        Self { area: area.into(), title: title.into(), tab, trail, badges, searched, body }
    }

    pub(crate) fn of_cluster(cluster: &str, tab: Tab, body: Markup) -> Self {
        Self { tab: Some(tab), ..Self::new(Area::Clusters, cluster, body) }
    }

    /// Says, above the title, what kind of thing this is and which cluster has it.
    pub(crate) fn within(self, cluster: &str, kind: &str) -> Self {
        Self { trail: Some(html! { (link::cluster(cluster)) " / " (kind) }), ..self }
    }

    pub(crate) fn badges(self, badges: Markup) -> Self {
        Self { badges, ..self }
    }

    pub(crate) fn searched(self, searched: String) -> Self {
        Self { searched, ..self }
    }
}

fn tabs(cluster: &str, current: Tab) -> Markup {
    html! {
        nav.tabs aria-label="This cluster" {
            @for (tab, _, name) in TABS {
                a href=(tab.url(cluster)) aria-current=[(tab == current).then_some("page")] { (name) }
            }
            a href=(link::history_url(&[("cluster", cluster)])) { "History" }
        }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let areas = [
            (Area::Clusters, "/", "Clusters"),
            (Area::FleetQueue, "/queue", "Fleet queue"),
            (Area::History, "/history", "History"),
        ];
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { @if let Some(tab) = self.tab { (TABS[tab as usize].2) " · " } (self.title) " · Berth" }
                    link rel="stylesheet" href="/assets/style.css";
                    link rel="icon" href="/assets/icon.svg";
                }
                body {
                    a.skip href="#content" { "Skip to the content" }
                    header { nav aria-label="Berth" {
                        a.brand href="/" { img src="/assets/icon.svg" alt="" width="18" height="18"; "Berth" }
                        @for (area, url, name) in areas {
                            a href=(url) aria-current=[(self.area == Some(area)).then_some("page")] { (name) }
                        }
                        form role="search" action="/search" {
                            input type="search" name="q" value=(self.searched) placeholder="Job, pod, node or queue"
                                aria-label="Search by any part of a name" required;
                        }
                    } }
                    main #content {
                        @if let Some(trail) = &self.trail { p.trail { (trail) } }
                        h1 { (self.title) (self.badges) }
                        @if let Some(tab) = self.tab { (tabs(&self.title, tab)) }
                        (self.body)
                    }
                }
            }
        };
        Html(document.into_string()).into_response()
    }
}

pub(crate) type View = Result<Page, Failure>;

pub(crate) struct Failure {
    pub(crate) kind: ErrorKind,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

impl From<berth_api::Error> for Failure {
    fn from(error: berth_api::Error) -> Self {
        Self::new(error.kind(), error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let code = match self.kind {
            ErrorKind::Invalid | ErrorKind::Precondition => StatusCode::BAD_REQUEST,
            ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Gone => StatusCode::GONE,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let title = code.canonical_reason().unwrap_or("Error");
        (code, Page::new(None, title, html! { section { p { (self.message) } } })).into_response()
    }
}

/// For things that may be gone while their history stays.
pub(crate) fn optional<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(Failure { kind: ErrorKind::NotFound, .. }) => Ok(None),
        result => result.map(Some),
    }
}
