//! Checkpoints: the whole state at the end of a batch, so that a load need not read the log before it.

use berth_engine::Changes;

use crate::connection::{Pool, Store};
use crate::error::{Error, Result};
use crate::format::{FORMAT, Json};
use crate::frames::LineWriter;
use crate::head::Head;
use crate::types::{bigint, cluster_id, timestamp};

const RECORDS_PER_CHUNK: usize = 8192;
const FEWEST_CHANGES: usize = 10_000;

pub struct Checkpoint {
    chunks: Vec<Vec<u8>>,
}

impl Checkpoint {
    /// Whether the log since the last checkpoint has outgrown the state. Checkpoints then cost at most one record for
    /// each that changes, and a load reads at most twice the state.
    pub fn is_due(changed_records: usize, record_count: usize) -> bool {
        changed_records > record_count.max(FEWEST_CHANGES)
    }

    /// Takes a while: call it on a blocking thread.
    pub fn encode(snapshot: Changes) -> Self {
        let Changes { objects, pods, statuses, removed, clears_holds, holds, evictions, past_use } = snapshot;
        let parts = cut(objects)
            .map(|objects| Changes { objects, ..Changes::default() })
            .chain(cut(pods).map(|pods| Changes { pods, ..Changes::default() }))
            .chain(cut(statuses).map(|statuses| Changes { statuses, ..Changes::default() }))
            .chain(cut(evictions).map(|evictions| Changes { evictions, ..Changes::default() }))
            .chain([Changes { removed, clears_holds, holds, past_use, ..Changes::default() }]);
        let encode = |part: Changes| {
            let mut writer = LineWriter::default();
            writer.push(&Json(&part));
            writer.finish()
        };
        Self { chunks: parts.map(encode).collect() }
    }
}

fn cut<T>(records: Vec<T>) -> impl Iterator<Item = Vec<T>> {
    let mut records = records.into_iter();
    std::iter::from_fn(move || (records.len() > 0).then(|| records.by_ref().take(RECORDS_PER_CHUNK).collect()))
}

impl Store {
    /// Stores the state as it was at `head`. It needs no lease, because it is refused unless that head is in the log.
    pub async fn save_checkpoint(&self, cluster: &str, head: &Head, checkpoint: &Checkpoint) -> Result<()> {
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
        .bind(checkpoint.chunks.len() as i32);
        if session.fetch_optional(header).await?.is_some() {
            for (chunk, number) in checkpoint.chunks.iter().zip(0_i32..) {
                let insert = sqlx::query("INSERT INTO berth.checkpoint_chunks VALUES ($1, $2, $3, $4)");
                session.fetch(insert.bind(cluster).bind(revision).bind(number).bind(chunk)).await?;
            }
        }
        session.finish().await
    }
}

#[cfg(test)]
mod tests {
    use berth_engine::{Job, Key};

    use super::*;
    use crate::frames::LineReader;

    #[test]
    fn the_chunks_carry_holds_evictions_and_past_use() {
        let job = |index: usize| Job::Pod(Key::new("team", format!("job-{index}")));
        let snapshot = Changes {
            holds: vec![(job(0), Some(Default::default()))],
            evictions: (0..=RECORDS_PER_CHUNK).map(|index| (job(index), Some(Default::default()))).collect(),
            past_use: Some(Default::default()),
            ..Changes::default()
        };

        let (mut reader, mut joined) = (LineReader::new(), Changes::default());
        for chunk in Checkpoint::encode(snapshot.clone()).chunks {
            let Json::<Changes>(part) = reader.open(FORMAT, &chunk).unwrap().read().unwrap();
            assert!(part.len() <= RECORDS_PER_CHUNK);
            joined.holds.extend(part.holds);
            joined.evictions.extend(part.evictions);
            joined.past_use = joined.past_use.or(part.past_use);
        }
        assert_eq!(joined, snapshot);
    }
}
