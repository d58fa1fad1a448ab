//! Pages of a list. A token has the key of the last item, so paging is stable while the list changes.

use std::str::FromStr;

use berth_engine::{Key, Selector};

use crate::error::{Error, Result};

const DEFAULT_PAGE: usize = 1_000;
const LARGEST_PAGE: usize = 10_000;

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

    /// Takes a page from the items that follow the token, and gives the next page's token.
    pub(crate) fn cut<T, K: ToString>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> K,
    ) -> (Vec<T>, String) {
        let mut items = items.into_iter();
        let page: Vec<T> = items.by_ref().take(self.size).collect();
        let last = page.last().filter(|_| page.len() == self.size && items.next().is_some());
        let token = last.map(|last| format!("{}:{}", self.list, key(last).to_string())).unwrap_or_default();
        (page, token)
    }
}

fn foreign_token() -> Error {
    Error::invalid("page_token", "is not one that this list gave")
}

pub(crate) fn parse_selector(text: &str) -> Result<Selector> {
    berth_manifest::parse_selector(text).map_err(|problem| Error::invalid("selector", problem))
}
