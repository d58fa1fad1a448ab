//! Verifies the hash chain over batches and their decision rows.

use futures::TryStreamExt;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Row};

use crate::batch::TABLES;
use crate::block::{Block, BlockName};
use crate::connection::{Pool, QUERY_TIMEOUT, Session, Store, within};
use crate::decision_row::DecisionRow;
use crate::error::{Error, Result};
use crate::head::{Head, Link};
use crate::log::Extent;
use crate::types::{Columns, bigint, cluster_id};

const BATCHES_PER_STEP: i64 = 500;
/// Verification stops after this many problems.
const PROBLEM_LIMIT: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChainReport {
    pub head: Head,
    pub pruned_through: u64,
    pub batches: u64,
    pub decisions: u64,
    /// Empty when the chain is intact.
    pub problems: Vec<String>,
}

impl Store {
    /// Recomputes every retained link from the stored bytes.
    pub async fn verify_chain(&self, cluster: &str) -> Result<ChainReport> {
        let mut session = self.snapshot(Pool::Audit).await?;
        let Extent { head, pruned_through, anchor, .. } = Extent::read(&mut session, cluster).await?;
        let mut report = ChainReport { head, pruned_through, ..ChainReport::default() };
        let cluster = cluster_id(cluster);
        let mut reached = Head { revision: pruned_through, hash: anchor, ..Head::default() };

        while report.problems.len() < PROBLEM_LIMIT {
            let mut links = stored_links(&mut session, cluster, reached.revision).await?;
            if links.is_empty() {
                if (reached.revision, reached.hash) != (head.revision, head.hash) {
                    let (end, expected) = (reached.revision, head.revision);
                    report.problems.push(format!("the log ends at revision {end}, and not in the head at {expected}"));
                }
                break;
            }
            report.decisions += hash_rows(&mut session, cluster, &mut links).await?;
            for (link, hash) in links {
                let (first, last) = (link.first_revision, link.last_revision);
                if first != reached.revision + 1 {
                    report.problems.push(format!("the log jumps from revision {} to {first}", reached.revision));
                } else if link.after(&reached.hash).hash != hash {
                    report.problems.push(format!(
                        "revisions {first} to {last} do not match their hash: a record was altered, added or removed"
                    ));
                }
                // Continues from the stored hash, so that one altered batch is reported once.
                reached = Head { revision: last, time: link.last_time, hash };
                report.batches += 1;
            }
        }

        let stray = "SELECT revision FROM berth.decision_rows WHERE cluster = $1 AND revision > $2 UNION ALL
                     SELECT revision FROM berth.decision_blocks WHERE cluster = $1 AND revision > $2 LIMIT 1";
        if let Some(row) = session.fetch_optional(sqlx::query(stray).bind(cluster).bind(bigint(head.revision))).await? {
            report.problems.push(format!("a decision of revision {} is past the head", row.counter("revision")?));
        }
        session.finish().await?;
        Ok(report)
    }
}

/// The next batches, each with the hash that it claims. Their rows are not hashed yet.
async fn stored_links(session: &mut Session, cluster: i64, after: u64) -> Result<Vec<(Link, [u8; 32])>> {
    let sql = "SELECT * FROM berth.batches WHERE cluster = $1 AND last_revision > $2 ORDER BY last_revision LIMIT $3";
    let mut rows =
        sqlx::query(sql).bind(cluster).bind(bigint(after)).bind(BATCHES_PER_STEP).fetch(session.connection());
    let mut links = Vec::new();
    while let Some(row) = within(QUERY_TIMEOUT, rows.try_next()).await? {
        let link = Link {
            cluster,
            first_revision: row.counter("first_revision")?,
            last_revision: row.counter("last_revision")?,
            last_time: row.time("last_time")?,
            format: row.try_get("format")?,
            entries: blake3::hash(row.try_get("entries")?),
            rows: blake3::hash(&[]),
        };
        links.push((link, row.try_get("hash").unwrap_or_default()));
    }
    Ok(links)
}

/// Appends a row's tuple, and gives its revision and how many decisions it stands for.
type WriteTuple = fn(&PgRow, i64, &mut Vec<u8>) -> Result<(i64, u64)>;

/// For each of [`TABLES`], the order in which its rows were written, and how.
const READERS: [(&str, WriteTuple); TABLES.len()] = [
    ("revision, position", |row, cluster, tuple| {
        let row = DecisionRow::read(row)?;
        row.write_tuple(cluster, tuple);
        Ok((row.revision, 1))
    }),
    ("revision, position", |row, cluster, tuple| {
        let block = Block::read(row)?;
        block.write_tuple(cluster, tuple);
        Ok((block.revision, block.len() as u64))
    }),
    ("revision, position, prefix", |row, cluster, tuple| {
        let name = BlockName::read(row)?;
        name.write_tuple(cluster, tuple);
        Ok((name.revision, 0))
    }),
];

/// Hashes the decisions of each link, and counts them.
async fn hash_rows(session: &mut Session, cluster: i64, links: &mut [(Link, [u8; 32])]) -> Result<u64> {
    let (Some((first, _)), Some((last, _))) = (links.first(), links.last()) else { return Ok(0) };
    let mut hashers: Vec<_> = links.iter().map(|(link, _)| (link.last_revision, blake3::Hasher::new())).collect();
    let mut count = 0;
    for (table, (order, write_tuple)) in TABLES.into_iter().zip(READERS) {
        let sql =
            format!("SELECT * FROM berth.{table} WHERE cluster = $1 AND revision BETWEEN $2 AND $3 ORDER BY {order}");
        let query = sqlx::query(AssertSqlSafe(sql))
            .bind(cluster)
            .bind(bigint(first.first_revision))
            .bind(bigint(last.last_revision));
        let mut chunks = query.fetch(session.connection()).try_chunks(512).map_err(|error| Error::from(error.1));
        while let Some(rows) = within(QUERY_TIMEOUT * 6, chunks.try_next()).await? {
            let step = move || {
                let mut tuple = Vec::new();
                for row in &rows {
                    tuple.clear();
                    let (revision, decisions) = write_tuple(row, cluster, &mut tuple)?;
                    let batch = hashers.partition_point(|(last, _)| bigint(*last) < revision);
                    hashers[batch].1.update(&tuple);
                    count += decisions;
                }
                Ok::<_, Error>((hashers, count))
            };
            (hashers, count) = tokio::task::spawn_blocking(step).await??;
        }
    }
    for ((link, _), (_, hasher)) in links.iter_mut().zip(hashers) {
        link.rows = hasher.finalize();
    }
    Ok(count)
}
