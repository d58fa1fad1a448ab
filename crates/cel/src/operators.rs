//! The types of CEL's operators and of field selection.

use cel::common::ast::operators::*;

use crate::types::Kind::{self, Bool, Bytes, Device, Double, Dyn, Int, List, Map, Null, Optional, Quantity, Uint};
use crate::types::Type;

/// The step of the macros that build a map.
const MAP_INSERT: &str = "cel.@mapInsert";

/// No source can spell an operator's name.
pub(crate) fn is_operator(name: &str) -> bool {
    name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.')
}

/// The result's type, or none if no values of these types have one.
pub(crate) fn operation(operator: &str, operands: &[Type]) -> Option<Type> {
    let (fits, result) = match (operator, operands) {
        (LOGICAL_AND | LOGICAL_OR | LOGICAL_NOT | NOT_STRICTLY_FALSE, _) => {
            (operands.iter().all(|operand| operand.kind.fits(Bool)), Bool.into())
        }
        (CONDITIONAL, [condition, yes, no]) => (condition.kind.fits(Bool), yes.clone().union(no.clone())),
        (EQUALS | NOT_EQUALS, [left, right]) => (can_be_equal(left.kind, right.kind), Bool.into()),
        (LESS | LESS_EQUALS | GREATER | GREATER_EQUALS, [left, right]) => {
            let ordered = |kind: Kind| kind.is_number() || matches!(kind, Dyn | Bool | Kind::String | Bytes);
            (ordered(left.kind) && ordered(right.kind) && can_be_equal(left.kind, right.kind), Bool.into())
        }
        (IN, [value, list]) if list.kind == List => (can_be_equal(value.kind, list.element().kind), Bool.into()),
        (IN, [_, map]) => (map.kind.fits(Map), Bool.into()),
        (NEGATE, [number]) => (matches!(number.kind, Dyn | Int | Double), number.clone()),
        (ADD | SUBSTRACT | MULTIPLY | DIVIDE | MODULO, [left, right]) => {
            let kind = if left.kind == Dyn { right.kind } else { left.kind };
            let has_operator = match kind {
                Dyn | Int | Uint => true,
                Double => operator != MODULO,
                Kind::String | Bytes | List => operator == ADD,
                _ => false,
            };
            let result = if kind == List { left.clone().union(right.clone()) } else { kind.into() };
            (has_operator && left.kind.fits(right.kind), result)
        }
        (INDEX | OPT_INDEX, [operand, index]) => {
            let container = if operand.kind == Optional { operand.element() } else { operand.clone() };
            let fits = container.kind.fits(Map) || container.kind == List && index.kind.fits(Int);
            let is_optional = operator == OPT_INDEX || operand.kind == Optional;
            (fits, if is_optional { Type::containing(Optional, container.element()) } else { container.element() })
        }
        (MAP_INSERT, [_, _, value]) => (true, Type::containing(Map, value.clone())),
        (MAP_INSERT, [_, entries]) => (entries.kind.fits(Map), Type::containing(Map, entries.element())),
        _ => return None,
    };
    fits.then_some(result)
}

fn can_be_equal(left: Kind, right: Kind) -> bool {
    left.fits(right) || left.is_number() && right.is_number() || left == Null || right == Null
}

/// The type of `operand.name`.
pub(crate) fn field(operand: &Type, name: &str) -> Result<Type, String> {
    let by_domain = |kind| Type::containing(Map, Type::containing(Map, kind));
    match (operand.kind, name) {
        (Dyn | Map, _) => Ok(operand.element()),
        (Optional, _) => optional_field(operand, name),
        (Device, "driver") => Ok(Kind::String.into()),
        (Device, "allowMultipleAllocations") => Ok(Bool.into()),
        (Device, "attributes") => Ok(by_domain(Dyn)),
        (Device, "capacity") => Ok(by_domain(Quantity)),
        (Device, _) => Err(format!(
            "unknown field '{name}'; a device has driver, attributes, capacity and allowMultipleAllocations"
        )),
        (kind, _) => Err(format!("unknown field '{name}' of {}", kind.name())),
    }
}

/// The type of `operand.?name`.
pub(crate) fn optional_field(operand: &Type, name: &str) -> Result<Type, String> {
    let operand = if operand.kind == Optional { operand.element() } else { operand.clone() };
    Ok(Type::containing(Optional, field(&operand, name)?))
}
