"""Changes a small crate in each way that can break a caller, and in ways that cannot."""

import tempfile
import unittest
from pathlib import Path

from listing import Fact, Listing, document

CRATE = """
mod inner {
    #[derive(Clone)]
    pub struct Client(u8);
    impl Client {
        pub async fn call(&self, name: impl Into<String>) -> Option<u32> { None }
    }
}
pub use inner::Client;
pub struct Message { pub count: u32, }
pub enum Closed { A, }
#[non_exhaustive]
pub enum Open { First = 1, }
"""

BREAKING = {
    "an export is removed": ("pub use inner::Client;", ""),
    "a method is made private": ("pub async fn", "async fn"),
    "a parameter's bound changes": ("Into<String>", "AsRef<str>"),
    "a result changes": ("Option<u32>", "Option<u64>"),
    "a receiver changes": ("&self", "&mut self"),
    "a derive is dropped": ("#[derive(Clone)]", ""),
    "a type stops being Send": ("Client(u8)", "Client(std::rc::Rc<u8>)"),
    "a field's type changes": ("count: u32", "count: i32"),
    "a message gains a private field": ("count: u32,", "count: u32, hidden: u8"),
    "a message becomes non-exhaustive": ("pub struct Message", "#[non_exhaustive] pub struct Message"),
    "an exhaustive enum gains a variant": ("A,", "A, B"),
    "a variant's number changes": ("First = 1", "First = 2"),
}

COMPATIBLE = {
    "a method is added": ("impl Client {", "impl Client { pub fn other() {}"),
    "a derive is added": ("derive(Clone)", "derive(Clone, Debug)"),
    "a private module is renamed": ("inner", "moved"),
    "a parameter is renamed": ("name:", "text:"),
    "a message gains a field": ("count: u32,", "count: u32, pub name: String"),
    "a non-exhaustive enum gains a variant": ("First = 1,", "First = 1, Second = 2"),
}


def api(source: str, structs_may_grow: bool = True) -> set[Fact]:
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "sample.rs")
        file.write_text(source)
        return Listing(document(file, ["--edition=2024"], {}), structs_may_grow).facts


class Changes(unittest.TestCase):
    def test_only_a_breaking_change_loses_a_fact(self) -> None:
        released = api(CRATE)
        for name, (old, new) in (BREAKING | COMPATIBLE).items():
            with self.subTest(name):
                self.assertIn(old, CRATE)
                lost = released - api(CRATE.replace(old, new))
                self.assertEqual(bool(lost), name in BREAKING, lost)

    def test_a_struct_that_is_no_message_cannot_gain_a_field(self) -> None:
        grown = CRATE.replace(*COMPATIBLE["a message gains a field"])
        lost = api(CRATE, structs_may_grow=False) - api(grown, structs_may_grow=False)
        self.assertEqual(lost, {("Message", "has only {count}")})
