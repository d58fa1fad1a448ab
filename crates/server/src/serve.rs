//! Starts a replica, and stops it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use berth_store::{Embedded, NewProfile, Settings, Store};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tonic::Status;
use tonic::service::Routes;

use crate::access::Caller;
use crate::app::App;
use crate::ports::Ports;
use crate::replicas::{self, Replicas};
use crate::routing::{PeerService, Peers};
use crate::{Options, audit, fleet, karmada, profiles, services, telemetry, web};

/// Why the server could not start, or could not go on.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ServeError(Failure);

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Serves until SIGTERM or SIGINT, and then hands its clusters over. It sets up the process's logging.
pub async fn serve(options: Options) -> Result<(), ServeError> {
    run(options).await.map_err(ServeError)
}

async fn run(options: Options) -> Result<(), Failure> {
    let _telemetry = telemetry::init(&options.telemetry)?;
    let mut signals = Signals::new()?;
    let config = options.config.as_deref().map(read_config).transpose()?;
    let ports = Ports::bind(&options.ports).await?;

    let Some(url) = &options.database_url else {
        let database = Embedded::start(&options.data_dir.clone().unwrap_or_else(Embedded::default_dir)).await?;
        let served = serve_from(&database.url(), &options, config, ports, &mut signals).await;
        database.stop().await;
        return served;
    };
    serve_from(url, &options, config, ports, &mut signals).await
}

async fn serve_from(
    database_url: &str,
    options: &Options,
    config: Option<String>,
    ports: Ports,
    signals: &mut Signals,
) -> Result<(), Failure> {
    let address = advertised_address(options, ports.grpc_address());
    let settings = Settings { application_name: format!("berth {address}"), connections: options.database_connections };
    let store = tokio::select! {
        store = Store::connect_with(database_url, &settings) => store?,
        () = signals.next() => return Ok(()),
    };
    if let Some(source) = &config {
        let caller = Caller::system();
        let stored =
            store.put_profile(&NewProfile { cluster: None, source, caller: caller.name(), from_file: true }).await?;
        tracing::info!(version = stored.version, "--config is stored");
    }
    let replicas = Replicas::new(address, options.lease_duration, ports.readiness());
    let app = App::new(store, replicas, Peers::new(ports.access()));
    replicas::join(&app, options.database_url.is_none()).await.map_err(plain)?;
    spawn_background(&app, options);

    let living = async {
        tokio::select! {
            () = signals.next() => {}
            () = replicas::keep(&app) => {}
        }
        tracing::info!("draining");
        replicas::leave(&app).await;
        app.shutdown.cancel();
        Ok(())
    };
    tokio::try_join!(ports.serve(grpc_routes(&app)?, http_routes(&app), app.shutdown.clone()), living)?;
    Ok(())
}

fn grpc_routes(app: &Arc<App>) -> Result<Routes, Failure> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(berth_proto::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(services::routes(app)
        .add_service(audit::service(app))
        .add_service(fleet::service(app))
        .add_service(karmada::service(app))
        .add_service(PeerService(app.clone()))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}

fn http_routes(app: &Arc<App>) -> axum::Router {
    web::routes(app.clone())
}

/// Each loop ends on `app.shutdown`.
fn spawn_background(app: &Arc<App>, options: &Options) {
    if let Some(retention) = options.retention {
        tokio::spawn(audit::retention::run(app.clone(), retention));
    }
    tokio::spawn(fleet::run_queue(app.clone()));
    tokio::spawn(fleet::run_sweep(app.clone()));
}

fn read_config(path: &Path) -> Result<String, Failure> {
    let name = path.display().to_string();
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read --config {name}: {error}"))?;
    let (source, warnings) = profiles::check(&name, &bytes).map_err(plain)?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(source)
}

fn advertised_address(options: &Options, mut bound: SocketAddr) -> String {
    options.advertise_address.clone().unwrap_or_else(|| {
        if bound.ip().is_unspecified() {
            tracing::warn!("without --advertise-address, replicas on other hosts cannot reach this one");
            bound.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        bound.to_string()
    })
}

fn plain(status: Status) -> Failure {
    status.message().into()
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn new() -> std::io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
