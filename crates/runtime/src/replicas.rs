//! Which replicas are alive, and which of them owns each cluster.
//!
//! This is a cache of rows in Postgres. It may be wrong without harm, because every commit checks its lease.

use std::collections::HashMap;
use std::sync::Mutex;

use berth_store::{ClusterRow, Replica};
use tokio::sync::watch;

use crate::threads::lock;

pub struct Replicas {
    me: Replica,
    /// The clusters that other replicas own.
    owners: Mutex<HashMap<String, Replica>>,
    /// By id. Those that stand by are left out, even this one.
    live: watch::Sender<Vec<Replica>>,
}

impl Replicas {
    pub(crate) fn new(me: Replica) -> Self {
        Self { me, owners: Mutex::default(), live: watch::Sender::default() }
    }

    /// Whether this replica should do the work that only one need do. For a moment, two may think so.
    pub fn is_first(&self) -> bool {
        self.live.borrow().first().is_some_and(|first| first.id == self.me.id)
    }

    pub(crate) fn others(&self) -> Vec<Replica> {
        self.live.borrow().iter().filter(|replica| replica.id != self.me.id).cloned().collect()
    }

    /// A replica of an older stored format. While there is one, this replica stands by: it takes no lease.
    pub(crate) fn older(&self) -> Option<Replica> {
        self.live.borrow().iter().find(|replica| replica.format < self.me.format).cloned()
    }

    pub(crate) fn set_live(&self, by_id: Vec<Replica>) {
        let stood_by = self.older().is_some();
        self.live.send_replace(by_id);
        match (stood_by, self.older()) {
            (false, Some(older)) => tracing::info!(older.address, "standing by until no replica has an older format"),
            (true, None) => tracing::info!("the last replica of an older format has gone"),
            _ => {}
        }
    }

    /// The other replica that owned the cluster when its row was last read.
    pub(crate) fn owner(&self, cluster: &str) -> Option<Replica> {
        lock(&self.owners).get(cluster).cloned()
    }

    /// `rows` are all the clusters, by name.
    pub(crate) fn forget_deleted(&self, rows: &[ClusterRow]) {
        lock(&self.owners).retain(|cluster, _| rows.binary_search_by(|row| row.name.cmp(cluster)).is_ok());
    }

    /// Caches the row's owner, and gives it if it is another replica.
    pub(crate) fn note_owner(&self, row: &ClusterRow) -> Option<Replica> {
        let other = row.owner.clone().filter(|owner| owner.id != self.me.id);
        match other.clone() {
            Some(other) => lock(&self.owners).insert(row.name.clone(), other),
            None => lock(&self.owners).remove(&row.name),
        };
        other
    }

    /// Completes when two refreshes in a row have not found the replica. One would be too few: a replica that leaves
    /// in good order may still be sending its last replies.
    pub(crate) async fn lost(&self, replica: &Replica) {
        let mut live = self.live.subscribe();
        let mut missed = 0;
        while missed < 2 && live.changed().await.is_ok() {
            missed = if live.borrow().iter().any(|it| it.id == replica.id) { 0 } else { missed + 1 };
        }
    }
}
