//! The rows that make a job land in exactly one cluster, and the queue of jobs that wait for any.

use berth_engine::{Reason, Resources, Schedule, Time};
use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::postgres::PgRow;
use uuid::Uuid;

use crate::connection::{Pool, Query, Session, Store};
use crate::error::{Error, Result};
use crate::format::{FORMAT, Json};
use crate::frames::{LineReader, LineWriter};
use crate::types::{Columns, bigint, prefix, timestamp};

/// Stands for one state of a job's row. Random, so that a row that is deleted and made again never looks unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, sqlx::Type)]
#[sqlx(transparent)]
pub struct Token(i64);

impl Token {
    fn fresh() -> Self {
        Self(prefix(blake3::hash(Uuid::new_v4().as_bytes()).as_bytes()).cast_signed())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobRow {
    /// `pod/namespace/name` or `podgroup/namespace/name`.
    pub job: String,
    pub token: Token,
    /// Where it last went, though it may have ended since. `None` while it waits in the fleet queue.
    pub cluster: Option<String>,
}

/// Takes jobs for the committing cluster or for the fleet queue, unless their rows have changed since they were read.
/// Any request that waited with them leaves the queue.
#[derive(Clone, Debug, Default)]
pub struct FleetClaim {
    /// Each with the token that was read, or `None` if it had no row.
    pub jobs: Vec<(String, Option<Token>)>,
    pub enqueue: Option<Box<Enqueue>>,
    /// The queues whose limits across clusters the jobs were checked against, each with the token that was read.
    pub limits: Vec<(String, Option<Token>)>,
}

/// Where a request's jobs are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum Standing {
    Waiting,
    Suspended,
    /// They wait in a cluster, which holds room for them.
    Held,
    /// A cluster has taken them, so the request is no longer in the queue. It is kept in case they must go elsewhere.
    Sent,
}

impl Standing {
    pub fn is_in_cluster(self) -> bool {
        matches!(self, Self::Held | Self::Sent)
    }
}

#[derive(Clone, Debug)]
pub struct Enqueue {
    pub standing: Standing,
    pub priority: i32,
    pub since: Time,
    pub terms: Terms,
    pub schedule: Schedule,
}

/// Who offered a waiting request to which clusters, and why none has taken it. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub caller: String,
    /// The clusters that the caller was confined to, if it was.
    pub confined_to: Option<Vec<String>>,
    /// The queues that the caller was limited to, if it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queues: Option<std::collections::BTreeSet<String>>,
    pub request_id: String,
    pub names: Vec<String>,
    pub selector: String,
    pub policy: Policy,
    pub pods: u32,
    #[serde(with = "crate::format")]
    pub reason: Reason,
    pub message: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub move_if_stale: bool,
    /// Its queue, and what it asks of that, by the cluster that refused it first.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub queue: String,
    #[serde(with = "crate::format", skip_serializing_if = "Resources::is_empty")]
    pub demand: Resources,
    /// The `namespace/name` of the array that its jobs make up.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub array: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Policy {
    #[default]
    Spread,
    Pack,
    Ordered,
}

/// A request in the fleet queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Queued {
    pub token: Token,
    pub jobs: Vec<String>,
    pub priority: i32,
    pub since: Time,
    pub terms: Terms,
    pub standing: Standing,
    /// The one that has its jobs.
    pub cluster: Option<String>,
}

impl Queued {
    pub fn place(&self) -> QueuePlace {
        QueuePlace { priority: self.priority, since: self.since, job: self.jobs.first().cloned().unwrap_or_default() }
    }
}

/// A request's place in the queue's order, which unlike its position stays the same while others come and go.
#[derive(Clone, Debug)]
pub struct QueuePlace {
    pub priority: i32,
    pub since: Time,
    pub job: String,
}

impl QueuePlace {
    /// Ahead of every request.
    pub const START: Self = Self { priority: i32::MAX, since: Time(i64::MIN), job: String::new() };

    fn bind<'q>(&self, query: Query<'q>) -> Query<'q> {
        query.bind(-i64::from(self.priority)).bind(timestamp(self.since)).bind(&self.job)
    }
}

/// The columns of the index that keeps the queue in order.
macro_rules! place {
    () => {
        "-priority::bigint, since, jobs[1]"
    };
}

