//! Reads the log back: as the state at some revision, or as the commands that were run.

use std::ops::RangeInclusive;

use berth_engine::{Changes, Cluster, Command, Time};
use futures::TryStreamExt;
use sqlx::Row;
use sqlx::postgres::PgRow;
use tokio::task::spawn_blocking;

use crate::connection::{Pool, QUERY_TIMEOUT, Session, Store, within};
use crate::entry::Origin;
use crate::error::{Error, Result};
use crate::format::Json;
use crate::frames::LineReader;
use crate::head::Head;
use crate::loader::{Content, Loader, Piece, STEP_BYTES, State};
use crate::log_size::LogSize;
use crate::records::Records;
use crate::types::{Columns, bigint, cluster_id, timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AsOf {
    Now,
    /// The state that the command of this revision met.
    Before(u64),
}

pub struct Loaded<S = Cluster> {
    pub cluster: S,
    /// The end of the log, whichever state was asked for.
    pub head: Head,
    pub sync_id: String,
    pub log_since_checkpoint: LogSize,
}

#[derive(Clone, Debug)]
pub struct LoggedCommand {
    pub revision: u64,
    pub origin: Origin,
    pub command: Command,
    pub changes: Changes,
}

/// Where a cluster's retained log begins and ends.
pub(crate) struct Extent {
    pub(crate) pruned_through: u64,
    pub(crate) anchor: [u8; 32],
    pub(crate) head: Head,
    pub(crate) sync_id: String,
}

impl Extent {
    pub(crate) async fn read(session: &mut Session, cluster: &str) -> Result<Self> {
        let sql = "SELECT pruned_through, anchor, revision, time, hash, sync_id
                   FROM berth.clusters JOIN berth.heads ON cluster = id WHERE id = $1";
        let row = session.fetch_optional(sqlx::query(sql).bind(cluster_id(cluster))).await?;
        let row = row.ok_or_else(|| Error::ClusterNotFound(cluster.into()))?;
        Ok(Self {
            pruned_through: row.counter("pruned_through")?,
            anchor: row.try_get("anchor")?,
            head: Head::read(&row)?,
            sync_id: row.try_get("sync_id")?,
        })
    }
}

#[derive(Clone, Copy)]
enum Start {
    LatestCheckpoint,
    OldestRetained,
}

impl Store {
    pub async fn load(&self, cluster: &str, as_of: AsOf) -> Result<Loaded> {
        self.load_from(Start::LatestCheckpoint, cluster, as_of).await
    }

    /// Loads from the whole retained log, which the hash chain covers, so that checkpoints can be compared with it.
    pub async fn load_without_checkpoints(&self, cluster: &str, as_of: AsOf) -> Result<Loaded> {
        self.load_from(Start::OldestRetained, cluster, as_of).await
    }

    pub(crate) async fn load_records(&self, cluster: &str, through: u64) -> Result<Records> {
        Ok(self.load_from(Start::LatestCheckpoint, cluster, AsOf::Before(through + 1)).await?.cluster)
    }

    async fn load_from<S: State>(&self, start: Start, cluster: &str, as_of: AsOf) -> Result<Loaded<S>> {
        let mut session = self.snapshot(if as_of == AsOf::Now { Pool::Load } else { Pool::Audit }).await?;
        let Extent { pruned_through, head, sync_id, .. } = Extent::read(&mut session, cluster).await?;
        let through = match as_of {
            AsOf::Now => head.revision,
            AsOf::Before(revision) => revision.saturating_sub(1),
        };
        if through < pruned_through {
            return Err(Error::Pruned { through: pruned_through });
        } else if through > head.revision {
            return Err(Error::Diverged);
        }
        let newest_checkpoint = match start {
            Start::LatestCheckpoint => through,
            Start::OldestRetained => pruned_through,
        };

        let id = cluster_id(cluster);
        let mut loader = Loader::new();
        let checkpoint = read_checkpoint(&mut session, id, newest_checkpoint, &mut loader).await?;
        read_changes(&mut session, id, checkpoint, through, &mut loader).await?;
        session.finish().await?;
        let (cluster, log_since_checkpoint) = loader.finish().await?;
        Ok(Loaded { cluster, head, sync_id, log_since_checkpoint })
    }

    /// The first commands of a range of revisions: at least one if there is any, and as many as make a convenient step.
    pub async fn commands(&self, cluster: &str, revisions: RangeInclusive<u64>) -> Result<Vec<LoggedCommand>> {
        let (from, through) = revisions.into_inner();
        let sql = "
            SELECT * FROM (
                SELECT *, sum(octet_length(entries)) OVER (ORDER BY last_revision) - octet_length(entries) AS before
                FROM berth.batches WHERE cluster = $1 AND last_revision >= $2 ORDER BY last_revision LIMIT 256
            ) batches WHERE before < $3 ORDER BY last_revision";
        let mut session = self.snapshot(Pool::Search).await?;
        let extent = Extent::read(&mut session, cluster).await?;
        let query = sqlx::query(sql).bind(cluster_id(cluster)).bind(bigint(from)).bind(STEP_BYTES as i64);
        let rows = session.fetch(query).await?;
        session.finish().await?;
        if from <= extent.pruned_through {
            return Err(Error::Pruned { through: extent.pruned_through });
        }
        let commands = spawn_blocking(move || decode_commands(&rows, from, through)).await??;
        if commands.is_empty() && from <= extent.head.revision.min(through) {
            return Err(missing(from));
        }
        Ok(commands)
    }

    /// The revisions of the first batch that has a command at or after `time`.
    pub async fn batch_reaching(&self, cluster: &str, time: Time) -> Result<Option<RangeInclusive<u64>>> {
        let sql = "SELECT * FROM berth.batch_reaching($1, $2)";
        let row = self.fetch_optional(Pool::Read, sqlx::query(sql).bind(cluster_id(cluster)).bind(timestamp(time)));
        row.await?.map(|row| Ok(row.counter("first_revision")?..=row.counter("last_revision")?)).transpose()
    }
}

fn missing(revision: u64) -> Error {
    Error::corrupt(format_args!("revision {revision} is missing from the log"))
}

fn decode_commands(rows: &[PgRow], from: u64, through: u64) -> Result<Vec<LoggedCommand>> {
    let mut reader = LineReader::new();
    let mut commands = Vec::new();
    for row in rows {
        let mut lines = reader.open(row.try_get("format")?, row.try_get("entries")?)?;
        for revision in row.counter("first_revision")?..=row.counter("last_revision")? {
            let expected = from + commands.len() as u64;
            if expected > through {
                return Ok(commands);
            } else if revision < from {
                lines.skip()?;
                lines.skip()?;
            } else if revision == expected {
                let (origin, Json(command)) = lines.read()?;
                let Json(changes) = lines.read()?;
                commands.push(LoggedCommand { revision, origin, command, changes });
            } else {
                return Err(missing(expected));
            }
        }
    }
    Ok(commands)
}

/// Feeds the loader the last checkpoint up to `newest`, and gives its revision, or 0 if there is none.
async fn read_checkpoint(
    session: &mut Session,
    cluster: i64,
    newest: u64,
    loader: &mut Loader<impl State>,
) -> Result<u64> {
    let sql = "SELECT revision, format, chunks FROM berth.checkpoints WHERE cluster = $1 AND revision <= $2
               ORDER BY revision DESC LIMIT 1";
    let Some(header) = session.fetch_optional(sqlx::query(sql).bind(cluster).bind(bigint(newest))).await? else {
        return Ok(0);
    };
    let (revision, format) = (header.counter("revision")?, header.try_get("format")?);
    let sql = "SELECT records FROM berth.checkpoint_chunks WHERE cluster = $1 AND revision = $2 ORDER BY number";
    let mut rows = sqlx::query(sql).bind(cluster).bind(bigint(revision)).fetch(session.connection());
    let mut chunks = 0;
    while let Some(row) = within(QUERY_TIMEOUT, rows.try_next()).await? {
        loader.push(Piece { format, frames: row.try_get("records")?, content: Content::Chunk }).await?;
        chunks += 1;
    }
    if chunks != header.try_get::<i32, _>("chunks")? {
        return Err(Error::corrupt(format_args!("the checkpoint at revision {revision} is incomplete")));
    }
    Ok(revision)
}

async fn read_changes(
    session: &mut Session,
    cluster: i64,
    after: u64,
    through: u64,
    loader: &mut Loader<impl State>,
) -> Result<()> {
    let sql = "
        SELECT first_revision, last_revision, format, entries FROM berth.batches
        WHERE cluster = $1 AND last_revision > $2
            AND last_revision <= (SELECT min(last_revision) FROM berth.batches WHERE cluster = $1 AND last_revision >= $3)
        ORDER BY last_revision";
    if after == through {
        return Ok(());
    }
    let mut rows = sqlx::query(sql).bind(cluster).bind(bigint(after)).bind(bigint(through)).fetch(session.connection());
    let mut reached = after;
    while let Some(row) = within(QUERY_TIMEOUT, rows.try_next()).await? {
        if row.counter("first_revision")? != reached + 1 {
            break;
        }
        let last = row.counter("last_revision")?.min(through);
        let content = Content::Entries(last - reached);
        loader.push(Piece { format: row.try_get("format")?, frames: row.try_get("entries")?, content }).await?;
        reached = last;
    }
    if reached == through { Ok(()) } else { Err(missing(reached + 1)) }
}
