//! Stored versions of the scheduler configuration, as the engine takes them.

use std::sync::Arc;

use berth_engine::Config;
use berth_store::Store;
use tonic::Status;

use crate::app::blocking;
use crate::status;

/// Nothing is cached by number: a database that is restored to an earlier state gives its later numbers out again.
pub(crate) async fn config(store: &Store, version: u64) -> Result<Arc<Config>, Status> {
    if version == 0 {
        return Ok(Arc::default());
    }
    let stored = store.profile(version).await.map_err(status::from_store)?;
    let stored = stored.ok_or_else(|| status::not_found("profile version", version))?;
    let name = format!("profile version {version}");
    let read = blocking(move || berth_manifest::read_config(&name, stored.source.as_bytes())).await?;
    let (config, _warnings) = read.map_err(|error| status::precondition("PROFILE_UNREADABLE", error.to_string()))?;
    Ok(Arc::new(config))
}

/// Checks a configuration, and gives the text to store and its warnings.
pub(crate) fn check(name: &str, bytes: &[u8]) -> Result<(String, Vec<String>), Status> {
    let (_, warnings) = berth_manifest::read_config(name, bytes).map_err(crate::convert::Invalid::from)?;
    let text = berth_manifest::read_text(name, bytes).map_err(crate::convert::Invalid::from)?;
    Ok((text.into_owned(), warnings))
}
