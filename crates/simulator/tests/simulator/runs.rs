use std::time::Duration;

use berth_engine::{
    Config, DEFAULT_SCHEDULER_NAME, Node, Object, PluginArgs, Profile, QueuePolicy, Taint, TaintEffect,
};
use berth_simulator::{Scenario, simulate};
use serde_json::json;

use crate::harness::*;

const INTERRUPTED: &str = "name,submit,duration,nvidia.com/gpu,priority,checkpoint
    low,0,1000,8,0,300
    high,700,100,8,5,";

const SERVING: &str = "
apiVersion: v1
kind: Pod
metadata: {name: serving}
spec: {nodeName: n0, containers: [{name: main, image: x, resources: {limits: {nvidia.com/gpu: 4}}}]}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: pending}
spec: {containers: [{name: main, image: x, resources: {limits: {nvidia.com/gpu: 4}}}]}
";

#[test]
fn a_job_starts_in_the_second_that_room_is_freed_whatever_the_order_of_rows() {
    let csv = "name,submit,duration,nvidia.com/gpu\nb,10,50,8\nc,20,0,8\na,0,100,8";
    let expected =
        ["0 started a", "100 finished a", "100 started b", "150 finished b", "150 started c", "150 finished c"];
    assert_eq!(timeline(&cluster(1), csv), expected);
}

#[test]
fn a_gang_starts_whole_and_lists_a_node_for_each_member() {
    let csv = "name,submit,duration,members,nvidia.com/gpu\ntrain-1,0,100,1,8\ntrain,5,10,2,8";
    let mut log = events(&cluster(2), csv);
    log[2]["nodes"].as_array_mut().unwrap().sort_by_key(|node| node.to_string());
    assert_eq!(log[2], json!({"time": 100, "event": "started", "job": "train", "nodes": ["n0", "n1"]}));
    assert_eq!(log[3], json!({"time": 110, "event": "finished", "job": "train"}));
}

#[test]
fn a_victim_keeps_whole_checkpoints_and_its_line_says_who_evicted_it() {
    let expected = [
        "0 started low",
        "700 evicted low",
        "700 started high",
        "800 finished high",
        "800 started low",
        "1200 finished low",
    ];
    assert_eq!(timeline(&cluster(1), INTERRUPTED), expected);
    let evicted = &events(&cluster(1), INTERRUPTED)[1];
    assert_eq!(
        [&evicted["by"], &evicted["reason"], &evicted["lost"]],
        [&json!("high"), &json!("preemption"), &json!(100)]
    );
}

#[test]
fn an_evicted_gang_without_checkpoints_starts_over_and_keeps_its_age() {
    let csv = "name,submit,duration,members,nvidia.com/gpu,priority
        old,0,100,2,8,0
        young,10,100,2,8,0
        urgent,50,10,2,8,5";
    let log = timeline(&cluster(2), csv);
    assert_eq!(
        log[1..7],
        [
            "50 evicted old",
            "50 started urgent",
            "60 finished urgent",
            "60 started old",
            "160 finished old",
            "160 started young"
        ]
    );
}

#[test]
fn a_victim_works_through_its_grace_period_and_finishes_if_it_can() {
    let with_grace = |millis| {
        let mut scenario = cluster(1);
        scenario.grace_period = Duration::from_millis(millis);
        timeline(&scenario, INTERRUPTED)
    };
    let log = with_grace(199_500);
    assert_eq!(
        log[1..],
        ["900 evicted low", "900 started high", "1000 finished high", "1000 started low", "1100 finished low"]
    );
    assert_eq!(with_grace(300_000)[1..], ["1000 finished low", "1000 started high", "1100 finished high"]);
}

#[test]
fn all_jobs_that_end_in_a_second_leave_before_anyone_is_placed_or_evicted() {
    let csv = "name,submit,duration,nvidia.com/gpu,priority
        a,0,100,4,0
        b,0,100,4,0
        small,1,10,4,0
        large,100,10,8,5";
    assert_eq!(timeline(&cluster(1), csv)[2..5], ["100 finished a", "100 finished b", "100 started large"]);
}

