//! CEL's conversions and optional values, and the operators that Berth runs itself.

use cel::common::ast::operators::ADD;
use cel::common::types::{CelList, CelOptional};
use cel::common::value::Val;

use super::{Call, Outcome, Overload, boolean};
use crate::types::Kind::{self, *};
use crate::types::Type;
use crate::values::elements;

pub(crate) const EQUALS: &str = "==";

pub(super) const OVERLOADS: &[Overload] = &[
    Overload::new(ADD, &[Dyn, Dyn], Dyn).runs(add),
    Overload::new(EQUALS, &[Dyn, Dyn], Bool).runs(equals),
    Overload::new("size", &[String], Int),
    Overload::new("size", &[Bytes], Int),
    Overload::new("size", &[List], Int),
    Overload::new("size", &[Map], Int),
    Overload::new(".size", &[String], Int),
    Overload::new(".size", &[Bytes], Int),
    Overload::new(".size", &[List], Int),
    Overload::new(".size", &[Map], Int),
    Overload::new("bool", &[Dyn], Bool),
    Overload::new("bytes", &[Dyn], Bytes),
    Overload::new("double", &[Dyn], Double),
    Overload::new("dyn", &[Dyn], Dyn),
    Overload::new("int", &[Dyn], Int),
    Overload::new("string", &[Dyn], String),
    Overload::new("type", &[Dyn], Kind::Type),
    Overload::new("uint", &[Dyn], Uint),
    Overload::new("optional.none", &[], Optional),
    Overload::generic("optional.of", &[Dyn], optional),
    Overload::generic("optional.ofNonZeroValue", &[Dyn], optional),
    Overload::new(".hasValue", &[Optional], Bool),
    Overload::generic(".value", &[Optional], Type::element),
    Overload::new("optional.unwrap", &[List], List).runs(present_values),
    Overload::new(".unwrapOpt", &[List], List).runs(present_values),
];

fn optional(value: &Type) -> Type {
    Type::containing(Optional, value.clone())
}

fn present_values<'v>(call: &Call<'_, 'v>) -> Outcome<'v> {
    let mut values = Vec::new();
    for element in elements(call.value(0)) {
        let optional = element.downcast_ref::<CelOptional>().ok_or_else(|| call.no_overload())?;
        values.extend(optional.option().map(Val::clone_as_boxed));
    }
    Ok(Box::new(CelList::from(values)))
}

fn add<'v>(call: &Call<'_, 'v>) -> Outcome<'v> {
    let (left, right) = (call.value(0), call.value(1));
    let adder = left.as_adder().filter(|_| Kind::of(left) == Kind::of(right)).ok_or_else(|| call.no_overload())?;
    Ok(adder.add(right)?.into_owned())
}

/// In Kubernetes `version == "1.2.3"` is an error, where other values of two types are just unequal.
fn equals<'v>(call: &Call<'_, 'v>) -> Outcome<'v> {
    match [0, 1].map(|index| Kind::of(call.value(index))) {
        [left @ (Quantity | Semver), right] if right != left && right != Null => Err(call.no_overload()),
        _ => boolean(call.value(0).equals(call.value(1))),
    }
}
