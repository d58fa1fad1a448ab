//! Tells by counting, at far less cost than an attempt, that a job still lacks room.

use foldhash::HashMap;

use super::entry::Entry;
use crate::model::{Model, PodId, QueueId};
use crate::sharing::{Demand, Entitlement, could_be_owed, may_preempt, outranks_any, outranks_within};
use crate::{Config, Job, Key, Name};

/// So many pieces of free room, each on one node.
#[derive(Clone)]
struct Pieces {
    resource: Name,
    size: i64,
    count: usize,
}

/// What a job lacks, with enough about the job to tell that it still does without a look at it.
pub(super) struct Lack {
    pieces: Pieces,
    /// With the version of the tree.
    queue: (QueueId, u64),
    priority: i32,
}

#[derive(Default)]
pub(super) struct RoomCheck {
    /// By resource and size, how many pieces have been found, and whether there are no more.
    found: HashMap<(Name, i64), (usize, bool)>,
    /// In the log of changed nodes.
    position: u64,
}

impl RoomCheck {
    /// `None` if an attempt might succeed.
    pub(super) fn lack(&mut self, model: &Model, config: &Config, job: &Job, entry: &Entry) -> Option<Lack> {
        if entry.must_try || !entry.is_uniform || !config.all_requests_count() || fits_where_nominated(model, entry) {
            return None;
        }
        let first = entry.needed[0];
        // A nominee has its room, and looks only for better.
        let count = if entry.is_nominated { 1 } else { entry.needed.len() };
        // Moves can join free room into larger pieces.
        let may_move = config.queue().max_moved_pods > 0 && !entry.is_nominated;
        let requests = model.template(first).demand.room().iter().filter(|(_, amount)| **amount > 0);
        let mut needs = requests.map(|(resource, amount)| {
            let (size, count) = if may_move { (1, count.saturating_mul(*amount as usize)) } else { (*amount, count) };
            Pieces { resource: resource.clone(), size, count }
        });
        let pieces = needs.find(|pieces| !self.has(model, pieces))?;

        let queue = model.pods[first].membership.queue;
        let is_owed = || {
            could_be_owed(model, config.queue(), queue, model.tree.shared)
                && !Entitlement::of(model, config.queue(), job, Demand::Pods(&entry.needed)).owed().is_empty()
        };
        let could_evict = || {
            (model.holds.get(job).is_some() || outranks_any(model, first) || is_owed())
                && may_preempt(model, config, first)
        };
        let (queue, priority) = ((queue, model.tree.version), model.pods[first].record.priority);
        (entry.is_nominated || !could_evict()).then_some(Lack { pieces, queue, priority })
    }

    /// For a job that has neither a hold nor a nomination. It may say no of one that does still lack room.
    pub(super) fn still_lacks(&mut self, model: &Model, config: &Config, lack: &Lack) -> bool {
        let (queue, version) = lack.queue;
        version == model.tree.version
            && !self.has(model, &lack.pieces)
            && !outranks_within(model, queue, lack.priority)
            && !could_be_owed(model, config.queue(), queue, model.tree.shared)
    }

    fn has(&mut self, model: &Model, Pieces { resource, size, count }: &Pieces) -> bool {
        if std::mem::replace(&mut self.position, model.nodes.load_log.position()) != self.position {
            self.found.clear();
        }
        let (found, are_all) = self.found.entry((resource.clone(), *size)).or_default();
        if *found < *count && !*are_all {
            let free = model.nodes.resource(resource).into_iter().flat_map(|column| &column.free);
            *found = 0;
            *are_all = !free.filter(|free| *free >= size).any(|free| {
                *found = found.saturating_add((free / size) as usize);
                *found >= *count
            });
        }
        *found >= *count
    }
}

/// Whether other pods than the victims have left, so that the minimum, or a spare, need not wait for those.
fn fits_where_nominated(model: &Model, entry: &Entry) -> bool {
    let fits = |pod: &PodId| {
        let mut requests = model.template(*pod).demand.requests.iter().filter(|(_, amount)| **amount > 0);
        model.pods[*pod].node.is_some_and(|node| requests.all(|(resource, _)| model.nodes.free(node, resource) >= 0))
    };
    // A gang that was evicted whole is waited for whole.
    let is_gang_member =
        |victim: &Key| model.pods.get(victim).is_some_and(|it| it.evicted && it.pod.spec.group.is_some());
    match &entry.needed[..] {
        _ if (entry.victims.is_empty() && !entry.is_nominated) || entry.victims.iter().any(is_gang_member) => false,
        [_] => entry.waiting.iter().any(fits),
        minimum => minimum.iter().all(fits),
    }
}
