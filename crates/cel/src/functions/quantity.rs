//! Kubernetes' quantity library.

use std::cmp::Ordering;

use berth_quantity::Quantity as Amount;
use cel::ExecutionError;
use cel::common::types::CelDouble;

use super::{Call, Outcome, Overload, boolean, int, sign};
use crate::types::Kind::{Bool, Double, Int, Quantity, String};
use crate::values::CelQuantity;

const UNIT: i128 = Amount::whole(1).nanos();

pub(super) const OVERLOADS: &[Overload] = &[
    Overload::new("quantity", &[String], Quantity).runs(parse),
    Overload::new("isQuantity", &[String], Bool).runs(|call| boolean(call.text(0)?.parse::<Amount>().is_ok())),
    // Kubernetes declares the function, and documents the method.
    Overload::new("sign", &[Quantity], Int).runs(signum),
    Overload::new(".sign", &[Quantity], Int).runs(signum),
    Overload::new(".compareTo", &[Quantity, Quantity], Int).runs(|call| sign(compare(call)?)),
    Overload::new(".isLessThan", &[Quantity, Quantity], Bool).runs(|call| boolean(compare(call)?.is_lt())),
    Overload::new(".isGreaterThan", &[Quantity, Quantity], Bool).runs(|call| boolean(compare(call)?.is_gt())),
    Overload::new(".isInteger", &[Quantity], Bool).runs(|call| boolean(integer(amount(call, 0)?).is_some())),
    Overload::new(".asInteger", &[Quantity], Int).runs(as_integer),
    Overload::new(".asApproximateFloat", &[Quantity], Double).runs(as_float),
    Overload::new(".add", &[Quantity, Quantity], Quantity).runs(add),
    Overload::new(".add", &[Quantity, Int], Quantity).runs(add),
    Overload::new(".sub", &[Quantity, Quantity], Quantity).runs(sub),
    Overload::new(".sub", &[Quantity, Int], Quantity).runs(sub),
];

/// An argument that is a quantity or an int.
fn amount(call: &Call, index: usize) -> Result<Amount, ExecutionError> {
    match call.value(index).downcast_ref::<CelQuantity>() {
        Some(quantity) => Ok(quantity.0),
        None => call.int(index).map(Amount::whole),
    }
}

fn integer(amount: Amount) -> Option<i64> {
    i64::try_from(amount.nanos() / UNIT).ok().filter(|&units| Amount::whole(units) == amount)
}

fn parse<'v>(call: &Call<'_, 'v>) -> Outcome<'v> {
    let text = call.text(0)?;
    Ok(Box::new(CelQuantity(text.parse().map_err(|error| call.error(format_args!("{text:?}: {error}")))?)))
}

fn signum<'v>(call: &Call<'_, 'v>) -> Outcome<'v> {
    sign(amount(call, 0)?.cmp(&Amount::ZERO))
}

fn compare(call: &Call) -> Result<Ordering, ExecutionError> {
    Ok(amount(call, 0)?.cmp(&amount(call, 1)?))
}

fn as_integer<'v>(call: &Call<'_, 'v>) -> Outcome<'v> {
    let amount = amount(call, 0)?;
    int(integer(amount).ok_or_else(|| call.error(format_args!("{amount} is not a 64-bit integer")))?)
}

/// In two parts, so that a whole number stays exact.
fn as_float<'v>(call: &Call<'_, 'v>) -> Outcome<'v> {
    let nanos = amount(call, 0)?.nanos();
    Ok(Box::new(CelDouble::from((nanos / UNIT) as f64 + (nanos % UNIT) as f64 / UNIT as f64)))
}

fn add<'v>(call: &Call<'_, 'v>) -> Outcome<'v> {
    Ok(Box::new(CelQuantity(amount(call, 0)? + amount(call, 1)?)))
}

fn sub<'v>(call: &Call<'_, 'v>) -> Outcome<'v> {
    Ok(Box::new(CelQuantity(amount(call, 0)? - amount(call, 1)?)))
}
