//! Versions of the scheduler configuration. They are never changed or pruned: decisions refer to them.

use berth_engine::Time;
use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::connection::{Pool, Store};
use crate::error::Result;
use crate::types::{Columns, bigint};

#[derive(Clone, Copy, Debug)]
pub struct NewProfile<'a> {
    /// `None` for the global configuration.
    pub cluster: Option<&'a str>,
    /// Empty on a cluster, it ends that cluster's override.
    pub source: &'a str,
    pub caller: &'a str,
    /// It comes from `serve --config`, and is stored only if it differs from the last that came that way. So a
    /// restart does not undo a version that was put since.
    pub from_file: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProfileVersion {
    /// From 1, counted across all clusters.
    pub version: u64,
    pub cluster: Option<String>,
    pub source: String,
    pub caller: String,
    pub created: Time,
}

impl Store {
    pub async fn put_profile(&self, new: &NewProfile<'_>) -> Result<ProfileVersion> {
        let sql = "
            WITH unchanged AS (
                SELECT * FROM (
                    SELECT * FROM berth.profiles WHERE from_file AND cluster IS NOT DISTINCT FROM $1
                    ORDER BY version DESC LIMIT 1
                ) last WHERE $4 AND source = $2
            ), added AS (
                INSERT INTO berth.profiles (version, cluster, source, caller, from_file)
                SELECT (SELECT coalesce(max(version), 0) + 1 FROM berth.profiles), $1, $2, $3, $4
                WHERE NOT EXISTS (SELECT FROM unchanged)
                RETURNING *
            )
            SELECT *, berth.commit_durably()::text FROM (TABLE unchanged UNION ALL TABLE added) stored";
        let mut session = self.begin(Pool::Write).await?;
        // Versions must commit in the order of their numbers, which a sequence does not promise.
        session.fetch(sqlx::query("LOCK berth.profiles IN SHARE ROW EXCLUSIVE MODE")).await?;
        let query = sqlx::query(sql).bind(new.cluster).bind(new.source).bind(new.caller).bind(new.from_file);
        let row = session.fetch_optional(query).await?.ok_or(sqlx::Error::RowNotFound)?;
        session.finish().await?;
        read_profile(&row)
    }

    pub async fn profile(&self, version: u64) -> Result<Option<ProfileVersion>> {
        let query = sqlx::query("SELECT * FROM berth.profiles WHERE version = $1").bind(bigint(version));
        self.fetch_optional(Pool::Read, query).await?.as_ref().map(read_profile).transpose()
    }

    /// One cluster's own versions, or the global ones, newest first and below `before`.
    pub async fn profiles(
        &self,
        cluster: Option<&str>,
        before: Option<u64>,
        limit: u32,
    ) -> Result<Vec<ProfileVersion>> {
        let sql = "SELECT * FROM berth.profiles WHERE cluster IS NOT DISTINCT FROM $1 AND version < $2
                   ORDER BY version DESC LIMIT $3";
        let query = sqlx::query(sql).bind(cluster).bind(before.map_or(i64::MAX, bigint)).bind(i64::from(limit));
        self.fetch(Pool::Read, query).await?.iter().map(read_profile).collect()
    }
}

fn read_profile(row: &PgRow) -> Result<ProfileVersion> {
    Ok(ProfileVersion {
        version: row.counter("version")?,
        cluster: row.try_get("cluster")?,
        source: row.try_get("source")?,
        caller: row.try_get("caller")?,
        created: row.time("created")?,
    })
}
