//! One module per plugin. To add one, write its `filter` or `score` function and give it a line in the registry.

pub(crate) mod allocations;
mod balanced_allocation;
pub(crate) mod dynamic_resources;
pub(crate) mod gpu_fractions;
pub(crate) mod gpu_fragmentation;
mod image_locality;
mod inter_pod_affinity;
mod node_affinity;
pub(crate) mod node_declared_features;
mod node_ports;
mod node_resources_allocatable;
mod node_resources_fit;
mod node_unschedulable;
mod node_volume_limits;
mod pod_topology_spread;
mod registry;
mod scored_resources;
mod taint_toleration;
mod volume_binding;
mod volume_restrictions;
mod volume_zone;

pub use balanced_allocation::BalancedArgs;
pub use inter_pod_affinity::PodAffinityArgs;
pub use node_affinity::NodeAffinityArgs;
pub use node_resources_allocatable::{AllocatableArgs, AllocatableMode};
pub use node_resources_fit::{FitArgs, FitStrategy};
pub use pod_topology_spread::SpreadArgs;
pub use registry::{Plugin, PluginArgs, Point};
pub(crate) use taint_toleration::first_untolerated;
