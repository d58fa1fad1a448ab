//! Joining, renewing leases, rebalancing and leaving.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_store::{CLOCK_TOLERANCE, ClusterRow, Head, Replica};
use berth_telemetry::{LeaseChange, metrics};
use futures::future::join_all;
use tokio::time::{MissedTickBehavior, timeout};

use crate::balance;
use crate::database::Database;
use crate::error::{Error, Result};
use crate::leases::Leases;
use crate::peer::Peers;
use crate::readiness::Readiness;
use crate::replicas::Replicas;
use crate::worker::{Worker, Workers};

/// So that a lease outlasts a renewal or two that come late.
const RENEWALS_PER_LEASE: u32 = 4;
/// The same ticks notice outages, restores and missed heartbeats, however long a lease is.
const LONGEST_PERIOD: Duration = Duration::from_secs(1);
/// How long a renewal may take before Postgres counts as out of reach.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a shutdown waits for the workers to finish the calls that they have.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Membership {
    pub(crate) database: Arc<Database>,
    pub(crate) leases: Arc<Leases>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) readiness: Readiness,
    pub(crate) replicas: Arc<Replicas>,
    pub(crate) workers: Arc<Workers>,
}

impl Membership {
    /// Announces this replica, and takes its share of the clusters.
    ///
    /// A replica at this one's address is dead, since this one has bound the port, and so is any other replica of a
    /// private database. Their leases need not be waited for.
    pub async fn join(self: &Arc<Self>, database_is_private: bool) -> Result<()> {
        for replica in self.database.store.replicas().await? {
            if database_is_private || replica.address == self.leases.me.address {
                self.database.store.retire(&replica).await?;
            }
        }
        self.renew().await?;
        self.read_clusters().await?;
        self.readiness.set(true);
        Ok(())
    }

