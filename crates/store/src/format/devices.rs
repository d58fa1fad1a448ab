//! Device classes, slices and claims, and what is allocated from them. Since format 2.

use berth_engine::{self as engine, Name};
use serde::{Deserialize, Serialize, Serializer};

use super::form::{Form, Key, Map, Shared, Time, written};
use super::macros::{enums, structs};
use super::specs::{NodeTerm, Taint, Toleration};

enums! {
    enum Reach { Node(name: Name), Matching(term: NodeTerm), AllNodes, }

    enum Attribute { Int(value: i64), Bool(value: bool), String(value: Name), Version(value: Name), }

    enum CapacityPolicy = Any {
        Any,
        Values(values: Vec<Quantity>),
        Range { min: Quantity, max: Option<Quantity>, step: Option<Quantity> },
    }

    enum AttributeRule { Match, Distinct, }
}

structs! {
    struct DeviceClass {
        name: Name,
        selectors: Vec<Name> = optional,
        extended_resource: Option<Name> = optional,
        created: Option<Time> = optional,
    }

    struct ResourceSlice {
        name: Name,
        driver: Name,
        pool: Name,
        generation: i64 = optional,
        slice_count: i64,
        reach: Option<Reach> = optional,
        devices: Vec<Device> = optional,
        counters: Map<Quantities> = optional,
    }

    struct Device {
        name: Name,
        attributes: Map<Attribute> = optional,
        capacity: Map<Capacity> = optional,
        shareable: bool as is_shareable = optional,
        counters: Map<Quantities> = optional,
        taints: Vec<Taint> = optional,
        reach: Option<Reach> = optional,
        binds_to_node: bool = optional,
        unsupported: Option<Name> = optional,
    }

    struct Capacity {
        value: Quantity,
        default: Option<Quantity> = optional,
        policy: CapacityPolicy = optional,
    }

    struct ResourceClaim {
        key: Key,
        spec: Shared<ClaimSpec>,
        allocation: Option<Shared<DeviceAllocation>> = optional,
        reserved_for: Vec<Name> = optional,
        has_other_consumer: bool = optional,
        terminating: bool = optional,
    }

    struct ResourceClaimTemplate {
        key: Key,
        spec: Shared<ClaimSpec>,
    }

    struct ClaimSpec {
        requests: Vec<Vec<DeviceRequest>> = optional,
        constraints: Vec<DeviceConstraint> = optional,
        unsupported: Vec<Name> = optional,
    }

    struct DeviceRequest {
        name: Name,
        class: Name,
        selectors: Vec<Name> = optional,
        count: Option<u32>,
        admin_access: bool = optional,
        tolerations: Vec<Toleration> = optional,
        capacity: Quantities = optional,
    }

    struct DeviceConstraint {
        requests: Vec<Name> = optional,
        attribute: Name,
        rule: AttributeRule,
    }

    struct DeviceAllocation {
        devices: Vec<AllocatedDevice> = optional,
        nodes: Option<Vec<NodeTerm>> = optional,
    }

    struct ClaimBinding {
        entry: Name,
        claim: Name,
        allocation: Shared<DeviceAllocation>,
    }

    struct SharedGpus {
        resource: Name,
        share: u16,
        gpus: Vec<u32>,
    }
}

/// Request, driver, pool and device. Then its share and whether it is for admin access, unless it has neither. Every
/// placement with devices has these, so the parts have no names.
#[derive(Deserialize)]
pub(super) struct AllocatedDevice(Name, Name, Name, Name, #[serde(default)] Option<Quantities>, #[serde(default)] bool);

impl Form<engine::AllocatedDevice> for AllocatedDevice {
    fn write<S: Serializer>(value: &engine::AllocatedDevice, serializer: S) -> Result<S::Ok, S::Error> {
        let engine::AllocatedDevice { request, driver, pool, device, admin_access, share } = value;
        if share.is_none() && !admin_access {
            return (request, driver, pool, device).serialize(serializer);
        }
        (request, driver, pool, device, written::<Option<Quantities>, _>(share), admin_access).serialize(serializer)
    }

    fn into_engine(self) -> engine::AllocatedDevice {
        let Self(request, driver, pool, device, share, admin_access) = self;
        engine::AllocatedDevice { request, driver, pool, device, admin_access, share: share.into_engine() }
    }
}

type Quantities = Map<Quantity>;

/// As Kubernetes writes it, such as `"40Gi"`.
#[derive(Deserialize)]
#[serde(try_from = "Name")]
pub(super) struct Quantity(engine::Quantity);

impl TryFrom<Name> for Quantity {
    type Error = String;

    fn try_from(text: Name) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| format!("{text:?} is not a quantity"))
    }
}

impl Form<engine::Quantity> for Quantity {
    fn write<S: Serializer>(quantity: &engine::Quantity, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(quantity)
    }

    fn into_engine(self) -> engine::Quantity {
        self.0
    }
}
