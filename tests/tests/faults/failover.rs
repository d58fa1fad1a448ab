//! How long a cluster takes no work when its owner goes, with every setting at its default.

use std::time::{Duration, Instant};

use berth_tests::{Database, Server, Signal, WAIT_LIMIT};
use tokio::time::{sleep, timeout};

use crate::job::{CLUSTERS, Job};
use crate::rig::owner;
use crate::workload::Clients;

/// From the signal until a Schedule call through the other replica is committed, shortest first.
pub(crate) async fn measure(signal: Signal, samples: usize) -> Vec<Duration> {
    let database = Database::fresh().await;
    let start = || Server::builder().database(&database).start();
    let mut replicas = [start().await, start().await];
    let clients =
        replicas.each_ref().map(|replica| replica.client_builder().retry_for(Duration::ZERO).build().unwrap());
    let clients = Clients::start(clients.into()).await;
    let mut times = Vec::new();
    for _ in 0..samples {
        // Lets the replicas balance, and spreads the signals over the period of renewal.
        sleep(Duration::from_millis(fastrand::u64(1000..2000))).await;
        let lost = owner(&database, &replicas, CLUSTERS[0]).await;
        let survivor = clients.through(1 - lost);
        let started = Instant::now();
        replicas[lost].signal(signal);
        if signal == Signal::SIGTERM {
            replicas[lost].wait().await;
        }
        timeout(WAIT_LIMIT, survivor.submit(Job::pod(CLUSTERS[0], 0))).await.expect("no replica took over");
        times.push(started.elapsed());
        replicas[lost].restart().await;
    }
    assert_eq!(clients.ledger().refusals, [""; 0]);
    assert_eq!(clients.ledger().acknowledged.len(), samples);
    times.sort();
    times
}
