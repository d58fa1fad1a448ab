//! The read-only web page: HTML made on the server, with no script.
//!
//! Views make the same calls as gRPC clients do, in the viewer's name. So they are authorised alike, and reach a
//! cluster on whichever replica owns it.

mod amounts;
mod chart;
mod clusters;
mod decision;
mod fleet;
mod gang;
mod gang_events;
mod history;
mod layout;
mod link;
mod node;
mod occupancy;
mod pod;
mod queue_tree;
mod scores;
mod search;
mod table;
mod timeline;
mod usage;
mod viewer;
mod waiting;
mod widgets;

use std::sync::Arc;

use axum::Router;
use axum::response::Response;
use axum::routing::get;
use berth_api::{ErrorKind, Queries};
use http::HeaderValue;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};

use self::layout::Failure;

const POLICY: &str =
    "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// The port must have put the `Caller` that it admitted in each request's extensions.
pub fn routes(queries: Queries) -> Router {
    Router::new()
        .route("/", get(clusters::list))
        .route("/clusters/{cluster}", get(clusters::show))
        .route("/clusters/{cluster}/queue", get(waiting::list))
        .route("/clusters/{cluster}/queues", get(queue_tree::list))
        .route("/clusters/{cluster}/queues/{queue}", get(queue_tree::show))
        .route("/clusters/{cluster}/timeline", get(timeline::show))
        .route("/clusters/{cluster}/usage", get(usage::show))
        .route("/clusters/{cluster}/usage.csv", get(usage::csv))
        .route("/clusters/{cluster}/nodes/{node}", get(node::show))
        .route("/clusters/{cluster}/podgroups", get(gang::list))
        .route("/clusters/{cluster}/podgroups/{namespace}/{name}", get(gang::show))
        .route("/clusters/{cluster}/pods/{namespace}/{name}", get(pod::show))
        .route("/queue", get(fleet::list))
        .route("/queue/{kind}/{namespace}/{name}", get(fleet::show))
        .route("/search", get(search::show))
        .route("/history", get(history::search))
        .route("/decisions/{id}", get(decision::show))
        .route("/assets/style.css", get(([(CONTENT_TYPE, "text/css; charset=utf-8")], include_str!("style.css"))))
        .route("/assets/icon.svg", get(([(CONTENT_TYPE, "image/svg+xml")], include_str!("icon.svg"))))
        .fallback(async || Failure::new(ErrorKind::NotFound, "There is no page at this address."))
        .layer(axum::middleware::map_response(async |mut response: Response| {
            response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
            response
        }))
        .with_state(Arc::new(queries))
}
