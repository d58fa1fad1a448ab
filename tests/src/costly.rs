//! Short requests that stand for much memory.

use berth_proto::v1::{Gang, PodSet, ScheduleRequest};
use prost::Message;
use serde_json::json;

/// An encoded Schedule request, with two bytes for each set. It is too large to build as a message.
pub fn empty_pod_sets(count: usize) -> Vec<u8> {
    const GANGS: u32 = 4;
    let one_set = Gang { pod_sets: vec![PodSet::default()], ..Default::default() }.encode_to_vec();
    let mut request = Vec::new();
    prost::encoding::bytes::encode(GANGS, &one_set.repeat(count), &mut request);
    request
}

pub fn gang(name: &str, count: u32) -> ScheduleRequest {
    let pod_sets = vec![PodSet { name: "w".into(), count, ..Default::default() }];
    ScheduleRequest { gangs: vec![Gang { group: name.into(), pod_sets, ..Default::default() }], ..Default::default() }
}

/// Its members ask for 250 resources with long names, which no node has.
pub fn picky_gang(name: &str, count: u32) -> ScheduleRequest {
    let resource = |index| format!("{}.example.com/{}-{index}", "d".repeat(60), "r".repeat(58));
    let mut request = gang(name, count);
    request.gangs[0].pod_sets[0].requests = (0..250).map(|index| (resource(index), "1".into())).collect();
    request
}

pub fn deployment(name: &str, replicas: u32) -> ScheduleRequest {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "c"}]}});
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template},
    });
    ScheduleRequest { manifests: vec![berth_client::manifest(name, deployment.to_string())], ..Default::default() }
}
