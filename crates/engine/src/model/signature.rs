//! A hash that stands for its input.

use std::hash::{Hash, Hasher};

/// Identifies a question. At 128 bits, a collision is less likely than a fault in the hardware.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Signature(u128);

impl Signature {
    pub(crate) fn of(question: impl Hash) -> Self {
        struct Bytes(Vec<u8>);
        impl Hasher for Bytes {
            fn write(&mut self, bytes: &[u8]) {
                self.0.extend_from_slice(bytes);
            }

            fn finish(&self) -> u64 {
                xxhash_rust::xxh3::xxh3_64(&self.0)
            }
        }
        let mut bytes = Bytes(Vec::with_capacity(128));
        question.hash(&mut bytes);
        Self(xxhash_rust::xxh3::xxh3_128(&bytes.0))
    }
}
