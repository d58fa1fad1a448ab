//! Checkpoints: the whole state at the end of a batch, so that a load need not read the log before it.

use berth_engine::Changes;

use crate::connection::{Pool, Store};
use crate::error::{Error, Result};
use crate::format::{FORMAT, Json};
use crate::frames::LineWriter;
use crate::head::Head;
use crate::types::{bigint, cluster_id, timestamp};

impl Store {
    /// Stores the state as it was at `head`, which the last checkpoint and the log give. It needs no lease, because it
    /// is refused unless that head is in the log.
    pub async fn checkpoint(&self, cluster: &str, head: &Head) -> Result<()> {
        let records = self.load_records(cluster, head.revision).await?;
        let encode = |chunk: Changes| {
            let mut writer = LineWriter::default();
            writer.push(&Json(&chunk));
            writer.finish()
        };
        let chunks: Vec<_> = tokio::task::spawn_blocking(move || records.into_chunks().map(encode).collect()).await?;

        let (cluster, revision) = (cluster_id(cluster), bigint(head.revision));
        let mut session = self.begin(Pool::Load).await?;
        let in_log = "SELECT FROM berth.batches WHERE cluster = $1 AND last_revision = $2 AND hash = $3";
        if session.fetch(sqlx::query(in_log).bind(cluster).bind(revision).bind(head.hash)).await?.is_empty() {
            session.finish().await?;
            return Err(Error::Diverged);
        }
        let header = sqlx::query(
            "INSERT INTO berth.checkpoints VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING RETURNING revision",
        )
        .bind(cluster)
        .bind(revision)
        .bind(timestamp(head.time))
        .bind(head.hash)
        .bind(FORMAT)
        .bind(chunks.len() as i32);
        if session.fetch_optional(header).await?.is_some() {
            for (chunk, number) in chunks.iter().zip(0_i32..) {
                let insert = sqlx::query("INSERT INTO berth.checkpoint_chunks VALUES ($1, $2, $3, $4)");
                session.fetch(insert.bind(cluster).bind(revision).bind(number).bind(chunk)).await?;
            }
        }
        session.finish().await
    }
}
