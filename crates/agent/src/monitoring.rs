//! Health checks and metrics.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::Error;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub(crate) leader: Gauge,
    pub(crate) ready: Gauge,
    pub(crate) lists: Counter,
    pub(crate) snapshots: Counter,
    pub(crate) binds: Counter,
    pub(crate) refused_binds: Counter,
    pub(crate) evictions: Counter,
    pub(crate) waiting_pods: Gauge,
    pub(crate) nominations: Counter,
}

impl Metrics {
    pub(crate) fn of_agent(&self) -> Registry {
        let mut registry = self.registry("berth_agent");
        registry.register("lists", "Lists of a whole kind", self.lists.clone());
        registry.register("snapshots", "Snapshots that Berth has taken", self.snapshots.clone());
        registry.register("binds", "Pods bound", self.binds.clone());
        registry.register("refused_binds", "Placements given back", self.refused_binds.clone());
        registry.register("evictions", "Victims deleted", self.evictions.clone());
        registry.register("waiting_pods", "Pods that wait in Berth, as the leader last saw", self.waiting_pods.clone());
        registry
    }

    pub(crate) fn of_dispatcher(&self) -> Registry {
        let mut registry = self.registry("berth_multikueue");
        registry.register("nominations", "Clusters nominated for a Workload", self.nominations.clone());
        registry
    }

    fn registry(&self, prefix: &str) -> Registry {
        let mut registry = Registry::with_prefix(prefix);
        registry.register("leader", "1 while this process leads", self.leader.clone());
        registry.register("ready", "1 while it sees all of the cluster that it needs", self.ready.clone());
        registry
    }
}

/// Ends only with an error. A process that stands by is ready too, so that a rollout can go on.
pub(crate) async fn serve(address: Option<&str>, metrics: &Metrics, registry: Registry) -> Result<Infallible, Error> {
    let Some(address) = address else { return pending().await };
    let failed = |cause| Error::Listen { address: address.into(), cause };
    let (ready, registry) = (metrics.ready.clone(), Arc::new(registry));
    let readiness = async move || match ready.get() {
        0 => (StatusCode::SERVICE_UNAVAILABLE, "cannot see all of the cluster\n"),
        _ => (StatusCode::OK, "ready\n"),
    };
    let render = async move || {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        ([(header::CONTENT_TYPE, OPENMETRICS)], text)
    };
    let routes =
        Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness)).route("/metrics", get(render));
    axum::serve(TcpListener::bind(address).await.map_err(failed)?, routes).await.map_err(failed)?;
    pending().await
}
