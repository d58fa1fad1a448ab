//! A place in a document, read as the type that belongs there.

use std::fmt::Write;
use std::ops::RangeInclusive;
use std::time::Duration;

use berth_engine::{Name, Time};

use super::tree::{Tree, Value};
use crate::error::{Error, Result, quoted, suggestion};
use crate::limits::{MAX_ENTRIES, MAX_TEXT, MAX_WARNINGS};
use crate::meter::VALUE_BYTES;
use crate::names::Rule;

/// A value, or the lack of one. As in Kubernetes, `null` is the same as leaving a field out, and what is left out
/// reads as empty. The path is worked out only for an error or a warning.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    tree: &'a Tree,
    /// Where paths start.
    root: u32,
    node: u32,
    state: State<'a>,
}

#[derive(Clone, Copy)]
enum State<'a> {
    Present,
    /// `node` lacks this key.
    Missing(&'a str),
    /// A key was asked of `node`, which is no map. Every read fails.
    Misshapen,
}

/// Navigation.
impl<'a> Field<'a> {
    pub(crate) fn root(tree: &'a Tree, node: usize) -> Self {
        Self { tree, root: node as u32, node: node as u32, state: State::Present }
    }

    /// The same value, as the start of paths.
    pub(crate) fn rooted(self) -> Self {
        Self { root: self.node, ..self }
    }

    /// At most about how much is kept of the document, with its aliases expanded.
    pub(crate) fn document_bytes(self) -> usize {
        self.tree.text_len() + VALUE_BYTES * self.tree.nodes.len()
    }

    fn at(self, node: usize) -> Self {
        Self { node: node as u32, ..self }
    }

    #[inline]
    pub(crate) fn get(self, key: &'a str) -> Self {
        if !matches!(self.state, State::Present) {
            return self;
        }
        let node = self.node as usize;
        match self.tree.nodes[node].value {
            Value::Map | Value::Null => match self.tree.children(node).find(|&child| self.tree.has_key(child, key)) {
                Some(child) => self.at(child),
                None => Self { state: State::Missing(key), ..self },
            },
            _ => Self { state: State::Misshapen, ..self },
        }
    }

    /// This field, or `other` where this one is left out.
    pub(crate) fn or(self, other: Self) -> Self {
        if self.is_set() || !other.is_set() { self } else { other }
    }

    #[inline]
    pub(crate) fn is_set(self) -> bool {
        !matches!(self.value(), Ok(Value::Null))
    }

    pub(crate) fn is_list(self) -> bool {
        matches!(self.value(), Ok(Value::List))
    }

    /// Whether a list with this key lies anywhere within it.
    pub(crate) fn has_list_named(self, key: &str) -> bool {
        let mut within = (self.node as usize..).take(self.size());
        within.any(|node| self.tree.nodes[node].value == Value::List && self.tree.has_key(node, key))
    }

    /// How many values it is made of.
    pub(crate) fn size(self) -> usize {
        if self.is_set() { (self.tree.nodes[self.node as usize].end - self.node) as usize } else { 0 }
    }

    /// Appends bytes that are the same for two fields only if their values are equal.
    pub(crate) fn fingerprint(self, bytes: &mut Vec<u8>) {
        match self.state {
            State::Present => self.tree.fingerprint(self.node as usize, bytes),
            State::Missing(_) => bytes.push(u8::MAX),
            State::Misshapen => bytes.push(u8::MAX - 1),
        }
    }

    #[inline]
    fn value(self) -> Result<Value> {
        match self.state {
            State::Present => Ok(self.tree.nodes[self.node as usize].value),
            State::Missing(_) => Ok(Value::Null),
            State::Misshapen => Err(self.mismatch("a map")),
        }
    }

    #[inline]
    fn children(self, shape: Value, what: &str, most: usize) -> Result<impl Iterator<Item = Self> + Clone> {
        let value = self.value()?;
        if value != shape && value != Value::Null {
            return Err(self.mismatch(what));
        }
        let children = self.tree.children(self.node as usize).take(if value == shape { usize::MAX } else { 0 });
        if self.size() > most && children.clone().count() > most {
            return Err(self.past_limit(format!("has more than {most} entries")));
        }
        Ok(children.map(move |child| self.at(child)))
    }

    pub(crate) fn items(self) -> Result<impl Iterator<Item = Self> + Clone> {
        self.children(Value::List, "a list", MAX_ENTRIES)
    }

    /// For a list of whole objects, which the reader counts itself.
    pub(crate) fn objects(self) -> Result<impl Iterator<Item = Self>> {
        self.children(Value::List, "a list", usize::MAX)
    }

