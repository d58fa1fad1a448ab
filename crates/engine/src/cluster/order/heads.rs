//! The first job of each line, ranked as a tree. A placement changes the level of each queue above it, and this way moves
//! one entry for each of those, not one for each line below them.

use std::collections::{BTreeMap, BTreeSet};

use super::Line;
use super::precedence::Precedence;
use crate::model::{Model, QueueId, ROOT};

type Head = (Precedence, Line);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Branch {
    Line(Line),
    /// All the lines that are ranked within this queue, or below it.
    Queue(QueueId),
}

#[derive(Default)]
pub(super) struct Heads {
    /// For each queue, the head of each branch right below it.
    ranked: BTreeMap<QueueId, BTreeSet<Head>>,
    by_branch: BTreeMap<Branch, Head>,
}

impl Heads {
    pub(super) fn first(&self) -> Option<&Head> {
        self.ranked.get(&ROOT)?.first()
    }

    pub(super) fn of(&self, line: &Line) -> Option<&Head> {
        self.by_branch.get(&Branch::Line(line.clone()))
    }

    /// Ranks a line and the branches above it anew. Returns whether any of them has changed.
    pub(super) fn update(
        &mut self,
        model: &Model,
        line: &Line,
        mut precedence: impl FnMut(&Line) -> Option<Precedence>,
    ) -> bool {
        let (mut branch, mut first, mut has_changed) = (Branch::Line(line.clone()), Some(line.clone()), false);
        for queue in model.tree.path(line.ranked_in) {
            let head = first.and_then(|line| Some((precedence(&line)?.below(model.tree[queue].depth), line)));
            let ranked = self.ranked.entry(queue).or_default();
            if self.by_branch.get(&branch) != head.as_ref() {
                has_changed = true;
                self.by_branch.remove(&branch).map(|old| ranked.remove(&old));
                ranked.extend(head.clone());
                self.by_branch.extend(head.map(|head| (branch, head)));
            }
            (branch, first) = (Branch::Queue(queue), ranked.first().map(|(_, line)| line.clone()));
        }
        has_changed
    }
}