    /// Never completes. Renewal has a loop of its own, so that a slow refresh cannot cost a lease.
    pub async fn maintain(self: &Arc<Self>) {
        let period = LONGEST_PERIOD.min(self.leases.duration / RENEWALS_PER_LEASE);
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
                let twice = async { if self.renew().await.is_ok() { Ok(()) } else { self.renew().await } };
                let renewed = timeout(RENEWAL_TIMEOUT, twice).await;
                self.note_connection(renewed.unwrap_or(Err(Error::DatabaseDisconnected)));
            }
        };
        let refreshing = async {
            self.workers.read_clock();
            let mut ticks = ticks();
            loop {
                ticks.tick().await;
                self.workers.read_clock();
                if let Err(error) = self.refresh().await {
                    tracing::debug!(%error, "could not read the clusters");
                }
            }
        };
        let correcting = async {
            loop {
                if let Err(error) = self.database.query(self.database.store.bring_back_future_times()).await {
                    tracing::debug!(%error, "could not look for times in the future");
                }
                tokio::time::sleep(CLOCK_TOLERANCE).await;
            }
        };
        tokio::join!(renewing, refreshing, correcting);
    }

    fn note_connection(&self, renewed: Result<()>) {
        let is_read_only = self.workers.all().iter().any(|worker| worker.is_read_only());
        let unwritable = renewed.as_ref().err().filter(|error| error.is_unwritable());
        if let Some(error) = unwritable.filter(|_| self.readiness.get()) {
            tracing::warn!(%error, "cannot renew the leases; serving only reads");
        }
        let connected = renewed.is_ok() || unwritable.is_some();
        self.readiness.set(renewed.is_ok() && !is_read_only && !self.is_leaving());
        if self.database.set_connected(connected) {
            match renewed {
                Err(error) if !connected => tracing::warn!(%error, "lost the database"),
                _ => tracing::info!("the database is back"),
            }
        }
    }

    async fn renew(&self) -> Result<()> {
        let workers = self.workers.all().into_iter();
        let (leases, workers): (Vec<_>, Vec<_>) = workers.filter_map(|it| Some((it.lease()?.clone(), it))).unzip();
        let until = Instant::now() + self.leases.duration;
        let renewed = self.leases.renew(&leases).await?;
        for (lease, worker) in leases.iter().zip(workers) {
            if renewed.contains(lease) {
                worker.extend_lease(until);
            } else if !worker.is_draining() {
                tracing::warn!(cluster = worker.cluster(), "lost the lease");
                metrics().lease(LeaseChange::Lost);
                worker.abort();
            }
        }
        Ok(())
    }

    pub fn is_leaving(&self) -> bool {
        self.workers.is_closed()
    }

    /// Takes up changes to the clusters now, and not at the next tick.
    pub async fn refresh(self: &Arc<Self>) -> Result<()> {
        self.database.while_connected(self.read_clusters()).await
    }

    /// As [`Self::refresh`], on every replica. One that misses it catches up at its next tick.
    pub async fn refresh_everywhere(self: &Arc<Self>) -> Result<()> {
        self.refresh().await?;
        self.peers.refresh(self.replicas.others()).await;
        Ok(())
    }

    /// Reads every cluster's row, brings the workers up to date with it, and does this replica's part of the balancing.
    async fn read_clusters(self: &Arc<Self>) -> Result<()> {
        let workers = self.workers.all().into_iter();
        let committed: Vec<_> = workers.filter_map(|worker| Some((worker.head()?, worker))).collect();
        let read_at = Instant::now();
        let (rows, mut live) = tokio::try_join!(self.database.store.clusters(), self.database.store.replicas())?;
        live.sort_by_key(|replica| replica.id);
        self.replicas.set_live(live.clone());
        self.replicas.forget_deleted(&rows);
        self.peers.keep_only(&live);

        for (head, worker) in committed {
            let found = rows.binary_search_by(|row| row.name.as_str().cmp(worker.cluster()));
            if !found.is_ok_and(|index| continues(&rows[index].head, &head)) {
                tracing::warn!(cluster = worker.cluster(), "the database has gone back in time; reloading the cluster");
                worker.abort();
            }
        }
        let mut leaving = Vec::new();
        for (row, planned) in rows.iter().zip(plan(&rows, &live)) {
            let is_owned_by_other = self.replicas.note_owner(row).is_some();
            let is_owned_here = row.owner.is_some() && !is_owned_by_other;
            let belongs_here = planned.id == self.leases.me.id;
            match self.workers.get(&row.name) {
                Some(worker) => {
                    if let Err(error) = worker.configure(&self.database.store, row, read_at).await {
                        tracing::warn!(cluster = row.name, %error, "could not take up new settings");
                    }
                    leaving.extend((is_owned_here && !belongs_here).then(|| (worker, planned.clone())));
                }
                None if is_owned_here || (belongs_here && !is_owned_by_other) => {
                    drop(self.workers.get_or_start(&row.name))
                }
                None => {}
            }
        }
        if !leaving.is_empty() {
            tokio::spawn(self.clone().rebalance(leaving));
        }
        Ok(())
    }

    /// A replica that was just killed still looks alive in Postgres, so a successor must answer first.
    async fn rebalance(self: Arc<Self>, leaving: Vec<(Arc<Worker>, Replica)>) {
        let answering = self.peers.answering(self.replicas.others()).await;
        for (worker, successor) in leaving {
            if answering.iter().any(|replica| replica.id == successor.id) {
                worker.hand_over(Some(successor));
            }
        }
    }

    /// Hands every cluster to the other replicas, once its waiting calls are answered. Leases are renewed meanwhile.
    pub async fn leave(self: &Arc<Self>) {
        self.workers.close();
        self.readiness.set(false);

        let others = self.database.query(self.database.store.replicas()).await;
        let others = others.unwrap_or_default().into_iter().filter(|replica| replica.id != self.leases.me.id);
        let successors = self.peers.answering(others.collect()).await;
        let rows = self.database.clusters().await.unwrap_or_default();
        let workers = self.workers.all();
        for worker in &workers {
            let successor = rows.iter().zip(plan(&rows, &successors)).find(|(row, _)| row.name == worker.cluster());
            worker.hand_over(successor.map(|(_, successor)| successor.clone()));
        }
        let handed_over = self
            .database
            .while_connected(async { Ok::<_, Error>(join_all(workers.iter().map(|worker| worker.ended())).await) });
        tokio::select! {
            _ = timeout(HAND_OVER_TIMEOUT, handed_over) => {}
            () = self.maintain() => {}
        }
        workers.iter().for_each(|worker| worker.abort());
        let retired = self.database.query(self.database.store.retire(&self.leases.me));
        drop(timeout(RENEWAL_TIMEOUT, retired).await);
        self.peers.refresh(successors).await;
    }
}

/// Whether the log that ends at `stored` can be the one that earlier ended at `committed`.
fn continues(stored: &Head, committed: &Head) -> bool {
    stored.revision > committed.revision || (stored.revision, stored.hash) == (committed.revision, committed.hash)
}

/// A replica for each row, unless there are no replicas.
fn plan<'a>(rows: &[ClusterRow], replicas: &'a [Replica]) -> impl Iterator<Item = &'a Replica> + use<'a> {
    let index = |owner: &Replica| replicas.iter().position(|replica| replica.id == owner.id);
    let owners: Vec<_> = rows.iter().map(|row| row.owner.as_ref().and_then(index)).collect();
    balance::assign(&owners, replicas.len()).into_iter().map(|index| &replicas[index])
}
