use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::mirror::devices::{Allocated, Claim, Pool};
use crate::mirror::sources::{DEVICE_CLASS, NODE, POD, RESOURCE_CLAIM, SLICE};
use crate::mirror::tests::{read, source_of};
use crate::mirror::{Key, Mirror, Object};

const DRIVER: &str = "gpu.example.com";

fn see(mirror: &Mirror, kind: &str, name: &str, mut raw: Value) -> Arc<Object> {
    let namespace = if [POD, RESOURCE_CLAIM].contains(&kind) { "team" } else { "" };
    for (field, value) in [("namespace", namespace), ("name", name), ("uid", name), ("resourceVersion", "1")] {
        if raw["metadata"][field].is_null() {
            raw["metadata"][field] = value.into();
        }
    }
    let key = Key::new(namespace, name);
    mirror.set(source_of(kind), key.clone(), read(source_of(kind), raw));
    mirror.get(kind, &key).unwrap()
}

fn slice(generation: i64, mut spec: Value) -> Value {
    spec["driver"] = DRIVER.into();
    spec["pool"] = json!({"name": "a", "generation": generation});
    json!({"spec": spec})
}

/// A `plain` device, a `shareable` one of 80Gi, and a `whole` one that can be split into `left` and `right`.
fn cluster() -> Mirror {
    let mirror = Mirror::default();
    let slices = |count: &str| json!({"slices": {"value": count}});
    let part =
        |name, count| json!({"name": name, "consumesCounters": [{"counterSet": "mig", "counters": slices(count)}]});
    let shareable =
        json!({"name": "shareable", "allowMultipleAllocations": true, "capacity": {"memory": {"value": "80Gi"}}});
    let devices = json!([{"name": "plain"}, shareable, part("whole", "2"), part("left", "1"), part("right", "1")]);
    see(&mirror, SLICE, "devices", slice(2, json!({"nodeName": "a", "devices": devices})));
    see(&mirror, SLICE, "counters", slice(2, json!({"sharedCounters": [{"name": "mig", "counters": slices("2")}]})));
    see(&mirror, SLICE, "old", slice(1, json!({"nodeName": "a", "devices": [{"name": "removed"}]})));
    see(&mirror, DEVICE_CLASS, "gpu", json!({"spec": {}}));
    mirror
}

fn device(name: &str) -> Allocated {
    let pool = Pool { driver: DRIVER.into(), name: "a".into() };
    Allocated { request: "gpu".into(), pool, device: name.into(), admin_access: false, share: None }
}

fn share(memory: &str) -> Allocated {
    Allocated { share: Some([("memory".into(), memory.parse().unwrap())].into()), ..device("shareable") }
}

fn admin(name: &str) -> Allocated {
    Allocated { admin_access: true, ..device(name) }
}

