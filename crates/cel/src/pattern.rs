//! Regular expressions of bounded size.

use std::collections::BTreeMap;

use regex_lite::{Regex, RegexBuilder};

/// For all the patterns of one selector.
pub(crate) const MAX_BYTES: usize = 1 << 20;

/// The patterns that an expression spells out, by their text.
pub(crate) type Patterns = BTreeMap<String, Pattern>;

/// As in Go, `\d`, `\w` and `\s` are ASCII, and a search takes at most the text's length times the pattern's size.
#[derive(Debug)]
pub(crate) struct Pattern {
    pub(crate) regex: Regex,
    /// At least the size of the compiled form.
    size: usize,
}

impl Pattern {
    pub(crate) fn new(text: &str) -> Result<Self, String> {
        // The library does not tell a size, only whether it is within a limit.
        let mut size = 256;
        let regex = loop {
            match RegexBuilder::new(text).size_limit(size).build() {
                Ok(regex) => break regex,
                Err(error) if size >= MAX_BYTES / 4 => return Err(format!("invalid regular expression: {error}")),
                Err(_) => size *= 4,
            }
        };
        let pattern = Self { regex, size };
        if pattern.bytes() > MAX_BYTES { Err("the regular expression is too large".into()) } else { Ok(pattern) }
    }

    /// A search keeps every group's position for each state.
    pub(crate) fn bytes(&self) -> usize {
        self.size * (1 + self.regex.captures_len())
    }

    pub(crate) fn search_steps(&self, text: &str) -> u64 {
        (text.len() as u64 + 1) * (self.bytes() as u64 / 512)
    }
}
