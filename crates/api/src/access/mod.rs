//! Who is calling, and what they may do.
//!
//! The ports admit a call by its caller's role, from the table in [`crate::rpcs`]. The handler then checks the cluster
//! through [`Caller`], because only it knows which clusters a request names. A limit to queues depends on the
//! cluster's state, so the worker checks that with each command.

mod directory;
pub(crate) mod method;
mod options;
mod reload;
mod tls;

use std::sync::Arc;

use base64::Engine as _;
use berth_runtime::peer::{Credentials, ON_BEHALF_OF};
use berth_runtime::{Caller, Identity};
use berth_telemetry::Trace;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tonic::Status;

pub(crate) use self::directory::CallerLimits;
use self::directory::{Account, Directory};
use self::method::{Audience, Method};
pub(crate) use self::options::{AccessError, AccessOptions};
pub(crate) use self::tls::CertificateNames;
use self::tls::Tls;

pub(crate) struct Access {
    options: AccessOptions,
    files: watch::Sender<Arc<Files>>,
    peer: watch::Sender<Credentials>,
}

/// What the files said when they were read.
struct Files {
    /// `None` admits everyone.
    directory: Option<Directory>,
    tls: Option<Tls>,
    /// Of all their contents.
    digest: blake3::Hash,
}

impl Files {
    fn load(options: &AccessOptions) -> Result<Self, AccessError> {
        let mut contents = blake3::Hasher::new();
        let directory = options.access_file.as_deref().map(|path| Directory::load(path, &mut contents)).transpose()?;
        let tls = Tls::load(options, &mut contents)?;
        Ok(Self { directory, tls, digest: contents.finalize() })
    }

    fn peer_credentials(&self) -> Credentials {
        Credentials {
            tls: self.tls.as_ref().map(|tls| tls.peer.clone()),
            authorization: self.directory.as_ref().and_then(Directory::replica_authorization).cloned(),
        }
    }
}

impl Access {
    pub(crate) fn load(options: &AccessOptions) -> Result<Self, AccessError> {
        let files = Files::load(options)?;
        let peer = watch::Sender::new(files.peer_credentials());
        Ok(Self { options: options.clone(), files: watch::Sender::new(Arc::new(files)), peer })
    }

    fn files(&self) -> Arc<Files> {
        self.files.borrow().clone()
    }

    pub(crate) fn authenticates(&self) -> bool {
        self.options.access_file.is_some()
    }

    pub(crate) fn may_listen_beyond_loopback(&self) -> bool {
        self.authenticates() || self.options.allow_unauthenticated
    }

    pub(crate) fn tls_acceptor(&self, protocol: &[u8]) -> Option<TlsAcceptor> {
        self.files().tls.as_ref().map(|tls| tls.acceptor(protocol))
    }

    /// `None` if the caller has the replica to itself, or the call has been counted where it came in.
    pub(crate) fn limits_of(&self, caller: &Caller) -> Option<CallerLimits> {
        self.files().directory.as_ref().filter(|_| !caller.is_forwarded())?.limits_of(caller.name())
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
        let files = self.files();
        let Some(directory) = &files.directory else {
            let is_system = on_behalf_of == Some(Identity::SYSTEM);
            let identity = if is_system { Identity::system() } else { Identity::anonymous() };
            return Ok(Caller::new(identity, trace, forwarded));
        };
        let account = identify(directory, token(headers)?.as_deref(), on_behalf_of, certificate)?;
        let refusal = match method.audience {
            Audience::Anyone => None,
            Audience::WholeCluster(_) if account.identity.queues.is_some() => {
                Some("it concerns the whole cluster, and the caller is limited to queues".to_owned())
            }
            Audience::Roles(roles) | Audience::WholeCluster(roles) if account.is_admin_or_one_of(roles) => None,
            Audience::Roles(roles) | Audience::WholeCluster(roles) => {
                Some(format!("it needs the role {}", method::describe(roles)))
            }
            Audience::Replicas if forwarded => None,
            Audience::Replicas => Some("it is for replicas only".to_owned()),
            Audience::Nobody => Some("no role has it".to_owned()),
        };
        match refusal {
            None => Ok(Caller::new(account.identity, trace, forwarded)),
            Some(why) => {
                Err(Status::permission_denied(format!("{} may not use {}: {why}", account.identity.name, method.name)))
            }
        }
    }

    /// What this replica needs to call the others.
    pub(crate) fn peer_credentials(&self) -> watch::Receiver<Credentials> {
        self.peer.subscribe()
    }
}

fn identify(
    directory: &Directory,
    token: Option<&str>,
    on_behalf_of: Option<&str>,
    certificate: &CertificateNames,
) -> Result<Account, Status> {
    // A wrong token is refused even beside a good certificate, so that a call never runs as someone unintended.
    let (account, otherwise) = match (on_behalf_of, token) {
        (Some(name), Some(token)) if directory.is_replica_token(token) => {
            (directory.by_name(name), "the replicas' access files list different callers")
        }
        (Some(_), _) => (None, "a forwarded call needs the same replicaToken in every replica's access file"),
        (None, Some(token)) => (directory.by_token(token), "the token is not known"),
        (None, None) if certificate.is_empty() => (None, "a bearer token or a client certificate is needed"),
        (None, None) => (directory.by_certificate(certificate), "no caller has this client certificate's name"),
    };
    account.ok_or_else(|| Status::unauthenticated(otherwise))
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
