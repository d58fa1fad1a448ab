//! Queues, and the objects that refer to them. Since format 2.

use berth_engine::{self as engine, Name};
use serde::Serializer;

use super::amounts::{Amount, Resources};
use super::budgets::UsageBudget;
use super::form::{Form, Key, Labels};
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
        budgets: Vec<UsageBudget> = optional,
        fleet_limit: Resources = optional,
    }

    struct Quota for ConvertedQuota {
        resource: Name,
        node_labels: Labels = optional,
        flavor: Option<Name> = optional,
        reserved: Amount = optional,
        deserved: Amount = optional,
        limit: Option<Amount> = optional,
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

/// A quota with its amounts as they are stored, which depends on its resource.
struct ConvertedQuota {
    resource: Name,
    node_labels: engine::Labels,
    flavor: Option<Name>,
    reserved: Amount,
    deserved: Amount,
    limit: Option<Amount>,
}

impl Form<engine::Quota> for Quota {
    fn write<S: Serializer>(quota: &engine::Quota, serializer: S) -> Result<S::Ok, S::Error> {
        let engine::Quota { resource, node_labels, flavor, reserved, deserved, limit } = quota.clone();
        let convert = |amount| Amount::new(&resource, amount);
        let (reserved, deserved, limit) = (convert(reserved), convert(deserved), limit.map(convert));
        Self::write(&ConvertedQuota { resource, node_labels, flavor, reserved, deserved, limit }, serializer)
    }

    fn into_engine(self) -> engine::Quota {
        let ConvertedQuota { resource, node_labels, flavor, reserved, deserved, limit } = self.into_engine();
        let convert = |amount: Amount| amount.of(&resource);
        let (reserved, deserved, limit) = (convert(reserved), convert(deserved), limit.map(convert));
        engine::Quota { resource, node_labels, flavor, reserved, deserved, limit }
    }
}
