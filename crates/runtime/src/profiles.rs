//! Stored versions of the scheduler configuration, as the engine takes them.

use std::sync::Arc;

use berth_engine::Config;
use berth_store::Store;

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
