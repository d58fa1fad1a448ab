//! The metrics and span of one gRPC call.

use std::time::Instant;

use berth_telemetry::{Trace, metrics};
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use opentelemetry::KeyValue;
use opentelemetry::trace::{Span as _, Status};
use opentelemetry_sdk::trace::Span;
use tonic::Code;
use tonic::body::Body;

use crate::access::method::{Lifetime, Method};

/// By number.
const CODE_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// Recorded when dropped, so that a call which its client abandons is counted too.
pub(super) struct Call {
    method: &'static Method,
    started: Instant,
    code: Code,
    span: Option<Span>,
}

impl Call {
    pub(super) fn begin(method: &'static Method, headers: &HeaderMap) -> (Self, Trace) {
        metrics().calls_in_flight.inc();
        let (trace, span) = Trace::begin(method.name, headers);
        (Self { method, started: Instant::now(), code: Code::Cancelled, span }, trace)
    }

    /// Lets the call last as long as the response, whose status is in its headers or else in its trailers.
    pub(super) fn follow(mut self, response: Response<Body>) -> Response<Body> {
        if self.note_status(response.headers()) {
            return response;
        }
        response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                if let Some(trailers) = frame.trailers_ref() {
                    self.note_status(trailers);
                }
                frame
            }))
        })
    }

    fn note_status(&mut self, headers: &HeaderMap) -> bool {
        headers.get("grpc-status").inspect(|status| self.code = Code::from_bytes(status.as_bytes())).is_some()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let code = CODE_NAMES[self.code as usize];
        let took = (!matches!(self.method.lifetime, Lifetime::Long)).then(|| self.started.elapsed());
        metrics().calls_in_flight.dec();
        metrics().call(self.method.name, code, took);
        if let Some(span) = &mut self.span {
            span.set_attribute(KeyValue::new("rpc.response.status_code", code));
            use Code::{DataLoss, DeadlineExceeded, Internal, Unavailable, Unimplemented, Unknown};
            if matches!(self.code, Unknown | DeadlineExceeded | Unimplemented | Internal | Unavailable | DataLoss) {
                span.set_status(Status::error(code));
            }
        }
    }
}
