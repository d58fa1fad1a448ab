//! What the agent itself reads of DeviceClasses, ResourceSlices and ResourceClaims.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use berth_quantity::Quantity;
use serde_json::Value;

use super::json::{fields, items, text};

/// Marks the claim that serves a pod's extended resources.
pub(crate) const EXTENDED_CLAIM: &str = "resource.kubernetes.io/extended-resource-claim";
/// Keeps an allocated claim from being deleted, and lets the claim controller deallocate it.
pub(crate) const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

/// By the name of a capacity.
pub(crate) type Capacities = BTreeMap<String, Quantity>;
/// By the names of a counter set and of a counter in it.
pub(crate) type Counters = BTreeMap<(String, String), Quantity>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Pool {
    pub(crate) driver: String,
    pub(crate) name: String,
}

#[derive(Debug)]
pub(crate) struct Class {
    pub(crate) extended_resource: Option<String>,
    pub(crate) created: String,
    pub(crate) config: Vec<Value>,
}

#[derive(Debug)]
pub(crate) struct Slice {
    pub(crate) pool: Pool,
    pub(crate) generation: i64,
    pub(crate) devices: HashMap<String, Device>,
    pub(crate) counters: Counters,
}

#[derive(Debug)]
pub(crate) struct Device {
    pub(crate) reach: Reach,
    pub(crate) binds_to_node: bool,
    /// `None` unless it allows multiple allocations.
    pub(crate) shareable: Option<Capacities>,
    pub(crate) counters: Counters,
}

#[derive(Debug)]
pub(crate) enum Reach {
    Node(String),
    /// A NodeSelectorTerm.
    Matching(Box<Value>),
    AllNodes,
}

#[derive(Debug)]
pub(crate) struct Claim {
    /// `None` until it is allocated.
    pub(crate) results: Option<Vec<Allocated>>,
    pub(crate) node_selector: Option<Value>,
    pub(crate) consumers: Vec<Consumer>,
    pub(crate) has_finalizer: bool,
    /// The pod whose extended resources it serves.
    pub(crate) extended_for: Option<Consumer>,
    pub(crate) config: Vec<Value>,
}

/// One result of an allocation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Allocated {
    pub(crate) request: String,
    pub(crate) pool: Pool,
    pub(crate) device: String,
    pub(crate) admin_access: bool,
    /// `None` if it has the device to itself.
    pub(crate) share: Option<Capacities>,
}

#[derive(Debug)]
pub(crate) struct Consumer {
    pub(crate) is_pod: bool,
    pub(crate) name: String,
    pub(crate) uid: String,
}

impl Class {
    pub(super) fn read(class: &Value) -> Self {
        Self {
            extended_resource: class["spec"]["extendedResourceName"].as_str().map(str::to_owned),
            created: text(&class["metadata"]["creationTimestamp"]).into(),
            config: items(&class["spec"]["config"]).cloned().collect(),
        }
    }
}

impl Slice {
    pub(super) fn read(slice: &Value) -> Self {
        let spec = &slice["spec"];
        let device = |device: &Value| Device {
            reach: Reach::read(if spec["perDeviceNodeSelection"] == true { device } else { spec }),
            binds_to_node: device["bindsToNode"] == true,
            shareable: (device["allowMultipleAllocations"] == true).then(|| {
                fields(&device["capacity"]).map(|(name, it)| (name.clone(), quantity(&it["value"]))).collect()
            }),
            counters: counters(&device["consumesCounters"], "counterSet"),
        };
        Self {
            pool: Pool { driver: text(&spec["driver"]).into(), name: text(&spec["pool"]["name"]).into() },
            generation: spec["pool"]["generation"].as_i64().unwrap_or_default(),
            devices: items(&spec["devices"]).map(|it| (text(&it["name"]).into(), device(it))).collect(),
            counters: counters(&spec["sharedCounters"], "name"),
        }
    }
}

impl Reach {
    fn read(owner: &Value) -> Self {
        // The API server allows a slice's selector exactly one term.
        match (text(&owner["nodeName"]), &owner["nodeSelector"]["nodeSelectorTerms"][0]) {
            ("", Value::Null) => Self::AllNodes,
            ("", term) => Self::Matching(term.clone().into()),
            (node, _) => Self::Node(node.into()),
        }
    }
}

impl Claim {
    pub(super) fn read(claim: &Value) -> Self {
        let (metadata, allocation) = (&claim["metadata"], &claim["status"]["allocation"]);
        let consumer =
            |it: &Value, is_pod| Consumer { is_pod, name: text(&it["name"]).into(), uid: text(&it["uid"]).into() };
        let owner = items(&metadata["ownerReferences"]).find(|it| it["controller"] == true && it["kind"] == "Pod");
        let results = items(&allocation["devices"]["results"]).map(Allocated::read);
        Self {
            results: allocation.is_object().then(|| results.collect()),
            node_selector: allocation.get("nodeSelector").cloned(),
            consumers: items(&claim["status"]["reservedFor"])
                .map(|it| consumer(it, it["resource"] == "pods" && text(&it["apiGroup"]).is_empty()))
                .collect(),
            has_finalizer: items(&metadata["finalizers"]).any(|it| it == FINALIZER),
            extended_for: owner
                .filter(|_| metadata["annotations"][EXTENDED_CLAIM] == "true")
                .map(|it| consumer(it, true)),
            config: items(&claim["spec"]["devices"]["config"]).cloned().collect(),
        }
    }

    pub(crate) fn is_reserved_for(&self, uid: &str) -> bool {
        self.consumers.iter().any(|consumer| consumer.uid == uid)
    }
}

impl Allocated {
    fn read(result: &Value) -> Self {
        let consumed = fields(&result["consumedCapacity"]).map(|(name, amount)| (name.clone(), quantity(amount)));
        Self {
            request: text(&result["request"]).into(),
            pool: Pool { driver: text(&result["driver"]).into(), name: text(&result["pool"]).into() },
            device: text(&result["device"]).into(),
            admin_access: result["adminAccess"] == true,
            share: result["shareID"].is_string().then(|| consumed.collect()),
        }
    }
}

impl From<&berth_proto::v1::Device> for Allocated {
    fn from(device: &berth_proto::v1::Device) -> Self {
        let consumed = device.consumed_capacity.iter().map(|(name, it)| (name.clone(), it.parse().unwrap_or_default()));
        Self {
            request: device.request.clone(),
            pool: Pool { driver: device.driver.clone(), name: device.pool.clone() },
            device: device.device.clone(),
            admin_access: device.admin_access,
            share: device.shared.then(|| consumed.collect()),
        }
    }
}

impl fmt::Display for Allocated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.pool.driver, self.pool.name, self.device)
    }
}

/// The API server has checked it, so only an absent one counts as zero.
pub(crate) fn quantity(value: &Value) -> Quantity {
    text(value).parse().unwrap_or_default()
}

fn counters(sets: &Value, name_field: &str) -> Counters {
    let counters = items(sets).flat_map(|set| fields(&set["counters"]).map(move |counter| (set, counter)));
    counters.map(|(set, (name, it))| ((text(&set[name_field]).into(), name.clone()), quantity(&it["value"]))).collect()
}
