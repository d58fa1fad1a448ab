//! Fractions of GPUs, and the devices of a DeviceClass.

use berth_engine::{Node, Object, Taint, TaintEffect};
use berth_simulator::Scenario;
use serde_json::json;

use crate::harness::*;
use crate::results::figures;

const DEVICES: &str = "tpu.example.com.deviceclass.resource.k8s.io/devices";

/// One node with one GPU, and the taint that goes with it.
fn one_gpu() -> Scenario {
    let mut node = node("n0");
    node.allocatable.insert(GPU, berth_engine::unit_of(GPU));
    node.taints.push(Taint { key: GPU.into(), value: "present".into(), effect: TaintEffect::NoSchedule });
    Scenario::new(<_>::default(), objects([Object::Node(node)]))
}

fn four_devices() -> Scenario {
    let mut scenario = cluster(1);
    scenario.apply(manifests(
        "{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: tpu.example.com},
  spec: {extendedResourceName: example.com/tpu}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: n0}, spec: {driver: example.com, nodeName: n0,
  pool: {name: n0, generation: 1, resourceSliceCount: 1}, devices: [{name: a}, {name: b}, {name: c}, {name: d}]}}",
    ));
    scenario
}

#[test]
fn fractions_share_a_gpu_however_they_are_written() {
    let csv = "name;submit;duration;nvidia.com/gpu\na;0;10;0.5\nb;0;20;250m\nc;0;20;0,25\nd;1;20;0,125";
    assert_eq!(
        timeline(&one_gpu(), csv)[..5],
        ["0 started a", "0 started b", "0 started c", "10 finished a", "10 started d"]
    );
}

#[test]
fn utilisation_and_lost_work_count_a_fraction_by_its_share() {
    let csv = "name,submit,duration,members,nvidia.com/gpu,priority\nlow,0,2h,2,0.25,1\nhigh,1h,1h,1,1,5";
    let figures = figures(&[one_gpu()], csv);
    let expected = json!({GPU: {"utilisationPercent": 62.5, "usedHours": 2.5, "lostHours": 0.5}});
    assert_eq!(figures["baseline"]["total"]["resources"], expected);
}

#[test]
fn a_column_claims_the_devices_of_a_class() {
    let csv = format!("name,namespace,submit,duration,members,{DEVICES}\na,ml,0,1h,1,3\nb,,1,1h,2,1\nc,,2,1h,1,0");
    let started: Vec<_> = timeline(&four_devices(), &csv).into_iter().filter(|it| it.contains("started")).collect();
    assert_eq!(started, ["0 started a", "2 started c", "3600 started b"]);

    let figures = figures(&[four_devices()], &csv);
    assert_eq!((&figures["resource"], &figures["baseline"]["capacity"]), (&json!(DEVICES), &json!({DEVICES: 4.0})));
    let expected = json!({DEVICES: {"utilisationPercent": 62.5, "usedHours": 5.0, "lostHours": 0.0}});
    assert_eq!(figures["baseline"]["total"]["resources"], expected);
}

#[test]
fn a_class_serves_its_extended_resource_on_schedulable_nodes() {
    let (mut scenario, csv) = (four_devices(), "name,submit,duration,example.com/tpu\na,0,1h,3");
    let baseline = |scenario: &Scenario| figures(std::slice::from_ref(scenario), csv)["baseline"].take();
    assert_eq!(baseline(&scenario)["total"]["resources"]["example.com/tpu"]["utilisationPercent"], 75.0);
    scenario.apply(objects([Object::Node(Node { unschedulable: true, ..node("n0") })]));
    assert_eq!(baseline(&scenario)["capacity"], json!({"example.com/tpu": 0.0}));
}

#[test]
fn a_claim_needs_a_class_that_exists_and_a_count_that_a_claim_can_have() {
    for (heading, cell, problem) in [
        (DEVICES, "0.5", r#""0.5" is not a whole number"#.to_owned()),
        (DEVICES, "33", r#""33" is not between 0 and 32"#.into()),
        (&DEVICES[1..], "1", format!("the nearest valid name is {DEVICES:?}")),
    ] {
        let error = read(&four_devices(), format!("name,submit,duration,{heading}\na,0,1,{cell}")).unwrap_err();
        assert!(error.to_string().ends_with(&problem), "{error}");
    }
}

#[test]
fn devices_count_under_both_names_however_a_job_asks() {
    let csv = format!("name,submit,duration,{DEVICES},example.com/tpu\na,0,1h,2,0\nb,0,1h,0,1");
    let resources = &figures(&[four_devices()], &csv)["baseline"]["total"]["resources"];
    assert_eq!([DEVICES, "example.com/tpu"].map(|name| &resources[name]["utilisationPercent"]), [75.0, 75.0]);
}
