//! A throwaway certificate authority.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;
use tokio_rustls::TlsConnector;

use crate::scratch;

#[derive(Clone)]
pub struct Authority {
    issuer: Arc<CertifiedIssuer<'static, KeyPair>>,
    folder: Arc<TempDir>,
}

/// In PEM, and in files that last as long as the authority.
#[derive(Clone)]
pub struct Certificate {
    pub pem: String,
    pub key: String,
    pub path: PathBuf,
    pub key_path: PathBuf,
}

impl Authority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer: issuer.into(), folder: scratch().into() };
        fs::write(authority.path(), authority.pem()).unwrap();
        authority
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("authority.pem")
    }

    pub fn issue(&self, common_name: &str, alternative_names: &[&str]) -> Certificate {
        let names: Vec<_> = alternative_names.iter().map(|name| name.to_string()).collect();
        let mut params = CertificateParams::new(names).unwrap();
        params.distinguished_name.push(DnType::CommonName, common_name);
        let key = KeyPair::generate().unwrap();
        let (pem, key) = (params.signed_by(&key, &self.issuer).unwrap().pem(), key.serialize_pem());
        let path = self.folder.path().join(format!("{:x}.pem", fastrand::u64(..)));
        let key_path = path.with_extension("key");
        fs::write(&path, &pem).unwrap();
        fs::write(&key_path, &key).unwrap();
        Certificate { pem, key, path, key_path }
    }

    /// Trusts this authority alone.
    pub(crate) fn connector(&self, client: Option<&Certificate>) -> TlsConnector {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        #[allow(deprecated, reason = "ring is the provider that the server uses")]
        let builder = ClientConfig::builder().with_root_certificates(roots);
        let Some(client) = client else { return Arc::new(builder.with_no_client_auth()).into() };
        let chain = vec![CertificateDer::from_pem_slice(client.pem.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(client.key.as_bytes()).unwrap();
        Arc::new(builder.with_client_auth_cert(chain, key).unwrap()).into()
    }
}