    pub(crate) fn entries(self) -> Result<impl Iterator<Item = (&'a str, Self)> + Clone> {
        let entries = self.children(Value::Map, "a map", MAX_ENTRIES)?;
        Ok(entries.map(|field| (field.tree.text(field.tree.nodes[field.node as usize].key), field)))
    }

    /// Refuses a list or map that is longer than its kind allows.
    pub(crate) fn at_most(self, most: usize) -> Result<Self> {
        let is_too_long = self.size() > most + 1 && self.tree.children(self.node as usize).nth(most).is_some();
        if is_too_long { Err(self.invalid(format!("has more than {most} entries"))) } else { Ok(self) }
    }

    pub(crate) fn list<T>(self, read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        if self.is_set() { self.items()?.map(read).collect() } else { Ok(Vec::new()) }
    }

    pub(crate) fn optional<T>(self, read: impl FnOnce(Self) -> Result<T>) -> Result<Option<T>> {
        if self.is_set() { read(self).map(Some) } else { Ok(None) }
    }

    pub(crate) fn required(self) -> Result<Self> {
        if self.is_set() { Ok(self) } else { Err(self.invalid("is required")) }
    }
}

/// Reading scalars.
impl<'a> Field<'a> {
    pub(crate) fn text(self) -> Result<&'a str> {
        self.text_up_to(MAX_TEXT)
    }

    #[inline]
    pub(crate) fn text_up_to(self, longest: usize) -> Result<&'a str> {
        let text = match self.value()? {
            Value::Text(span) => self.tree.text(span),
            Value::Null => "",
            _ => return Err(self.mismatch("text")),
        };
        if text.len() > longest {
            Err(self.invalid(format!("is longer than {longest} bytes")))
        } else if text.contains('\0') {
            Err(self.invalid("contains a NUL character"))
        } else {
            Ok(text)
        }
    }

    /// Text, or a bare number as text.
    pub(crate) fn numeral(self) -> Result<&'a str> {
        match self.value()? {
            Value::Number(span) | Value::Text(span) => Ok(self.tree.text(span)),
            _ => Err(self.mismatch("a quantity")),
        }
    }

    pub(crate) fn name(self, rule: Rule) -> Result<Name> {
        let text = self.text()?;
        self.check(rule(text))?;
        Ok(text.into())
    }

    /// `None` where it is empty.
    pub(crate) fn optional_name(self, rule: Rule) -> Result<Option<Name>> {
        if self.text()?.is_empty() { Ok(None) } else { self.name(rule).map(Some) }
    }

    pub(crate) fn flag(self) -> Result<bool> {
        let spelt = |span, words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(self.tree.text(span)));
        match self.value()? {
            Value::Bool(value) => Ok(value),
            Value::Null => Ok(false),
            // Kubernetes reads YAML 1.1.
            Value::Text(span) if spelt(span, ["true", "yes", "y", "on"]) => Ok(true),
            Value::Text(span) if spelt(span, ["false", "no", "n", "off"]) => Ok(false),
            _ => Err(self.mismatch("true or false")),
        }
    }

    pub(crate) fn integer<T>(self, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: std::str::FromStr + PartialOrd + std::fmt::Display,
    {
        let text = match self.value()? {
            Value::Number(span) => self.tree.text(span),
            Value::Null => return Ok(None),
            _ => return Err(self.mismatch("an integer")),
        };
        match text.parse() {
            Ok(number) if range.contains(&number) => Ok(Some(number)),
            _ => Err(self.invalid(format!("must be an integer from {} to {}, not {text}", range.start(), range.end()))),
        }
    }

    pub(crate) fn required_integer<T>(self, range: RangeInclusive<T>) -> Result<T>
    where
        T: std::str::FromStr + PartialOrd + std::fmt::Display,
    {
        self.integer(range)?.ok_or_else(|| self.invalid("is required"))
    }

    /// `None` where it is empty.
    pub(crate) fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<Option<T>> {
        let text = self.text()?;
        match choices.iter().find(|(name, _)| *name == text) {
            Some((_, value)) => Ok(Some(*value)),
            None if text.is_empty() => Ok(None),
            None => {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                Err(self.invalid(format!("{} is not one of {}", quoted(text), names.join(", "))))
            }
        }
    }

    pub(crate) fn required_choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        self.choice(choices)?.ok_or_else(|| self.invalid("is required"))
    }

    pub(crate) fn time(self) -> Result<Option<Time>> {
        self.optional(|field| {
            let text = field.text()?;
            let time = text.parse::<jiff::Timestamp>().map(|time| Time(time.as_microsecond()));
            let is_local = || text.parse::<jiff::civil::DateTime>().is_ok();
            let cause = || if is_local() { ": it has no time zone" } else { "" };
            time.map_err(|_| {
                field.invalid(format!("{} is not a time such as 2025-01-31T09:00:00Z{}", quoted(text), cause()))
            })
        })
    }

    /// A duration as Go writes it, which unlike a flag's has no days. It may not be negative.
    pub(crate) fn duration(self) -> Result<Duration> {
        let text = self.text()?;
        // Go lets zero alone go without a unit.
        let signed = if text == "0" { "0s" } else { text }.parse::<jiff::SignedDuration>();
        let duration = signed.and_then(Duration::try_from);
        duration.map_err(|_| self.invalid(format!("{} is not a duration such as 15s", quoted(text))))
    }
}

