//! The access flags, and the error of a file that they name.

use std::path::PathBuf;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Access")]
pub(crate) struct AccessOptions {
    /// Callers, with their credentials, roles and clusters. Without it, every caller is an admin
    #[arg(long, env = "BERTH_ACCESS_FILE", value_name = "FILE")]
    pub(super) access_file: Option<PathBuf>,
    /// Listen beyond loopback without an access file
    #[arg(long, env = "BERTH_ALLOW_UNAUTHENTICATED")]
    pub(super) allow_unauthenticated: bool,
    /// Serve both ports over TLS with this PEM certificate chain
    #[arg(long, env = "BERTH_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub(super) tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, env = "BERTH_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub(super) tls_key: Option<PathBuf>,
    /// Accept client certificates signed by these PEM authorities
    #[arg(long, env = "BERTH_TLS_CLIENT_CA", value_name = "FILE", requires_all = ["tls_cert", "access_file"])]
    pub(super) tls_client_ca: Option<PathBuf>,
    /// The PEM authorities that sign other replicas' certificates [default: the chain in --tls-cert]
    #[arg(long, env = "BERTH_TLS_PEER_CA", value_name = "FILE", requires = "tls_cert")]
    pub(super) tls_peer_ca: Option<PathBuf>,
    /// The name to expect in other replicas' certificates [default: the host that each advertises]
    #[arg(long, env = "BERTH_TLS_PEER_NAME", value_name = "NAME", requires = "tls_cert")]
    pub(super) tls_peer_name: Option<String>,
}

/// A file that the access options name cannot be used. The message never quotes the file.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct AccessError {
    path: PathBuf,
    problem: String,
}

impl AccessError {
    pub(super) fn new(path: impl Into<PathBuf>, problem: impl ToString) -> Self {
        Self { path: path.into(), problem: problem.to_string() }
    }
}
