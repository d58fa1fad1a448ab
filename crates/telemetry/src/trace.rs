//! OpenTelemetry traces. Spans are made directly, and after the fact, because one commit serves many traces.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{Span as _, SpanBuilder, SpanContext, SpanKind, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, Span};

pub(crate) static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// The span under which a call's work belongs, if the caller sent a trace or the server records them.
#[derive(Clone, Debug, Default)]
pub struct Trace(Option<Arc<SpanContext>>);

impl Trace {
    /// Continues the caller's trace, with a span for the call if spans are exported.
    pub fn begin(method: &'static str, headers: &HeaderMap) -> (Self, Option<Span>) {
        let tracer = TRACER.get();
        if tracer.is_none() && !headers.contains_key("traceparent") {
            return (Self(None), None);
        }
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &Headers(headers));
        let span = tracer.map(|tracer| {
            let attributes = [KeyValue::new("rpc.system.name", "grpc"), KeyValue::new("rpc.method", method)];
            let span = SpanBuilder::from_name(method).with_kind(SpanKind::Server).with_attributes(attributes);
            span.start_with_context(tracer, &parent)
        });
        let context =
            span.as_ref().map_or_else(|| parent.span().span_context().clone(), |span| span.span_context().clone());
        (Self(context.is_valid().then(|| Arc::new(context))), span)
    }

    /// In hexadecimal, as tracing tools show it.
    pub fn id(&self) -> Option<String> {
        self.0.as_ref().map(|context| context.trace_id().to_string())
    }

    pub fn inject(&self, headers: &mut HeaderMap) {
        if let Some(span) = &self.0 {
            TraceContextPropagator::new().inject_context(&context_under(span), &mut HeadersMut(headers));
        }
    }
}

pub(crate) fn record<'a>(name: &'static str, took: Duration, traces: impl IntoIterator<Item = &'a Trace>) {
    let Some(tracer) = TRACER.get() else { return };
    let end = SystemTime::now();
    for parent in traces.into_iter().filter_map(|trace| trace.0.as_ref()).filter(|parent| parent.is_sampled()) {
        let span = SpanBuilder::from_name(name).with_start_time(end - took);
        span.start_with_context(tracer, &context_under(parent)).end_with_timestamp(end);
    }
}

fn context_under(span: &SpanContext) -> Context {
    Context::new().with_remote_span_context(span.clone())
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(http::HeaderName::as_str).collect()
    }
}

struct HeadersMut<'a>(&'a mut HeaderMap);

impl Injector for HeadersMut<'_> {
    fn set(&mut self, key: &str, value: String) {
        if let (Ok(key), Ok(value)) = (key.parse::<http::HeaderName>(), value.parse()) {
            self.0.insert(key, value);
        }
    }
}
