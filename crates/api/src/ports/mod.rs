//! The two listening ports, and all that stands between them and the handlers.

mod grpc;
mod http;
mod listener;
mod observe;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use berth_memory::Budget;
use berth_runtime::Readiness;
use berth_runtime::peer::Credentials;
use futures::TryFutureExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use self::listener::Listener;
use crate::access::{Access, AccessError, AccessOptions};
use crate::limits::{LimitOptions, Limited};

/// How long a shutdown waits for calls in flight. A client that never reads would otherwise delay it for ever.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, clap::Args)]
pub struct PortOptions {
    /// Where to serve gRPC
    #[arg(long, env = "BERTH_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:7420")]
    listen: String,
    /// Where to serve the web page, /metrics, /healthz and /readyz
    #[arg(long, env = "BERTH_HTTP_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:7421")]
    http_listen: String,
    #[command(flatten)]
    access: AccessOptions,
    #[command(flatten)]
    limits: LimitOptions,
}

#[derive(Debug, thiserror::Error)]
pub enum PortError {
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(
        "{flag} {address} reaches beyond loopback, where anyone could act as an admin; \
         give --access-file, or --allow-unauthenticated if that is meant"
    )]
    Unauthenticated { flag: &'static str, address: String },
    #[error("cannot listen on {address} ({flag}): {cause}")]
    Listen { flag: &'static str, address: String, cause: io::Error },
    #[error("cannot serve gRPC: {0}")]
    Grpc(tonic::transport::Error),
    #[error("cannot serve HTTP: {0}")]
    Http(io::Error),
}

pub struct Ports {
    grpc: Listener,
    http: Listener,
    access: Arc<Access>,
    limits: LimitOptions,
    budget: Arc<Budget>,
    readiness: Readiness,
}

impl Ports {
    pub async fn bind(options: &PortOptions) -> Result<Self, PortError> {
        let access = Arc::new(Access::load(&options.access)?);
        let grpc = bind("--listen", &options.listen, &access, b"h2", grpc::KEEPALIVE).await?;
        let http =
            bind("--http-listen", &options.http_listen, &access, b"http/1.1", options.limits.call_timeout()).await?;
        let budget = Budget::new(options.limits.call_memory());
        Ok(Self { grpc, http, access, limits: options.limits.clone(), budget, readiness: Readiness::default() })
    }

    pub fn grpc_address(&self) -> SocketAddr {
        self.grpc.address()
    }

    pub fn peer_credentials(&self) -> watch::Receiver<Credentials> {
        self.access.peer_credentials()
    }

    pub fn readiness(&self) -> Readiness {
        self.readiness.clone()
    }

    pub fn budget(&self) -> Arc<Budget> {
        self.budget.clone()
    }

    /// Serves until `shutdown`, and then until the calls in flight have ended.
    pub async fn serve(
        self,
        routes: Routes,
        pages: axum::Router,
        healthy: watch::Receiver<bool>,
        shutdown: CancellationToken,
    ) -> Result<(), PortError> {
        let Self { grpc, http, access, limits, budget, readiness } = self;
        tracing::info!(grpc = %grpc.address(), http = %http.address(), "listening");
        let services = Limited::new(routes.prepare(), &limits, budget);
        let grpc = grpc::serve(grpc, services, access.clone(), &readiness, &shutdown);
        let http = http::serve(http, pages, access.clone(), &limits, &readiness, healthy, &shutdown);
        let (grpc, http) = (grpc.map_err(PortError::Grpc), http.map_err(PortError::Http));
        let overdue = async {
            shutdown.cancelled().await;
            tokio::time::sleep(DRAIN_LIMIT).await;
            tracing::warn!("closing connections that did not drain in time");
        };
        tokio::select! {
            served = async { tokio::try_join!(grpc, http) } => served.map(drop),
            () = overdue => Ok(()),
            never = access.keep_current() => match never {},
        }
    }
}

async fn bind(
    flag: &'static str,
    address: &str,
    access: &Arc<Access>,
    protocol: &'static [u8],
    pause: Duration,
) -> Result<Listener, PortError> {
    let failed = |cause| PortError::Listen { flag, address: address.to_owned(), cause };
    let resolved: Vec<_> = tokio::net::lookup_host(address).await.map_err(failed)?.collect();
    if !resolved.iter().all(|address| address.ip().is_loopback()) {
        if !access.may_listen_beyond_loopback() {
            return Err(PortError::Unauthenticated { flag, address: address.to_owned() });
        }
        if access.authenticates() && access.tls_acceptor(protocol).is_none() {
            tracing::warn!(address, "without --tls-cert, tokens cross the network in the clear");
        }
    }
    let access = access.clone();
    Listener::bind(&resolved, Box::new(move || access.tls_acceptor(protocol)), pause).await.map_err(failed)
}
