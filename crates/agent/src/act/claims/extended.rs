//! The claim that serves a pod's extended resources, where a DeviceClass stands for them and the node has none itself.

use std::cmp::Reverse;

use berth_quantity::Quantity;
use serde_json::{Value, json};

use crate::mirror::devices::{EXTENDED_CLAIM, quantity};
use crate::mirror::sources::{DEVICE_CLASS, NODE, RESOURCE_API, RESOURCE_CLAIM};
use crate::mirror::{Key, Mirror, Object, fields, items, text};

/// The field of a pod's status that names the claim.
pub(super) const STATUS: &str = "extendedResourceClaimStatus";
/// With a class's name after it, a resource that the class serves.
const IMPLICIT_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

/// What one container asks of one class.
pub(super) struct Request<'a> {
    pub(super) name: String,
    pub(super) container: &'a str,
    pub(super) resource: &'a str,
    pub(super) class: String,
    pub(super) count: i64,
}

/// It follows from the pod, so a repeat cannot make a second claim. At most 63 characters, as a generated name has.
pub(super) fn key(pod: &Object) -> Key {
    let (name, uid) = (&pod.key.name, &pod.uid);
    let start = name[..name.floor_char_boundary(31)].trim_end_matches(['.', '-']);
    let end = &uid[uid.floor_char_boundary(uid.len().saturating_sub(12))..];
    Key::new(&pod.key.namespace, &format!("{start}-extended-resources-{end}"))
}

pub(super) fn requests<'a>(mirror: &Mirror, pod: &'a Value, node: &str) -> Vec<Request<'a>> {
    let mut requests = Vec::new();
    let containers = items(&pod["spec"]["initContainers"]).chain(items(&pod["spec"]["containers"]));
    for (i, container) in containers.enumerate() {
        let mut amounts: Vec<_> = fields(&container["resources"]["requests"]).collect();
        amounts.sort_by_key(|(resource, _)| *resource);
        for (j, (resource, amount)) in amounts.into_iter().enumerate().filter(|(_, (name, _))| name.contains('/')) {
            let count = i64::try_from(quantity(amount).nanos() / Quantity::whole(1).nanos()).unwrap_or(i64::MAX);
            if let Some(class) = class_for(mirror, resource).filter(|_| count > 0) {
                let name = format!("container-{i}-request-{j}");
                requests.push(Request { name, container: text(&container["name"]), resource, class, count });
            }
        }
    }
    if !requests.is_empty()
        && let Some(node) = mirror.get(NODE, &Key::new("", node)).map(|node| node.tree())
    {
        requests.retain(|request| quantity(&node["status"]["allocatable"][request.resource]) == Quantity::ZERO);
    }
    requests
}

/// Of several, the latest serves it, and of those the first by name.
fn class_for(mirror: &Mirror, resource: &str) -> Option<String> {
    if let Some(name) = resource.strip_prefix(IMPLICIT_RESOURCE) {
        return Some(name.into());
    }
    let serves = |it: &Object| it.class().is_some_and(|class| class.extended_resource.as_deref() == Some(resource));
    let classes = mirror.all(DEVICE_CLASS, serves);
    let latest = classes.iter().max_by_key(|it| (it.class().map(|class| &class.created), Reverse(&it.key)));
    latest.map(|class| class.key.name.clone())
}

pub(super) fn claim(pod: &Object, requests: &[Request]) -> Value {
    let request = |it: &Request| {
        let exactly = json!({"deviceClassName": it.class, "allocationMode": "ExactCount", "count": it.count});
        json!({"name": it.name, "exactly": exactly})
    };
    let Key { namespace, name } = key(pod);
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.key.name, "uid": pod.uid, "controller": true});
    json!({
        "apiVersion": format!("{RESOURCE_API}/v1"),
        "kind": RESOURCE_CLAIM,
        "metadata": {"namespace": namespace, "name": name, "annotations": {EXTENDED_CLAIM: "true"}, "ownerReferences": [owner]},
        "spec": {"devices": {"requests": requests.iter().map(request).collect::<Vec<_>>()}},
    })
}

/// Tells the kubelet which container gets which devices.
pub(super) fn status(pod: &Object, requests: &[Request]) -> Value {
    let mapping =
        |it: &Request| json!({"containerName": it.container, "resourceName": it.resource, "requestName": it.name});
    json!({"resourceClaimName": key(pod).name, "requestMappings": requests.iter().map(mapping).collect::<Vec<_>>()})
}

pub(super) fn asks_for(claim: &Object, requests: &[Request]) -> bool {
    let tree = claim.tree();
    let asked = items(&tree["spec"]["devices"]["requests"])
        .map(|it| (text(&it["name"]), text(&it["exactly"]["deviceClassName"]), it["exactly"]["count"].as_i64()));
    asked.eq(requests.iter().map(|it| (it.name.as_str(), it.class.as_str(), Some(it.count))))
}

pub(super) fn is_for(claim: &Object, pod: &Object) -> bool {
    claim.claim().and_then(|claim| claim.extended_for.as_ref()).is_some_and(|owner| owner.uid == pod.uid)
}
