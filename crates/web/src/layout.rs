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

pub(crate) struct Page {
    area: Option<Area>,
    title: String,
    trail: Option<Markup>,
    badges: Markup,
    body: Markup,
}

impl Page {
    pub(crate) fn new(area: Area, title: impl Into<String>, body: Markup) -> Self {
        Self { area: Some(area), title: title.into(), trail: None, badges: html! {}, body }
    }

    /// Says, above the title, what kind of thing this is and which cluster has it.
    pub(crate) fn within(self, cluster: &str, kind: &str) -> Self {
        Self { trail: Some(html! { (link::cluster(cluster)) " / " (kind) }), ..self }
    }

    pub(crate) fn badges(self, badges: Markup) -> Self {
        Self { badges, ..self }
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
                    title { (self.title) " · Berth" }
                    link rel="stylesheet" href="/assets/style.css";
                    link rel="icon" href="/assets/icon.svg";
                }
                body {
                    header { nav {
                        a.brand href="/" { img src="/assets/icon.svg" alt="" width="18" height="18"; "Berth" }
                        @for (area, url, name) in areas {
                            a href=(url) aria-current=[(self.area == Some(area)).then_some("page")] { (name) }
                        }
                    } }
                    main {
                        @if let Some(trail) = &self.trail { p.trail { (trail) } }
                        h1 { (self.title) (self.badges) }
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
        let page = Page::new(Area::Clusters, title, html! { section { p { (self.message) } } });
        (code, Page { area: None, ..page }).into_response()
    }
}

/// For things that may be gone while their history stays.
pub(crate) fn optional<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(Failure { kind: ErrorKind::NotFound, .. }) => Ok(None),
        result => result.map(Some),
    }
}
