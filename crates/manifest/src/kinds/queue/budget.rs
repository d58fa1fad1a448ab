//! A queue's budgets.

use std::time::Duration;

use berth_engine::{Period, UsageBudget, WhenSpent};

use super::{MOST_SECONDS, validate_quota_resource};
use crate::common::fractional_quantity;
use crate::error::{Result, quoted};
use crate::syntax::Field;

pub(super) fn read(field: Field) -> Result<UsageBudget> {
    field.only(&["resource", "hours", "period", "whenSpent"])?;
    let resource = field.get("resource").required()?.name(validate_quota_resource)?;
    let period = field.get("period").required()?;
    let when_spent = field.get("whenSpent").choice(&[("Wait", WhenSpent::Wait), ("Borrow", WhenSpent::Borrow)])?;
    Ok(UsageBudget {
        hours: fractional_quantity(field.get("hours").required()?, &resource)?,
        period: period.check(parse_period(period.numeral()?))?,
        when_spent: when_spent.unwrap_or_default(),
        resource,
    })
}

/// Reads a period of the calendar, such as `month`, or a length, such as `12h`.
pub fn parse_period(text: &str) -> Result<Period, String> {
    let named = Period::NAMED.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    let length = || berth_duration::parse(text, Duration::from_secs(1)..=Duration::from_secs(MOST_SECONDS.into()));
    let whole = || length().filter(|it| it.subsec_nanos() == 0).map(|it| Period::Seconds(it.as_secs() as u32));
    named.map(|(_, period)| period).or_else(whole).ok_or_else(|| {
        let names = Period::NAMED.map(|(name, _)| name).join(", ");
        format!("{} is not one of {names}, or a length in whole seconds such as 12h or 14d", quoted(text))
    })
}

/// Fails with the key at fault and its problem.
pub(super) fn check(budget: &UsageBudget, earlier: &[UsageBudget]) -> Result<(), (&'static str, String)> {
    let UsageBudget { resource, hours, period, .. } = budget;
    validate_quota_resource(resource).map_err(|problem| ("resource", problem))?;
    if *hours < 0 {
        return Err(("hours", "must not be negative".into()));
    }
    if earlier.iter().any(|it| it.resource == *resource && it.period == *period) {
        return Err(("resource", format!("{} is given twice with the same period", quoted(resource))));
    }
    Ok(())
}
