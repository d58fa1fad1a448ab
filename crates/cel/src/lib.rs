//! Device selectors in CEL, as Kubernetes 1.34 evaluates them.
//!
//! The `cel` crate parses and interprets. This crate adds what it lacks: a type check, Kubernetes' functions, a cost
//! limit, and a fixed order for a map's keys. A result depends on nothing but the expression and the device.

mod cache;
mod check;
mod cost;
mod device;
mod error;
mod functions;
mod interpreter;
mod operators;
mod pattern;
mod program;
mod types;
mod values;

use std::fmt;
use std::sync::Arc;

pub use device::{Attribute, Device, check_version};
pub use error::{CompileError, EvalError};

/// A compiled selector. Clones share it.
#[derive(Clone)]
pub struct Selector(Arc<program::Program>);

impl Selector {
    /// A bounded cache, shared by the process, serves a text that was compiled lately.
    pub fn compile(text: &str) -> Result<Self, CompileError> {
        cache::compile(text).map(Self)
    }

    pub fn matches(&self, device: &Device) -> Result<bool, EvalError> {
        self.0.evaluate(device)
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selector").finish_non_exhaustive()
    }
}
