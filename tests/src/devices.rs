//! Objects for dynamic resource allocation, all of one driver and one class.

use serde_json::{Value, json};

pub const DRIVER: &str = "gpu.example.com";
pub const CLASS: &str = "gpu";

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn class() -> Value {
    object(
        "DeviceClass",
        CLASS,
        json!({"selectors": [{"cel": {"expression": format!("device.driver == '{DRIVER}'")}}]}),
    )
}

/// A node's pool, with the devices `gpu-0`, `gpu-1` and so on.
pub fn slice(node: &str, count: u32) -> Value {
    let devices: Vec<_> = (0..count).map(|index| json!({"name": format!("gpu-{index}")})).collect();
    let pool = json!({"name": node, "resourceSliceCount": 1});
    object("ResourceSlice", node, json!({"driver": DRIVER, "pool": pool, "nodeName": node, "devices": devices}))
}

fn claim_spec(count: u32) -> Value {
    json!({"devices": {"requests": [{"name": "gpus", "exactly": {"deviceClassName": CLASS, "count": count}}]}})
}

pub fn claim(name: &str, count: u32) -> Value {
    object("ResourceClaim", name, claim_spec(count))
}

pub fn template(name: &str, count: u32) -> Value {
    object("ResourceClaimTemplate", name, json!({"spec": claim_spec(count)}))
}
