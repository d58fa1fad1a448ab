//! What the engine is told about a cluster: Kubernetes objects, validated, defaulted and cut down to the fields that
//! scheduling reads.

mod allocation;
mod basic;
mod budget;
mod claim;
mod device;
mod group;
mod node;
mod object;
mod pod;
mod policy;
mod queue;
mod reservation;
mod selector;
mod storage;

pub use allocation::*;
pub use basic::*;
pub use budget::*;
pub use claim::*;
pub use device::*;
pub use group::*;
pub use node::*;
pub use object::*;
pub use pod::*;
pub use policy::*;
pub use queue::*;
pub use reservation::*;
pub use selector::*;
pub use storage::*;
