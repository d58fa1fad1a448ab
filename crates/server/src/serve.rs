//! Starts a replica, and stops it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use berth_api::{Ports, Queries};
use berth_audit::Audit;
use berth_embedded::Embedded;
use berth_fleet::Fleet;
use berth_runtime::{Caller, Replicas, Runtime};
use berth_store::{NewProfile, Settings, Store};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::logging;
use crate::options::Options;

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
    logging::init(&options.log)?;
    let _traces = berth_telemetry::start_exporting()?;
    let mut signals = Signals::new()?;
    let config = options.config.as_deref().map(read_config).transpose()?;
    let ports = Ports::bind(&options.ports).await?;

    let Some(url) = &options.database_url else {
        let database = Embedded::start(&options.data_dir.clone().unwrap_or_else(Embedded::default_dir)).await?;
        let served = serve_from(&database.url(), database.running(), &options, config, ports, &mut signals).await;
        database.stop().await;
        return served;
    };
    serve_from(url, watch::channel(true).1, &options, config, ports, &mut signals).await
}

/// `healthy` is false while a private database has stopped. Any other is no part of this process.
async fn serve_from(
    database_url: &str,
    healthy: watch::Receiver<bool>,
    options: &Options,
    config: Option<String>,
    ports: Ports,
    signals: &mut Signals,
) -> Result<(), Failure> {
    let address = advertised_address(options, ports.grpc_address());
    let settings = Settings {
        application_name: format!("berth {address}"),
        connections: options.database_connections,
        max_clusters: options.max_clusters,
    };
    let store = tokio::select! {
        store = Store::connect_with(database_url, &settings) => store?,
        () = signals.next() => return Ok(()),
    };
    if let Some(source) = &config {
        // The rest are dead, and are retired when this replica joins.
        let mut others = store.replicas().await?;
        others.retain(|replica| options.database_url.is_some() && replica.address != address);
        berth_runtime::profiles::check_readable_by(others, source)
            .await
            .map_err(|error| format!("--config: {error}"))?;
        let caller = Caller::system();
        let stored =
            store.put_profile(&NewProfile { cluster: None, source, caller: caller.name(), from_file: true }).await?;
        tracing::info!(version = stored.version, "--config is stored");
    }
    let runtime = Runtime::new(
        store,
        address,
        options.lease_duration,
        ports.peer_credentials(),
        ports.readiness(),
        ports.budget(),
    );
    let Runtime { database, membership, replicas, requests, router, .. } = &runtime;
    let fleet = Arc::new(Fleet::new(database.clone(), router.clone(), requests.clone()));
    let audit = Arc::new(Audit::new(database.clone(), router.clone()));
    // Cancelled once the clusters are handed over. Streams and background work end on it.
    let shutdown = CancellationToken::new();
    let routes = berth_api::grpc_routes(&runtime, &fleet, &audit, &shutdown)?;
    let pages = berth_web::routes(Queries::new(database.clone(), router.clone(), fleet.clone(), audit.clone()));

    membership.join(options.database_url.is_none()).await?;
    let background = run_background(database.store.clone(), replicas.clone(), fleet, audit, options.retention);
    tokio::spawn(shutdown.clone().run_until_cancelled_owned(background));
    let living = async {
        tokio::select! {
            () = signals.next() => {}
            () = membership.maintain() => {}
        }
        tracing::info!("draining");
        membership.leave().await;
        shutdown.cancel();
        Ok(())
    };
    tokio::try_join!(ports.serve(routes, pages, healthy, shutdown.clone()), living)?;
    Ok(())
}

/// Never completes. Each loop is a task of its own, so that a panic in one leaves the others running.
async fn run_background(
    store: Store,
    replicas: Arc<Replicas>,
    fleet: Arc<Fleet>,
    audit: Arc<Audit>,
    retention: Option<Duration>,
) {
    let mut loops = JoinSet::new();
    if let Some(retention) = retention {
        let replicas = replicas.clone();
        loops.spawn(async move { berth_audit::run_retention(&store, &replicas, retention).await });
    }
    let for_queue = (fleet.clone(), replicas.clone());
    loops.spawn(async move { berth_fleet::run_queue(&for_queue.0, &for_queue.1).await });
    let for_recall = (fleet.clone(), replicas.clone());
    loops.spawn(async move { berth_fleet::run_recall(&for_recall.0, &for_recall.1).await });
    let for_usage = replicas.clone();
    loops.spawn(async move { berth_audit::run_counting(&audit, &for_usage).await });
    loops.spawn(async move { berth_fleet::run_sweep(&fleet, &replicas).await });
    while loops.join_next().await.is_some() {}
}

fn read_config(path: &Path) -> Result<String, Failure> {
    let name = path.display().to_string();
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read --config {name}: {error}"))?;
    let (source, warnings) = berth_wire::read_profile(&name, &bytes)?;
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
