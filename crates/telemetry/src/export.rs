//! Sends spans to a collector, as the `OTEL_*` variables ask.

use std::{env, fs, io};

use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig, Identity};
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::trace::TRACER;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("{variable} is {value:?}, but Berth supports only {supported:?}")]
    Unsupported { variable: String, value: String, supported: &'static str },
    #[error("cannot read {variable}: {cause}")]
    Unreadable { variable: String, cause: io::Error },
    #[error("the file that {0} names holds no PEM certificate")]
    NoAuthority(String),
    #[error("give both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY, or neither")]
    HalfAnIdentity,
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
    let exporter = setting("OTEL_TRACES_EXPORTER");
    let endpoint = otlp_variable("ENDPOINT").and_then(setting);
    let disabled = setting("OTEL_SDK_DISABLED").is_some_and(|(_, value)| value == "true")
        || exporter.as_ref().is_some_and(|(_, value)| value == "none");
    if disabled || (exporter.is_none() && endpoint.is_none()) {
        return Ok(None);
    }
    let protocol = otlp_variable("PROTOCOL").and_then(setting);
    for (setting, supported) in [(exporter, "otlp"), (protocol, "grpc")] {
        if let Some((variable, value)) = setting.filter(|(_, value)| value != supported) {
            return Err(ExportError::Unsupported { variable, value, supported });
        }
    }

    let mut resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let named = setting("OTEL_SERVICE_NAME").is_some()
        || setting("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|(_, value)| value.contains("service.name="));
    if !named {
        resource = resource.with_service_name("berth");
    }
    let mut exporter = SpanExporter::builder().with_tonic();
    if endpoint.is_some_and(|(_, endpoint)| uses_tls(&endpoint)) {
        exporter = exporter.with_tls_config(tls_config()?);
    }
    let exporter = exporter.build()?;
    let provider = SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build();
    TRACER.get_or_init(|| provider.tracer("berth"));
    Ok(Some(Exporter(provider)))
}

fn uses_tls(endpoint: &str) -> bool {
    match endpoint.split_once("://") {
        Some((scheme, _)) => scheme == "https",
        None => otlp_variable("INSECURE").and_then(setting).is_none_or(|(_, value)| value != "true"),
    }
}

/// By itself, the SDK trusts no authority and reads none of these variables.
fn tls_config() -> Result<ClientTlsConfig, ExportError> {
    let file = |name| {
        let read = |variable: String| {
            let path = env::var_os(&variable).unwrap_or_default();
            fs::read(path).map_err(|cause| ExportError::Unreadable { variable, cause })
        };
        otlp_variable(name).map(read).transpose()
    };
    let config = match file("CERTIFICATE")? {
        Some(authority) if CertificateDer::from_pem_slice(&authority).is_err() => {
            return Err(ExportError::NoAuthority(otlp_variable("CERTIFICATE").unwrap_or_default()));
        }
        Some(authority) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    match (file("CLIENT_CERTIFICATE")?, file("CLIENT_KEY")?) {
        (Some(certificate), Some(key)) => Ok(config.identity(Identity::from_pem(certificate, key))),
        (None, None) => Ok(config),
        _ => Err(ExportError::HalfAnIdentity),
    }
}

/// The variable that gives an option of the exporter: the one for traces, or else the one for all signals.
fn otlp_variable(option: &str) -> Option<String> {
    let variables = ["TRACES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{option}"));
    variables.into_iter().find(|variable| setting(variable).is_some())
}

/// The variable with its value in lower case, if it is set and not empty.
fn setting(variable: impl Into<String>) -> Option<(String, String)> {
    let variable = variable.into();
    env::var(&variable).ok().filter(|value| !value.is_empty()).map(|value| (variable, value.to_lowercase()))
}
