//! Building a client: address, credentials and the generated stubs.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use berth_proto::v1::audit_service_client::AuditServiceClient;
use berth_proto::v1::cluster_service_client::ClusterServiceClient;
use berth_proto::v1::fleet_service_client::FleetServiceClient;
use berth_proto::v1::job_service_client::JobServiceClient;
use berth_proto::v1::pod_group_service_client::PodGroupServiceClient;
use berth_proto::v1::profile_service_client::ProfileServiceClient;
use berth_proto::v1::queue_service_client::QueueServiceClient;
use berth_proto::v1::scheduler_service_client::SchedulerServiceClient;
use berth_proto::v1::usage_service_client::UsageServiceClient;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Request, Status};

use crate::Error;

/// The answer to a large Schedule is several times its request, and the service bounds the request.
const MAX_REPLY_BYTES: usize = 1 << 30;
/// Large enough that a big reply never waits for a window update.
const WINDOW_BYTES: u32 = 16 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// Several times what a failover takes.
const DEFAULT_RETRY_FOR: Duration = Duration::from_secs(20);

/// What the generated stubs of a [`Client`] talk through.
pub type Transport = InterceptedService<Channel, Credentials>;

/// Adds the bearer token, if there is one, to each call.
#[derive(Clone, Debug)]
pub struct Credentials(Option<AsciiMetadataValue>);

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(authorization) = &self.0 {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        Ok(request)
    }
}

/// Settings for a [`Client`]. Any certificate turns TLS on, as does an `https://` address.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    server: String,
    token: Option<String>,
    ca_certificate: Option<Certificate>,
    identity: Option<Identity>,
    server_name: Option<String>,
    retry_for: Duration,
    fail_fast: bool,
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("server", &self.server).finish_non_exhaustive()
    }
}

impl Builder {
    /// Sends this bearer token with each call.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Trusts this PEM authority instead of the system's.
    pub fn ca_certificate(self, pem: impl AsRef<[u8]>) -> Self {
        Self { ca_certificate: Some(Certificate::from_pem(pem)), ..self }
    }

    /// Presents this PEM certificate and key, for mutual TLS.
    pub fn identity(self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self { identity: Some(Identity::from_pem(certificate, key)), ..self }
    }

    /// Expects this name in the server's certificate, rather than the address's host.
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }

    /// How long a call is repeated while the service is unavailable: 20 seconds unless set. Zero turns retries off.
    pub fn retry_for(self, retry_for: Duration) -> Self {
        Self { retry_for, ..self }
    }

    /// Does not retry a failure to connect until the server has been reached once. For interactive tools, where the
    /// likely cause is a wrong address.
    pub fn fail_fast(self) -> Self {
        Self { fail_fast: true, ..self }
    }

    /// Builds the client, which connects at its first call. Needs a Tokio runtime.
    pub fn build(self) -> Result<Client, Error> {
        let credentials = Credentials(self.token.as_deref().map(authorization).transpose()?);
        let channel = self.endpoint()?.connect_lazy();
        let fail_fast = Arc::new(self.fail_fast.into());
        Ok(Client { server: self.server.into(), channel, credentials, retry_for: self.retry_for, fail_fast })
    }

    fn endpoint(&self) -> Result<Endpoint, Error> {
        let bad_address = |why| Error::Settings(format!("{:?} is not a usable server address: {why}", self.server));
        let wants_tls = self.ca_certificate.is_some() || self.identity.is_some() || self.server_name.is_some();
        let (scheme, authority) = match self.server.split_once("://") {
            Some(("http", _)) if wants_tls => return Err(bad_address("TLS settings need https://")),
            Some(parts @ ("http" | "https", _)) => parts,
            Some(_) => return Err(bad_address("the scheme must be http or https")),
            None => (if wants_tls { "https" } else { "http" }, self.server.as_str()),
        };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{authority}"))
            .map_err(|_| bad_address("expected HOST:PORT"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES);
        if scheme == "http" {
            return Ok(endpoint);
        }
        endpoint.tls_config(self.tls()).map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            Error::Settings(format!("cannot set up TLS: {cause}"))
        })
    }

    fn tls(&self) -> ClientTlsConfig {
        let mut tls = match &self.ca_certificate {
            Some(authority) => ClientTlsConfig::new().ca_certificate(authority.clone()),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some(identity) = &self.identity {
            tls = tls.identity(identity.clone());
        }
        if let Some(name) = &self.server_name {
            tls = tls.domain_name(name);
        }
        tls
    }
}

fn authorization(token: &str) -> Result<AsciiMetadataValue, Error> {
    let mut value = AsciiMetadataValue::try_from(format!("Bearer {}", token.trim()))
        .map_err(|_| Error::Settings("the token has characters that a header cannot carry".into()))?;
    value.set_sensitive(true);
    Ok(value)
}

/// A connection to Berth. Clones share it, and it reconnects by itself.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) server: Arc<str>,
    pub(crate) retry_for: Duration,
    /// Cleared once the server has been reached.
    pub(crate) fail_fast: Arc<AtomicBool>,
    channel: Channel,
    credentials: Credentials,
}

macro_rules! stubs {
    ($($method:ident: $stub:ident;)*) => {$(
        #[doc = concat!("The generated [`", stringify!($stub), "`] on this connection. It does not retry.")]
        pub fn $method(&self) -> $stub<Transport> {
            $stub::with_interceptor(self.channel.clone(), self.credentials.clone())
                .max_decoding_message_size(MAX_REPLY_BYTES)
        }
    )*};
}

impl Client {
    /// A client with default settings for `HOST:PORT` or a URL. It connects at its first call.
    pub fn new(server: impl Into<String>) -> Result<Self, Error> {
        Self::builder(server).build()
    }

    /// Starts on a client for `HOST:PORT` or a URL.
    pub fn builder(server: impl Into<String>) -> Builder {
        Builder {
            server: server.into(),
            token: None,
            ca_certificate: None,
            identity: None,
            server_name: None,
            retry_for: DEFAULT_RETRY_FOR,
            fail_fast: false,
        }
    }

    stubs! {
        scheduler: SchedulerServiceClient;
        jobs: JobServiceClient;
        usage: UsageServiceClient;
        fleet: FleetServiceClient;
        clusters: ClusterServiceClient;
        pod_groups: PodGroupServiceClient;
        queues: QueueServiceClient;
        profiles: ProfileServiceClient;
        audit: AuditServiceClient;
    }
}
