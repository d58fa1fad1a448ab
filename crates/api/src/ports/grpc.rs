//! The gRPC port. Every call is observed, then admitted, then limited.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener as _;
use berth_runtime::Readiness;
use berth_telemetry::Trace;
use http::{Request, Response};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower::ServiceExt;

use super::listener::Listener;
use super::observe::Call;
use crate::access::Access;
use crate::access::method::{Audience, Lifetime, Method};
use crate::limits::Limited;
use crate::rpcs;

/// Finds clients that vanished without closing their streams, and keeps the connections of the others from going silent.
pub(super) const KEEPALIVE: Duration = Duration::from_secs(30);
/// Large enough that a big manifest arrives without waiting on flow control.
const WINDOW_BYTES: u32 = 4 << 20;
const MAX_FRAME_BYTES: u32 = 256 << 10;
/// Health checks need no credential, so they are limited to the size of a service's name.
const MAX_HEALTH_MESSAGE_BYTES: usize = 1024;

struct Port {
    access: Arc<Access>,
    health: Routes,
    services: Limited,
}

pub(super) async fn serve(
    listener: Listener,
    services: Limited,
    access: Arc<Access>,
    readiness: &Readiness,
    shutdown: &CancellationToken,
) -> Result<(), tonic::transport::Error> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let port = Arc::new(Port {
        access,
        health: Routes::new(health.max_decoding_message_size(MAX_HEALTH_MESSAGE_BYTES)).prepare(),
        services,
    });
    let service = tower::service_fn(move |request| port.clone().answer(request));
    let incoming = futures::stream::unfold(listener, async |mut listener| {
        Some((Ok::<_, Infallible>(listener.accept().await.0), listener))
    });
    let serving = Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(2 * WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .serve_with_incoming_shutdown(service, incoming, shutdown.cancelled());
    tokio::select! {
        biased;
        never = report_health(reporter, readiness) => match never {},
        served = serving => served,
    }
}

async fn report_health(reporter: HealthReporter, readiness: &Readiness) -> Infallible {
    let mut changes = readiness.subscribe();
    loop {
        let status = if *changes.borrow_and_update() { ServingStatus::Serving } else { ServingStatus::NotServing };
        reporter.set_service_status("", status).await;
        // The sender is borrowed here, so it cannot have closed.
        let _ = changes.changed().await;
    }
}

impl Port {
    async fn answer(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        let method = rpcs::method_at(request.uri().path());
        if matches!(method.audience, Audience::Anyone) {
            // A probe must get through to a busy server, and is not worth a trace.
            return self.health.clone().oneshot(request).await;
        }
        let (call, trace) = Call::begin(method, request.headers());
        let response = self.admit_and_call(method, trace, request).await.unwrap_or_else(Status::into_http);
        Ok(call.follow(response))
    }

    async fn admit_and_call(
        &self,
        method: &'static Method,
        trace: Trace,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Status> {
        let certificate = request.extensions_mut().remove().unwrap_or_default();
        let caller = self.access.admit(method, request.headers(), &certificate, trace)?;
        let is_revocable = self.access.authenticates() && matches!(method.lifetime, Lifetime::Long);
        let admitted = is_revocable.then(|| (request.headers().clone(), caller.clone()));
        // Removed so that no handler can log the credential or pass it on.
        request.headers_mut().remove(http::header::AUTHORIZATION);
        let limits = self.access.limits_of(&caller);
        let response = self.services.call(caller, limits, method.lifetime, request).await?;
        let Some((headers, then)) = admitted else { return Ok(response) };
        let still_admits = move |access: &Access| {
            let now = access.admit(method, &headers, &certificate, Trace::default())?;
            let is_same = (now.name(), now.clusters()) == (then.name(), then.clusters());
            if is_same { Ok(()) } else { Err(Status::unavailable("the caller's access has changed; call again")) }
        };
        Ok(response.map(|body| self.access.clone().revocable(body, still_admits)))
    }
}
