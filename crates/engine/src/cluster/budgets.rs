//! Counts what queues use against their budgets.
//!
//! A queue's record has what it had used at one time and the rate since, so it is written only when the rate changes, a
//! budget runs out or a period ends.

use std::collections::BTreeSet;

use super::Cluster;
use super::transaction::Transaction;
use crate::model::{Ledger, Model, saturate};
use crate::*;

const HOUR_MICROS: i128 = 3_600_000_000;

impl Spending {
    pub(crate) fn of(&self, budget: &UsageBudget) -> Option<&BudgetMeter> {
        self.meters.iter().find(|meter| meter.resource == budget.resource && meter.period == budget.period)
    }

    /// The budgets that have run out.
    pub(crate) fn spent(this: Option<&Self>) -> impl Iterator<Item = (&Name, Period)> {
        this.into_iter().flat_map(|it| &it.meters).filter(|it| it.is_spent).map(|it| (&it.resource, it.period))
    }

    /// In the period that `now` is in.
    fn used(&self, meter: &BudgetMeter, now: Time) -> i128 {
        let start = meter.period.around(now).start;
        let (before, from) = if self.as_of >= start { (meter.used, self.as_of) } else { (0, start) };
        before.saturating_add(i128::from(meter.rate) * now.since(from).as_micros() as i128)
    }

    /// Whether it says nothing that `earlier` does not, once time is allowed for.
    fn follows_from(&self, earlier: &Self) -> bool {
        let terms = |it: &BudgetMeter| (it.resource.clone(), it.period, it.rate, it.is_spent);
        self.due == earlier.due && self.meters.iter().map(terms).eq(earlier.meters.iter().map(terms))
    }
}

/// The queue's record as of now. `None` if it has no budget.
fn spending_of(model: &Model, name: &Name, now: Time) -> Option<Spending> {
    let (queue, earlier) = (&model.tree[model.tree.named(name)?], model.spending.get(name));
    let (mut meters, mut due) = (Vec::new(), Vec::new());
    for (budget, dimension) in &queue.budgets {
        let used = earlier.and_then(|it| Some(it.used(it.of(budget)?, now))).unwrap_or(0);
        let rate = saturate(queue.accounts[*dimension].by(Ledger::Present).used);
        let left = i128::from(budget.hours) * HOUR_MICROS - used;
        if left > 0 && rate > 0 {
            due.push(Time(now.0.saturating_add(saturate((left - 1) / i128::from(rate) + 1))));
        }
        due.extend((used > 0 || rate > 0).then(|| budget.period.around(now).end));
        let (resource, period) = (budget.resource.clone(), budget.period);
        meters.push(BudgetMeter { resource, period, used, rate, is_spent: left <= 0 });
    }
    (!meters.is_empty()).then(|| Spending { as_of: now, due: due.into_iter().min(), meters })
}

impl Transaction<'_> {
    /// Writes the records of the queues whose use or budgets have changed, or whose time has come.
    pub(super) fn settle_budgets(&mut self) {
        let (model, now) = (&mut self.cluster.model, self.context.now);
        let queues = self.journal.objects.iter().filter(|(reference, _)| reference.kind == Kind::Queue);
        let mut names: BTreeSet<Name> = queues.map(|(reference, _)| reference.key.name.clone()).collect();
        if names.is_empty() && model.spending.iter().len() == 0 {
            return;
        }
        model.tidy();
        names.extend(model.tree.take_recharged());
        names.extend(model.spending.due().take_while(|(due, _)| *due <= now).map(|(_, name)| name.clone()));
        for name in names {
            let (before, after) =
                (self.cluster.model.spending.get(&name), spending_of(&self.cluster.model, &name, now));
            let is_same = match (before, &after) {
                (Some(before), Some(after)) => after.follows_from(before),
                (before, after) => before.is_none() && after.is_none(),
            };
            if !is_same {
                self.journal.put_spending(self.cluster, name, after);
            }
        }
        self.cluster.model.tidy();
    }

    /// The clock has stepped from `from` to now, and nobody is billed for the step.
    pub(super) fn carry_budgets_over_step(&mut self, from: Option<Time>) {
        let now = self.context.now;
        let all: Vec<_> = self.cluster.model.spending.iter().map(|(name, it)| (name.clone(), it.clone())).collect();
        for (name, before) in all {
            let from = from.unwrap_or(now).max(before.as_of);
            let carry = |meter: &BudgetMeter| {
                let has_ended = meter.period.around(from).end <= now;
                BudgetMeter { used: if has_ended { 0 } else { before.used(meter, from) }, ..meter.clone() }
            };
            let after = Spending { as_of: now, due: Some(now), meters: before.meters.iter().map(carry).collect() };
            self.journal.put_spending(self.cluster, name, Some(after));
        }
    }
}

impl Cluster {
    /// In the order of the queue's spec.
    pub fn budgets(&self, queue: &Name, now: Time) -> Vec<BudgetReport> {
        let spending = spending_of(&self.model, queue, now).unwrap_or_default();
        let report = |budget: &UsageBudget| {
            let meter = spending.of(budget)?;
            let (used_hours, period) = (saturate(meter.used / HOUR_MICROS), budget.period.around(now));
            Some(BudgetReport { budget: budget.clone(), used_hours, period, is_spent: meter.is_spent })
        };
        self.model.catalog.queue(queue).into_iter().flat_map(|queue| &queue.budgets).filter_map(report).collect()
    }
}
