//! Errors, each one printable line of bounded length.

use cel::ExecutionError;

const LONGEST: usize = 200;

/// Why an expression is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct CompileError {
    line: usize,
    column: usize,
    message: String,
}

impl CompileError {
    pub(crate) fn new(line: usize, column: usize, message: &str) -> Self {
        Self { line, column, message: one_line(message) }
    }

    /// `offset` counts bytes.
    pub(crate) fn at(text: &str, offset: usize, message: &str) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        Self::new(before.matches('\n').count() + 1, column, message)
    }
}

/// Why an expression has no answer for a device.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct EvalError(String);

impl EvalError {
    pub(crate) fn new(message: &str) -> Self {
        Self(one_line(message))
    }

    /// The interpreter's own messages print values, and a map prints in an order that changes from run to run.
    pub(crate) fn from_interpreter(error: ExecutionError) -> Self {
        use ExecutionError as E;
        Self::new(&match error {
            E::NoSuchKey(key) => format!("no such key: {key}"),
            E::NoSuchOverload(call) => no_overload(call.function(), call.argument_types()),
            E::UnsupportedBinaryOperator(operator, ..) => format!("no such overload: {operator}"),
            E::ValuesNotComparable(..) => "no such overload: the values cannot be compared".into(),
            E::UnexpectedType { got, want } => format!("expected {want}, found {got}"),
            E::FunctionError { function, message } => format!("{function}: {message}"),
            E::DivisionByZero(_) => "division by zero".into(),
            E::RemainderByZero(_) => "modulus by zero".into(),
            E::Overflow(..) => "integer overflow".into(),
            E::IndexOutOfBounds(_) => "index out of bounds".into(),
            E::UnsupportedIndex(..) | E::UnsupportedKeyType(_) => "unsupported type of index or key".into(),
            E::DuplicateKey(_) => "a map has a key twice".into(),
            E::IterationBudgetExceeded { limit } => format!("the cost limit of {limit} steps is exceeded"),
            _ => "no such overload".into(),
        })
    }
}

/// An operator's name, such as `_+_`, is shown as it is written.
pub(crate) fn no_overload(function: &str, types: &[impl AsRef<str>]) -> String {
    let types: Vec<_> = types.iter().map(AsRef::as_ref).collect();
    format!("no such overload: '{}' applied to ({})", function.replace(['_', '@'], ""), types.join(", "))
}

fn one_line(message: &str) -> String {
    let printable = |c: char| if c.is_control() || c.is_whitespace() { ' ' } else { c };
    let mut characters = message.chars().map(printable);
    let line: String = characters.by_ref().take(LONGEST).collect();
    if characters.next().is_some() { line + "..." } else { line }
}
