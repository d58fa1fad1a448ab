//! The read-only web page: HTML made on the server, with no script.
//!
//! Views make the same calls as gRPC clients do, in the viewer's name. So they are authorised alike, and reach a
//! cluster on whichever replica holds it.

mod clusters;
mod decision;
mod gang;
mod history;
mod layout;
mod link;
mod node;
mod occupancy;
mod pod;
mod queue;
mod scores;
mod widgets;

use std::sync::Arc;

use axum::Router;
use axum::extract::FromRequestParts;
use axum::response::Response;
use axum::routing::get;
use http::HeaderValue;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use http::request::Parts;
pub(crate) use occupancy::ReadOccupancy;
use serde::Deserialize;
use tonic::Status;

use self::layout::Failure;
use crate::access::Caller;
use crate::app::App;
use crate::routing::ClusterCall;

const POLICY: &str =
    "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// How many rows a table shows at once.
const PAGE_SIZE: i32 = 100;

pub(crate) fn routes(app: Arc<App>) -> Router {
    Router::new()
        .route("/", get(clusters::list))
        .route("/clusters/{cluster}", get(clusters::show))
        .route("/clusters/{cluster}/queue", get(queue::of_cluster))
        .route("/clusters/{cluster}/nodes/{node}", get(node::show))
        .route("/clusters/{cluster}/podgroups", get(gang::list))
        .route("/clusters/{cluster}/podgroups/{namespace}/{name}", get(gang::show))
        .route("/clusters/{cluster}/pods/{namespace}/{name}", get(pod::show))
        .route("/queue", get(queue::of_fleet))
        .route("/history", get(history::search))
        .route("/decisions/{id}", get(decision::show))
        .route("/assets/style.css", get(([(CONTENT_TYPE, "text/css; charset=utf-8")], include_str!("style.css"))))
        .route("/assets/icon.svg", get(([(CONTENT_TYPE, "image/svg+xml")], include_str!("icon.svg"))))
        .fallback(async || Failure::from(Status::not_found("There is no page at this address.")))
        .layer(axum::middleware::map_response(async |mut response: Response| {
            response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
            response
        }))
        .with_state(app)
}

/// Whoever asked for a page.
struct Viewer {
    app: Arc<App>,
    caller: Caller,
}

impl FromRequestParts<Arc<App>> for Viewer {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Failure> {
        let caller = parts.extensions.get::<Caller>().ok_or_else(|| Status::unauthenticated("no caller is known"))?;
        Ok(Self { app: app.clone(), caller: caller.clone() })
    }
}

impl Viewer {
    async fn ask<C: ClusterCall>(&self, cluster: &str, call: C) -> Result<C::Reply, Status> {
        self.app.call(crate::convert::cluster_name(cluster)?, &self.caller, call).await
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Paging {
    page: String,
}
