//! Joining, renewing leases, rebalancing and leaving.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use berth_store::{ClusterRow, Head, Lease, Replica};
use futures::future::join_all;
use tokio::time::{MissedTickBehavior, timeout};
use tonic::Status;

use super::balance;
use crate::app::App;
use crate::status;
use crate::telemetry::{self, LeaseChange};
use crate::worker::Worker;

/// So that a lease outlasts a renewal or two that come late.
const RENEWALS_PER_LEASE: u32 = 4;
/// The same ticks notice outages, restores and missed heartbeats, however long a lease is.
const LONGEST_PERIOD: Duration = Duration::from_secs(1);
/// How long a renewal may take before Postgres counts as out of reach.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a shutdown waits for the workers to finish the calls that they have.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(10);

/// Announces this replica, and takes its share of the clusters.
///
/// A replica at this one's address is dead, since this one has bound the port, and so is any other replica of a private
/// database. Their leases need not be waited for.
pub(crate) async fn join(app: &Arc<App>, database_is_private: bool) -> Result<(), Status> {
    for replica in app.store.replicas().await.map_err(status::from_store)? {
        if database_is_private || replica.address == app.replicas.me.address {
            app.store.retire(&replica).await.map_err(status::from_store)?;
        }
    }
    renew(app).await?;
    survey(app).await?;
    app.replicas.readiness.set(true);
    Ok(())
}

/// Never completes. Renewal has a loop of its own, so that a slow survey cannot cost a lease.
pub(crate) async fn keep(app: &Arc<App>) {
    let period = LONGEST_PERIOD.min(app.replicas.lease_duration / RENEWALS_PER_LEASE);
    let ticks = || {
        let mut ticks = tokio::time::interval_at((Instant::now() + period).into(), period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks
    };
    let renewing = async {
        let mut ticks = ticks();
        loop {
            ticks.tick().await;
            // One broken connection is not an outage.
            let twice = async { if renew(app).await.is_ok() { Ok(()) } else { renew(app).await } };
            let renewed = timeout(RENEWAL_TIMEOUT, twice).await;
            note_connection(app, renewed.unwrap_or_else(|_| Err(Status::unavailable("it does not answer"))));
        }
    };
    let surveying = async {
        let mut ticks = ticks();
        loop {
            ticks.tick().await;
            if let Err(error) = app.while_connected(survey(app)).await {
                tracing::debug!(error = error.message(), "could not survey the clusters");
            }
        }
    };
    tokio::join!(renewing, surveying);
}

fn note_connection(app: &App, renewed: Result<(), Status>) {
    let connected = renewed.is_ok();
    app.replicas.readiness.set(connected && !app.replicas.is_leaving());
    if app.replicas.connected.send_if_modified(|was| std::mem::replace(was, connected) != connected) {
        match renewed {
            Ok(()) => tracing::info!("the database is back"),
            Err(error) => tracing::warn!(error = error.message(), "lost the database"),
        }
    }
}

async fn renew(app: &App) -> Result<(), Status> {
    let replicas = &app.replicas;
    let workers = replicas.workers().into_iter();
    let (leases, workers): (Vec<_>, Vec<_>) = workers.filter_map(|it| Some((it.lease()?.clone(), it))).unzip();
    let until = Instant::now() + replicas.lease_duration;
    let held = app.store.renew(&replicas.me, replicas.lease_duration, &leases).await.map_err(status::from_store)?;
    for (lease, worker) in leases.iter().zip(workers) {
        if held.contains(lease) {
            worker.extend_lease(until);
        } else if !worker.is_draining() {
            tracing::warn!(cluster = worker.cluster(), "lost the lease");
            telemetry::metrics().lease(LeaseChange::Lost);
            worker.abort();
        }
    }
    Ok(())
}

/// Reads every cluster's row, brings the workers up to date with it, and does this replica's part of the balancing.
pub(crate) async fn survey(app: &Arc<App>) -> Result<(), Status> {
    let replicas = &app.replicas;
    let workers = replicas.workers().into_iter();
    let committed: Vec<_> = workers.filter_map(|worker| Some((worker.head()?, worker))).collect();
    let read_at = Instant::now();
    let (rows, mut live) = tokio::try_join!(app.store.clusters(), app.store.replicas()).map_err(status::from_store)?;
    live.sort_by_key(|replica| replica.id);
    replicas.live.send_replace(live.clone());
    app.peers.keep_only(&live);

    for (head, worker) in committed {
        let found = rows.binary_search_by(|row| row.name.as_str().cmp(worker.cluster()));
        if !found.is_ok_and(|index| continues(&rows[index].head, &head)) {
            tracing::warn!(cluster = worker.cluster(), "the database has gone back in time; reloading the cluster");
            worker.abort();
        }
    }
    let mut leaving = Vec::new();
    for (row, planned) in rows.iter().zip(plan(&rows, &live)) {
        let is_held_by_other = replicas.note_holder(row).is_some();
        let is_held_here = row.holder.is_some() && !is_held_by_other;
        let belongs_here = planned.id == replicas.me.id;
        match replicas.worker(&row.name) {
            Some(worker) => {
                if let Err(error) = worker.configure(&app.store, row, read_at).await {
                    tracing::warn!(cluster = row.name, error = error.message(), "could not take up new settings");
                }
                leaving.extend((is_held_here && !belongs_here).then(|| (worker, planned.clone())));
            }
            None if is_held_here || (belongs_here && !is_held_by_other) => drop(replicas.take(app, &row.name)),
            None => {}
        }
    }
    if !leaving.is_empty() {
        tokio::spawn(rebalance(app.clone(), leaving));
    }
    Ok(())
}

/// Whether the log that ends at `stored` can be the one that earlier ended at `committed`.
fn continues(stored: &Head, committed: &Head) -> bool {
    stored.revision > committed.revision || (stored.revision, stored.hash) == (committed.revision, committed.hash)
}

/// A replica for each row, unless there are no replicas.
fn plan<'a>(rows: &[ClusterRow], replicas: &'a [Replica]) -> impl Iterator<Item = &'a Replica> + use<'a> {
    let index = |holder: &Replica| replicas.iter().position(|replica| replica.id == holder.id);
    let holders: Vec<_> = rows.iter().map(|row| row.holder.as_ref().and_then(index)).collect();
    balance::assign(&holders, replicas.len()).into_iter().map(|index| &replicas[index])
}

