//! The devices that each placed pod is allocated. kube-scheduler breaks ties at random, so each pod is first pinned to
//! the node that it got.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use berth_engine::{Allocation, ClaimSource, Config, Decision, Input, Object, Pod, ResourceClaimTemplate};
use serde_json::{Value, json};

use crate::{cases, contents, input, judge_each};

fn pinned(mut pod: Pod, node: &str) -> Pod {
    Arc::make_mut(&mut pod.spec).node_selector.insert("kubernetes.io/hostname", node.into());
    pod
}

/// kube-scheduler 1.34 judges each shareable device by the capacity of its slice's first (kubernetes/kubernetes#133705).
/// So it misses a node where the first is shareable and cannot serve the pod, though a later one can.
pub(crate) fn is_missed_by_capacity_bug(config: &Config, cluster: &Input, pod: &Pod, node: &str) -> bool {
    let pods = Input { objects: Vec::new(), pods: vec![pinned(pod.clone(), node)] };
    let decision = judge_each(config, cluster.clone(), pods).remove(0);
    let claims = decision.allocations.iter().filter_map(Allocation::claim);
    claims.flat_map(|binding| &binding.allocation.devices).filter(|given| given.share.is_some()).any(|given| {
        cluster.objects.iter().any(|object| match object {
            Object::ResourceSlice(slice) if (&slice.driver, &slice.pool) == (&given.driver, &given.pool) => {
                slice.devices.first().is_some_and(|first| first.is_shareable && first.name != given.device)
            }
            _ => false,
        })
    })
}

/// The cluster, the pods that were placed with devices, and their answers.
fn load(case: &Path) -> (Input, Input, Vec<Value>) {
    let file = |name| contents(&case.join(name));
    let answers: Vec<Value> = serde_json::from_slice(&file("expected.json")).unwrap();
    let (mut pods, mut placed) = (Input::default(), Vec::new());
    for (pod, answer) in input(&file("pods.json")).pods.into_iter().zip(answers) {
        if let (Some(node), true) = (answer["node"].as_str(), answer["devices"].is_array()) {
            pods.pods.push(pinned(pod, node));
            placed.push(answer);
        }
    }
    (input(&file("cluster.json")), pods, placed)
}

/// The same requests as people write them: each claim without an allocation becomes a template.
fn use_templates(cluster: &mut Input, pods: &mut Input) {
    let mut templates = BTreeSet::new();
    for object in &mut cluster.objects {
        if let Object::ResourceClaim(claim) = object
            && claim.allocation.is_none()
        {
            templates.insert(claim.key.name.clone());
            let template = ResourceClaimTemplate { key: claim.key.clone(), spec: claim.spec.clone() };
            *object = Object::ResourceClaimTemplate(template);
        }
    }
    for entry in pods.pods.iter_mut().flat_map(|pod| &mut Arc::make_mut(&mut pod.spec).claims) {
        if let ClaimSource::Claim(name) = &entry.source
            && templates.contains(name)
        {
            entry.source = ClaimSource::Template(name.clone());
        }
    }
}

/// As an answer has them.
fn allocated(decision: &Decision) -> Value {
    let claims = decision.allocations.iter().filter_map(Allocation::claim);
    let devices = claims.flat_map(|binding| binding.allocation.devices.iter().map(move |it| (binding, it)));
    Value::from_iter(devices.map(|(binding, it)| {
        let claim = decision.pod.as_ref().unwrap().sibling(&binding.claim).to_string();
        json!({"claim": claim, "request": *it.request, "driver": *it.driver, "pool": *it.pool, "device": *it.device})
    }))
}

fn assert_reproduced(fields: &[&str], rewrite: fn(&mut Input, &mut Input)) {
    let sorted = |devices: &Value| {
        let row = |device: &Value| fields.iter().map(|field| device[field].to_string()).collect::<Vec<_>>();
        let mut rows: Vec<_> = devices.as_array().unwrap().iter().map(row).collect();
        rows.sort();
        rows
    };
    let (mut total, mut faults) = (0, Vec::new());
    for case in cases() {
        let (mut cluster, mut pods, answers) = load(&case);
        rewrite(&mut cluster, &mut pods);
        let config = berth_manifest::read_config("", &contents(&case.join("config.json"))).unwrap().0;
        for (answer, decision) in answers.iter().zip(judge_each(&config, cluster, pods)) {
            let want = (answer["node"].as_str(), sorted(&answer["devices"]));
            let got = (decision.node.as_deref(), sorted(&allocated(&decision)));
            total += 1;
            if want != got {
                faults.push(format!("{} {}: want {want:?}, got {got:?}", case.display(), answer["pod"]));
            }
        }
    }
    assert!(total > 0 && faults.is_empty(), "{} of {total} differ:\n{}", faults.len(), faults.join("\n"));
}

#[test]
fn every_recorded_allocation_is_reproduced() {
    assert_reproduced(&["claim", "request", "driver", "pool", "device"], |_, _| {});
}

#[test]
fn templates_get_the_devices_that_claims_get() {
    assert_reproduced(&["request", "driver", "pool", "device"], use_templates);
}
