//! What each queue has used of its budgets, by when that must next be looked at.

use std::collections::{BTreeMap, BTreeSet};

use super::Model;
use crate::{Name, Spending, Time, UsageBudget};

#[derive(Default)]
pub(crate) struct Spendings {
    by_queue: BTreeMap<Name, Spending>,
    by_due: BTreeSet<(Time, Name)>,
}

impl Spendings {
    pub(crate) fn get(&self, queue: &str) -> Option<&Spending> {
        self.by_queue.get(queue)
    }

    /// By queue.
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (&Name, &Spending)> {
        self.by_queue.iter()
    }

    /// Soonest first.
    pub(crate) fn due(&self) -> impl Iterator<Item = &(Time, Name)> {
        self.by_due.iter()
    }

    pub(crate) fn is_spent(&self, queue: &str, budget: &UsageBudget) -> bool {
        self.get(queue).and_then(|spending| spending.of(budget)).is_some_and(|meter| meter.is_spent)
    }
}

impl Model {
    pub(crate) fn put_spending(&mut self, queue: &Name, spending: Option<Spending>) -> Option<Spending> {
        let Spendings { by_queue, by_due } = &mut self.spending;
        let previous = by_queue.remove(queue);
        if let Some(due) = previous.as_ref().and_then(|it| it.due) {
            by_due.remove(&(due, queue.clone()));
        }
        if !Spending::spent(previous.as_ref()).eq(Spending::spent(spending.as_ref())) {
            self.tree.outdate();
        }
        by_due.extend(spending.as_ref().and_then(|it| it.due).map(|due| (due, queue.clone())));
        by_queue.extend(spending.map(|spending| (queue.clone(), spending)));
        previous
    }
}
