//! Every function that a selector may call, with its signature and its cost.

mod lists;
mod quantity;
mod semver;
mod standard;
mod strings;

use std::cmp::Ordering;

use cel::ExecutionError;
use cel::common::types::{CelBool, CelInt, CelString};
use cel::common::value::{CowVal, FromVal, Val};

use crate::cost::{Meter, size};
use crate::pattern::Patterns;
use crate::types::{Kind, Type};

pub(crate) use standard::EQUALS;
pub(crate) use strings::check_format;

pub(crate) type Outcome<'v> = Result<Box<dyn Val + 'v>, ExecutionError>;
pub(crate) type Body = for<'v> fn(&Call<'_, 'v>) -> Outcome<'v>;
pub(crate) type Exception = for<'v> fn(&Call<'_, 'v>) -> Option<Outcome<'v>>;

pub(crate) fn overloads() -> impl Iterator<Item = &'static Overload> {
    [standard::OVERLOADS, strings::OVERLOADS, lists::OVERLOADS, quantity::OVERLOADS, semver::OVERLOADS]
        .into_iter()
        .flatten()
}

pub(crate) struct Overload {
    /// A method's name starts with a dot.
    pub(crate) name: &'static str,
    /// A method's first is its receiver.
    parameters: &'static [Kind],
    returns: Returns,
    /// The steps beyond reading the arguments, for a function whose work grows faster than they do.
    pub(crate) extra_steps: fn(&Call) -> u64,
    /// Without one, the interpreter's function of this name is called.
    pub(crate) body: Option<Body>,
    /// The outcome of a call on which the interpreter's function differs from Kubernetes'.
    pub(crate) exception: Exception,
}

enum Returns {
    Plain(Kind),
    /// In terms of the first argument's type.
    Derived(fn(&Type) -> Type),
}

impl Overload {
    const fn new(name: &'static str, parameters: &'static [Kind], result: Kind) -> Self {
        Self { name, parameters, returns: Returns::Plain(result), extra_steps: |_| 0, body: None, exception: |_| None }
    }

    const fn generic(name: &'static str, parameters: &'static [Kind], result: fn(&Type) -> Type) -> Self {
        Self { returns: Returns::Derived(result), ..Self::new(name, parameters, Kind::Dyn) }
    }

    const fn costs(self, extra_steps: fn(&Call) -> u64) -> Self {
        Self { extra_steps, ..self }
    }

    const fn runs(self, body: Body) -> Self {
        Self { body: Some(body), ..self }
    }

    const fn except(self, exception: Exception) -> Self {
        Self { exception, ..self }
    }

    pub(crate) fn accepts(&self, arguments: impl ExactSizeIterator<Item = Kind>) -> bool {
        arguments.len() == self.parameters.len()
            && arguments.zip(self.parameters).all(|(kind, wanted)| wanted.fits(kind))
    }

    pub(crate) fn result(&self, arguments: &[Type]) -> Type {
        match self.returns {
            Returns::Plain(kind @ (Kind::List | Kind::Optional)) => Type::containing(kind, Kind::Dyn),
            Returns::Plain(kind) => kind.into(),
            Returns::Derived(result) => result(&arguments[0]),
        }
    }
}

/// A call whose arguments its overload accepts.
pub(crate) struct Call<'c, 'v> {
    pub(crate) name: &'static str,
    pub(crate) arguments: &'c [CowVal<'c, 'v>],
    pub(crate) meter: &'c Meter,
    pub(crate) patterns: &'c Patterns,
}

impl<'c, 'v> Call<'c, 'v> {
    fn value(&self, index: usize) -> &'c (dyn Val + 'v) {
        self.arguments[index].as_ref()
    }

    fn get<T: FromVal<'c, 'v>>(&self, index: usize) -> Result<&'c T, ExecutionError> {
        self.value(index).downcast_ref().ok_or_else(|| self.no_overload())
    }

    fn text(&self, index: usize) -> Result<&'c str, ExecutionError> {
        Ok(self.get::<CelString>(index)?.inner())
    }

    fn int(&self, index: usize) -> Result<i64, ExecutionError> {
        Ok(*self.get::<CelInt>(index)?.inner())
    }

    fn size(&self, index: usize) -> u64 {
        size(self.value(index))
    }

    fn error(&self, message: impl ToString) -> ExecutionError {
        ExecutionError::function_error(self.name, message)
    }

    pub(crate) fn no_overload(&self) -> ExecutionError {
        let kinds = self.arguments.iter().map(|argument| Kind::of(argument.as_ref()).name());
        ExecutionError::no_such_overload(self.name, kinds.collect())
    }
}

fn boolean<'v>(value: bool) -> Outcome<'v> {
    Ok(Box::new(CelBool::from(value)))
}

fn int<'v>(value: i64) -> Outcome<'v> {
    Ok(Box::new(CelInt::from(value)))
}

fn sign<'v>(ordering: Ordering) -> Outcome<'v> {
    int(ordering as i64)
}
