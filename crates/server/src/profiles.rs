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
    let text = decode(bytes).filter(|text| !text.contains('\0'));
    Ok((text.ok_or_else(|| status::invalid("config", "must be text, without NUL"))?, warnings))
}

fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).ok().map(str::to_owned),
    }
}
