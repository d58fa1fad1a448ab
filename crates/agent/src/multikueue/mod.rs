//! An external dispatcher for MultiKueue. It runs beside the manager cluster, asks Berth in which worker cluster each
//! Workload's pods would be placed now, and nominates that one.

mod dispatcher;
mod workload;

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use berth_client::Client;
use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::reflector::store::Writer;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::dispatcher::Dispatcher;
use crate::kubernetes::Kubernetes;
use crate::leader::Election;
use crate::mirror::sources::{KUEUE, Source};
use crate::monitoring::{self, Metrics};
use crate::{DispatcherOptions, Error};

const WORKLOADS: Source = Source::optional(KUEUE, "Workload", "workloads", &["v1beta2", "v1beta1"]);
const DISCOVERY_PERIOD: Duration = Duration::from_secs(5);

/// Dispatches the manager cluster's Workloads until `shutdown` is cancelled.
pub async fn dispatch(berth: Client, options: DispatcherOptions, shutdown: CancellationToken) -> Result<(), Error> {
    let kubernetes = Kubernetes::connect(options.process.kubeconfig.as_deref(), "berth").await?;
    let (election, metrics) = (Election::new(kubernetes.client(), &options.process, "multikueue"), Metrics::default());
    let run = async {
        let resource = discover(&kubernetes).await;
        let writer = Writer::new(resource.clone());
        let workloads = writer.as_reader();
        let work = || {
            let (berth, kubernetes, options, metrics) = (&berth, &kubernetes, &options, &metrics);
            Dispatcher { berth, kubernetes, options, metrics, resource: &resource, state: Default::default() }
                .run(&workloads)
        };
        tokio::select! {
            never = follow(&kubernetes, &resource, writer, &metrics) => never,
            never = election.lead(&metrics, || {}, work) => never,
        }
    };
    let ended = tokio::select! {
        () = shutdown.cancelled() => Ok(()),
        Err(error) = monitoring::serve(options.process.monitor_listen.as_deref(), &metrics, metrics.of_dispatcher()) => Err(error),
        never = run => match never {},
    };
    election.resign().await;
    ended
}

async fn discover(kubernetes: &Kubernetes) -> ApiResource {
    loop {
        match kubernetes.discover(&WORKLOADS).await {
            Ok(Some(resource)) => return resource,
            Ok(None) => warn!("the cluster does not serve Kueue's Workloads; waiting for it to"),
            Err(error) => warn!(%error, "cannot reach the API server"),
        }
        sleep(DISCOVERY_PERIOD).await;
    }
}

async fn follow(
    kubernetes: &Kubernetes,
    resource: &ApiResource,
    writer: Writer<DynamicObject>,
    metrics: &Metrics,
) -> Infallible {
    let api = Api::all_with(kubernetes.client(), resource);
    let mut events = pin!(watcher(api, watcher::Config::default()).default_backoff().reflect(writer));
    loop {
        match events.next().await {
            Some(Ok(watcher::Event::InitDone)) => _ = metrics.ready.set(1),
            Some(Ok(_)) => {}
            Some(Err(error)) => warn!(%error, "cannot watch the Workloads"),
            None => sleep(DISCOVERY_PERIOD).await,
        }
    }
}
