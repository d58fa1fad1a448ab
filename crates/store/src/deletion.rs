//! Deletes a cluster.
//!
//! One short transaction ends the cluster. Its history, which nothing shows from then on, goes afterwards in steps. If
//! those are cut short, they are finished before a cluster of that name is created again.

use std::time::Duration;

use crate::connection::{Pool, Store};
use crate::error::{Error, Result};
use crate::head::Head;
use crate::types::cluster_id;
use crate::usage;

/// Checkpoints go in one statement, and a cluster that was never pruned has many.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The lease is last, since its owner renews all its leases in one statement, which waits for this row.
const END: [&str; 5] = [
    usage::CLOSE,
    "DELETE FROM berth.checkpoints WHERE cluster = $1",
    "DELETE FROM berth.heads WHERE cluster = $1",
    "DELETE FROM berth.leases WHERE cluster = $1",
    "DELETE FROM berth.clusters WHERE id = $1 RETURNING berth.commit_durably()::text",
];

macro_rules! delete_some {
    ($table:literal, $rows:literal) => {
        concat!(
            "DELETE FROM berth.",
            $table,
            " WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM berth.",
            $table,
            "
                WHERE cluster = $1 AND NOT EXISTS (SELECT FROM berth.clusters WHERE id = $1) LIMIT ",
            $rows,
            "))
            RETURNING true"
        )
    };
}

const STEPS: [&str; 5] = [
    delete_some!("decision_rows", 5000),
    delete_some!("decision_blocks", 500),
    delete_some!("block_names", 5000),
    delete_some!("pruned_placements", 5000),
    delete_some!("batches", 500),
];

impl Store {
    /// Ends the cluster and its lease, and gives the last head of its log. Call [`Self::finish_deleting`] next.
    ///
    /// With `revision`, it is [`Error::Diverged`] if anything has been committed since.
    pub async fn delete_cluster(&self, name: &str, revision: Option<u64>) -> Result<Head> {
        let mut session = self.begin(Pool::Write).await?;
        session.timeout = TIMEOUT;
        let lock = "SELECT h.* FROM berth.heads h JOIN berth.clusters c ON c.id = h.cluster WHERE name = $1 FOR UPDATE";
        let row = session.fetch_optional(sqlx::query(lock).bind(name)).await?;
        let head = Head::read(&row.ok_or_else(|| Error::ClusterNotFound(name.into()))?)?;
        if revision.is_some_and(|revision| revision != head.revision) {
            return Err(Error::Diverged);
        }
        for delete in END {
            session.fetch(sqlx::query(delete).bind(cluster_id(name))).await?;
        }
        session.finish().await?;
        Ok(head)
    }

    /// Removes what is left of a deleted cluster. It leaves one that exists alone.
    pub async fn finish_deleting(&self, name: &str) -> Result<()> {
        for step in STEPS {
            while !self.fetch(Pool::Write, sqlx::query(step).bind(cluster_id(name))).await?.is_empty() {}
        }
        Ok(())
    }
}
