//! The HTTP port: probes and metrics for anyone, and web pages for audit readers.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::error_handling::HandleErrorLayer;
use axum::extract::{ConnectInfo, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use berth_runtime::Readiness;
use berth_telemetry::{Trace, metrics};
use http::uri::Authority;
use http::{HeaderValue, StatusCode, header};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Code;
use tower::limit::GlobalConcurrencyLimitLayer;
use tower::{BoxError, ServiceBuilder};

use super::listener::Listener;
use crate::access::{Access, CertificateNames};
use crate::limits::LimitOptions;
use crate::rpcs::WEB_PAGE;

const MAX_PAGES_IN_FLIGHT: usize = 64;
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'self' 'unsafe-inline'; script-src 'self'; \
                              img-src 'self' data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) async fn serve(
    listener: Listener,
    pages: Router,
    access: Arc<Access>,
    limits: &LimitOptions,
    readiness: &Readiness,
    healthy: watch::Receiver<bool>,
    shutdown: &CancellationToken,
) -> std::io::Result<()> {
    let guards = ServiceBuilder::new()
        .layer(middleware::map_response(restrict_browser))
        .layer(middleware::from_fn_with_state(access, admit))
        .layer(HandleErrorLayer::new(async |_: BoxError| (StatusCode::SERVICE_UNAVAILABLE, "busy; try again\n")))
        .load_shed()
        .layer(GlobalConcurrencyLimitLayer::new(MAX_PAGES_IN_FLIGHT))
        .timeout(limits.call_timeout());
    let mut router = pages
        .layer(guards)
        .route("/healthz", get(health).with_state(healthy.clone()))
        .route("/readyz", get(ready).with_state((readiness.clone(), healthy)))
        .route("/metrics", get(async || ([(header::CONTENT_TYPE, OPENMETRICS)], metrics().render())));
    if listener.address().ip().is_loopback() {
        router = router.layer(middleware::from_fn(refuse_foreign_hosts));
    }
    axum::serve(listener, router.into_make_service_with_connect_info::<CertificateNames>())
        .with_graceful_shutdown(shutdown.clone().cancelled_owned())
        .await
}

async fn health(State(healthy): State<watch::Receiver<bool>>) -> (StatusCode, &'static str) {
    match *healthy.borrow() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the private Postgres has stopped; see the log\n"),
    }
}

async fn ready(State((readiness, healthy)): State<(Readiness, watch::Receiver<bool>)>) -> (StatusCode, &'static str) {
    if readiness.get() && *healthy.borrow() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}

async fn admit(
    State(access): State<Arc<Access>>,
    ConnectInfo(certificate): ConnectInfo<CertificateNames>,
    mut request: Request,
    next: Next,
) -> Response {
    match access.admit(&WEB_PAGE.method, request.headers(), &certificate, Trace::default()) {
        Ok(caller) => {
            request.headers_mut().remove(header::AUTHORIZATION);
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
        Err(refusal) if refusal.code() == Code::Unauthenticated => {
            let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="Berth: give a token as the password""#)];
            (StatusCode::UNAUTHORIZED, challenge, format!("{}\n", refusal.message())).into_response()
        }
        Err(refusal) => (StatusCode::FORBIDDEN, format!("{}\n", refusal.message())).into_response(),
    }
}

async fn restrict_browser(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Another site can point its own name at 127.0.0.1, and so have a visitor's browser read this port for it.
async fn refuse_foreign_hosts(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if host.is_some_and(|host| is_loopback(host.host())) {
        return next.run(request).await;
    }
    (StatusCode::FORBIDDEN, "on loopback, the Host header must be localhost or a loopback address\n").into_response()
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
