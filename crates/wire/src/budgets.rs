//! Queues' budgets, to and from the engine's.

use berth_engine::{BudgetReport, UsageBudget, WhenSpent};
use berth_manifest::{parse_fractional_quantity, parse_period};
use berth_proto::v1;

use crate::invalid::{At as _, Invalid};
use crate::values::{quantity, timestamp};

pub(crate) fn parse_budget(given: &v1::QueueBudget) -> Result<UsageBudget, Invalid> {
    let when_spent = match given.when_spent.try_into() {
        Ok(v1::WhenSpent::Unspecified | v1::WhenSpent::Wait) => WhenSpent::Wait,
        Ok(v1::WhenSpent::Borrow) => WhenSpent::Borrow,
        _ => return Err(Invalid::new("when_spent", format!("{} is not one of its values", given.when_spent))),
    };
    Ok(UsageBudget {
        resource: given.resource.as_str().into(),
        hours: parse_fractional_quantity(&given.resource, &given.hours).at("hours")?,
        period: parse_period(&given.period).at("period")?,
        when_spent,
    })
}

pub(crate) fn budget(budget: &UsageBudget) -> v1::QueueBudget {
    let when_spent = match budget.when_spent {
        WhenSpent::Wait => v1::WhenSpent::Wait,
        WhenSpent::Borrow => v1::WhenSpent::Borrow,
    };
    v1::QueueBudget {
        resource: budget.resource.as_str().into(),
        hours: quantity(&budget.resource, budget.hours),
        period: budget.period.to_string(),
        when_spent: when_spent.into(),
    }
}

pub(crate) fn budget_status(report: &BudgetReport) -> v1::QueueBudgetStatus {
    v1::QueueBudgetStatus {
        budget: Some(budget(&report.budget)),
        used_hours: quantity(&report.budget.resource, report.used_hours),
        spent: report.is_spent,
        start_time: Some(timestamp(report.period.start)),
        end_time: Some(timestamp(report.period.end)),
    }
}
