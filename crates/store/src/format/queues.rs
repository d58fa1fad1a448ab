//! Queues, and the objects that refer to them. Since format 2.

use berth_engine::Name;

use super::form::{Key, Labels};
use super::macros::{enums, structs};
use super::specs::Selector;

enums! {
    enum QueueSource { Berth, ClusterQueue, Cohort, Volcano, Kai, }
}

structs! {
    struct Queue {
        name: Name,
        source: QueueSource,
        parent: Option<Name> = optional,
        weight_millis: u32,
        namespaces: Vec<Name> = optional,
        namespace_selector: Option<Selector> = optional,
        quotas: Vec<Quota> = optional,
        min_run_seconds: Option<u32> = optional,
        paused: bool = optional,
    }

    struct Quota {
        resource: Name,
        node_labels: Labels = optional,
        flavor: Option<Name> = optional,
        reserved: i64 = optional,
        deserved: i64 = optional,
        limit: Option<i64> = optional,
    }

    struct LocalQueue {
        key: Key,
        queue: Name,
        paused: bool = optional,
    }

    struct ResourceFlavor {
        name: Name,
        node_labels: Labels = optional,
    }
}
