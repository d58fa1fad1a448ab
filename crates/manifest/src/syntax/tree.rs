//! A parsed document in two flat buffers, which the items of a long list use in turn.

use std::cell::RefCell;
use std::fmt::{self, Write};

use foldhash::HashSet;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::Field;
use crate::error::{Error, Result, quoted};
use crate::limits::{MAX_DEPTH, MAX_VALUES};

/// Keeps every offset within 32 bits.
const MAX_TREE_TEXT: usize = 1 << 30;

pub(crate) type Sink<'s> = &'s mut dyn FnMut(Field) -> Result<()>;

#[derive(Default)]
pub(crate) struct Tree {
    /// In document order, so a node's descendants follow it.
    pub(super) nodes: Vec<Node>,
    text: String,
    pub(super) warnings: RefCell<Vec<Error>>,
}

#[derive(Clone, Copy)]
pub(super) struct Node {
    /// Empty outside a map.
    pub(super) key: Span,
    pub(super) value: Value,
    /// The index after its last descendant.
    pub(super) end: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value {
    Null,
    Bool(bool),
    Number(Span),
    Text(Span),
    List,
    Map,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Span {
    start: u32,
    end: u32,
}

impl Tree {
    #[inline]
    pub(super) fn text(&self, span: Span) -> &str {
        &self.text[span.start as usize..span.end as usize]
    }

    #[inline]
    pub(super) fn has_key(&self, index: usize, key: &str) -> bool {
        let Span { start, end } = self.nodes[index].key;
        (end - start) as usize == key.len() && self.text.as_bytes()[start as usize..end as usize] == *key.as_bytes()
    }

    pub(super) fn text_len(&self) -> usize {
        self.text.len()
    }

    pub(super) fn children(&self, parent: usize) -> impl Iterator<Item = usize> + Clone {
        let within = move |index: usize| (index < self.nodes[parent].end as usize).then_some(index);
        std::iter::successors(within(parent + 1), move |&child| within(self.nodes[child].end as usize))
    }

    /// The shape of a value and the lengths of its parts, then all its text, which lies in one piece.
    pub(super) fn fingerprint(&self, index: usize, bytes: &mut Vec<u8>) {
        let (mut start, mut end) = (u32::MAX, 0);
        for node in &self.nodes[index..self.nodes[index].end as usize] {
            let (sort, value) = match node.value {
                Value::Null => (0, Span::default()),
                Value::Bool(value) => (1 + u32::from(value), Span::default()),
                Value::List => (3, Span::default()),
                Value::Map => (4, Span::default()),
                Value::Number(span) => (5, span),
                Value::Text(span) => (6, span),
            };
            let words = [sort, node.end - index as u32, node.key.end - node.key.start, value.end - value.start];
            bytes.extend_from_slice(words.map(u32::to_le_bytes).as_flattened());
            for span in [node.key, value].iter().filter(|span| span.start < span.end) {
                (start, end) = (start.min(span.start), span.end);
            }
        }
        bytes.extend_from_slice(self.text(Span { start: start.min(end), end }).as_bytes());
    }

    fn repeated_key(&self, map: usize, entries: usize) -> Option<&str> {
        let mut keys = self.children(map).map(|index| (index, self.text(self.nodes[index].key)));
        let repeated = if entries <= 16 {
            keys.find(|&(index, key)| self.children(map).take_while(|&at| at < index).any(|at| self.has_key(at, key)))
        } else {
            let mut seen = HashSet::default();
            keys.find(|(_, key)| !seen.insert(*key))
        };
        repeated.map(|(_, key)| key)
    }

    fn store(&mut self, write: impl FnOnce(&mut String)) -> Span {
        let start = self.text.len() as u32;
        write(&mut self.text);
        Span { start, end: self.text.len() as u32 }
    }
}

impl<'de> de::Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut builder = Builder::new(None);
        builder.document().deserialize(deserializer)?;
        Ok(builder.tree)
    }
}

pub(super) struct Builder<'s> {
    tree: Tree,
    sink: Option<Sink<'s>>,
    /// The real error, where serde could carry only its text.
    pub(super) failure: Option<Box<Error>>,
}

impl<'s> Builder<'s> {
    pub(super) fn new(sink: Option<Sink<'s>>) -> Self {
        Self { tree: Tree::default(), sink, failure: None }
    }

    pub(super) fn document(&mut self) -> Slot<'_, 's> {
        Slot { builder: self, key: Span::default(), depth: 0 }
    }

