//! The frame around every view, and the page that an error becomes.

use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;
use maud::{DOCTYPE, Markup, html};
use tonic::{Code, Status};

use super::link;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Area {
    Clusters,
    FleetQueue,
    History,
}

pub(super) struct Page {
    area: Option<Area>,
    title: String,
    trail: Option<Markup>,
    badges: Markup,
    body: Markup,
}

impl Page {
    pub(super) fn new(area: Area, title: impl Into<String>, body: Markup) -> Self {
        Self { area: Some(area), title: title.into(), trail: None, badges: html! {}, body }
    }

    /// Says, above the title, what kind of thing this is and which cluster has it.
    pub(super) fn within(self, cluster: &str, kind: &str) -> Self {
        Self { trail: Some(html! { (link::cluster(cluster)) " / " (kind) }), ..self }
    }

    pub(super) fn badges(self, badges: Markup) -> Self {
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

pub(super) type View = Result<Page, Failure>;

pub(super) struct Failure(Status);

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let code = match self.0.code() {
            Code::InvalidArgument | Code::FailedPrecondition => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::OutOfRange => StatusCode::GONE,
            Code::Unavailable | Code::ResourceExhausted | Code::DeadlineExceeded => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let title = code.canonical_reason().unwrap_or("Error");
        let page = Page::new(Area::Clusters, title, html! { section { p { (self.0.message()) } } });
        (code, Page { area: None, ..page }).into_response()
    }
}

/// For things that may be gone while their history stays.
pub(super) fn optional<T>(result: Result<T, Status>) -> Result<Option<T>, Status> {
    match result {
        Err(status) if status.code() == Code::NotFound => Ok(None),
        result => result.map(Some),
    }
}
