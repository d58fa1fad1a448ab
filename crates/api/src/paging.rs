//! Pages of a list. A token has the key of the last item, so paging is stable while the list changes.

use std::str::FromStr;

use berth_engine::{Key, Selector};
use prost::Message;

use crate::error::{Error, Result};

const DEFAULT_PAGE: usize = 1_000;
const LARGEST_PAGE: usize = 10_000;
/// Within the 4 MiB that gRPC clients accept by default.
const PAGE_BYTES: usize = 3 << 20;

pub(crate) struct Paging<'a> {
    /// Keeps one list's token out of another.
    list: &'static str,
    size: usize,
    after: &'a str,
}

impl<'a> Paging<'a> {
    pub(crate) fn new(list: &'static str, page_size: i32, token: &'a str) -> Result<Self> {
        let size = match usize::try_from(page_size) {
            Ok(0) => DEFAULT_PAGE,
            Ok(size) => size.min(LARGEST_PAGE),
            Err(_) => return Err(Error::invalid("page_size", "must not be negative")),
        };
        let after = match token.split_once(':') {
            Some((of, after)) if of == list && !after.is_empty() => after,
            None if token.is_empty() => "",
            _ => return Err(foreign_token()),
        };
        Ok(Self { list, size, after })
    }

    /// How many items tell whether there is another page.
    pub(crate) fn wanted(&self) -> usize {
        self.size + 1
    }

    /// Empty on the first page.
    pub(crate) fn after(&self) -> &'a str {
        self.after
    }

    pub(crate) fn after_key(&self) -> Result<Key> {
        match self.after.split_once('/') {
            Some((namespace, name)) => Ok(Key::new(namespace, name)),
            None if self.after.is_empty() => Ok(Key::default()),
            None => Err(foreign_token()),
        }
    }

    pub(crate) fn after_number<N: FromStr>(&self) -> Result<Option<N>> {
        (!self.after.is_empty()).then(|| self.after.parse().map_err(|_| foreign_token())).transpose()
    }

    /// Describes a page of the items that follow the token, and gives the next page's token.
    pub(crate) fn cut<T, K: ToString, M: Message>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> K,
        describe: impl Fn(T) -> M,
    ) -> (Vec<M>, String) {
        let (page, last) = fill(items, self.size, key, describe);
        (page, last.map(|last| format!("{}:{}", self.list, last.to_string())).unwrap_or_default())
    }
}

/// Describes up to `size` items, and fewer if they are large, but at least one. If any are left, gives the last's key.
pub(crate) fn fill<T, K, M: Message>(
    items: impl IntoIterator<Item = T>,
    size: usize,
    key: impl Fn(&T) -> K,
    describe: impl Fn(T) -> M,
) -> (Vec<M>, Option<K>) {
    let (mut page, mut bytes, mut last) = (Vec::new(), 0, None);
    for item in items {
        if page.len() == size {
            return (page, last);
        }
        let (key, message) = (key(&item), describe(item));
        bytes += message.encoded_len();
        if bytes > PAGE_BYTES && last.is_some() {
            return (page, last);
        }
        page.push(message);
        last = Some(key);
    }
    (page, None)
}

fn foreign_token() -> Error {
    Error::invalid("page_token", "is not one that this list gave")
}

pub(crate) fn parse_selector(text: &str) -> Result<Selector> {
    berth_manifest::parse_selector(text).map_err(|problem| Error::invalid("selector", problem))
}