/// Reporting.
impl Field<'_> {
    pub(crate) fn check<T>(self, result: Result<T, String>) -> Result<T> {
        result.map_err(|problem| self.invalid(problem))
    }

    #[cold]
    pub(crate) fn invalid(self, problem: impl Into<String>) -> Box<Error> {
        Error::invalid(self.path(), problem).into()
    }

    #[cold]
    pub(crate) fn past_limit(self, problem: impl Into<String>) -> Box<Error> {
        Error { field: self.path(), ..Error::limit(problem) }.into()
    }

    #[cold]
    fn mismatch(self, expected: &str) -> Box<Error> {
        let found = match self.tree.nodes[self.node as usize].value {
            Value::Null => "nothing",
            Value::Bool(_) | Value::Number(_) if expected == "text" => "a bare number or boolean; put it in quotes",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::Text(_) => "text",
            Value::List => "a list",
            Value::Map => "a map",
        };
        self.invalid(format!("expected {expected}, found {found}"))
    }

    #[cold]
    pub(crate) fn warn(self, problem: impl Into<String>) {
        let mut warnings = self.tree.warnings.borrow_mut();
        if warnings.len() <= MAX_WARNINGS {
            warnings.push(Error::invalid(self.path(), problem));
        }
    }

    pub(crate) fn has_warnings(self) -> bool {
        !self.tree.warnings.borrow().is_empty()
    }

    /// The warnings about any field of this document since the last call.
    pub(crate) fn take_warnings(self) -> Vec<Error> {
        self.tree.warnings.take()
    }

    /// Reads with `read`, and fails on the first thing that it warns of.
    pub(crate) fn strictly<T>(self, read: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        let earlier = self.take_warnings();
        let result = read(self);
        match self.tree.warnings.replace(earlier).into_iter().next() {
            Some(warning) => Err(warning.into()),
            None => result,
        }
    }

    /// Warns of any other key, which is how a misspelt constraint is noticed.
    pub(crate) fn known(self, keys: &[&str]) -> Result<Self> {
        if !self.is_set() {
            return Ok(self);
        }
        for (key, field) in self.entries()?.filter(|(key, _)| !keys.contains(key)).take(MAX_WARNINGS) {
            field.warn(format!("unknown field{}", suggestion(key, keys.iter().copied())));
        }
        Ok(self)
    }

    /// Refuses any other key.
    pub(crate) fn only(self, keys: &[&str]) -> Result<Self> {
        match self.entries()?.find(|(key, _)| !keys.contains(key)) {
            Some((key, field)) => Err(field.invalid(format!("unknown field{}", suggestion(key, keys.iter().copied())))),
            None => Ok(self),
        }
    }

    fn path(self) -> String {
        let (nodes, mut path, mut at) = (&self.tree.nodes, String::new(), self.root as usize);
        while at != self.node as usize {
            let mut children = self.tree.children(at).enumerate();
            let Some((position, child)) = children.find(|&(_, child)| self.node < nodes[child].end) else { break };
            match nodes[at].value {
                Value::List => _ = write!(path, "[{position}]"),
                _ => push_key(&mut path, self.tree.text(nodes[child].key)),
            }
            at = child;
        }
        if let State::Missing(key) = self.state {
            push_key(&mut path, key);
        }
        path
    }
}

fn push_key(path: &mut String, key: &str) {
    if key.is_empty()
        || key.len() > 80
        || !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    {
        _ = write!(path, "[{}]", quoted(key));
    } else {
        _ = write!(path, "{}{key}", if path.is_empty() { "" } else { "." });
    }
}
