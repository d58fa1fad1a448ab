//! Which nodes changed lately, so that a cache can catch up on those alone.

use super::NodeId;

/// Past this many changes a cache does better to start over.
const KEPT: usize = 4096;

#[derive(Default)]
pub(crate) struct ChangeLog {
    dropped: u64,
    recent: Vec<NodeId>,
}

impl ChangeLog {
    pub(super) fn push(&mut self, node: NodeId) {
        if self.recent.len() == 2 * KEPT {
            self.recent.drain(..KEPT);
            self.dropped += KEPT as u64;
        }
        self.recent.push(node);
    }

    /// Makes every earlier position too old to catch up from.
    pub(super) fn invalidate(&mut self) {
        self.dropped = self.position() + 1;
        self.recent.clear();
    }

    pub(crate) fn position(&self) -> u64 {
        self.dropped + self.recent.len() as u64
    }

    /// `None` when the position is too old.
    pub(crate) fn since(&self, position: u64) -> Option<&[NodeId]> {
        self.recent.get(position.checked_sub(self.dropped)? as usize..)
    }
}
