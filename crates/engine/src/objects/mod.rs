//! What the engine is told about a cluster: Kubernetes objects, validated, defaulted and cut down to the fields that
//! scheduling reads.

mod allocation;
mod basic;
mod group;
mod node;
mod object;
mod pod;
mod policy;
mod queue;
mod selector;
mod storage;

pub use allocation::*;
pub use basic::*;
pub use group::*;
pub use node::*;
pub use object::*;
pub use pod::*;
pub use policy::*;
pub use queue::*;
pub use selector::*;
pub use storage::*;
