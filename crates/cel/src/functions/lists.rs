//! Kubernetes' list library, and CEL's lists and sets extensions.

use std::cmp::Ordering;

use cel::ExecutionError;
use cel::common::types::{CelInt, CelList, CelOptional};
use cel::common::value::Val;

use super::{Call, Outcome, Overload, boolean, int};
use crate::types::Kind::{self, Bool, Dyn, Int, List, Optional};
use crate::types::Type;
use crate::values::elements;

pub(super) const OVERLOADS: &[Overload] = &[
    Overload::new(".isSorted", &[List], Bool).runs(is_sorted),
    Overload::generic(".sum", &[List], Type::element).runs(sum),
    Overload::generic(".min", &[List], Type::element).runs(|call| extreme(call, Ordering::Less)),
    Overload::generic(".max", &[List], Type::element).runs(|call| extreme(call, Ordering::Greater)),
    Overload::new(".indexOf", &[List, Dyn], Int).runs(|call| int(positions(call).next().unwrap_or(-1))),
    Overload::new(".lastIndexOf", &[List, Dyn], Int).runs(|call| int(positions(call).last().unwrap_or(-1))),
    Overload::generic(".first", &[List], optional_element).runs(|call| optional(elements(call.value(0)).next())),
    Overload::generic(".last", &[List], optional_element).runs(|call| optional(elements(call.value(0)).last())),
    Overload::generic(".slice", &[List, Int, Int], Type::clone),
    Overload::generic(".reverse", &[List], Type::clone),
    Overload::generic(".distinct", &[List], Type::clone).costs(|call| call.size(0).pow(2)),
    Overload::generic(".sort", &[List], Type::clone).costs(|call| sort_steps(call.size(0))),
    // What the macro `sortBy` calls.
    Overload::generic(".@sortByAssociatedKeys", &[List, List], Type::clone).costs(|call| sort_steps(call.size(1))),
    Overload::new(".flatten", &[List], List),
    Overload::new(".flatten", &[List, Int], List),
    Overload::generic("lists.range", &[Int], |int| Type::containing(List, int.clone())).runs(range),
    Overload::new("sets.contains", &[List, List], Bool).costs(pairs),
    Overload::new("sets.equivalent", &[List, List], Bool).costs(pairs),
    Overload::new("sets.intersects", &[List, List], Bool).costs(pairs),
];

fn optional_element(list: &Type) -> Type {
    Type::containing(Optional, list.element())
}

fn optional<'v>(value: Option<&(dyn Val + 'v)>) -> Outcome<'v> {
    Ok(Box::new(CelOptional::from(value.map(Val::clone_as_boxed))))
}

fn pairs(call: &Call) -> u64 {
    call.size(0) * call.size(1)
}

fn sort_steps(size: u64) -> u64 {
    size * u64::from(size.ilog2())
}

fn compare(call: &Call, left: &dyn Val, right: &dyn Val) -> Result<Ordering, ExecutionError> {
    left.as_comparer().ok_or_else(|| call.no_overload())?.compare(right)
}

fn is_sorted<'v>(call: &Call<'_, 'v>) -> Outcome<'v> {
    for (left, right) in elements(call.value(0)).zip(elements(call.value(0)).skip(1)) {
        if compare(call, left, right)?.is_gt() {
            return boolean(false);
        }
    }
    boolean(true)
}

fn sum<'v>(call: &Call<'_, 'v>) -> Outcome<'v> {
    let mut terms = elements(call.value(0));
    let Some(first) = terms.next() else { return int(0) };
    if !Kind::of(first).is_number() {
        return Err(call.no_overload());
    }
    terms.try_fold(first.clone_as_boxed(), |total, term| {
        Ok(total.as_adder().ok_or_else(|| call.no_overload())?.add(term)?.into_owned())
    })
}

fn extreme<'v>(call: &Call<'_, 'v>, wanted: Ordering) -> Outcome<'v> {
    let mut candidates = elements(call.value(0));
    let mut best = candidates.next().ok_or_else(|| call.error("the list is empty"))?;
    for candidate in candidates {
        if compare(call, candidate, best)? == wanted {
            best = candidate;
        }
    }
    Ok(best.clone_as_boxed())
}

fn positions(call: &Call) -> impl Iterator<Item = i64> {
    (0..).zip(elements(call.value(0))).filter(|(_, element)| element.equals(call.value(1))).map(|(index, _)| index)
}

fn range<'v>(call: &Call<'_, 'v>) -> Outcome<'v> {
    let length = call.int(0)?.max(0);
    call.meter.charge(length.unsigned_abs())?;
    let numbers = (0..length).map(|number| Box::new(CelInt::from(number)) as Box<dyn Val>);
    Ok(Box::new(CelList::from(numbers.collect::<Vec<_>>())))
}