fn claim() -> Value {
    json!({"spec": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": 1}}]}}})
}

/// A claim that is reserved for the pod `user`.
fn allocated(mirror: &Mirror, result: &Allocated) -> Value {
    let (object, mut raw) = (read(source_of(RESOURCE_CLAIM), claim()).unwrap(), claim());
    let allocation = allocation::build(mirror, &object, std::slice::from_ref(result), "a").unwrap();
    raw["status"] =
        json!({"allocation": allocation, "reservedFor": [{"resource": "pods", "name": "user", "uid": "user"}]});
    raw
}

fn verdict(ledger: &Ledger, mirror: &Mirror, wanted: &Allocated) -> &'static str {
    let claim = see(mirror, RESOURCE_CLAIM, "new", claim());
    match ledger.check_room(mirror, &claim, std::slice::from_ref(wanted)) {
        Ok(()) => "free",
        Err(Obstacle::Pending(_)) => "wait",
        Err(Obstacle::Failed(_)) => "requeue",
    }
}

#[test]
fn what_another_claim_has_is_waited_for_if_its_pod_has_ended_and_otherwise_given_up() {
    let cases = [
        (device("plain"), device("plain"), false),
        (device("plain"), device("whole"), true),
        (device("plain"), admin("plain"), true),
        (admin("plain"), device("plain"), true),
        (share("50Gi"), share("30720Mi"), true),
        (share("50Gi"), share("30721Mi"), false),
        (device("shareable"), share("1"), false),
        (share("1"), device("shareable"), false),
        (device("left"), device("right"), true),
        (device("left"), device("whole"), false),
        (admin("left"), device("whole"), true),
    ];
    for (held, wanted, fits) in cases {
        let (mirror, ledger) = (cluster(), Ledger::default());
        let expected = |otherwise| if fits { "free" } else { otherwise };
        see(&mirror, RESOURCE_CLAIM, "old", allocated(&mirror, &held));
        assert_eq!(verdict(&ledger, &mirror, &wanted), expected("wait"), "{held:?} {wanted:?}");
        see(&mirror, POD, "user", json!({"spec": {"nodeName": "a"}}));
        assert_eq!(verdict(&ledger, &mirror, &wanted), expected("requeue"), "{held:?} {wanted:?}");
        see(&mirror, POD, "user", json!({"spec": {"nodeName": "a"}, "status": {"phase": "Failed"}}));
        assert_eq!(verdict(&ledger, &mirror, &wanted), expected("wait"), "{held:?} {wanted:?}");
        see(&mirror, RESOURCE_CLAIM, "old", claim());
        assert_eq!(verdict(&ledger, &mirror, &wanted), "free");
    }
}

#[test]
fn a_write_has_its_device_from_before_it_is_sent_until_it_is_known_to_have_failed() {
    let (mirror, ledger, plain) = (cluster(), Ledger::default(), [device("plain")]);
    let first = see(&mirror, RESOURCE_CLAIM, "first", claim());
    let second = see(&mirror, RESOURCE_CLAIM, "second", claim());

    ledger.begin(&mirror, &first, &plain).unwrap();
    assert!(ledger.begin(&mirror, &second, &plain).is_err());
    ledger.end(&first.key, &Err(Failure::Refused(String::new())));
    assert_eq!(verdict(&ledger, &mirror, &plain[0]), "free");

    ledger.begin(&mirror, &first, &plain).unwrap();
    ledger.end(&first.key, &Err(Failure::Unknown(String::new())));
    // The repeat conflicts, perhaps with the first try.
    ledger.begin(&mirror, &first, &plain).unwrap();
    ledger.end(&first.key, &Err(Failure::Outdated(String::new())));
    ledger.forget_mirrored(&mirror);
    assert_eq!(verdict(&ledger, &mirror, &plain[0]), "wait");

    see(&mirror, RESOURCE_CLAIM, "first", json!({"metadata": {"resourceVersion": "2"}}));
    assert_eq!(verdict(&ledger, &mirror, &plain[0]), "free");
}

#[test]
fn an_answered_write_counts_once_while_the_mirror_catches_up() {
    let (mirror, ledger) = (cluster(), Ledger::default());
    let first = see(&mirror, RESOURCE_CLAIM, "first", claim());
    let mut written = allocated(&mirror, &share("40Gi"));
    written["metadata"] = json!({"resourceVersion": "2"});
    ledger.begin(&mirror, &first, &[share("40Gi")]).unwrap();
    ledger.end(&first.key, &Ok(see(&Mirror::default(), RESOURCE_CLAIM, "first", written.clone())));

    for _ in ["before", "after"] {
        assert_eq!(ledger.claim(&mirror, &first.key).unwrap().resource_version, "2");
        assert_eq!(verdict(&ledger, &mirror, &share("40Gi")), "free");
        assert_eq!(verdict(&ledger, &mirror, &share("41Gi")), "wait");
        see(&mirror, RESOURCE_CLAIM, "first", written.clone());
    }
}

#[test]
fn an_allocation_reads_back_as_the_decision() {
    let mirror = cluster();
    for result in [device("plain"), admin("plain"), share("1536Mi"), share("250m")] {
        let claim = see(&mirror, RESOURCE_CLAIM, "claim", allocated(&mirror, &result));
        assert!(matches!(claim.claim(), Some(Claim { results: Some(results), .. }) if *results == [result]));
    }
}

#[test]
fn only_the_chosen_subrequests_configuration_is_passed_on_and_it_is_not_stripped() {
    let mirror = cluster();
    let opaque = |value| json!({"driver": DRIVER, "parameters": {"env": [{"name": "MODE", "value": value}]}});
    see(&mirror, DEVICE_CLASS, "small", json!({"spec": {"config": [{"opaque": opaque("class")}]}}));
    let choices = json!([{"name": "large", "deviceClassName": "gpu"}, {"name": "small", "deviceClassName": "small"}]);
    let config = ["gpu/large", "gpu/small", "gpu"].map(|name| json!({"requests": [name], "opaque": opaque(name)}));
    let spec = json!({"devices": {"requests": [{"name": "gpu", "firstAvailable": choices}], "config": config}});
    let claim = see(&mirror, RESOURCE_CLAIM, "claim", json!({"spec": spec}));

    let chosen = Allocated { request: "gpu/small".into(), ..device("plain") };
    let allocation = allocation::build(&mirror, &claim, &[chosen], "a").unwrap();

    let expected = json!([
        {"source": "FromClass", "requests": ["gpu/small"], "opaque": opaque("class")},
        {"source": "FromClaim", "requests": ["gpu/small"], "opaque": opaque("gpu/small")},
        {"source": "FromClaim", "requests": ["gpu"], "opaque": opaque("gpu")},
    ]);
    assert_eq!(allocation["devices"]["config"], expected);
}

#[test]
fn a_decision_that_the_claim_or_the_pool_has_outdated_is_not_written() {
    let mirror = cluster();
    let claim = see(&mirror, RESOURCE_CLAIM, "claim", claim());
    let problem = |results: &[Allocated]| allocation::build(&mirror, &claim, results, "a").unwrap_err();

    assert_eq!(problem(&[device("removed")]), "device gpu.example.com/a/removed is no longer offered");
    assert!(problem(&[device("left"), device("right")]).contains("asks for other devices"));
    assert!(problem(&[device("left"), Allocated { request: "nic".into(), ..device("plain") }]).contains("asks for"));
}

#[test]
fn devices_that_many_nodes_reach_select_the_nodes_that_reach_them_all() {
    let mirror = cluster();
    let (rack, fast) = (
        json!({"key": "rack", "operator": "In", "values": ["r1"]}),
        json!({"key": "speed", "operator": "Gt", "values": ["100"]}),
    );
    let selector = |requirements| json!({"nodeSelectorTerms": [{"matchExpressions": requirements}]});
    let devices = json!([
        {"name": "anywhere", "allNodes": true},
        {"name": "attached", "allNodes": true, "bindsToNode": true},
        {"name": "rack", "nodeSelector": selector(json!([rack]))},
        {"name": "fast", "nodeSelector": selector(json!([rack, fast]))},
    ]);
    see(&mirror, SLICE, "fabric", slice(3, json!({"perDeviceNodeSelection": true, "devices": devices})));
    let slices = occupancy::Slices::of(&mirror, &device("").pool);
    let reaching = |names: &[&str]| node_selector::reaching(names.iter().map(|it| slices.device(it).unwrap()), "a");
    let node = |name, speed| json!({"metadata": {"name": name, "labels": {"rack": "r1", "speed": speed}}});

    assert_eq!(reaching(&["anywhere"]), None);
    let both = reaching(&["anywhere", "rack", "fast"]).unwrap();
    assert_eq!(both, selector(json!([rack, fast])));
    assert_eq!(["400", "100"].map(|speed| node_selector::selects(&both, &node("b", speed))), [true, false]);
    let attached = reaching(&["rack", "attached"]).unwrap();
    assert_eq!(["a", "b"].map(|name| node_selector::selects(&attached, &node(name, "1"))), [true, false]);
}

#[test]
fn a_class_serves_the_extended_resources_that_the_node_lacks() {
    let mirror = cluster();
    for (name, resource, year) in [("old", "x.io/gpu", 2020), ("new", "x.io/gpu", 2021), ("nic", "x.io/nic", 2020)] {
        let metadata = json!({"creationTimestamp": format!("{year}-01-01T00:00:00Z")});
        see(&mirror, DEVICE_CLASS, name, json!({"metadata": metadata, "spec": {"extendedResourceName": resource}}));
    }
    see(&mirror, NODE, "a", json!({"status": {"allocatable": {"x.io/nic": "1"}}}));
    let container = |name, requests| json!({"name": name, "resources": {"requests": requests}});
    let pod = json!({"spec": {
        "initContainers": [container("first", json!({"deviceclass.resource.kubernetes.io/gpu": "1", "x.io/gpu": "0"}))],
        "containers": [container("main", json!({"x.io/nic": "1", "x.io/gpu": "2", "cpu": "1"}))],
    }});

    let requests = extended::requests(&mirror, &pod, "a");

    let found: Vec<_> = requests.iter().map(|it| (&it.name[..], it.container, &it.class[..], it.count)).collect();
    assert_eq!(found, [("container-0-request-0", "first", "gpu", 1), ("container-1-request-1", "main", "new", 2)]);
}
