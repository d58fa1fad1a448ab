//! What a pod remembers of binds that were refused.

use std::time::Duration;

use crate::{Name, Time};

/// Longer than any requeued pod rests, or its next attempt would be free to choose the same node.
const FIRST_PAUSE: Duration = Duration::from_secs(4);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// After this many refusals the fault is probably the pod's own, and it should not go from node to node.
const REFUSALS_BEFORE_REST: u32 = 3;
const MOST_NODES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BindRefusals {
    /// The latest last.
    pub nodes: Vec<Name>,
    pub count: u32,
    pub latest: Time,
    /// Of the latest.
    pub cause: Name,
}

impl BindRefusals {
    pub(crate) fn add(&mut self, nodes: &[Name], cause: &Name, now: Time) {
        let nodes = &nodes[nodes.len().saturating_sub(MOST_NODES)..];
        self.nodes.retain(|node| !nodes.contains(node));
        self.nodes.extend_from_slice(nodes);
        self.nodes.drain(..self.nodes.len().saturating_sub(MOST_NODES));
        (self.count, self.latest, self.cause) = (self.count.saturating_add(1), now, cause.clone());
    }

    fn pause(&self) -> Duration {
        FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.count.saturating_sub(1))).min(LONGEST_PAUSE)
    }

    /// Until when the pod is kept off [`Self::nodes`].
    pub(crate) fn avoids_until(&self) -> Time {
        self.latest + self.pause()
    }

    /// Until when it is kept off all nodes. That ends first, so that it then tries one that has not refused it.
    pub(crate) fn rests_until(&self) -> Time {
        self.latest + if self.count < REFUSALS_BEFORE_REST { Duration::ZERO } else { self.pause() / 2 }
    }
}
