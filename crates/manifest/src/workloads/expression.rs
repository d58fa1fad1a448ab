//! The small language in which a WorkloadKind points into an object: paths, numbers and conditions.

use super::MOST;
use crate::error::{Result, quoted};
use crate::syntax::Field;

/// Where paths start.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub(super) object: Field<'a>,
    /// What the pod set is read from.
    pub(super) item: Field<'a>,
}

/// `spec.replicas` starts at the object, and `.replicas` at the item. A key with dots goes in brackets: `labels[a.b/c]`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Path {
    starts_at_item: bool,
    keys: Vec<String>,
}

impl Path {
    pub(super) fn read(field: Field) -> Result<Self> {
        field.check(Self::parse(field.text()?))
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let malformed =
            || format!("{} is not a path such as spec.replicas, .template or metadata.labels[a.b/c]", quoted(text));
        let (starts_at_item, mut rest) = text.strip_prefix('.').map_or((false, text), |rest| (true, rest));
        let mut keys = Vec::new();
        while !rest.is_empty() || keys.is_empty() {
            let (key, after) = match rest.strip_prefix('[') {
                Some(inner) => inner.split_once(']').ok_or_else(malformed)?,
                None => rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())),
            };
            if key.is_empty() || key.contains(['*', ' ']) || after == "." {
                return Err(malformed());
            }
            keys.push(key.to_owned());
            rest = after.strip_prefix('.').unwrap_or(after);
        }
        Ok(Self { starts_at_item, keys })
    }

    pub(super) fn find<'a>(&'a self, scope: Scope<'a>) -> Field<'a> {
        self.keys.iter().fold(if self.starts_at_item { scope.item } else { scope.object }, |field, key| field.get(key))
    }
}

/// One path or several, of which the first that is set counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Paths(Vec<Path>);

impl Paths {
    pub(super) fn read(field: Field) -> Result<Self> {
        Ok(Self(if field.is_list() { field.list(Path::read)? } else { Vec::from_iter(field.optional(Path::read)?) }))
    }

    pub(super) fn find<'a>(&'a self, scope: Scope<'a>) -> Option<Field<'a>> {
        self.0.iter().map(|path| path.find(scope)).find(|field| field.is_set())
    }

    /// The last place that it could have been in, for an error.
    pub(super) fn last<'a>(&'a self, scope: Scope<'a>) -> Option<Field<'a>> {
        Some(self.0.last()?.find(scope))
    }
}

/// A path to a boolean, or `{path, in}` with values, among which the empty string stands for none.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Condition {
    pub(super) path: Path,
    values: Option<Vec<String>>,
}

impl Condition {
    pub(super) fn read(field: Field) -> Result<Self> {
        if field.entries().is_err() {
            return Ok(Self { path: Path::read(field)?, values: None });
        }
        let values = field.only(&["path", "in"])?.get("in").required()?.list(|value| Ok(scalar(value)?.to_owned()))?;
        Ok(Self { path: Path::read(field.get("path"))?, values: Some(values) })
    }

    pub(super) fn holds(&self, scope: Scope) -> Result<bool> {
        let field = self.path.find(scope);
        match &self.values {
            Some(values) => scalar(field).map(|found| values.iter().any(|value| value == found)),
            None => field.flag(),
        }
    }
}

fn scalar(field: Field<'_>) -> Result<&str> {
    field.text().or_else(|_| field.numeral()).or_else(|_| Ok(if field.flag()? { "true" } else { "false" }))
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Number {
    Literal(u32),
    At(Path),
    /// Of those operands that have a value.
    Combined(Operation, Vec<Number>),
    If(Condition, Box<Number>, Option<Box<Number>>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operation {
    First,
    Sum,
    Difference,
    Product,
    Min,
    Max,
}

const OPERATIONS: [(&str, Operation); 6] = [
    ("first", Operation::First),
    ("sum", Operation::Sum),
    ("difference", Operation::Difference),
    ("product", Operation::Product),
    ("min", Operation::Min),
    ("max", Operation::Max),
];

impl Number {
    pub(super) fn read(field: Field) -> Result<Self> {
        if field.text().is_ok() {
            return Path::read(field).map(Self::At);
        }
        if field.numeral().is_ok() {
            return field.required_integer(0..=MOST).map(Self::Literal);
        }
        if field.get("if").is_set() {
            let branch = |field| Self::read(field).map(Box::new);
            let condition = Condition::read(field.only(&["if", "then", "else"])?.get("if"))?;
            return Ok(Self::If(
                condition,
                branch(field.get("then").required()?)?,
                field.get("else").optional(branch)?,
            ));
        }
        field.only(&OPERATIONS.map(|(name, _)| name))?;
        let mut given = OPERATIONS.iter().filter(|(name, _)| field.get(name).is_set());
        match (given.next(), given.next()) {
            (Some((name, operation)), None) => Ok(Self::Combined(*operation, field.get(name).list(Self::read)?)),
            _ => Err(field.invalid("needs exactly one of first, sum, difference, product, min, max and if")),
        }
    }

    /// Passes over `first`, whose paths are expected to be missing.
    pub(super) fn warn_of_unset(&self, scope: Scope) {
        match self {
            Self::At(path) if !path.find(scope).is_set() => {
                path.find(scope).warn("is not set, so its WorkloadKind leaves it out of a count")
            }
            Self::Combined(operation, operands) if *operation != Operation::First => {
                operands.iter().for_each(|operand| operand.warn_of_unset(scope))
            }
            _ => {}
        }
    }

    /// `None` if it rests on nothing that is set.
    pub(super) fn value(&self, scope: Scope) -> Result<Option<u32>> {
        match self {
            Self::Literal(value) => Ok(Some(*value)),
            Self::At(path) => path.find(scope).integer(0..=MOST),
            Self::If(condition, then, _) if condition.holds(scope)? => then.value(scope),
            Self::If(_, _, otherwise) => otherwise.as_ref().map_or(Ok(None), |number| number.value(scope)),
            Self::Combined(operation, operands) => {
                let values = operands.iter().map(|operand| operand.value(scope)).collect::<Result<Vec<_>>>()?;
                Ok(values.into_iter().flatten().reduce(|a, b| operation.apply(a, b).min(MOST)))
            }
        }
    }
}

impl Operation {
    fn apply(self, a: u32, b: u32) -> u32 {
        match self {
            Self::First => a,
            Self::Sum => a.saturating_add(b),
            Self::Difference => a.saturating_sub(b),
            Self::Product => a.saturating_mul(b),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        }
    }
}
