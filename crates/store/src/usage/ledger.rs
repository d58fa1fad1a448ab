//! Follows a cluster's log, and counts each batch exactly once.
//!
//! A step moves the ledger's revision in the transaction that writes the step's runs, and only from where it was read.
//! So any replica may count at any time, and one that is killed has counted a whole step or nothing.

use std::time::Duration;

use berth_engine::{RunEvent, Time};
use sqlx::Row;
use sqlx::postgres::PgRow;
use tokio::task::spawn_blocking;

use super::runs;
use crate::connection::{Pool, Query, Store};
use crate::error::{Error, Result};
use crate::format::Json;
use crate::frames::LineReader;
use crate::log::AsOf;
use crate::types::{Columns, bigint, cluster_id};

/// A step may have to wait for another replica's, or split every run of a large cluster.
const TIMEOUT: Duration = Duration::from_secs(120);
const STEP_BYTES: i64 = 512 << 10;

/// Ends a deleted cluster's runs, and readies its ledger for another cluster of that name.
pub(crate) const CLOSE: &str = "
    WITH ledger AS (UPDATE berth.ledgers SET revision = 0 WHERE cluster = $1 RETURNING counted_until)
    UPDATE berth.run_rows SET ended = greatest(started, counted_until - 1), ending = 'cancelled' FROM ledger
    WHERE cluster = $1 AND ended IS NULL";

const BATCHES: &str = "
    SELECT * FROM (
        SELECT *, sum(octet_length(entries)) OVER (ORDER BY last_revision) - octet_length(entries) AS before
        FROM berth.batches WHERE cluster = $1 AND last_revision > $2 ORDER BY last_revision LIMIT 2000
    ) batches WHERE before < $3 ORDER BY last_revision";

impl Store {
    /// Counts the cluster's log through `revision`. Its runs that are still under way count until `now`, the cluster's
    /// time at that revision. No replica of format 1 may be alive, since those log no runs.
    pub async fn count_usage(&self, cluster: &str, revision: u64, now: Time) -> Result<()> {
        let id = cluster_id(cluster);
        loop {
            let read = sqlx::query("SELECT revision FROM berth.ledgers WHERE cluster = $1").bind(id);
            match self.fetch_optional(Pool::Audit, read).await?.map(|row| row.counter("revision")).transpose()? {
                None => self.open_ledger(cluster).await?,
                Some(counted) if counted < revision => self.count_after(id, counted).await?,
                Some(_) => break,
            }
        }
        let sql = "UPDATE berth.ledgers SET counted_until = $2 + 1 WHERE cluster = $1 AND counted_until <= $2";
        self.fetch(Pool::Audit, sqlx::query(sql).bind(id).bind(now.0)).await.map(drop)
    }

    /// The clusters whose usage has grown since it was last counted.
    pub async fn uncounted_clusters(&self) -> Result<Vec<String>> {
        let sql = "SELECT c.name FROM berth.clusters c JOIN berth.heads h ON h.cluster = c.id
            LEFT JOIN berth.ledgers l ON l.cluster = c.id WHERE h.revision > coalesce(l.revision, 0)
                OR EXISTS (SELECT FROM berth.run_rows WHERE cluster = c.id AND ended IS NULL)";
        self.fetch(Pool::Audit, sqlx::query(sql)).await?.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    /// Begins after the last batch of format 1, with the runs that were under way then.
    async fn open_ledger(&self, cluster: &str) -> Result<()> {
        let sql = "SELECT greatest(pruned_through, (SELECT last_revision FROM berth.batches
                WHERE cluster = $1 AND format = 1 ORDER BY last_revision DESC LIMIT 1)) AS revision
            FROM berth.clusters WHERE id = $1";
        let id = cluster_id(cluster);
        let row = self.fetch_optional(Pool::Audit, sqlx::query(sql).bind(id)).await?;
        let revision = row.ok_or_else(|| Error::ClusterNotFound(cluster.into()))?.counter("revision")?;
        let state = self.load(cluster, AsOf::Before(revision + 1)).await?.cluster;
        let events = spawn_blocking(move || state.runs()).await?;
        let sql = "INSERT INTO berth.ledgers VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING true";
        self.step(sqlx::query(sql).bind(id).bind(cluster).bind(bigint(revision)), id, &events).await
    }

    async fn count_after(&self, cluster: i64, counted: u64) -> Result<()> {
        let query = sqlx::query(BATCHES).bind(cluster).bind(bigint(counted)).bind(STEP_BYTES);
        let rows = self.fetch(Pool::Audit, query).await?;
        // The cluster has been deleted, or the database restored.
        let through = rows.last().ok_or(Error::Diverged)?.counter("last_revision")?;
        let events = spawn_blocking(move || decode_events(&rows)).await??;
        let sql = "UPDATE berth.ledgers SET revision = $3 WHERE cluster = $1 AND revision = $2 RETURNING true";
        self.step(sqlx::query(sql).bind(cluster).bind(bigint(counted)).bind(bigint(through)), cluster, &events).await
    }

    /// Writes the events, unless `advance` gives no row because another replica was first.
    async fn step(&self, advance: Query<'_>, cluster: i64, events: &[(Time, RunEvent)]) -> Result<()> {
        let mut session = self.begin(Pool::Audit).await?;
        session.timeout = TIMEOUT;
        if session.fetch_optional(advance).await?.is_some() {
            runs::write(&mut session, cluster, events).await?;
        }
        session.finish().await
    }

    /// Removes the runs that ended before `cutoff`. What they used stays in the sums.
    pub async fn prune_runs(&self, cutoff: Time) -> Result<()> {
        let sql = "UPDATE berth.ledgers l SET exact_from = least($1, counted_until) WHERE exact_from < $1
            AND EXISTS (SELECT FROM berth.run_rows WHERE cluster = l.cluster AND ended < $1)";
        self.fetch(Pool::Audit, sqlx::query(sql).bind(cutoff.0)).await?;
        let sql = "DELETE FROM berth.run_rows WHERE ctid = ANY (ARRAY(
                SELECT old.ctid FROM berth.ledgers l, LATERAL (
                    SELECT ctid FROM berth.run_rows WHERE cluster = l.cluster AND ended < l.exact_from LIMIT 5000
                ) old LIMIT 5000))
            RETURNING true";
        while !self.fetch(Pool::Audit, sqlx::query(sql)).await?.is_empty() {}
        Ok(())
    }
}

fn decode_events(batches: &[PgRow]) -> Result<Vec<(Time, RunEvent)>> {
    let (mut reader, mut events) = (LineReader::new(), Vec::new());
    for batch in batches {
        let mut lines = reader.open(batch.try_get("format")?, batch.try_get("entries")?)?;
        for _ in batch.counter("first_revision")?..=batch.counter("last_revision")? {
            lines.skip()?;
            lines.skip()?;
        }
        while !lines.has_ended()? {
            let (Json(time), Json(event)) = lines.read()?;
            events.push((time, event));
        }
    }
    Ok(events)
}