#[test]
fn a_job_that_can_never_start_ends_the_run_with_the_engines_reason() {
    let log = events(&cluster(1), "name,submit,duration,nvidia.com/gpu\nhuge,0,10,9\nsmall,500,10,1");
    assert_eq!((log.len(), &log[2]["time"], &log[2]["event"]), (3, &json!(510), &json!("unschedulable")));
    assert_eq!((&log[2]["job"], &log[2]["reason"]), (&json!("huge"), &json!("no-fit")));
    assert!(log[2]["message"].as_str().unwrap().contains(GPU), "{}", log[2]);
}

#[test]
fn the_clusters_running_pods_stay_and_its_pending_pods_are_left_out() {
    let mut scenario = cluster(1);
    scenario.apply(manifests(SERVING));
    let csv = "name,submit,duration,nvidia.com/gpu,priority\nwhole,0,10,8,1000\nhalf,0,10,4,0";
    assert_eq!(timeline(&scenario, csv), ["0 started half", "10 finished half", "10 unschedulable whole"]);
    assert!(scenario.warnings()[0].starts_with("1 pod(s) without a node, such as default/pending"));
}

#[test]
fn a_job_may_not_take_the_name_of_a_running_pod() {
    let mut scenario = cluster(1);
    scenario.apply(manifests(SERVING));
    let jobs = read(&scenario, "name,submit,duration,cpu\nserving,0,10,1").unwrap();
    let expected = r#"jobs.csv: line 2: column "name": the cluster already has a pod or group "default/serving""#;
    assert_eq!(simulate(&scenario, &jobs, |_| {}).unwrap_err().to_string(), expected);
}

#[test]
fn a_node_selector_is_honoured() {
    let csv = "name,submit,duration,cpu,node_selector\na,0,10,1,name=n2";
    assert_eq!(events(&cluster(4), csv)[0]["nodes"], json!(["n2"]));
}

#[test]
fn a_job_tolerates_the_taints_that_it_lists_and_those_named_after_its_devices() {
    let taints = [GPU, "pool"].map(|key| Taint { key: key.into(), value: "x".into(), effect: TaintEffect::NoSchedule });
    let mut scenario = cluster(1);
    scenario.apply(objects([Object::Node(Node { taints: taints.into(), ..node("n0") })]));
    let csv = "name,submit,duration,cpu,nvidia.com/gpu,tolerations\na,0,9,1,1,pool\nb,0,9,1,1,\nc,0,9,1,0,pool";
    assert_eq!(timeline(&scenario, csv), ["0 started a", "9 finished a", "9 unschedulable b", "9 unschedulable c"]);
}

#[test]
fn a_job_is_put_in_a_namespace_that_may_use_its_queue() {
    let mut scenario = cluster(1);
    scenario.apply(objects([Object::Queue(berth_engine::Queue { namespaces: vec!["ml".into()], ..queue("red", 8) })]));
    let log = events(&scenario, "name,queue,submit,duration,nvidia.com/gpu,priority\na,red,0,9,8,0\nb,red,1,9,8,1");
    assert!(log[1]["message"].as_str().unwrap().contains("ml/b"), "{}", log[1]);
}

#[test]
fn a_declared_limit_lets_a_job_use_room_that_is_held() {
    let start_of_filler = |limit: &str| {
        let csv = format!(
            "name,submit,duration,limit,members,nvidia.com/gpu,preemptible
            running,0,2000,2000,1,8,
            gang,1,100,100,2,8,
            filler,1000,100,{limit},1,8,false"
        );
        timeline(&cluster(2), csv).into_iter().find(|line| line.ends_with("started filler")).unwrap()
    };
    assert_eq!([start_of_filler("500"), start_of_filler("5000")], ["1000 started filler", "2100 started filler"]);
}

#[test]
fn a_moved_job_starts_again_at_once_on_another_node() {
    // The default scores spread the first two over both nodes.
    let csv = "name,submit,duration,nvidia.com/gpu
        first,0,1000,4
        second,10,1000,4
        large,100,50,8";
    let profile = Profile::with_default_plugins(DEFAULT_SCHEDULER_NAME, PluginArgs::default());
    let config = Config::new(vec![profile], QueuePolicy { max_moved_pods: 1, ..QueuePolicy::default() });
    let scenario = Scenario::new(config, objects(["n0", "n1"].map(|name| Object::Node(node(name)))));
    assert_eq!(timeline(&scenario, csv)[2..5], ["100 evicted second", "100 started large", "100 started second"]);
    let evicted = &events(&scenario, csv)[2];
    assert_eq!([&evicted["by"], &evicted["reason"]], ["large", "consolidation"]);
}
