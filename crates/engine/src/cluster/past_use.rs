//! The decaying record of what each queue has used, which corrects its weight.

use std::time::Duration;

use super::transaction::Transaction;
use crate::model::{Ledger, Model, Origin, QueueId, ROOT, billionths};
use crate::{PastUse, QueuePolicy, Time};

/// Use is sampled about 32 times in a half-life.
fn interval(half_life: Duration) -> Duration {
    (half_life / 32).clamp(Duration::from_secs(1), Duration::from_secs(900))
}

/// When use should next be recorded. Never while nothing runs, so that an idle cluster writes nothing.
pub(super) fn next_due(model: &Model, policy: &QueuePolicy) -> Option<Time> {
    match policy.usage_half_life.filter(|_| model.tree.has_queues()) {
        Some(half_life) => model.tree[ROOT]
            .children
            .iter()
            .any(|queue| share(model, *queue) > 0)
            .then(|| model.past_use().as_of + interval(half_life)),
        None => (*model.past_use() != PastUse::default()).then(Time::default),
    }
}

/// The queue's dominant share of what queues deserve, or of any resource where they deserve nothing.
fn share(model: &Model, queue: QueueId) -> i64 {
    let tree = &model.tree;
    let of = |index: usize| {
        billionths(tree[queue].accounts[index].by(Ledger::Present).used, tree.dimensions[index].capacity)
    };
    if tree.shared.is_empty() { tree.unlabelled } else { tree.shared }.iter().filter_map(of).max().unwrap_or(0)
}

impl Transaction<'_> {
    pub(super) fn record_use(&mut self) {
        let (model, now) = (&self.cluster.model, self.context.now);
        let half_life = self.context.config.queue().usage_half_life.filter(|_| model.tree.has_queues());
        let past_use = half_life.map_or_else(PastUse::default, |half_life| {
            // `libm`, because the platform's may differ in the last bit from one machine to the next.
            let decay = |span: Duration| libm::exp2(-span.as_secs_f64() / half_life.as_secs_f64());
            let (past, elapsed) = (model.past_use(), now.since(model.past_use().as_of));
            let (kept, added) = (decay(elapsed), 1.0 - decay(elapsed.min(interval(half_life))));
            let queues = model.tree.ids().filter(|queue| matches!(model.tree[*queue].origin, Origin::Queue(_)));
            let average = |queue: QueueId| {
                let name = &model.tree[queue].name;
                (name.clone(), (past.by_queue.amount(name) as f64 * kept + share(model, queue) as f64 * added) as i64)
            };
            PastUse { as_of: now, by_queue: queues.map(average).filter(|(_, used)| *used > 0).collect() }
        });
        self.journal.put_past_use(self.cluster, past_use);
    }
}
