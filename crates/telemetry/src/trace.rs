//! OpenTelemetry traces. Spans are made directly, and after the fact, because one commit serves many traces.

use std::env;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{Span as _, SpanBuilder, SpanContext, SpanKind, TraceContextExt, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, Span};

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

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

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("{variable} is {value:?}, but Berth supports only {supported:?}")]
    Unsupported { variable: &'static str, value: String, supported: &'static str },
    #[error("cannot export traces as the OTEL_* variables ask: {0}")]
    Build(#[from] opentelemetry_otlp::ExporterBuildError),
}

/// Sends the last spans when dropped.
pub struct Exporter(SdkTracerProvider);

impl Drop for Exporter {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown() {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

/// Exports spans if the environment names an endpoint or an exporter. The SDK reads the other variables itself.
/// It must be called within the Tokio runtime.
pub fn start_exporting() -> Result<Option<Exporter>, ExportError> {
    let exporter = setting(&["OTEL_TRACES_EXPORTER"]);
    let endpoint = setting(&["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"]);
    let disabled = setting(&["OTEL_SDK_DISABLED"]).is_some_and(|(_, value)| value == "true")
        || exporter.as_ref().is_some_and(|(_, value)| value == "none");
    if disabled || (exporter.is_none() && endpoint.is_none()) {
        return Ok(None);
    }
    let protocol = setting(&["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"]);
    for (setting, supported) in [(exporter, "otlp"), (protocol, "grpc")] {
        if let Some((variable, value)) = setting.filter(|(_, value)| value != supported) {
            return Err(ExportError::Unsupported { variable, value, supported });
        }
    }

    let mut resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let named = setting(&["OTEL_SERVICE_NAME"]).is_some()
        || setting(&["OTEL_RESOURCE_ATTRIBUTES"]).is_some_and(|(_, value)| value.contains("service.name="));
    if !named {
        resource = resource.with_service_name("berth");
    }
    let exporter = SpanExporter::builder().with_tonic().build()?;
    let provider = SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build();
    TRACER.get_or_init(|| provider.tracer("berth"));
    Ok(Some(Exporter(provider)))
}

/// The first of the variables that is set and not empty, in lower case.
fn setting(variables: &[&'static str]) -> Option<(&'static str, String)> {
    variables.iter().find_map(|&variable| {
        env::var(variable).ok().filter(|value| !value.is_empty()).map(|value| (variable, value.to_lowercase()))
    })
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
