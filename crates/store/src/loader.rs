//! Decodes checkpoint chunks and batches into a state.

use berth_engine::{Changes, Cluster};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::error::Result;
use crate::format::Json;
use crate::frames::LineReader;
use crate::log_size::LogSize;

/// How many stored bytes are decoded in one step.
pub(crate) const STEP_BYTES: usize = 64 << 10;

/// What stored changes can be applied to.
pub(crate) trait State: Default + Send + 'static {
    fn restore(&mut self, changes: Changes);
}

impl State for Cluster {
    fn restore(&mut self, changes: Changes) {
        Cluster::restore(self, changes);
    }
}

pub(crate) struct Piece {
    pub(crate) format: i32,
    pub(crate) frames: Vec<u8>,
    pub(crate) content: Content,
}

pub(crate) enum Content {
    Chunk,
    /// How many of a batch's entries are wanted.
    Entries(u64),
}

/// Decodes one step on one thread while another restores the step before. Memory beyond the state stays bounded.
pub(crate) struct Loader<S> {
    pending: Vec<Piece>,
    pending_bytes: usize,
    logged: LogSize,
    restoring: JoinHandle<S>,
}

impl<S: State> Loader<S> {
    pub(crate) fn new() -> Self {
        Self {
            pending: Vec::new(),
            pending_bytes: 0,
            logged: LogSize::default(),
            restoring: spawn_blocking(S::default),
        }
    }

    pub(crate) async fn push(&mut self, piece: Piece) -> Result<()> {
        self.pending_bytes += piece.frames.len();
        self.pending.push(piece);
        if self.pending_bytes >= STEP_BYTES { self.step().await } else { Ok(()) }
    }

    async fn step(&mut self) -> Result<()> {
        let pieces = std::mem::take(&mut self.pending);
        self.pending_bytes = 0;
        let (decoded, logged) = spawn_blocking(move || decode_changes(&pieces)).await??;
        self.logged += logged;
        let mut state = (&mut self.restoring).await?;
        self.restoring = spawn_blocking(move || {
            decoded.into_iter().for_each(|changes| state.restore(changes));
            state
        });
        Ok(())
    }

    pub(crate) async fn finish(mut self) -> Result<(S, LogSize)> {
        self.step().await?;
        Ok((self.restoring.await?, self.logged))
    }
}

/// Also measures what came from the log.
fn decode_changes(pieces: &[Piece]) -> Result<(Vec<Changes>, LogSize)> {
    let mut reader = LineReader::new();
    let (mut decoded, mut logged) = (Vec::new(), LogSize::default());
    for piece in pieces {
        let mut lines = reader.open(piece.format, &piece.frames)?;
        match piece.content {
            Content::Chunk => decoded.push(lines.read::<Json<Changes>>()?.0),
            Content::Entries(count) => {
                for _ in 0..count {
                    let command_bytes = lines.skip()?;
                    let Json::<Changes>(changes) = lines.read()?;
                    logged += LogSize::of_entry(&changes, command_bytes + lines.line_length());
                    decoded.push(changes);
                }
            }
        }
    }
    Ok((decoded, logged))
}