/// A replica that was just killed still looks alive in Postgres, so a successor must answer first.
async fn rebalance(app: Arc<App>, leaving: Vec<(Arc<Worker>, Replica)>) {
    let answering = app.peers.answering(app.replicas.others()).await;
    for (worker, successor) in leaving {
        if answering.iter().any(|replica| replica.id == successor.id) {
            worker.hand_over(Some(successor));
        }
    }
}

/// The lease goes straight to the successor, so that the next call does not take it back for this replica.
pub(crate) async fn pass_lease(app: &App, lease: &Lease, successor: Option<&Replica>) {
    let passed = async {
        app.store.release(lease).await?;
        telemetry::metrics().lease(LeaseChange::Released);
        if let Some(successor) = successor {
            app.store.acquire(&lease.cluster, successor, app.replicas.lease_duration).await?;
            tracing::info!(cluster = lease.cluster, to = successor.address, "handed the cluster over");
        }
        Ok(())
    };
    if let Err(error) = app.while_connected(async { passed.await.map_err(status::from_store) }).await {
        tracing::warn!(cluster = lease.cluster, error = error.message(), "could not hand over; the lease will lapse");
    }
}

/// Hands every cluster to the other replicas, once its waiting calls are answered. Leases are renewed meanwhile.
pub(crate) async fn leave(app: &Arc<App>) {
    let replicas = &app.replicas;
    replicas.leaving.store(true, Ordering::SeqCst);
    replicas.readiness.set(false);

    let others = app.while_connected(async { app.store.replicas().await.map_err(status::from_store) }).await;
    let others = others.unwrap_or_default().into_iter().filter(|replica| replica.id != replicas.me.id);
    let heirs = app.peers.answering(others.collect()).await;
    let rows = app.clusters().await.unwrap_or_default();
    let workers = replicas.workers();
    for worker in &workers {
        let heir = rows.iter().zip(plan(&rows, &heirs)).find(|(row, _)| row.name == worker.cluster());
        worker.hand_over(heir.map(|(_, heir)| heir.clone()));
    }
    let handed_over = app.while_connected(async { Ok(join_all(workers.iter().map(|worker| worker.ended())).await) });
    tokio::select! {
        _ = timeout(HAND_OVER_TIMEOUT, handed_over) => {}
        () = keep(app) => {}
    }
    workers.iter().for_each(|worker| worker.abort());
    let retired = app.while_connected(async { app.store.retire(&replicas.me).await.map_err(status::from_store) });
    drop(timeout(RENEWAL_TIMEOUT, retired).await);
    app.peers.refresh(heirs).await;
}
