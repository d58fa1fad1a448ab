//! One expression from its text to its answer, within limits on length and on the stack.

use std::sync::Arc;

use cel::{IdedExpr, ParseErrors};

use crate::check::{Checked, check};
use crate::device::Device;
use crate::error::{CompileError, EvalError};
use crate::interpreter;
use crate::pattern::{Pattern, Patterns};

/// Kubernetes' limit, in bytes.
const MAX_LENGTH: usize = 10 * 1024;
const MAX_NESTING: u16 = 48;

// The parser and the interpreter recurse with large frames, above all in a debug build. Where the thread has too
// little stack left they get their own, of which only the pages that they touch take memory.
const COMPILE_STACK: usize = 64 << 20;
/// A level takes about 40 KiB in a debug build.
const STACK_PER_LEVEL: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct Program {
    expression: IdedExpr,
    patterns: Arc<Patterns>,
    depth: usize,
    steps: u64,
}

pub(crate) fn check_length(text: &str) -> Result<(), CompileError> {
    if text.len() <= MAX_LENGTH {
        return Ok(());
    }
    let message = format!("the expression has {} bytes, and the limit is {MAX_LENGTH}", text.len());
    Err(CompileError::at(text, MAX_LENGTH, &message))
}

impl Program {
    pub(crate) fn compile(text: &str) -> Result<Self, CompileError> {
        stacker::maybe_grow(COMPILE_STACK, COMPILE_STACK, || {
            let parser = interpreter::parser().max_recursion_depth(MAX_NESTING).error_recovery_limit(4);
            let (mut expression, source) = parser.parse_with_source_info(text).map_err(syntax_error)?;
            let Checked { patterns, depth, steps } = check(&mut expression, &source)?;
            Ok(Self { expression, patterns: Arc::new(patterns), depth, steps })
        })
    }

    pub(crate) fn evaluate(&self, device: &Device) -> Result<bool, EvalError> {
        let stack = (self.depth + 2) * STACK_PER_LEVEL;
        stacker::maybe_grow(stack, stack, || interpreter::evaluate(&self.expression, &self.patterns, device))
    }

    /// Roughly the memory that it holds.
    pub(crate) fn bytes(&self) -> usize {
        self.steps as usize * 4 * size_of::<IdedExpr>() + self.patterns.values().map(Pattern::bytes).sum::<usize>()
    }
}

fn syntax_error(errors: ParseErrors) -> CompileError {
    let placed = errors.errors.iter().find(|error| error.pos.0 > 0);
    let Some(error) = placed.or(errors.errors.first()) else { return CompileError::new(1, 1, "syntax error") };
    let [line, column] = [error.pos.0, error.pos.1].map(|number| number.max(1).unsigned_abs());
    if error.msg.contains("Recursion limit") {
        return CompileError::new(line, column, &format!("the expression nests more than {MAX_NESTING} levels deep"));
    }
    // The parser may go on to list every token that could have come instead.
    let problem = error.msg.split(" expecting {").next().unwrap_or_default().trim_start_matches("Syntax error: ");
    let problem = if problem.starts_with("error recovery") { "unexpected input" } else { problem };
    CompileError::new(line, column, &format!("syntax error: {problem}"))
}
