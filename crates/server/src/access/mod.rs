//! Who is calling, and what they may do.
//!
//! The ports admit a call by its caller's role, from the table in [`method`]. The handler then checks the cluster
//! through [`Caller`], because only it knows which clusters a request names.

mod caller;
mod directory;
pub(crate) mod method;
mod tls;

use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine as _;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use tokio_rustls::TlsAcceptor;
use tonic::Status;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::transport::Endpoint;

pub(crate) use self::caller::Caller;
use self::caller::Identity;
use self::directory::Directory;
use self::method::{Audience, Method};
pub(crate) use self::tls::CertificateNames;
use self::tls::Tls;
use crate::telemetry::Trace;

/// Names the caller on whose behalf a replica calls.
const ON_BEHALF_OF: &str = "berth-on-behalf-of";

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Access")]
pub(crate) struct AccessOptions {
    /// Callers, with their credentials, roles and clusters. Without it, every caller is an admin
    #[arg(long, env = "BERTH_ACCESS_FILE", value_name = "FILE")]
    access_file: Option<PathBuf>,
    /// Listen beyond loopback without an access file
    #[arg(long, env = "BERTH_ALLOW_UNAUTHENTICATED")]
    allow_unauthenticated: bool,
    /// Serve both ports over TLS with this PEM certificate chain
    #[arg(long, env = "BERTH_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, env = "BERTH_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Accept client certificates signed by these PEM authorities
    #[arg(long, env = "BERTH_TLS_CLIENT_CA", value_name = "FILE", requires_all = ["tls_cert", "access_file"])]
    tls_client_ca: Option<PathBuf>,
    /// The PEM authorities that sign other replicas' certificates [default: the chain in --tls-cert]
    #[arg(long, env = "BERTH_TLS_PEER_CA", value_name = "FILE", requires = "tls_cert")]
    tls_peer_ca: Option<PathBuf>,
    /// The name to expect in other replicas' certificates [default: the host that each advertises]
    #[arg(long, env = "BERTH_TLS_PEER_NAME", value_name = "NAME", requires = "tls_cert")]
    tls_peer_name: Option<String>,
}

/// A file that the access options name cannot be used. The message never quotes the file.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub(crate) struct AccessError {
    path: PathBuf,
    problem: String,
}

impl AccessError {
    fn new(path: impl Into<PathBuf>, problem: impl ToString) -> Self {
        Self { path: path.into(), problem: problem.to_string() }
    }
}

pub(crate) struct Access {
    /// `None` admits everyone.
    directory: Option<Directory>,
    tls: Option<Tls>,
    allow_unauthenticated: bool,
}

impl Access {
    pub(crate) fn load(options: &AccessOptions) -> Result<Self, AccessError> {
        Ok(Self {
            directory: options.access_file.as_deref().map(Directory::load).transpose()?,
            tls: Tls::load(options)?,
            allow_unauthenticated: options.allow_unauthenticated,
        })
    }

    pub(crate) fn authenticates(&self) -> bool {
        self.directory.is_some()
    }

    pub(crate) fn may_listen_beyond_loopback(&self) -> bool {
        self.authenticates() || self.allow_unauthenticated
    }

    pub(crate) fn tls_acceptor(&self, protocol: &[u8]) -> Option<TlsAcceptor> {
        self.tls.as_ref().map(|tls| tls.acceptor(protocol))
    }

    /// Identifies the caller, and checks that one of its roles may use the method.
    pub(crate) fn admit(
        &self,
        method: &Method,
        headers: &HeaderMap,
        certificate: &CertificateNames,
        trace: Trace,
    ) -> Result<Caller, Status> {
        let on_behalf_of = headers.get(ON_BEHALF_OF).map(|name| name.to_str().unwrap_or_default());
        let forwarded = on_behalf_of.is_some();
        let Some(directory) = &self.directory else {
            let is_system = on_behalf_of == Some(Identity::SYSTEM);
            let identity = if is_system { Identity::system() } else { Identity::anonymous() };
            return Ok(Caller::new(identity, trace, forwarded));
        };
        let identity = identify(directory, token(headers)?.as_deref(), on_behalf_of, certificate)?;
        let refusal = match method.audience {
            Audience::Anyone => None,
            Audience::Roles(roles) if identity.is_admin_or_one_of(roles) => None,
            Audience::Roles(roles) => Some(format!("it needs the role {}", method::describe(roles))),
            Audience::Replicas if forwarded => None,
            Audience::Replicas => Some("it is for replicas only".to_owned()),
            Audience::Nobody => Some("no role has it".to_owned()),
        };
        match refusal {
            None => Ok(Caller::new(identity, trace, forwarded)),
            Some(why) => {
                Err(Status::permission_denied(format!("{} may not use {}: {why}", identity.name, method.name)))
            }
        }
    }

    /// Marks an outgoing call to another replica as made for `caller`, within the caller's trace.
    pub(crate) fn vouch(&self, caller: &Caller, metadata: &mut MetadataMap) {
        // The directory admits only names that are valid header values.
        let name = MetadataValue::try_from(caller.name()).unwrap_or(MetadataValue::from_static(""));
        metadata.insert(ON_BEHALF_OF, name);
        match self.directory.as_ref().and_then(Directory::replica_authorization) {
            Some(authorization) => metadata.insert("authorization", authorization.clone()),
            None => metadata.remove("authorization"),
        };
        caller.trace().inject(metadata);
    }

    /// How to reach the replica that advertises `address` (`host:port`).
    pub(crate) fn peer_endpoint(&self, address: &str) -> Result<Endpoint, tonic::transport::Error> {
        match &self.tls {
            Some(tls) => Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls.peer.clone()),
            None => Endpoint::from_shared(format!("http://{address}")),
        }
    }
}

fn identify(
    directory: &Directory,
    token: Option<&str>,
    on_behalf_of: Option<&str>,
    certificate: &CertificateNames,
) -> Result<Arc<Identity>, Status> {
    // A wrong token is refused even beside a good certificate, so that a call never runs as someone unintended.
    let (identity, otherwise) = match (on_behalf_of, token) {
        (Some(name), Some(token)) if directory.is_replica_token(token) => {
            (directory.by_name(name), "the replicas' access files list different callers")
        }
        (Some(_), _) => (None, "a forwarded call needs the same replicaToken in every replica's access file"),
        (None, Some(token)) => (directory.by_token(token), "the token is not known"),
        (None, None) if certificate.is_empty() => (None, "a bearer token or a client certificate is needed"),
        (None, None) => (directory.by_certificate(certificate), "no caller has this client certificate's name"),
    };
    identity.ok_or_else(|| Status::unauthenticated(otherwise))
}

/// A bearer token, or the password of basic authentication, which is all that a browser can be asked for.
fn token(headers: &HeaderMap) -> Result<Option<String>, Status> {
    let Some(header) = headers.get(AUTHORIZATION) else { return Ok(None) };
    let token = header.to_str().ok().and_then(|value| value.split_once(' ')).and_then(|(scheme, credentials)| {
        let credentials = credentials.trim();
        if scheme.eq_ignore_ascii_case("bearer") {
            Some(credentials.to_owned())
        } else if scheme.eq_ignore_ascii_case("basic") {
            let pair = String::from_utf8(base64::prelude::BASE64_STANDARD.decode(credentials).ok()?).ok()?;
            pair.split_once(':').map(|(_user, password)| password.to_owned())
        } else {
            None
        }
    });
    token.map(Some).ok_or_else(|| Status::unauthenticated("the authorization header must be `Bearer <token>`"))
}
