//! What the engine is told about a cluster: Kubernetes objects, validated, defaulted and cut down to the fields that
//! scheduling reads.
//!
//! These types are also the stored format. A new field needs `#[serde(default)]`, and none may be renamed.

mod allocation;
mod basic;
mod group;
mod node;
mod object;
mod pod;
mod policy;
mod selector;
mod storage;

pub use allocation::*;
pub use basic::*;
pub use group::*;
pub use node::*;
pub use object::*;
pub use pod::*;
pub use policy::*;
pub use selector::*;
pub use storage::*;

/// Leaves defaults out of the stored form, which keeps a typical pod to a few dozen bytes.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
