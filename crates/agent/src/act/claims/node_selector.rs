//! Kubernetes' NodeSelector, by which an allocation says where its devices can be used.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::mirror::devices::{Device, Reach};
use crate::mirror::{fields, items, text};

/// The nodes that reach all the devices, which were chosen for `node`. `None` is every node.
pub(super) fn reaching<'a>(devices: impl Iterator<Item = &'a Device>, node: &str) -> Option<Value> {
    let mut term = BTreeMap::<_, Vec<_>>::new();
    for device in devices {
        let own = match &device.reach {
            Reach::Node(name) => return Some(only(name)),
            _ if device.binds_to_node => return Some(only(node)),
            Reach::Matching(own) => own,
            Reach::AllNodes => continue,
        };
        for (list, requirement) in fields(own).flat_map(|(list, all)| items(all).map(move |it| (list, it))) {
            let known = term.entry(list).or_default();
            if !known.contains(&requirement) {
                known.push(requirement);
            }
        }
    }
    (!term.is_empty()).then(|| json!({"nodeSelectorTerms": [term]}))
}

fn only(node: &str) -> Value {
    json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]})
}

pub(super) fn selects(selector: &Value, node: &Value) -> bool {
    let metadata = &node["metadata"];
    items(&selector["nodeSelectorTerms"]).any(|term| {
        let labels =
            items(&term["matchExpressions"]).map(|it| meets(it, metadata["labels"][text(&it["key"])].as_str()));
        let mut verdicts = labels.chain(items(&term["matchFields"]).map(|it| meets(it, metadata["name"].as_str())));
        // An empty term matches nothing.
        verdicts.next() == Some(true) && verdicts.all(|verdict| verdict)
    })
}

fn meets(requirement: &Value, value: Option<&str>) -> bool {
    let is_listed = value.is_some_and(|value| items(&requirement["values"]).any(|it| it == value));
    let number = |text: Option<&str>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(requirement["values"][0].as_str()));
    match text(&requirement["operator"]) {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}
