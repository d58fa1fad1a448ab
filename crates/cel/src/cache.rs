//! The programs of the texts that were compiled lately.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::CompileError;
use crate::program::{Program, check_length};

/// For each of the two generations.
const MAX_BYTES: usize = 16 << 20;

/// A refusal is kept too, since one bad expression may come in thousands of claims.
type Outcome = Result<Arc<Program>, CompileError>;

static CACHE: Mutex<Cache> = Mutex::new(Cache::new());

pub(crate) fn compile(text: &str) -> Outcome {
    check_length(text)?;
    let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(outcome) = cache().get(text) {
        return outcome;
    }
    // Without the lock, so that a long expression delays no other.
    let outcome = Program::compile(text).map(Arc::new);
    cache().insert(text, outcome.clone());
    outcome
}

/// When `young` is full it becomes `old`, so what was not used for a whole generation is dropped.
struct Cache {
    young: BTreeMap<Box<str>, Outcome>,
    young_bytes: usize,
    old: BTreeMap<Box<str>, Outcome>,
}

impl Cache {
    const fn new() -> Self {
        Self { young: BTreeMap::new(), young_bytes: 0, old: BTreeMap::new() }
    }

    fn get(&mut self, text: &str) -> Option<Outcome> {
        if let Some(outcome) = self.young.get(text) {
            return Some(outcome.clone());
        }
        let outcome = self.old.remove(text)?;
        self.insert(text, outcome.clone());
        Some(outcome)
    }

    fn insert(&mut self, text: &str, outcome: Outcome) {
        let bytes = 512 + text.len() + outcome.as_ref().map_or(0, |program| program.bytes());
        if self.young_bytes + bytes > MAX_BYTES {
            self.old = mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += bytes;
        self.young.insert(text.into(), outcome);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_text_is_compiled_once() {
        assert!(Arc::ptr_eq(&compile("1 < 2").unwrap(), &compile("1 < 2").unwrap()));
    }

    #[test]
    fn a_full_cache_keeps_what_is_in_use() {
        let (mut cache, outcome) = (Cache::new(), compile("true"));
        cache.insert("idle", outcome.clone());
        cache.insert("busy", outcome.clone());
        for number in 0..4000 {
            cache.insert(&format!("{number:10000}"), outcome.clone());
            assert!(cache.get("busy").is_some());
        }
        assert!(cache.get("idle").is_none());
        assert!((cache.young.len() + cache.old.len()) * 10_000 <= 2 * MAX_BYTES);
    }
}
