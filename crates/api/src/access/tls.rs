//! TLS for both ports, and for calls between replicas.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use tonic::transport::{Certificate, ClientTlsConfig};
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use super::options::{AccessError, AccessOptions};

pub(super) struct Tls {
    server: ServerConfig,
    pub peer: ClientTlsConfig,
}

impl Tls {
    /// Adds all that it reads to `contents`.
    pub(super) fn load(options: &AccessOptions, contents: &mut blake3::Hasher) -> Result<Option<Self>, AccessError> {
        let (Some(chain_path), Some(key_path)) = (&options.tls_cert, &options.tls_key) else { return Ok(None) };
        for path in [chain_path, key_path].into_iter().chain(&options.tls_client_ca).chain(&options.tls_peer_ca) {
            contents.update(&read(path)?);
        }
        let key = PrivateKeyDer::from_pem_slice(&read(key_path)?)
            .map_err(|_| AccessError::new(key_path, "it holds no PEM private key"))?;

        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is what tonic, sqlx and kube use here")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = match &options.tls_client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(path)?);
                // Tokens and probes come without a certificate. Admission refuses a call with no credential.
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                    .allow_unauthenticated()
                    .build()
                    .map_err(|error| AccessError::new(path, error))?
            }
        };
        let chain = certificates(chain_path)?;
        let server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key))
            .map_err(|error| AccessError::new(chain_path, format!("cannot be used with its key: {error}")))?;

        let authorities = options.tls_peer_ca.as_ref().unwrap_or(chain_path);
        certificates(authorities)?;
        let mut peer = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(authorities)?));
        if let Some(name) = &options.tls_peer_name {
            peer = peer.domain_name(name);
        }
        Ok(Some(Self { server, peer }))
    }

    pub(super) fn acceptor(&self, protocol: &[u8]) -> TlsAcceptor {
        let mut config = self.server.clone();
        config.alpn_protocols = vec![protocol.to_vec()];
        Arc::new(config).into()
    }
}

fn read(path: &Path) -> Result<Vec<u8>, AccessError> {
    fs::read(path).map_err(|error| AccessError::new(path, error))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, AccessError> {
    let found: Option<Vec<_>> = CertificateDer::pem_slice_iter(&read(path)?).map(Result::ok).collect();
    found.filter(|found| !found.is_empty()).ok_or_else(|| AccessError::new(path, "it holds no PEM certificate"))
}

/// The names in a connection's verified client certificate: URI and DNS alternative names, then the common name.
#[derive(Clone, Debug, Default)]
pub(crate) struct CertificateNames(Option<Arc<[String]>>);

impl CertificateNames {
    pub(crate) fn of(certificate: &CertificateDer<'_>) -> Self {
        let Ok((_, certificate)) = X509Certificate::from_der(certificate) else { return Self::default() };
        let alternatives = certificate.subject_alternative_name().ok().flatten();
        let alternatives =
            alternatives.iter().flat_map(|found| &found.value.general_names).filter_map(|name| match name {
                GeneralName::URI(name) | GeneralName::DNSName(name) => Some(*name),
                _ => None,
            });
        let common = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
        Self(Some(alternatives.chain(common).map(str::to_owned).collect()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(|names| names.iter())
    }
}