    pub(super) fn finish_document(&mut self) -> Result<()> {
        self.hand_over(0, 0)
    }

    /// Gives the last value to the sink, and frees its space in the buffers.
    fn hand_over(&mut self, node: usize, text: usize) -> Result<()> {
        if let Some(sink) = &mut self.sink {
            sink(Field::root(&self.tree, node))?;
            self.tree.nodes.truncate(node);
            self.tree.text.truncate(text);
        }
        Ok(())
    }

    #[cold]
    fn fail<E: de::Error>(&mut self, error: Box<Error>) -> E {
        E::custom(self.failure.insert(error))
    }
}

/// Where the next value goes.
pub(super) struct Slot<'b, 's> {
    builder: &'b mut Builder<'s>,
    key: Span,
    depth: usize,
}

impl<'s> Slot<'_, 's> {
    #[inline]
    fn push<E: de::Error>(&mut self, value: Value) -> Result<(), E> {
        let tree = &mut self.builder.tree;
        if self.depth > MAX_DEPTH || tree.nodes.len() >= MAX_VALUES || tree.text.len() > MAX_TREE_TEXT {
            let problem = match self.depth > MAX_DEPTH {
                true => format!("an object nests more than {MAX_DEPTH} deep"),
                false => format!("an object has more than {MAX_VALUES} values, or 1 GiB of text"),
            };
            return Err(self.builder.fail(Error::limit(problem).into()));
        }
        tree.nodes.push(Node { key: self.key, value, end: tree.nodes.len() as u32 + 1 });
        Ok(())
    }

    fn push_number<E: de::Error>(mut self, number: fmt::Arguments) -> Result<(), E> {
        let span = self.builder.tree.store(|text| _ = text.write_fmt(number));
        self.push(Value::Number(span))
    }

    fn child(&mut self, key: Span) -> Slot<'_, 's> {
        Slot { builder: self.builder, key, depth: self.depth + 1 }
    }

    fn close(&mut self, index: usize) {
        let nodes = &mut self.builder.tree.nodes;
        nodes[index].end = nodes.len() as u32;
    }
}

impl<'de> DeserializeSeed<'de> for Slot<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Slot<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: de::Error>(mut self) -> Result<(), E> {
        self.push(Value::Null)
    }

    fn visit_none<E: de::Error>(mut self) -> Result<(), E> {
        self.push(Value::Null)
    }

    fn visit_bool<E: de::Error>(mut self, value: bool) -> Result<(), E> {
        self.push(Value::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.push_number(format_args!("{value}"))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.push_number(format_args!("{value}"))
    }

    /// The shortest digits that give the same float are the ones that were written: `0.1` stays `0.1`.
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        if value == 0.0 || (1e-9..1e19).contains(&value.abs()) {
            self.push_number(format_args!("{value}"))
        } else {
            self.push_number(format_args!("{value:e}"))
        }
    }

    fn visit_str<E: de::Error>(mut self, value: &str) -> Result<(), E> {
        let span = self.builder.tree.store(|text| text.push_str(value));
        self.push(Value::Text(span))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let index = self.builder.tree.nodes.len();
        self.push(Value::List)?;
        let text = self.builder.tree.text.len();
        let mut streaming = self.depth == 0 || (self.depth == 1 && self.builder.tree.has_key(index, "items"));
        while items.next_element_seed(self.child(Span::default()))?.is_some() {
            // An item without a type needs the list's, which may come last. It and the later items are kept till then.
            let has = |name| Field::root(&self.builder.tree, index + 1).get(name).is_set();
            streaming = streaming && has("kind") && has("apiVersion");
            if streaming {
                self.builder.hand_over(index + 1, text).map_err(|error| self.builder.fail::<A::Error>(error))?;
            }
        }
        self.close(index);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        let index = self.builder.tree.nodes.len();
        self.push(Value::Map)?;
        let mut entries = 0;
        while let Some(key) = map.next_key_seed(Key(&mut self.builder.tree))? {
            map.next_value_seed(self.child(key))?;
            entries += 1;
        }
        self.close(index);
        match self.builder.tree.repeated_key(index, entries) {
            Some(key) => Err(de::Error::custom(format_args!("the key {} is given twice", quoted(key)))),
            None => Ok(()),
        }
    }
}

struct Key<'t>(&'t mut Tree);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = Span;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Span, D::Error> {
        deserializer.deserialize_string(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = Span;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text as a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<Span, E> {
        Ok(self.0.store(|text| text.push_str(key)))
    }
}
