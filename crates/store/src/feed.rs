//! Decisions in the order of their commits, for watchers.

use std::fmt;
use std::str::FromStr;

use berth_engine::DecisionId;
use sqlx::{AssertSqlSafe, Row};

use crate::block::{BLOCK_SIZE, Block};
use crate::connection::{Pool, Store};
use crate::decision_row::{RECORD_COLUMNS, Record};
use crate::error::{Error, Result};
use crate::head::Head;
use crate::log::Extent;
use crate::types::{bigint, cluster_id, integer, prefix};

const END: u32 = u32::MAX;
const BATCH_HASH: &str = "(
    SELECT hash FROM berth.batches WHERE cluster = $1 AND last_revision >= d.revision ORDER BY last_revision LIMIT 1
) AS hash";

/// A place in one cluster's history. Everything up to it, itself included, has been seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub id: DecisionId,
    /// [`Head::generation`] of the batch that contains the revision. It matches nothing once a restore has undone that
    /// batch, even after the revision has been used again.
    pub generation: u64,
}

impl Cursor {
    /// After everything up to `head`.
    pub fn at(head: &Head) -> Self {
        Self::after(head, DecisionId { revision: head.revision, position: END })
    }

    /// After a decision of the batch that ends at `head`.
    pub fn after(head: &Head, id: DecisionId) -> Self {
        Self { id, generation: head.generation() }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{}", self.generation, self.id.revision)?;
        if self.id.position == END { Ok(()) } else { write!(f, "-{}", self.id.position) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a cursor that a watch gave")]
pub struct InvalidCursor;

impl FromStr for Cursor {
    type Err = InvalidCursor;

    fn from_str(text: &str) -> Result<Self, InvalidCursor> {
        let parse = || {
            let mut parts = text.splitn(3, '-');
            let generation = u64::from_str_radix(parts.next()?, 16).ok()?;
            let revision = parts.next()?.parse().ok()?;
            let position = parts.next().map_or(Some(END), |part| part.parse().ok())?;
            Some(Self { id: DecisionId { revision, position }, generation })
        };
        parse().ok_or(InvalidCursor)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Feed {
    /// Decisions of every outcome, oldest first, each with the cursor that resumes after it.
    pub events: Vec<(Cursor, Record)>,
    pub next: Cursor,
    /// Whether `next` is the end of the log.
    pub caught_up: bool,
}

impl Store {
    /// The cursor before the oldest retained decision.
    pub async fn oldest_cursor(&self, cluster: &str) -> Result<Cursor> {
        let mut session = self.snapshot(Pool::Read).await?;
        let extent = Extent::read(&mut session, cluster).await?;
        session.finish().await?;
        Ok(start_of(&extent))
    }

    /// Up to `limit` decisions after the cursor, with no gap, or else [`Error::CursorExpired`].
    pub async fn feed(&self, cluster: &str, after: &Cursor, limit: u32) -> Result<Feed> {
        let (id, revision) = (cluster_id(cluster), bigint(after.id.revision));
        let mut session = self.snapshot(Pool::Read).await?;
        let extent = Extent::read(&mut session, cluster).await?;
        let end = Cursor::at(&extent.head);
        if *after == end {
            session.finish().await?;
            return Ok(Feed { events: Vec::new(), next: end, caught_up: true });
        }

        let sql =
            "SELECT hash FROM berth.batches WHERE cluster = $1 AND last_revision >= $2 ORDER BY last_revision LIMIT 1";
        let batch = session.fetch_optional(sqlx::query(sql).bind(id).bind(revision)).await?;
        let generation = batch.map(|row| row.try_get("hash")).transpose()?.map(|hash| prefix(&hash));
        let is_retained = after.id.revision > extent.pruned_through && generation == Some(after.generation);
        if !is_retained && *after != start_of(&extent) {
            session.finish().await?;
            return Err(Error::CursorExpired);
        }

        let single = format!(
            "SELECT {RECORD_COLUMNS}, {BATCH_HASH} FROM berth.decision_rows d
             WHERE cluster = $1 AND (revision, position) > ($2, $3) ORDER BY revision, position LIMIT $4"
        );
        // The first block may have nothing after the cursor. Of the others, at least every second is full.
        let blocks = format!(
            "SELECT d.*, {BATCH_HASH} FROM berth.decision_blocks d
             WHERE cluster = $1 AND (revision, position) > ($2, $3 - {BLOCK_SIZE}) ORDER BY revision, position
             LIMIT 2 * $4 / {BLOCK_SIZE} + 3"
        );
        let mut fetch = async |sql: String| {
            let query = sqlx::query(AssertSqlSafe(sql)).bind(id).bind(revision).bind(integer(after.id.position));
            session.fetch(query.bind(i64::from(limit))).await
        };
        let (single, blocks) = (fetch(single).await?, fetch(blocks).await?);
        session.finish().await?;

        let mut events = Vec::new();
        let later = match after.id.position.checked_add(1) {
            Some(position) => DecisionId { position, ..after.id }..=end.id,
            None => DecisionId::from((after.id.revision + 1, 0))..=end.id,
        };
        for row in &blocks {
            if events.len() < limit as usize {
                let (generation, records) =
                    (prefix(&row.try_get("hash")?), Block::read(row)?.records(cluster, &later)?);
                events.extend(records.into_iter().map(|record| (Cursor { id: record.id, generation }, record)));
            }
        }
        for row in &single {
            let record = Record::read(cluster, row)?;
            events.push((Cursor { id: record.id, generation: prefix(&row.try_get("hash")?) }, record));
        }
        events.sort_by_key(|(cursor, _)| cursor.id);
        events.truncate(limit as usize);
        let caught_up = events.len() < limit as usize;
        let next = if caught_up { end } else { events.last().map_or(*after, |(cursor, _)| *cursor) };
        Ok(Feed { events, next, caught_up })
    }
}

fn start_of(extent: &Extent) -> Cursor {
    Cursor::at(&Head { revision: extent.pruned_through, hash: extent.anchor, ..Head::default() })
}
