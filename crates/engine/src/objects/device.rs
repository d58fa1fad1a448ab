//! The devices that drivers offer for dynamic resource allocation, and their classes.

pub use berth_cel::Attribute;
pub use berth_quantity::Quantity;

use super::{Name, NodeTerm, SortedMap, Taint};

/// Amounts by the name of a capacity or counter.
pub type Quantities = SortedMap<Quantity>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceClass {
    pub name: Name,
    /// CEL expressions, all of which a device must pass.
    pub selectors: Vec<Name>,
    /// The extended resource that it serves, on nodes that do not offer it themselves.
    pub extended_resource: Option<Name>,
    /// Of two classes that name one extended resource, the later serves it.
    pub created: Option<super::Time>,
}

impl DeviceClass {
    /// The most classes in a cluster. Each takes a column.
    pub const MOST: usize = 256;
    /// With a class's name after it, an extended resource that every class serves.
    pub const IMPLICIT_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";
    /// With a class's name before it, the resource that queues are charged for its devices, as in a ResourceQuota.
    pub const CHARGED_RESOURCE: &str = ".deviceclass.resource.k8s.io/devices";
}

/// Part of a pool of devices.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceSlice {
    pub name: Name,
    pub driver: Name,
    pub pool: Name,
    /// Only the slices of a pool's highest generation count.
    pub generation: i64,
    /// How many slices the pool has in this generation.
    pub slice_count: i64,
    /// `None` under `perDeviceNodeSelection`.
    pub reach: Option<Reach>,
    pub devices: Vec<Device>,
    /// By the name of the set. Devices in any slice of the pool may draw on them.
    pub counters: SortedMap<Quantities>,
}

/// The nodes from which a device can be used.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    Node(Name),
    Matching(NodeTerm),
    AllNodes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    pub name: Name,
    /// By full name: the driver's is the domain of those that were given none.
    pub attributes: SortedMap<Attribute>,
    /// By name as it was given, which is how a request must spell it.
    pub capacity: SortedMap<Capacity>,
    /// `allowMultipleAllocations`.
    pub is_shareable: bool,
    /// What it draws while it is allocated, by the name of the counter set.
    pub counters: SortedMap<Quantities>,
    /// Only those that keep claims away: `NoSchedule` and `NoExecute`.
    pub taints: Vec<Taint>,
    /// Under `perDeviceNodeSelection`.
    pub reach: Option<Reach>,
    /// Once allocated, it can be used only from the node that it was allocated for.
    pub binds_to_node: bool,
    /// Why Berth never allocates it, as a whole clause such as "binding conditions are unsupported".
    pub unsupported: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Capacity {
    pub value: Quantity,
    /// What a request that does not name it consumes. `None` is all of it.
    pub default: Option<Quantity>,
    pub policy: CapacityPolicy,
}

/// The amounts that a request may consume. One in between is rounded up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum CapacityPolicy {
    #[default]
    Any,
    /// Ascending.
    Values(Vec<Quantity>),
    /// The step is positive.
    Range { min: Quantity, max: Option<Quantity>, step: Option<Quantity> },
}
