//! The fenced commit.

use std::time::Duration;

use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::batch::{Batch, Rows, TABLES};
use crate::connection::{Pool, QUERY_TIMEOUT, Query, Store, within};
use crate::decision_row::DecisionRow;
use crate::error::{Error, Result};
use crate::fleet;
use crate::format::FORMAT;
use crate::head::Head;
use crate::leases::Lease;
use crate::types::{bigint, cluster_id, column, timestamp};

const APPEND: &str = "SELECT * FROM berth.append_batch(
    $1, $2::uuid, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)";
const APPEND_WITH_ROWS: &str = "SELECT * FROM berth.append_batch_and_rows(
    $1, $2::uuid, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16,
    $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30)";

const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";
/// Postgres buffers each message of a COPY whole.
const COPY_MESSAGE_BYTES: usize = 256 << 10;
/// The slowest rate of writing that is not taken for a failure.
const BYTES_PER_SECOND: u64 = 1 << 20;

impl Store {
    /// Appends a batch to the log that ends at `head`, all or nothing, and returns once it is on disk.
    ///
    /// After [`Error::Unavailable`] the batch may have been written, or may still be. Acquiring the lease again
    /// settles that.
    pub async fn commit(&self, lease: &Lease, head: &Head, batch: &Batch) -> Result<Head> {
        let cluster = cluster_id(&lease.cluster);
        if batch.link.as_ref().is_some_and(|link| (link.cluster, link.first_revision) != (cluster, head.revision + 1)) {
            return Err(Error::Diverged);
        }
        let next = batch.head_after(head);
        let append = |sql| bind_batch(sqlx::query(sql), lease, head, &next, batch);
        match &batch.rows {
            Rows::Inline(rows) if batch.jobs.is_empty() => {
                check_appended(self.fetch_optional(Pool::Write, bind_rows(append(APPEND_WITH_ROWS), rows)).await?)?
            }
            Rows::Inline(rows) => {
                let mut session = self.begin(Pool::Write).await?;
                check_appended(session.fetch_optional(bind_rows(append(APPEND_WITH_ROWS), rows)).await?)?;
                fleet::claim(&mut session, &lease.cluster, &batch.jobs).await?;
                session.finish().await?;
            }
            Rows::Copy(tables) => {
                let mut session = self.begin(Pool::Write).await?;
                session.timeout = QUERY_TIMEOUT + Duration::from_secs(batch.size() as u64 / BYTES_PER_SECOND);
                check_appended(session.fetch_optional(append(APPEND)).await?)?;
                if !batch.jobs.is_empty() {
                    fleet::claim(&mut session, &lease.cluster, &batch.jobs).await?;
                }
                for (table, tuples) in TABLES.into_iter().zip(tables).filter(|(_, tuples)| !tuples.is_empty()) {
                    within(session.timeout, copy(session.connection(), table, tuples)).await?;
                }
                session.finish().await?;
            }
        }
        Ok(next)
    }

    /// Writes to the tables of a commit and rolls back, to learn whether one could succeed without risking a model.
    pub async fn try_writing(&self, cluster: &str) -> Result<()> {
        let id = cluster_id(cluster);
        // No command has revision 0, and no request an empty id. The batch is too large for the slack in a page.
        let sql = format!(
            "BEGIN;
             INSERT INTO berth.batches VALUES ({id}, 0, 0, now(), {FORMAT}, '', repeat('0', 65536)::bytea);
             INSERT INTO berth.decision_rows VALUES ({id}, 0, now(), 0, 0, 0, '', '', '', '', '', '', '', '', '');
             INSERT INTO berth.requests (id, body_hash, reply) VALUES ('', '', '');
             ROLLBACK"
        );
        self.fetch_literal(Pool::Write, sql).await.map(drop)
    }
}

async fn copy(connection: &mut sqlx::PgConnection, table: &str, tuples: &[u8]) -> sqlx::Result<u64> {
    let mut copy = connection.copy_in_raw(&format!("COPY berth.{table} FROM STDIN (FORMAT binary)")).await?;
    for message in [COPY_HEADER].into_iter().chain(tuples.chunks(COPY_MESSAGE_BYTES)).chain([COPY_TRAILER]) {
        copy.send(message).await?;
    }
    copy.finish().await
}

fn check_appended(row: Option<PgRow>) -> Result<()> {
    let row = row.ok_or(sqlx::Error::RowNotFound)?;
    match row.try_get("verdict")? {
        "committed" => Ok(()),
        "fenced" => Err(Error::Fenced),
        "lost" => Err(Error::ClaimsLost(row.try_get("lost")?)),
        _ => Err(Error::Diverged),
    }
}

fn bind_batch<'q>(query: Query<'q>, lease: &Lease, head: &Head, next: &Head, batch: &Batch) -> Query<'q> {
    query
        .bind(cluster_id(&lease.cluster))
        .bind(lease.owner.to_string())
        .bind(bigint(lease.epoch))
        .bind(bigint(head.revision))
        .bind(head.hash)
        .bind(bigint(next.revision))
        .bind(timestamp(next.time))
        .bind(next.hash)
        .bind(FORMAT)
        .bind(&batch.entries)
        .bind(&batch.sync_id)
        .bind(column(&batch.requests, |request| request.id.as_str()))
        .bind(column(&batch.requests, |request| request.body_hash.as_slice()))
        .bind(column(&batch.requests, |request| request.revision.map(bigint)))
        .bind(column(&batch.requests, |request| &request.reply[..]))
}

fn bind_rows<'q>(query: Query<'q>, rows: &[DecisionRow]) -> Query<'q> {
    query
        .bind(column(rows, |row| row.revision))
        .bind(column(rows, |row| timestamp(row.origin.time)))
        .bind(column(rows, |row| bigint(row.origin.profile_version)))
        .bind(column(rows, |row| row.position))
        .bind(column(rows, |row| row.engine_version))
        .bind(column(rows, |row| row.outcome.as_str()))
        .bind(column(rows, |row| row.namespace.as_str()))
        .bind(column(rows, |row| row.pod.as_deref()))
        .bind(column(rows, |row| row.group.as_deref()))
        .bind(column(rows, |row| row.node.as_deref()))
        .bind(column(rows, |row| row.origin.caller.as_str()))
        .bind(column(rows, |row| row.origin.request_id.as_str()))
        .bind(column(rows, |row| row.origin.trace_id.as_str()))
        .bind(column(rows, |row| row.detail.as_str()))
        .bind(column(rows, |row| row.passed_over.as_deref()))
}
