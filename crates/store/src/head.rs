//! The links of the hash chain, and the head that each leads to.

use berth_engine::Time;
use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::error::Result;
use crate::types::{Columns, prefix};

/// The end of a batch. Its hash covers all of the cluster's history up to there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub revision: u64,
    pub time: Time,
    pub hash: [u8; 32],
}

impl Head {
    /// Tells this history from any other that reaches the same revision, as one does after a restore.
    pub fn generation(&self) -> u64 {
        prefix(&self.hash)
    }

    pub fn hash_text(&self) -> String {
        blake3::Hash::from_bytes(self.hash).to_string()
    }

    pub(crate) fn read(row: &PgRow) -> Result<Self> {
        Ok(Self { revision: row.counter("revision")?, time: row.time("time")?, hash: row.try_get("hash")? })
    }
}

/// What a batch adds to the chain.
pub(crate) struct Link {
    pub(crate) cluster: i64,
    pub(crate) first_revision: u64,
    pub(crate) last_revision: u64,
    pub(crate) last_time: Time,
    pub(crate) format: i32,
    pub(crate) entries: blake3::Hash,
    pub(crate) rows: blake3::Hash,
}

impl Link {
    pub(crate) fn after(&self, previous: &[u8; 32]) -> Head {
        let mut hasher = blake3::Hasher::new();
        hasher
            .update(previous)
            .update(&self.cluster.to_be_bytes())
            .update(&self.first_revision.to_be_bytes())
            .update(&self.last_revision.to_be_bytes())
            .update(&self.last_time.0.to_be_bytes())
            .update(&self.format.to_be_bytes())
            .update(self.entries.as_bytes())
            .update(self.rows.as_bytes());
        Head { revision: self.last_revision, time: self.last_time, hash: hasher.finalize().into() }
    }
}
