//! Turns executed commands into the bytes that a commit writes. It needs neither the database nor the previous batch,
//! so it can run on any thread.

use std::panic::resume_unwind;

use crate::block::{BLOCK_SIZE, Block};
use crate::decision_row::DecisionRow;
use crate::entry::Entry;
use crate::fleet::FleetClaim;
use crate::format::{FORMAT, Json};
use crate::frames::{self, LineWriter};
use crate::head::{Head, Link};
use crate::log_size::LogSize;
use crate::requests::Request;
use crate::types::cluster_id;

/// Up to this many decision rows travel with the batch in one statement. Above it, COPY is faster despite its round trips.
const INLINE_ROWS: usize = 128;
/// From this many, the rows are encoded on a thread of their own, beside the log.
const PARALLEL_ROWS: usize = 2_000;

/// Something that only one transaction in the whole fleet may take.
#[derive(Clone, Debug)]
pub enum Claim {
    Request(Request),
    Fleet(FleetClaim),
}

/// Everything that one transaction writes.
pub struct Batch {
    /// `None` without entries: the head then stays as it is.
    pub(crate) link: Option<Link>,
    pub(crate) entries: Vec<u8>,
    pub log_size: LogSize,
    pub(crate) rows: Rows,
    /// With their replies compressed.
    pub(crate) requests: Vec<Request>,
    pub(crate) jobs: Vec<FleetClaim>,
    pub(crate) sync_id: Option<String>,
}

pub(crate) enum Rows {
    Inline(Vec<DecisionRow>),
    /// Tuples of binary COPY for each of [`TABLES`].
    Copy([Vec<u8>; TABLES.len()]),
}

/// Where decisions are stored, in the order that the hash chain covers them.
pub(crate) const TABLES: [&str; 3] = ["decision_rows", "decision_blocks", "block_names"];

impl Batch {
    /// The entries' revisions must be consecutive. `sync_id`, if given, becomes the cluster's current one.
    pub fn encode<'a>(
        cluster: &str,
        entries: impl IntoIterator<Item = &'a Entry>,
        claims: &[Claim],
        sync_id: Option<&str>,
    ) -> Self {
        let cluster = cluster_id(cluster);
        let entries: Vec<&Entry> = entries.into_iter().collect();
        debug_assert!(entries.is_sorted_by(|earlier, later| earlier.revision + 1 == later.revision));

        let decisions: usize = entries.iter().map(|entry| entry.effects.decisions.len()).sum();
        let rows = || encode_rows(cluster, &entries, decisions);
        let ((log, log_size), (rows, rows_hash)) = std::thread::scope(|scope| {
            let beside =
                (decisions >= PARALLEL_ROWS).then(|| std::thread::Builder::new().spawn_scoped(scope, rows).ok());
            let log = encode_log(&entries);
            (
                log,
                beside.flatten().map_or_else(rows, |thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))),
            )
        });
        let link = entries.first().zip(entries.last()).map(|(first, last)| Link {
            cluster,
            first_revision: first.revision,
            last_revision: last.revision,
            last_time: last.origin.time,
            format: FORMAT,
            entries: blake3::hash(&log),
            rows: rows_hash,
        });

        let (mut requests, mut jobs) = (Vec::new(), Vec::new());
        for claim in claims {
            match claim {
                Claim::Request(request) => requests.push(Request {
                    id: request.id.clone(),
                    reply: frames::compress(&request.reply).into(),
                    ..*request
                }),
                Claim::Fleet(claim) => jobs.push(claim.clone()),
            }
        }
        Self { link, entries: log, log_size, rows, requests, jobs, sync_id: sync_id.map(str::to_owned) }
    }

    /// The head that committing this batch after `head` gives.
    pub(crate) fn head_after(&self, head: &Head) -> Head {
        self.link.as_ref().map_or(*head, |link| link.after(&head.hash))
    }

    /// Roughly how many bytes it sends.
    pub fn size(&self) -> usize {
        let rows: usize = match &self.rows {
            Rows::Inline(rows) => rows.iter().map(|row| row.detail.len()).sum(),
            Rows::Copy(tables) => tables.iter().map(Vec::len).sum(),
        };
        self.entries.len() + rows + self.requests.iter().map(|request| request.reply.len()).sum::<usize>()
    }
}

fn encode_log(entries: &[&Entry]) -> (Vec<u8>, LogSize) {
    let (mut log, mut size) = (LineWriter::default(), LogSize::default());
    for Entry { origin, command, effects, .. } in entries {
        let bytes = log.push(&(origin, Json(command))) + log.push(&Json(&effects.changes));
        size += LogSize::of_entry(&effects.changes, bytes);
    }
    // After the entries, where those who load the state need not look.
    for Entry { origin, effects, .. } in entries {
        effects.runs.iter().for_each(|event| _ = log.push(&(Json(&origin.time), Json(event))));
    }
    (log.finish(), size)
}

fn encode_rows(cluster: i64, entries: &[&Entry], count: usize) -> (Rows, blake3::Hash) {
    const TYPICAL_DECISION_BYTES: usize = 512;
    let (mut inline, [mut rows, mut blocks, mut names]) = (Vec::<DecisionRow>::new(), <[Vec<u8>; 3]>::default());
    for entry in entries {
        let decisions = entry.effects.decisions.len();
        if decisions < BLOCK_SIZE {
            for row in (0..decisions).map(|position| DecisionRow::of(entry, position)) {
                row.write_tuple(cluster, &mut rows);
                inline.extend((count <= INLINE_ROWS).then_some(row));
            }
            continue;
        }
        blocks.reserve(decisions * TYPICAL_DECISION_BYTES);
        for block in Block::all_of(entry) {
            block.write_tuple(cluster, &mut blocks);
            block.names().iter().for_each(|name| name.write_tuple(cluster, &mut names));
        }
    }
    let hash = blake3::Hasher::new().update(&rows).update(&blocks).update(&names).finalize();
    (if inline.len() == count { Rows::Inline(inline) } else { Rows::Copy([rows, blocks, names]) }, hash)
}
