//! Clusters and their settings.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_engine::{Labels, Name, Time};
use sqlx::Row;
use sqlx::postgres::PgRow;
use uuid::Uuid;

use crate::connection::{Pool, Store};
use crate::error::{Error, Result};
use crate::head::Head;
use crate::leases::Replica;
use crate::types::{Columns, cluster_id, engine_time, text};

/// A key of two numbers, which is never one of the locks that are keyed by a cluster's id.
const CREATION_LOCK: &str = "1650815604, 1";

macro_rules! select_clusters {
    ($rest:literal) => {
        concat!(
            "SELECT c.name, c.labels::text, c.cordoned, c.heartbeat, c.created, c.pruned_through, clock_timestamp() AS now,
                (extract(epoch FROM c.stale_after) * 1000)::bigint AS stale_after_ms,
                coalesce(coalesce(c.heartbeat, c.created) + c.stale_after < clock_timestamp(), false) AS stale,
                h.epoch, h.revision, h.time, h.hash, h.sync_id, r.id::text, r.address, r.format,
                coalesce(
                    (SELECT CASE WHEN source <> '' THEN version END FROM berth.profiles WHERE cluster = c.name
                     ORDER BY version DESC LIMIT 1),
                    (SELECT max(version) FROM berth.profiles WHERE cluster IS NULL),
                    0) AS profile_version
            FROM berth.clusters c
            JOIN berth.heads h ON h.cluster = c.id
            JOIN berth.leases l ON l.cluster = c.id
            LEFT JOIN berth.replicas r ON r.id = l.holder AND l.expires > clock_timestamp() ",
            $rest
        )
    };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterRow {
    pub name: String,
    pub labels: Labels,
    pub cordoned: bool,
    /// `None` if no heartbeat is expected.
    pub stale_after: Option<Duration>,
    pub heartbeat: Option<Time>,
    /// It has missed its heartbeat, by the database's clock.
    pub stale: bool,
    pub created: Time,
    /// Empty before the first Sync.
    pub sync_id: String,
    pub head: Head,
    pub epoch: u64,
    /// `None` while the lease is free or expired.
    pub owner: Option<Replica>,
    /// Of the cluster's own configuration if it has one, else of the global one.
    pub profile_version: u64,
    pub pruned_through: u64,
    /// The database's clock, when the row was read.
    pub database_time: Time,
}

/// What is `None` or empty stays as it is.
#[derive(Clone, Debug, Default)]
pub struct ClusterUpdate {
    /// Removes every label first.
    pub clear_labels: bool,
    pub set_labels: Labels,
    pub remove_labels: Vec<String>,
    pub cordoned: Option<bool>,
    /// Zero turns the heartbeat off. Any other value counts as a heartbeat.
    pub stale_after: Option<Duration>,
}

impl Store {
    /// By name.
    pub async fn clusters(&self) -> Result<Vec<ClusterRow>> {
        let rows = self.fetch(Pool::Read, sqlx::query(select_clusters!("ORDER BY c.name"))).await?;
        rows.iter().map(read_cluster).collect()
    }

    pub async fn cluster(&self, name: &str) -> Result<Option<ClusterRow>> {
        let query = sqlx::query(select_clusters!("WHERE c.name = $1")).bind(name);
        self.fetch_optional(Pool::Read, query).await?.as_ref().map(read_cluster).transpose()
    }

    /// As [`Self::cluster`], but one that does not exist is an error.
    pub async fn existing_cluster(&self, name: &str) -> Result<ClusterRow> {
        self.cluster(name).await?.ok_or_else(|| Error::ClusterNotFound(name.into()))
    }

    /// Creates the cluster unless it exists.
    pub async fn ensure_cluster(&self, name: &str) -> Result<ClusterRow> {
        self.finish_deleting(name).await?;
        let (id, limit) = (cluster_id(name), self.max_clusters);
        // A random first link tells this cluster from an earlier one of the same name.
        let anchor = format!("decode('{}', 'hex')", blake3::hash(Uuid::new_v4().as_bytes()));
        // The lock makes the count exact. The log is the last of a deleted cluster to go, and must not be inherited.
        let sql = format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({CREATION_LOCK});
             WITH room AS (
                SELECT count(*) < {limit} AS is_left FROM berth.clusters
             ), created AS (
                INSERT INTO berth.clusters (id, name, anchor) SELECT {id}, {}, {anchor} FROM room
                WHERE is_left AND NOT EXISTS (SELECT FROM berth.batches WHERE cluster = {id})
                ON CONFLICT DO NOTHING RETURNING id
             ), head AS (
                INSERT INTO berth.heads (cluster, hash) SELECT id, {anchor} FROM created
             ), lease AS (
                INSERT INTO berth.leases (cluster) SELECT id FROM created
             )
             SELECT is_left FROM room",
            text(name)
        );
        let room = self.fetch_literal(Pool::Write, sql).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        match (self.cluster(name).await?, room.try_get("is_left")?) {
            (Some(row), _) => Ok(row),
            (None, false) => Err(Error::TooManyClusters { name: name.into(), limit }),
            (None, true) => Err(Error::Unavailable(format!("cluster {name} is being deleted"))),
        }
    }

    pub async fn update_cluster(&self, name: &str, update: &ClusterUpdate) -> Result<ClusterRow> {
        const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);
        let sql = "
            UPDATE berth.clusters SET
                labels = (CASE WHEN $2 THEN '{}' ELSE labels END - $3::text[]) || jsonb_object($4::text[], $5::text[]),
                cordoned = coalesce($6, cordoned),
                stale_after = CASE WHEN $7::bigint IS NULL THEN stale_after ELSE nullif($7, 0) * interval '1 ms' END,
                heartbeat = CASE WHEN $7 > 0 THEN clock_timestamp() ELSE heartbeat END
            WHERE name = $1 RETURNING berth.commit_durably()::text";
        let (keys, values): (Vec<&str>, Vec<&str>) =
            update.set_labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).unzip();
        let query = sqlx::query(sql)
            .bind(name)
            .bind(update.clear_labels)
            .bind(&update.remove_labels)
            .bind(keys)
            .bind(values)
            .bind(update.cordoned)
            .bind(update.stale_after.map(|span| span.min(LONGEST).as_nanos().div_ceil(1_000_000) as i64));
        self.fetch(Pool::Write, query).await?;
        self.existing_cluster(name).await
    }

    pub async fn heartbeat(&self, name: &str) -> Result<()> {
        let query = sqlx::query("UPDATE berth.clusters SET heartbeat = clock_timestamp() WHERE name = $1 RETURNING id");
        let row = self.fetch_optional(Pool::Write, query.bind(name)).await?;
        row.map(drop).ok_or_else(|| Error::ClusterNotFound(name.into()))
    }
}

fn read_cluster(row: &PgRow) -> Result<ClusterRow> {
    let labels: BTreeMap<Name, Name> = serde_json::from_str(row.try_get("labels")?).map_err(Error::corrupt)?;
    let is_owned = row.try_get::<Option<&str>, _>("id")?.is_some();
    Ok(ClusterRow {
        name: row.try_get("name")?,
        labels: labels.into_iter().collect(),
        cordoned: row.try_get("cordoned")?,
        stale_after: row
            .try_get::<Option<i64>, _>("stale_after_ms")?
            .map(|ms| Duration::from_millis(ms.unsigned_abs())),
        heartbeat: row.try_get::<Option<_>, _>("heartbeat")?.map(engine_time),
        stale: row.try_get("stale")?,
        created: row.time("created")?,
        sync_id: row.try_get("sync_id")?,
        head: Head::read(row)?,
        epoch: row.counter("epoch")?,
        owner: is_owned.then(|| Replica::read(row)).transpose()?,
        profile_version: row.counter("profile_version")?,
        pruned_through: row.counter("pruned_through")?,
        database_time: row.time("now")?,
    })
}