/// Reads a [`Queued`], and leaves its command on disk.
macro_rules! select_queued {
    ($($rest:expr),*) => {
        concat!("SELECT token, jobs, priority, since, terms, standing, cluster FROM berth.fleet_queue WHERE ", $($rest),*)
    };
}

impl Store {
    /// The rows of those of `jobs` that have one.
    pub async fn job_rows(&self, jobs: &[&str]) -> Result<Vec<JobRow>> {
        let query = sqlx::query("SELECT * FROM berth.fleet_jobs WHERE job = ANY ($1)").bind(jobs);
        self.fetch(Pool::Read, query).await?.iter().map(read_job).collect()
    }

    /// The rows of jobs that went to a cluster, by name, from the first after `after`.
    pub async fn sent_job_rows(&self, after: &str, limit: i32) -> Result<Vec<JobRow>> {
        let sql = "SELECT * FROM berth.fleet_jobs WHERE job > $1 AND cluster IS NOT NULL ORDER BY job LIMIT $2";
        self.fetch(Pool::Read, sqlx::query(sql).bind(after).bind(limit)).await?.iter().map(read_job).collect()
    }

    /// Deletes those of the rows that are unchanged.
    pub async fn forget_jobs(&self, rows: &[JobRow]) -> Result<()> {
        // Skipping what a commit has locked means that the two cannot deadlock.
        let sql = "DELETE FROM berth.fleet_jobs WHERE job IN (
            SELECT job FROM berth.fleet_jobs WHERE job = ANY ($1) AND token = ANY ($2) FOR UPDATE SKIP LOCKED)";
        let (jobs, tokens): (Vec<_>, Vec<_>) = rows.iter().map(|row| (row.job.as_str(), row.token)).unzip();
        self.fetch(Pool::Write, sqlx::query(sql).bind(jobs).bind(tokens)).await.map(drop)
    }

    /// Deletes the requests that went to a cluster, once none of their jobs has a row.
    pub async fn forget_sent_requests(&self) -> Result<()> {
        let sql = "DELETE FROM berth.fleet_queue WHERE token IN (
            SELECT token FROM berth.fleet_queue q WHERE cluster IS NOT NULL
                AND NOT EXISTS (SELECT FROM berth.fleet_jobs WHERE job = ANY (q.jobs) AND token = q.token)
            FOR UPDATE SKIP LOCKED)";
        self.fetch(Pool::Write, sqlx::query(sql)).await.map(drop)
    }

    /// Each queue with its token, if it has one.
    pub async fn limit_tokens(&self, queues: &[&str]) -> Result<Vec<(String, Option<Token>)>> {
        let sql = "SELECT queue, token FROM unnest($1::text[]) AS queue LEFT JOIN berth.fleet_limits USING (queue)";
        let rows = self.fetch(Pool::Read, sqlx::query(sql).bind(queues)).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    pub async fn queue_length(&self) -> Result<usize> {
        self.count(sqlx::query("SELECT count(*) FROM berth.fleet_queue WHERE standing <> 'sent'")).await
    }

    /// How many requests wait at `place` or ahead of it.
    pub async fn queue_length_through(&self, place: &QueuePlace) -> Result<usize> {
        let sql = concat!(
            "SELECT count(*) FROM berth.fleet_queue WHERE standing <> 'sent' AND (",
            place!(),
            ") <= ($1, $2, $3)"
        );
        self.count(place.bind(sqlx::query(sql))).await
    }

    async fn count(&self, query: Query<'_>) -> Result<usize> {
        let row = self.fetch_optional(Pool::Read, query).await?.ok_or(sqlx::Error::RowNotFound)?;
        Ok(row.counter("count")? as usize)
    }

    /// The requests that are to be tried, by priority and then age.
    pub async fn queue_tokens(&self) -> Result<Vec<Token>> {
        let sql = concat!(
            "SELECT ARRAY(SELECT token FROM berth.fleet_queue WHERE standing <> 'sent' AND standing <> 'suspended' ORDER BY ",
            place!(),
            ")"
        );
        let row = self.fetch_optional(Pool::Read, sqlx::query(sql)).await?.ok_or(sqlx::Error::RowNotFound)?;
        Ok(row.try_get(0)?)
    }

    /// The next requests in the queue's order.
    pub async fn queued_after(&self, place: &QueuePlace, limit: usize) -> Result<Vec<Queued>> {
        let sql =
            select_queued!("standing <> 'sent' AND (", place!(), ") > ($1, $2, $3) ORDER BY ", place!(), " LIMIT $4");
        let query = place.bind(sqlx::query(sql)).bind(bigint(limit as u64));
        self.fetch(Pool::Read, query).await?.iter().map(read_queued).collect()
    }

    /// Those of the requests that still wait, in no particular order.
    pub async fn queued(&self, tokens: &[Token]) -> Result<Vec<Queued>> {
        let sql = select_queued!("token = ANY ($1) AND standing <> 'sent'");
        self.fetch(Pool::Read, sqlx::query(sql).bind(tokens)).await?.iter().map(read_queued).collect()
    }

    /// The first of the waiting requests that have a job with `text` in its `namespace/name`.
    pub async fn queued_containing(&self, text: &str, limit: usize) -> Result<Vec<Queued>> {
        let sql = select_queued!(
            "standing <> 'sent' AND EXISTS (
                SELECT FROM unnest(jobs) AS job WHERE strpos(substr(job, strpos(job, '/') + 1), $1) > 0
            ) ORDER BY ",
            place!(),
            " LIMIT $2"
        );
        self.fetch(Pool::Search, sqlx::query(sql).bind(text).bind(bigint(limit as u64)))
            .await?
            .iter()
            .map(read_queued)
            .collect()
    }

    /// The requests that wait with jobs of this array, held ones included.
    pub async fn queued_array(&self, array: &str) -> Result<Vec<Queued>> {
        let sql = select_queued!("standing <> 'sent' AND terms::json ->> 'array' = $1");
        self.fetch(Pool::Read, sqlx::query(sql).bind(array)).await?.iter().map(read_queued).collect()
    }

    /// Whether any request is kept whose jobs are in a cluster.
    pub async fn has_sent_requests(&self) -> Result<bool> {
        let sql = "SELECT FROM berth.fleet_queue WHERE cluster IS NOT NULL LIMIT 1";
        Ok(self.fetch_optional(Pool::Read, sqlx::query(sql)).await?.is_some())
    }

    /// The requests whose jobs are in this cluster, held or sent.
    pub async fn requests_in(&self, cluster: &str) -> Result<Vec<Queued>> {
        let query = sqlx::query(select_queued!("cluster = $1")).bind(cluster);
        self.fetch(Pool::Search, query).await?.iter().map(read_queued).collect()
    }

    /// Takes a held request out of the queue, since its jobs no longer wait.
    pub async fn mark_sent(&self, token: Token) -> Result<()> {
        let sql = "UPDATE berth.fleet_queue SET standing = 'sent' WHERE token = $1 AND standing = 'held'";
        self.fetch(Pool::Write, sqlx::query(sql).bind(token)).await.map(drop)
    }

    /// `None` if the request is no longer kept.
    pub async fn queued_schedule(&self, token: Token) -> Result<Option<(Queued, Schedule)>> {
        let query = sqlx::query("SELECT * FROM berth.fleet_queue WHERE token = $1").bind(token);
        let Some(row) = self.fetch_optional(Pool::Read, query).await? else { return Ok(None) };
        let decode = move || {
            let Json(schedule) = LineReader::new().open(row.try_get("format")?, row.try_get("schedule")?)?.read()?;
            Ok(Some((read_queued(&row)?, schedule)))
        };
        tokio::task::spawn_blocking(decode).await?
    }

    pub async fn update_terms(&self, token: Token, terms: &Terms) -> Result<()> {
        let query = sqlx::query("UPDATE berth.fleet_queue SET terms = $2 WHERE token = $1");
        self.fetch(Pool::Write, query.bind(token).bind(json(terms))).await.map(drop)
    }

    /// Returns whether the request was still waiting. If so, no cluster can take it any more.
    pub async fn dequeue(&self, request: &Queued) -> Result<bool> {
        // The jobs' rows are locked first, as a claim does.
        let sql = "WITH freed AS (DELETE FROM berth.fleet_jobs WHERE job = ANY ($1) AND token = $2 RETURNING token)
            DELETE FROM berth.fleet_queue WHERE token IN (SELECT token FROM freed)
            RETURNING berth.commit_durably()::text";
        let query = sqlx::query(sql).bind(&request.jobs).bind(request.token);
        Ok(self.fetch_optional(Pool::Write, query).await?.is_some())
    }
}

