//! Reads usage, and runs.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_engine::{Ending, Key, RunTerms, Time};
use sqlx::Row;
use sqlx::postgres::PgRow;

use super::runs::ending_named;
use crate::connection::{Pool, Store};
use crate::error::{Error, Result};
use crate::format::{Json, parse_key};
use crate::types::{Columns, bigint, cluster_id, timestamp};

/// What usage can be told apart by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Cluster,
    Queue,
    Namespace,
    Caller,
    GpuModel,
}

#[derive(Clone, Debug, Default)]
pub struct UsageQuery {
    /// `None` for all, deleted ones included.
    pub clusters: Option<Vec<String>>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub by: Vec<Dimension>,
    /// Also tells the values of this label apart, unless it is empty.
    pub label: String,
    pub queue: Option<String>,
    pub namespace: Option<String>,
    pub most_rows: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    pub rows: Vec<UsageRow>,
    /// An earlier start or end of the span was moved back to a whole hour.
    pub exact_from: Time,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UsageRow {
    /// In the order of [`Dimension`], and then the label's value. Empty unless it was asked for.
    pub group: [String; 6],
    /// By resource: the hours that were used, and those of them that were lost.
    pub hours: BTreeMap<String, (f64, f64)>,
    pub runs: u64,
    pub wait_seconds: f64,
    pub evictions: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub key: RunKey,
    pub pod: Key,
    pub group: Option<Key>,
    pub node: String,
    pub terms: RunTerms,
    pub submitted: Time,
    pub end: Option<(Time, Ending)>,
    pub lost: Duration,
    pub continues: bool,
}

/// A run's place in the order of starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunKey {
    pub started: Time,
    pub id: i64,
}

/// Every pod asks for one of `pods`, so the greatest count among the resources is that of all runs.
const USAGE: &str = "
    SELECT group_of, array_agg(resource) AS resources, array_agg(hours::float8) AS hours,
        array_agg(lost_hours::float8) AS lost_hours, max(runs) AS runs, max(wait_seconds) AS wait_seconds,
        max(evictions) AS evictions
    FROM (
        SELECT ARRAY[
            CASE WHEN ($5::boolean[])[1] THEN cluster ELSE '' END, CASE WHEN ($5::boolean[])[2] THEN queue ELSE '' END,
            CASE WHEN ($5::boolean[])[3] THEN namespace ELSE '' END, CASE WHEN ($5::boolean[])[4] THEN caller ELSE '' END,
            CASE WHEN ($5::boolean[])[5] THEN gpu_model ELSE '' END, label_value
        ] COLLATE \"C\" AS group_of, resource, sum(hours) AS hours, sum(lost_hours) AS lost_hours,
            sum(runs)::bigint AS runs, sum(wait_seconds)::float8 AS wait_seconds, sum(evictions)::bigint AS evictions
        FROM berth.usage(coalesce($1::timestamptz, '-infinity'), coalesce($2::timestamptz, 'infinity'), $3, $4)
        WHERE queue = coalesce($6, queue) AND namespace = coalesce($7, namespace)
        GROUP BY 1, 2
    ) by_resource GROUP BY 1 ORDER BY 1 LIMIT $8";

impl Store {
    /// As far as it has been [counted](Self::count_usage).
    pub async fn usage(&self, query: &UsageQuery) -> Result<Usage> {
        use Dimension::*;
        let by = [Cluster, Queue, Namespace, Caller, GpuModel].map(|dimension| query.by.contains(&dimension));
        let mut session = self.bounded_search().await?;
        let usage = sqlx::query(USAGE)
            .bind(query.since.map(timestamp))
            .bind(query.until.map(timestamp))
            .bind(&query.label)
            .bind(&query.clusters)
            .bind(&by[..])
            .bind(&query.queue)
            .bind(&query.namespace)
            .bind(bigint(query.most_rows as u64));
        let rows = session.fetch(usage).await?.iter().map(read_usage).collect::<Result<_>>()?;
        let sql = "SELECT coalesce(max(exact_from), 0) FROM berth.ledgers WHERE $1::text[] IS NULL OR name = ANY ($1)";
        let pruned = session.fetch_optional(sqlx::query(sql).bind(&query.clusters)).await?;
        session.finish().await?;
        Ok(Usage { rows, exact_from: Time(pruned.ok_or(sqlx::Error::RowNotFound)?.try_get(0)?) })
    }

    /// The runs that started after `after` and before `until`, in that order.
    pub async fn runs(&self, cluster: &str, after: RunKey, until: Time, limit: usize) -> Result<Vec<Run>> {
        let sql = "SELECT * FROM berth.run_rows WHERE cluster = $1 AND (started, id) > ($2, $3) AND started < $4
            ORDER BY started, id LIMIT $5";
        let query = sqlx::query(sql).bind(cluster_id(cluster)).bind(after.started.0).bind(after.id).bind(until.0);
        self.fetch(Pool::Search, query.bind(bigint(limit as u64))).await?.iter().map(read_run).collect()
    }

    /// Those of the last runs to end that were whole, and finished.
    pub async fn finished_runs(&self, cluster: &str, last: usize) -> Result<Vec<Run>> {
        let sql = "SELECT * FROM (
                SELECT * FROM berth.run_rows WHERE cluster = $1 AND ended IS NOT NULL ORDER BY ended DESC LIMIT $2
            ) last WHERE ending = 'finished' AND NOT continues";
        let query = sqlx::query(sql).bind(cluster_id(cluster)).bind(bigint(last as u64));
        let rows = self.fetch(Pool::Search, query).await?;
        tokio::task::spawn_blocking(move || rows.iter().map(read_run).collect()).await?
    }
}

fn read_usage(row: &PgRow) -> Result<UsageRow> {
    let (hours, lost): (Vec<f64>, Vec<f64>) = (row.try_get("hours")?, row.try_get("lost_hours")?);
    Ok(UsageRow {
        group: row.try_get("group_of")?,
        hours: row.try_get::<Vec<String>, _>("resources")?.into_iter().zip(hours.into_iter().zip(lost)).collect(),
        runs: row.counter("runs")?,
        wait_seconds: row.try_get("wait_seconds")?,
        evictions: row.counter("evictions")?,
    })
}

fn read_run(row: &PgRow) -> Result<Run> {
    let Json(terms) = serde_json::from_str(row.try_get("terms")?).map_err(Error::corrupt)?;
    let ending = row.try_get::<Option<&str>, _>("ending")?.and_then(ending_named);
    Ok(Run {
        key: RunKey { started: Time(row.try_get("started")?), id: row.try_get("id")? },
        pod: parse_key(row.try_get("pod")?),
        group: row.try_get::<Option<&str>, _>("pod_group")?.map(parse_key),
        node: row.try_get("node")?,
        terms,
        submitted: Time(row.try_get("submitted")?),
        end: row.try_get::<Option<i64>, _>("ended")?.map(Time).zip(ending),
        lost: Duration::from_micros(row.counter("lost")?),
        continues: row.try_get("continues")?,
    })
}
