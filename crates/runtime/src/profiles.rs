//! Stored versions of the scheduler configuration, as the engine takes them.

use std::sync::Arc;

use berth_engine::Config;
use berth_store::format::FORMAT;
use berth_store::{NewProfile, Replica, Store};

use crate::error::{Error, Result};
use crate::threads::blocking;

/// Nothing is cached by number: a database that is restored to an earlier state gives its later numbers out again.
pub async fn config(store: &Store, version: u64) -> Result<Arc<Config>> {
    if version == 0 {
        return Ok(Arc::default());
    }
    let stored = store.profile(version).await?;
    let stored = stored.ok_or(Error::ProfileNotFound(version))?;
    let name = format!("profile version {version}");
    let read = blocking(move || berth_manifest::read_config(&name, stored.source.as_bytes())).await?;
    let (config, _warnings) = read.map_err(|error| Error::ProfileUnreadable(error.to_string()))?;
    Ok(Arc::new(config))
}

/// Refuses a configuration that one of these replicas could not read, since it would then fail its clusters' calls.
pub async fn check_readable_by(replicas: Vec<Replica>, source: &str) -> Result<()> {
    let Some(older) = replicas.into_iter().find(|replica| replica.format < FORMAT) else { return Ok(()) };
    let source = source.to_owned();
    match blocking(move || berth_manifest::first_sharing_setting(source.as_bytes())).await? {
        Some(key) => Err(Error::UpgradeUnfinished { what: format!("BatchQueue's {key}"), older: older.address }),
        None => Ok(()),
    }
}

/// Puts a cluster back on the global configuration, if it has one of its own.
pub(crate) async fn end_override(store: &Store, cluster: &str, caller: &str) -> Result<()> {
    let cluster = Some(cluster);
    if store.profiles(cluster, None, 1).await?.iter().any(|latest| !latest.source.is_empty()) {
        store.put_profile(&NewProfile { cluster, source: "", caller, from_file: false }).await?;
    }
    Ok(())
}
