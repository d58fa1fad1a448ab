//! The cost of an evaluation, in steps.
//!
//! A step is about one operation, one element or 16 bytes. Work is charged before it is done, so the limit bounds both
//! time and memory.

use std::sync::atomic::{AtomicU64, Ordering};

use cel::ExecutionError;
use cel::common::types::{CelBytes, CelMap, CelOptional, CelString, Kind};
use cel::common::value::Val;

use crate::values::{CelSemver, elements};

/// A fiftieth of Kubernetes' figure, since every device of a cluster is judged with no time limit. A usual selector takes
/// under a hundred.
pub(crate) const MAX_STEPS: u64 = 20_000;
pub(crate) const BYTES_PER_STEP: u64 = 16;

/// Copying, comparing and dropping a value all recurse.
const MAX_NESTING: u32 = 32;

/// Atomic only because the interpreter wants its values to be `Sync`.
#[derive(Debug, Default)]
pub(crate) struct Meter(AtomicU64);

impl Meter {
    /// The error is one that `||`, `&&` and `exists` do not absorb.
    pub(crate) fn charge(&self, steps: u64) -> Result<(), ExecutionError> {
        let spent = self.0.load(Ordering::Relaxed).saturating_add(steps);
        self.0.store(spent, Ordering::Relaxed);
        if spent > MAX_STEPS { Err(ExecutionError::IterationBudgetExceeded { limit: MAX_STEPS }) } else { Ok(()) }
    }
}

/// The steps that it takes to copy `value`. One that nests too deeply is over the limit.
pub(crate) fn size(value: &dyn Val) -> u64 {
    nested_size(value, 0)
}

fn nested_size(value: &dyn Val, depth: u32) -> u64 {
    if depth > MAX_NESTING {
        return MAX_STEPS + 1;
    }
    let inner = |value: &dyn Val| nested_size(value, depth + 1);
    1 + match value.get_type().kind() {
        Kind::List => elements(value).map(inner).sum(),
        Kind::Map => match value.downcast_ref::<CelMap>() {
            Some(map) => map.inner().iter().map(|(key, value)| inner(key.inner()) + inner(value.as_ref())).sum(),
            None => {
                let value_at = |key| value.as_indexer().and_then(|map| map.get(key).ok());
                elements(value).map(|key| inner(key) + value_at(key).map_or(0, |value| inner(value.as_ref()))).sum()
            }
        },
        _ => match value.downcast_ref::<CelOptional>() {
            Some(optional) => optional.option().map_or(0, inner),
            None => bytes(value) / BYTES_PER_STEP,
        },
    }
}

/// The length of a value that holds text.
pub(crate) fn bytes(value: &dyn Val) -> u64 {
    let length = (value.downcast_ref::<CelString>().map(|text| text.inner().len()))
        .or_else(|| value.downcast_ref::<CelBytes>().map(|bytes| bytes.inner().len()))
        .or_else(|| value.downcast_ref::<CelSemver>().map(|version| version.0.pre.len() + version.0.build.len()));
    length.unwrap_or(0) as u64
}
