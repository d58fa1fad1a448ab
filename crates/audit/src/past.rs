//! A cluster as it was at a time.

use std::sync::Arc;

use berth_engine::{Cluster, Config, Time};
use berth_runtime::{Result, profiles};
use berth_store::AsOf;
use tokio::sync::OwnedSemaphorePermit;

use crate::audit::Audit;

#[derive(Default)]
pub struct Past {
    pub cluster: Cluster,
    /// That of the last command by then, which the order of the backlog depends on.
    pub config: Arc<Config>,
    pub revision: u64,
    _slot: Option<OwnedSemaphorePermit>,
}

/// With every command up to and at `time`.
pub async fn past(audit: &Audit, cluster: &str, time: Time) -> Result<Past> {
    let (database, store) = (&audit.database, &audit.database.store);
    let slot = audit.lists.take().await?;
    let row = database.cluster(cluster).await?;
    let revision = match database.query(store.batch_reaching(cluster, Time(time.0.saturating_add(1)))).await? {
        Some(batch) => {
            let commands = database.query(store.commands(cluster, batch.clone())).await?;
            commands.iter().find(|it| it.origin.time > time).map_or(*batch.end(), |it| it.revision - 1)
        }
        None => row.head.revision,
    };
    // The time of the last pruned command is gone with it, unless that is the head.
    let is_pruned = row.pruned_through > 0 && revision <= row.pruned_through;
    if is_pruned && (revision < row.head.revision || time < row.head.time) {
        return Err(berth_store::Error::Pruned { through: row.pruned_through }.into());
    }
    let loaded = database.query(store.load(cluster, AsOf::Before(revision + 1))).await?;
    let version = match is_pruned || revision == 0 {
        true => None,
        false => database.query(store.commands(cluster, revision..=revision)).await?.pop(),
    };
    let config = profiles::config(store, version.map_or(0, |last| last.origin.profile_version)).await?;
    Ok(Past { cluster: loaded.cluster, config, revision, _slot: Some(slot) })
}
