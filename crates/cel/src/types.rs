//! What is known of a value before evaluation.

use std::rc::Rc;

use cel::common::types::Kind as ValueKind;
use cel::common::value::Val;

use crate::values::{QUANTITY_TYPE, SEMVER_TYPE};

/// Elements that nest deeper are `Dyn`.
const MAX_DEPTH: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Known only at run time, as an attribute is.
    Dyn,
    Bool,
    Int,
    Uint,
    Double,
    String,
    Bytes,
    Null,
    Type,
    Quantity,
    Semver,
    Device,
    List,
    Map,
    Optional,
}

impl Kind {
    pub(crate) fn of(value: &dyn Val) -> Self {
        match value.get_type().kind() {
            ValueKind::Boolean => Self::Bool,
            ValueKind::Int => Self::Int,
            ValueKind::UInt => Self::Uint,
            ValueKind::Double => Self::Double,
            ValueKind::String => Self::String,
            ValueKind::Bytes => Self::Bytes,
            ValueKind::NullType => Self::Null,
            ValueKind::Type => Self::Type,
            ValueKind::List => Self::List,
            ValueKind::Map => Self::Map,
            _ if QUANTITY_TYPE.is_assignable(value) => Self::Quantity,
            _ if SEMVER_TYPE.is_assignable(value) => Self::Semver,
            _ => Self::Optional,
        }
    }

    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Whether one value could be of both kinds.
    pub(crate) fn fits(self, other: Self) -> bool {
        self == other || self == Self::Dyn || other == Self::Dyn
    }

    pub(crate) fn is_number(self) -> bool {
        matches!(self, Self::Int | Self::Uint | Self::Double)
    }

    pub(crate) fn has_fixed_size(self) -> bool {
        self.is_number() || matches!(self, Self::Bool | Self::Null | Self::Type | Self::Quantity)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Type {
    pub(crate) kind: Kind,
    /// Of a list's elements, a map's values or an optional's value. An empty one has none.
    element: Option<Rc<Type>>,
    depth: u8,
}

impl From<Kind> for Type {
    fn from(kind: Kind) -> Self {
        Self { kind, element: None, depth: 0 }
    }
}

impl Type {
    pub(crate) fn containing(kind: Kind, element: impl Into<Self>) -> Self {
        let element = Some(element.into()).filter(|element| element.depth < MAX_DEPTH).unwrap_or(Kind::Dyn.into());
        Self { kind, depth: element.depth + 1, element: Some(Rc::new(element)) }
    }

    pub(crate) fn element(&self) -> Self {
        self.element.as_deref().cloned().unwrap_or(Kind::Dyn.into())
    }

    /// The type of a value that is of either type.
    pub(crate) fn union(self, other: Self) -> Self {
        match (&self.element, &other.element) {
            _ if self.kind != other.kind => Kind::Dyn.into(),
            (Some(_), Some(_)) => Self::containing(self.kind, self.element().union(other.element())),
            (Some(_), None) => self,
            (None, _) => other,
        }
    }
}
