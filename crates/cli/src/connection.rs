//! The flags that every client command shares, and the client that they stand for.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use berth_client::{Builder, Client};
use clap::Args;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::{Exit, values};

const DEFAULT_CLUSTER: &str = "default";

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// Where Berth listens: HOST:PORT or a URL
    #[arg(long, global = true, env = "BERTH_SERVER", default_value = "127.0.0.1:7420", value_name = "ADDRESS")]
    server: String,
    /// The cluster, which its first write creates [default: default]
    #[arg(long, global = true, value_name = "NAME", value_parser = values::name)]
    cluster: Option<String>,
    /// A bearer token
    #[arg(long, global = true, env = "BERTH_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that contains a bearer token; it overrides --token
    #[arg(long, global = true, env = "BERTH_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The authority to trust, as PEM, instead of the system's
    #[arg(long, global = true, env = "BERTH_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// A client certificate, as PEM
    #[arg(long, global = true, env = "BERTH_CLIENT_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The client certificate's key, as PEM
    #[arg(long, global = true, env = "BERTH_CLIENT_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The name to expect in the server's certificate [default: the address's host]
    #[arg(long, global = true, env = "BERTH_TLS_SERVER_NAME", value_name = "NAME")]
    tls_server_name: Option<String>,
    /// How long to repeat a call while the service is unavailable; the default is longer than a failover takes
    #[arg(long, global = true, env = "BERTH_RETRY_FOR", default_value = "6s", value_name = "DURATION")]
    #[arg(value_parser = values::duration)]
    retry_for: Duration,
}

impl Connection {
    pub(crate) fn cluster(&self) -> String {
        self.cluster.as_deref().unwrap_or(DEFAULT_CLUSTER).into()
    }

    pub(crate) fn builder(&self) -> Result<Builder> {
        let mut builder = Client::builder(&self.server).retry_for(self.retry_for);
        let token = self.token_file.as_deref().map(read).transpose()?.or_else(|| self.token.clone());
        if let Some(token) = token.filter(|token| !token.is_empty()) {
            builder = builder.token(token);
        }
        if let Some(path) = &self.tls_ca {
            let authority = read(path)?;
            let is_certificate = CertificateDer::from_pem_slice(authority.as_bytes()).is_ok();
            ensure!(is_certificate, "--tls-ca: {} holds no PEM certificate", path.display());
            builder = builder.ca_certificate(authority);
        }
        if let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) {
            builder = builder.identity(read(certificate)?, read(key)?);
        }
        if let Some(name) = &self.tls_server_name {
            builder = builder.server_name(name);
        }
        Ok(builder)
    }

    /// Waits until the files that it names have changed, have stayed so for a moment, and can be used.
    pub(crate) async fn renewed_client(&self) -> Client {
        let files = [&self.token_file, &self.tls_ca, &self.tls_cert, &self.tls_key];
        let contents = || files.map(|path| path.as_deref().and_then(|path| read(path).ok()));
        let first = contents();
        let mut last = first.clone();
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let before = std::mem::replace(&mut last, contents());
            if last != first
                && last == before
                && let Ok(client) = self.builder().and_then(|builder| Ok(builder.build()?))
            {
                return client;
            }
        }
    }

    pub(crate) fn run<T>(&self, command: impl AsyncFnOnce(Session) -> Result<T>) -> Result<T> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let client = self.builder()?.fail_fast().build()?;
            command(Session { client, cluster: self.cluster(), named_cluster: self.cluster.clone() }).await
        })
    }
}

fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

#[derive(Args)]
pub(crate) struct Remote<Options: Args> {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    connection: Connection,
}

/// Whom a client command talks to, and about which cluster.
pub(crate) struct Session {
    pub(crate) client: Client,
    pub(crate) cluster: String,
    /// For the commands that mean every cluster unless one is named.
    pub(crate) named_cluster: Option<String>,
}

impl<Options: Args> Remote<Options> {
    pub(crate) fn run(self, command: impl AsyncFnOnce(Options, Session) -> Result<Exit>) -> Result<Exit> {
        self.connection.run(async |session| command(self.options, session).await)
    }
}