/// Gives the jobs that were lost.
const CLAIM: &str = "
    WITH wanted AS (
        SELECT * FROM unnest($1::text[], $2::bigint[], $3::bigint[], $4::text[]) AS w (job, seen, token, cluster)
    ), replaced AS (
        UPDATE berth.fleet_jobs old SET token = w.token, cluster = w.cluster FROM wanted w
        WHERE old.job = w.job AND old.token = w.seen RETURNING old.job
    ), added AS (
        INSERT INTO berth.fleet_jobs SELECT job, token, cluster FROM wanted WHERE seen IS NULL ORDER BY job
        ON CONFLICT DO NOTHING RETURNING job
    ), dequeued AS (
        DELETE FROM berth.fleet_queue WHERE token = ANY ($2)
    )
    SELECT job FROM wanted EXCEPT ALL (SELECT job FROM replaced UNION ALL SELECT job FROM added)";

const CLAIM_LIMIT: &str = "INSERT INTO berth.fleet_limits AS old VALUES ($1, $2)
    ON CONFLICT (queue) DO UPDATE SET token = $2 WHERE old.token = $3 RETURNING true";

/// Takes the claims within a commit's transaction, which must be abandoned on an error.
pub(crate) async fn claim(session: &mut Session, cluster: &str, claims: &[FleetClaim]) -> Result<()> {
    let fresh: Vec<_> = claims.iter().map(|claim| (claim, Token::fresh())).collect();
    let (jobs, seen, tokens, clusters): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = (fresh.iter())
        .flat_map(|(claim, token)| {
            let cluster = claim.enqueue.as_ref().is_none_or(|it| it.standing.is_in_cluster()).then_some(cluster);
            claim.jobs.iter().map(move |(job, seen)| (job.as_str(), *seen, *token, cluster))
        })
        .collect();
    let lost = session.fetch(sqlx::query(CLAIM).bind(jobs).bind(seen).bind(tokens).bind(clusters)).await?;
    if !lost.is_empty() {
        return Err(Error::ClaimsLost(lost.iter().map(|row| row.try_get("job")).collect::<Result<_, _>>()?));
    }
    for (claim, token) in fresh {
        for (queue, seen) in &claim.limits {
            let query = sqlx::query(CLAIM_LIMIT).bind(queue).bind(token).bind(seen);
            if session.fetch(query).await?.is_empty() {
                return Err(Error::ClaimsLost(claim.jobs.iter().map(|(job, _)| job.clone()).collect()));
            }
        }
        let Some(request) = &claim.enqueue else { continue };
        let mut schedule = LineWriter::default();
        schedule.push(&Json(&request.schedule));
        let insert = sqlx::query("INSERT INTO berth.fleet_queue VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)")
            .bind(token)
            .bind(claim.jobs.iter().map(|(job, _)| job.as_str()).collect::<Vec<_>>())
            .bind(request.priority)
            .bind(timestamp(request.since))
            .bind(FORMAT)
            .bind(json(&request.terms))
            .bind(schedule.finish())
            .bind(request.standing)
            .bind(request.standing.is_in_cluster().then_some(cluster));
        session.fetch(insert).await?;
    }
    Ok(())
}

fn json(terms: &Terms) -> String {
    serde_json::to_string(terms).expect("terms are plain data")
}

fn read_job(row: &PgRow) -> Result<JobRow> {
    Ok(JobRow { job: row.try_get("job")?, token: row.try_get("token")?, cluster: row.try_get("cluster")? })
}

fn read_queued(row: &PgRow) -> Result<Queued> {
    Ok(Queued {
        token: row.try_get("token")?,
        jobs: row.try_get("jobs")?,
        priority: row.try_get("priority")?,
        since: row.time("since")?,
        terms: serde_json::from_str(row.try_get("terms")?).map_err(Error::corrupt)?,
        standing: row.try_get("standing")?,
        cluster: row.try_get("cluster")?,
    })
}
